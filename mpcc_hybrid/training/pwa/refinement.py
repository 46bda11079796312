"""Training and splitting a lagged PWA model on its simulation error.

Where the outputs are noisy and the plant is slow, one step ahead is mostly noise, and only a free run shows the kinks.

The coefficients of neighbouring lags are very ill-conditioned, so changes are measured by their effect: the size of a
change d to one piece is d' M d, the mean squared change of the free run if d were made to the whole function. That
metric damps the steps, and pulls each piece towards the mean of its side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.sweeps import Record
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import known_states
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.quadratic import Quadratic
from mpcc_hybrid.training.objective.regulariser import Regulariser
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.pwa.pieces import Pieces, functions_of, model_of, regression_table
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt

_PULL = 20.0  # the weight of the pull, in units of the loss over the number of samples
# Part of the metric is the same in all directions, which keeps the pieces alike where the data hardly vary. It is
# less for an output that moves very little in a sample, or no kink could depend on its speed.
_EVEN, _EVEN_PER_MOVE = 1e-2, 10.0
_INPUT_LINK = 0.1  # the pull of an input's coefficient towards zero, against that of another output's
_OVERLAP, _OVERLAPPED = 4, 6_000  # the most windows over one sample, and the most samples that overlap may come to
_SPLIT_SAMPLES = 2_000
_LASTING = 0.05  # the least correlation of successive errors that is worth a split
_TRAINER = LevenbergMarquardt(tolerance=1e-3)


@dataclass(frozen=True, eq=False)
class Refiner:
    """Works on models that have the lags of `family`.

    Attributes:
        record: The windows that are simulated.
    """

    task: Task
    samples: Samples
    family: LaggedPWA
    record: Record

    @classmethod
    def of(cls, task: Task, samples: Samples, model: Model, window: int, most: float) -> Refiner:
        """On windows of about this length, with about `most` samples in all.

        A short record is covered several times. Every window starts from noisy samples, as the model will in use, so
        with many of them it learns not to amplify that noise.
        """
        assert isinstance(model.family, LaggedPWA)
        record = samples.record(model.equations, window, most, task.loss_address)
        spans, copies = record.spans, int(min(_OVERLAP, min(most, _OVERLAPPED) / np.diff(record.spans).sum()))
        if copies > 1:
            shifted = np.vstack([spans + np.diff(spans) * copy // copies for copy in range(copies)])
            shifted = np.minimum(shifted, np.tile(windows.runs_of(samples.runs, spans[:, 0])[:, 1:], (copies, 1)))
            spans = windows.usable(
                shifted, samples.seen, windows.startable(model.equations, samples.seen, samples.runs)
            )
        return cls(task, samples, model.family, record._replace(spans=spans[np.argsort(spans[:, 0], kind="stable")]))

    def trained(self, model: Model, iterations: int) -> tuple[Model, list[float]]:
        """The model after Levenberg-Marquardt steps, and the objective along them. One that diverges stays as it is."""
        model = self._model(functions_of(model))
        if (prior := self._prior(model)) is None:
            return model, []
        objective = _Shrunk(model, self.record, prior)
        z, values, _, _ = _TRAINER.run(objective, objective.variables.from_theta(model.theta), iterations)
        return replace(model, theta=objective.variables.to_theta(z)), values

    def split(
        self, model: Model, most: Sequence[tuple[int, int]], tries: int, rng: np.random.Generator
    ) -> Model | None:
        """With the best of some random splits of a piece of one output, or None. `most` limits each one's pieces.

        An output is drawn by how much of its error lasts from one sample to the next. The rest is noise, or is plain to
        see one step ahead.
        """
        brief = replace(self, record=self.record._replace(spans=windows.thinned(self.record.spans, _SPLIT_SAMPLES)))
        model = self._model(functions := functions_of(model))
        simulated = brief._simulated(model)
        error = np.nan_to_num(simulated - self.samples.seen)
        lasting = (error[1:] * error[:-1]).sum(axis=0)
        lasting *= (lasting > _LASTING * np.square(error).sum(axis=0)) & [
            f.counts != m for f, m in zip(functions, most, strict=True)
        ]
        table = regression_table(self.samples, self.family.lags, simulated, simulated[:, 0], _SPLIT_SAMPLES)
        if not (0 < lasting.sum() < np.inf and table.size) or (prior := brief._prior(model)) is None:
            return None
        i = rng.choice(len(functions), p=lasting / lasting.sum())
        f, first_row = functions[i], sum(len(f.theta) for f in functions[:i])
        active, objectives, found = f.on(table)[0], {}, []
        for side in rng.choice(np.flatnonzero(np.less(f.counts, most[i])), tries):
            piece = rng.choice(active[side])
            hinge = _random_hinge(table[:-2, active[side] == piece], rng)
            # So slight a kink changes no output, but it gives the new piece its samples.
            trial = self._model([*functions[:i], f.split(piece, 1e-9 * hinge), *functions[i + 1 :]])
            if side not in objectives:
                objectives[side] = _Shrunk(trial, brief.record, prior)
            found.append(_opened(objectives[side], trial, first_row + piece, hinge))
        value, best = min(found, key=lambda pair: pair[0])
        return best if value < np.inf else None

    def _model(self, functions: list[Pieces]) -> Model:
        """Adding the same to every piece changes nothing, so beta's first is made zero, and training holds it."""
        return model_of(self.task, self.family, [f._replace(theta=f.theta - f.theta[f.alphas]) for f in functions])

    def _prior(self, model: Model) -> _Prior | None:
        """None if the model diverges."""
        variables = _variables(model)
        objective = Objective(variables, self.record, Regulariser.none(len(variables)))
        z = variables.from_theta(model.theta)
        if not (loss := objective.loss(z)) < 1e6:
            return None
        curvature, metrics, links, first = objective.quadratic(z).H_tt / 2, [], [], 0
        regressors = self.family.lags.regressors(len(model.inputs), len(model.outputs))
        for i, f in enumerate(functions_of(model)):
            width = f.theta.shape[1]
            alphas = slice(first, first + f.alphas * width)
            metric = curvature[alphas, alphas].reshape(f.alphas, width, f.alphas, width).sum(axis=(0, 2))
            even = np.fmin(_EVEN_PER_MOVE * self._moves[i] + 1e-12, _EVEN) * metric[-1, -1] + 1e-12
            metrics.append(metric + even * np.eye(width))
            links.append(
                even * np.array([*(_INPUT_LINK if r.signal == "u" else r.channel != i for r in regressors), 0])
            )
            first += f.theta.size - width
        weight = _PULL * min(abs(loss), 1.0) / len(self.samples.y)
        return _Prior(metrics, links, weight) if np.isfinite(metrics).all() else None

    @cached_property
    def _moves(self) -> Array:
        """The mean squared change of each output in one sample. NaN if no two in a row were measured."""
        squares = np.diff(self.samples.y, axis=0) ** 2
        return np.nansum(squares, axis=0) / np.count_nonzero(~np.isnan(squares), axis=0)

    def _simulated(self, model: Model) -> Array:
        """The outputs of the free runs, with NaN outside the windows."""
        samples, spans = self.samples, self.record.spans
        y = np.full_like(samples.y, np.nan)
        for (first, end), x0 in zip(
            spans, known_states(model.equations, samples.u, samples.y, spans[:, 0]), strict=True
        ):
            y[first:end] = run(model.equations, model.theta, x0, samples.u[first:end])[1]
        return y


