"""The parameters that belong to one state, input or piece, and the smaller model that is left without them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import Channels

KINDS = ("states", "inputs", "pieces")


@lru_cache(maxsize=32)
def groups_of(equations: Equations, kind: str) -> tuple[Indices, ...]:
    """For each state, input or piece, the indices of its parameters in theta.

    The first piece of each max is in no group: it is what the max comes down to without the others.
    """
    family = equations.family
    if kind == "states" and family.state_groups():
        return tuple(_idle_without(equations, states, []) for states in family.state_groups())
    if kind == "inputs" and family.black_box:
        inputs = range(family.plant_inputs(equations.inputs))
        return tuple(_idle_without(equations, _samples_of(equations, [j]), [j]) for j in inputs)
    if kind == "pieces" and (maxima := family.maxima(list(equations.shapes))):
        named = equations.unpack(np.arange(float(equations.parameters)))
        return tuple(row.astype(np.int64) for name in maxima for row in named[name][1:])
    raise ValueError(f"{family} has no {kind} that GroupLasso could remove.")


def without_zero_groups(model: Model, kind: str) -> Model:
    """The same function without the states or inputs whose parameters are all zero. At least one is kept.

    Parameters lie by rows, so what is left of theta when a group's rows and columns go is in the right order.
    """
    equations, family, groups = model.equations, model.family, groups_of(model.equations, kind)
    kept = [i for i, group in enumerate(groups) if model.theta[group].any()] or [0]
    gone = [i for i in range(len(groups)) if i not in kept]
    if not gone:
        return model
    changes: dict[str, object] = {
        "theta": np.delete(model.theta, np.concatenate([groups[i] for i in gone])),
        "noise": None,
    }
    if kind == "states":
        states = [state for i in gone for state in family.state_groups()[i]]
        changes["family"] = family.keeping_states(kept)
    else:
        states, old = _samples_of(equations, gone), model.inputs
        arrays = (array[kept] for array in (old.mean, old.scale, old.low, old.high))
        changes["inputs"] = Channels(tuple(old.names[j] for j in kept), *arrays)
        changes["ignored"] = (*model.ignored, *(old.names[j] for j in gone))
    if (seen := model.statistics) is not None:
        left = np.delete(np.arange(equations.states), states)
        changes["statistics"] = Statistics(seen.state_mean[left], seen.state_covariance[np.ix_(left, left)], seen.error)
    return replace(model, **changes)  # type: ignore[arg-type]


def without_idle_pieces(model: Model, visited: Iterable[tuple[Array, Array]]) -> Model:
    """A PWA model without the pieces that are the highest at none of these states and inputs, in rows of (x, u)."""
    family, equations = model.family, model.equations
    if not isinstance(family, PWA):
        return model
    maxima = {name: model.parameters[name] for name in family.maxima(list(equations.shapes))}
    used: dict[str, NDArray[np.bool_]] = {name: np.zeros(len(rows), dtype=bool) for name, rows in maxima.items()}
    arguments = family.arguments(equations.inputs, equations.outputs)
    known: list[Sample | str] = [*equations.layout, *(Sample("u", j, 0) for j in range(equations.inputs))]
    for x, u in visited:
        z = np.hstack([x, u])[:, [known.index(argument) for argument in arguments]]
        z = z[np.isfinite(z).all(axis=1)]
        for name, rows in maxima.items():
            used[name][(z[:, : rows.shape[1] - 1] @ rows[:, :-1].T + rows[:, -1]).argmax(axis=1)] = True
    if all(flags.all() for flags in used.values()) or not all(flags.any() for flags in used.values()):
        return model
    named = model.parameters | {name: maxima[name][flags] for name, flags in used.items()}
    pieces = np.reshape([flags.sum() for flags in used.values()], (-1, 2)).tolist()
    theta = np.concatenate([array.ravel() for array in named.values()])
    return replace(model, family=replace(family, pieces=pieces), theta=theta)


def _samples_of(equations: Equations, inputs: Sequence[int]) -> list[int]:
    """The states that are past values of these inputs."""
    entries = enumerate(equations.layout)
    return [i for i, entry in entries if isinstance(entry, Sample) and entry.signal == "u" and entry.channel in inputs]


def _idle_without(equations: Equations, states: list[int], inputs: list[int]) -> Indices:
    """The parameters that drop out of the graph when these states and inputs are zero and nothing computes them."""
    x, u, theta = equations.graph.sx_in()
    x, u = x * _ones_but(equations.states, states), u * _ones_but(equations.inputs, inputs)
    following, y = equations.graph(x, u, theta)
    results = [following * _ones_but(equations.states, states), y]
    if lags := equations.family.encoder_lags:
        read = ca.repmat(_ones_but(equations.inputs + equations.outputs, inputs), lags)
        encoded = equations.encoder(equations.encoder.sx_in(0) * read, theta)
        results.append(encoded * _ones_but(equations.states, states)[: equations.hidden])
    return np.flatnonzero(~np.array(ca.which_depends(ca.vertcat(*results), theta, 1, False)))


def _ones_but(size: int, zeros: list[int]) -> ca.DM:
    return ca.DM(1.0 - np.isin(np.arange(size), zeros))
