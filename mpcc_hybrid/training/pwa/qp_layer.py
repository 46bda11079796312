"""A one-step fit of the general QP layer, which gives an LC model."""

import numpy as np
from scipy.optimize import minimize

from mpcc_hybrid.models.lc.model import LCModel
from mpcc_hybrid.models.lc.qp_layer import QPLayer
from mpcc_hybrid.signals.arrays import Array, as_count, as_positive
from mpcc_hybrid.signals.channels import channels_of
from mpcc_hybrid.signals.dataset import Dataset


def fit_lc(
    data: Dataset, pairs: int = 4, *, weight: float = 1e-6, starts: int = 3, iterations: int = 400, seed: int = 0
) -> LCModel:
    """Fit x+ = QPLayer(x, u), with the outputs as the state x, and return it as an LC model.

    L-BFGS-B minimises the mean squared one-step error of the standardised outputs, plus weight * |parameters|^2.
    Q is the identity, which loses nothing. One column of F is kept negative, so that the QP is feasible everywhere.

    Args:
        data: The training data.
        pairs: The QP's inequalities, each of which is a pair of the LC model.
        weight: Of the penalty.
        starts: How many random starts. The one with the least objective is kept.
        iterations: For each start.
        seed: The same seed gives the same model.
    """
    if not isinstance(data, Dataset):
        raise TypeError(f"Expected a Dataset, not {type(data).__name__}.")
    pairs, weight = as_count(pairs, "pairs"), as_positive(weight, "weight")
    inputs, outputs = channels_of(data)
    n, width = len(outputs), len(outputs) + len(inputs)
    mean, scale = np.append(outputs.mean, inputs.mean), np.append(outputs.scale, inputs.scale)
    table = np.vstack([np.hstack([run.y[:-1], run.u[:-1], run.y[1:]]) for run in data.runs])
    table = (table[~np.isnan(table).any(axis=1)] - np.append(mean, outputs.mean)) / np.append(scale, outputs.scale)
    if len(table) < (needed := (pairs + 1) * (width + 1)):
        raise ValueError(f"Too few samples: {pairs} pairs need {needed} steps, and the data have {len(table)}.")
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    runs = [
        _descend(_start(table, n, pairs, rng), table, weight, as_count(iterations, "iterations"))
        for _ in range(as_count(starts, "starts"))
    ]
    best = min(runs, key=lambda run: run[0])[1]
    R, G, W = best.R / scale, best.G / scale, outputs.scale[:, None] * best.W
    layer = QPLayer(
        best.Q, best.p - R @ mean, R, best.F, G, best.h + G @ mean, W, outputs.mean + outputs.scale * best.c
    )
    return layer.to_lc(data.dt, input_names=inputs, output_names=outputs, units=data.units)


def _start(table: Array, n: int, pairs: int, rng: np.random.Generator) -> dict[str, Array]:
    """The best affine model in the first entries of z, and a random hinge in each of the others."""
    y, size = table[:, :-n], n + pairs
    affine = np.linalg.lstsq(np.column_stack([y, np.ones(len(y))]), table[:, -n:])[0].T
    F = np.hstack([np.zeros((pairs, n)), -np.eye(pairs)])
    F[:, -1] = np.minimum(F[:, -1], -0.1)
    return {
        "p": np.zeros(size),
        "R": np.vstack([-affine[:, :-1], np.zeros((pairs, y.shape[1]))]),
        "F": F,
        "G": rng.normal(0, y.shape[1] ** -0.5, (pairs, y.shape[1])),
        "h": rng.normal(0, 0.5, pairs),
        "W": np.hstack([np.eye(n), rng.normal(0, 0.05, (n, pairs))]),
        "c": affine[:, -1],
    }


def _descend(start: dict[str, Array], table: Array, weight: float, iterations: int) -> tuple[float, QPLayer]:
    n = len(start["c"])
    x, u, target = table[:, :n], table[:, n:-n], table[:, -n:]
    ends = np.cumsum([array.size for array in start.values()])

    def flat(named: dict[str, Array]) -> Array:
        return np.concatenate([named[name].ravel() for name in start])

    def layer_at(theta: Array) -> QPLayer:
        named = {
            name: part.reshape(start[name].shape) for name, part in zip(start, np.split(theta, ends), strict=False)
        }
        return QPLayer(np.eye(len(start["p"])), **named)

    def objective(theta: Array) -> tuple[float, Array]:
        layer = layer_at(theta)
        error = layer.predict(x, u) - target
        value = np.square(error).sum() / len(x) + weight * theta @ theta
        return value, flat(layer.gradient(x, u, 2 * error / len(x))) + 2 * weight * theta

    upper = {name: np.full(array.shape, np.inf) for name, array in start.items()}
    upper["F"][:, -1] = -0.1
    bounds = [(None, limit) for limit in flat(upper)]
    options = {"maxiter": iterations, "maxcor": 30, "ftol": 1e-12, "gtol": 1e-8}
    found = minimize(objective, flat(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.fun, layer_at(found.x)