@dataclass(frozen=True, eq=False)
class _Prior:
    """What pulls on the pieces of each output.

    Attributes:
        metrics: M, for the distance of each piece from the mean of its side.
        links: The weight of each squared coefficient of the mean function. The output's own past has none.
        weight: Of both.
    """

    metrics: list[Array]
    links: list[Array]
    weight: float


@dataclass(frozen=True, eq=False)
class _Form:
    """The penalty t' matrix t."""

    matrix: Array

    def value(self, t: Array) -> float:
        return float(t @ self.matrix @ t)

    def gradient(self, t: Array) -> Array:
        return 2 * self.matrix @ t

    def curvature(self, t: Array) -> Array:
        return 2 * self.matrix


@dataclass(frozen=True, eq=False)
class _Damped(Quadratic):
    """Steps are damped by the metric, and not by the identity."""

    metric: Array

    def step(self, damping: float | Array, free: NDArray[np.bool_]) -> Array | None:
        return Quadratic(self.gradient, self.H_tt + damping * self.metric, self.H_st, self.H_ss).step(0.0, free)


class _Shrunk(Objective):
    """The loss, and the pull on the pieces."""

    def __init__(self, model: Model, record: Record, prior: _Prior) -> None:
        variables = _variables(model)
        moved = np.ix_(variables.moved, variables.moved)
        pulls, metrics = [], []
        for f, metric, links in zip(functions_of(model), prior.metrics, prior.links, strict=True):
            apart = block_diag(*(np.eye(count) - 1 / count for count in f.counts))
            mean = np.repeat([1 / f.counts[0], -1 / f.counts[1]], f.counts)
            pulls.append(np.kron(apart, metric) + np.kron(np.outer(mean, mean), np.diag(links)))
            metrics.append(np.kron(np.eye(len(f.theta)), metric))
        pull = _Form(prior.weight * block_diag(*pulls)[moved])
        super().__init__(variables, record, replace(Regulariser.none(len(variables)), custom=(pull,)))
        self.metric = block_diag(*metrics)[moved]

    def quadratic(self, z: Array) -> _Damped:
        plain = super().quadratic(z)
        return _Damped(plain.gradient, plain.H_tt, plain.H_st, plain.H_ss, self.metric)


def _variables(model: Model) -> Variables:
    """All parameters but the first piece of each beta."""
    equations = model.equations
    free = np.ones(equations.parameters)
    for i in range(equations.outputs):
        equations.unpack(free)[f"beta{i}"][0] = 0
    moved: Indices = np.flatnonzero(free)
    return Variables(equations, model.theta, moved, np.ones(len(moved)))


def _random_hinge(z: Array, rng: np.random.Generator) -> Array:
    """h of a plane h @ [z, 1] = 0 through these samples: across the data, one regressor, or the gap between two."""
    (size, count), axes = z.shape, np.eye(len(z))
    i, j = rng.choice(size, 2, replace=False)
    k = rng.integers(count, size=4)
    direction = (z[:, k[0]] - z[:, k[1]], axes[i], axes[i] - axes[j])[rng.integers(3)]
    along = direction @ z
    return np.append(direction, -along[k[2:]].mean()) / (along.std() + 1e-6)


def _opened(objective: _Shrunk, model: Model, row: int, hinge: Array) -> tuple[float, Model]:
    """The objective and the model after one Gauss-Newton step in which row + 1 stays row plus a multiple of the hinge.

    A free step would put the kink elsewhere, where it knows nothing. The objective is infinite if the multiple is
    negative, since the kink then belongs on the other side.
    """
    variables, width = objective.variables, len(hinge)
    old, new = slice(row * width, (row + 1) * width), slice((row + 1) * width, (row + 2) * width)
    ties = np.eye(len(model.theta))
    ties[new, old], ties[new, new] = np.eye(width), 0.0
    kept = variables.moved[(variables.moved < new.start) | (variables.moved >= new.stop)]
    opening = np.zeros(len(model.theta))
    opening[new] = hinge
    ties = np.column_stack([ties[:, kept], opening])[variables.moved]
    z = variables.from_theta(model.theta)
    local = objective.quadratic(z)
    hessian = ties.T @ (local.H_tt + 1e-3 * local.metric) @ ties
    if not (hinge.any() and np.isfinite(hessian).all()):
        return np.inf, model
    step = np.linalg.solve(hessian, -ties.T @ local.gradient)
    if not 0 < step[-1] < np.inf:
        return np.inf, model
    value, z = min(((objective.value(t), t) for t in z + np.outer([1, 0.3], ties @ step)), key=lambda v: v[0])
    return value, replace(model, theta=variables.to_theta(z))
