"""The parameters that training starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.families.lags import Lags
from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.state_space import StateSpace
from mpcc_hybrid.models.family import Equations, equations_of
from mpcc_hybrid.models.kernels.sweeps import SQUARED, costs
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.data.windows import runs_of
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import L2, regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.starts import subspace
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt

_HORIZONS = (20, 8, 40)  # of the subspace estimate, by turns
_ITERATIONS = 15  # of a linear fit, before and after its ridge is renewed
_UNSTABLE_WINDOW = 100
_GROWTH = 100.0  # of an unstable start over one window, at most
_LINEAR_SAMPLES = 8_000
_LEAST_VARIANCE = 1e-2  # as a share of the largest: a weaker direction of the state is not scaled up any further


class _Fitted(NamedTuple):
    parameters: dict[str, Array]
    drifts: bool


@dataclass(frozen=True, eq=False)
class Start:
    """One start of a family: the `Hints` that the family gets, and the parameters that come of them.

    Attributes:
        index: Which start this is, from 0.
        window: The length of the windows on which a linear model is fitted.
    """

    equations: Equations
    samples: Samples
    rng: np.random.Generator
    index: int
    window: int

    def theta(self) -> Array:
        return _completed(self.equations, self.equations.family.start(self), self.rng)

    def linear(self) -> dict[str, Array]:
        """By turns, one of four kinds of linear model.

        The best linear model of a nonlinear plant often has slow modes that stand in for the nonlinearity, and that
        training then cannot get rid of. Three of the kinds avoid them. If that model drifts, as on a plant that
        integrates, only the kind that is hardly trained is of use.
        """
        family = self.equations.family
        if not isinstance(family, StateSpace):
            raise TypeError(f"{family} has no linear part.")
        # Only a short window of the user's says that the plant may be unstable.
        stable = self.window > _UNSTABLE_WINDOW or (isinstance(family, Linear) and family.stable)
        linear = Linear(family.states, feedthrough=family.feedthrough, delay=family.delay, stable=stable)
        if isinstance(family, Linear):
            horizon = _HORIZONS[self.index % len(_HORIZONS)] + self.index // len(_HORIZONS)
            return self._equations(linear).unpack(self._estimated(linear, horizon, self.rng))
        turn, kind = divmod(self.index, 4)
        horizon = _HORIZONS[turn % len(_HORIZONS)]
        if kind == 0 and not family.held():
            return self._fitted(linear, horizon, 1).parameters
        best = self._fitted(linear, horizon, _ITERATIONS)
        if best.drifts and not family.held():
            return self._fitted(linear, horizon, 1).parameters
        if kind == 1 or family.held():
            return best.parameters
        if kind == 2:
            half = replace(linear, states=-(-linear.states // 2))
            return self._padded(self._fitted(half, horizon, _ITERATIONS).parameters)
        return best.parameters | {"A": 0.9 * best.parameters["A"]}

    def regression(self, lags: Lags) -> Array:
        return subspace.regression(lags, self.samples.u, self.samples.seen, self.samples.runs)

    def _equations(self, linear: Linear) -> Equations:
        return equations_of(linear, self.equations.inputs, self.equations.outputs)

    def _estimated(self, linear: Linear, horizon: int, rng: np.random.Generator) -> Array:
        """The parameters of a linear model by the subspace method, or random ones if the runs are too short for it."""
        samples = self.samples
        radius = 1 - 4 / len(samples.u) if linear.stable else _GROWTH ** (1 / self.window)
        estimates = subspace.subspace(linear, samples.u, samples.seen, samples.runs, horizon, radius)
        equations = self._equations(linear)
        record = samples.record(equations, self.window, _LINEAR_SAMPLES, SQUARED)

        def error(theta: Array) -> float:
            x0 = samples.initial_states(equations, theta, record)
            return costs(equations, record, theta, x0)[0].sum()

        thetas = (_completed(equations, named, rng) for named in estimates or [{"A": 0.5 * np.eye(linear.states)}])
        theta = min(thetas, key=error)
        return theta + rng.normal(0, 1e-6, len(theta))  # a state that is left unconnected would have no gradient

    def _fitted(self, linear: Linear, horizon: int, iterations: int) -> _Fitted:
        """That estimate trained on its simulation error, in coordinates where its state is white."""
        samples, equations, key = self.samples, self._equations(linear), (linear, horizon, iterations, self.window)
        if key in samples.derived:  # it is the same for every start and seed, so any worker may be the one to make it
            return samples.derived[key]
        theta = self._estimated(linear, horizon, np.random.default_rng(0))
        record, variables = (
            samples.record(equations, self.window, _LINEAR_SAMPLES, SQUARED),
            Variables.of(equations, theta),
        )
        objective = Objective(variables, record, regulariser_of([], variables))
        z = objective.feasible(objective.pack(theta, samples.initial_states(equations, theta, record)))
        for _ in range(2):
            ridge = min(objective.loss(z), 1.0) / objective.samples
            objective = objective.under(regulariser_of([L2(ridge, states=ridge)], variables))
            z = LevenbergMarquardt(tolerance=1e-3).run(objective, z, iterations).z
        theta, x0 = objective.unpack(z)
        statistics, n = samples.statistics(equations, theta, record.spans, x0), linear.states
        variances, axes = np.linalg.eigh(statistics.state_covariance[:n, :n])
        spread = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances[-1]) + 1e-12)
        white = subspace.transformed(equations.unpack(theta), (axes * spread)[:, ::-1], statistics.state_mean[:n])
        first = record.spans[:1, 0]
        longer = record._replace(spans=np.column_stack([first, runs_of(samples.runs, first)[:, 1]]))
        error = costs(equations, longer, theta, x0[:1])[0][0] / (np.diff(longer.spans).sum() * equations.outputs)
        return samples.derived.setdefault(key, _Fitted(white, samples.drifts(error, objective.loss(z))))

    def _padded(self, p: dict[str, Array]) -> dict[str, Array]:
        """With more states, up to the family's order, that are fast, driven at random and hardly seen."""
        assert isinstance(self.equations.family, StateSpace)
        rng, order = self.rng, len(p["A"])
        more = self.equations.family.states - order
        driven = rng.normal(0, 0.3 / np.sqrt(order + 1), (more, order))
        return p | {
            "A": np.block([[p["A"], np.zeros((order, more))], [driven, np.diag(rng.uniform(0.3, 0.8, more))]]),
            "B": np.vstack([p["B"], rng.normal(0, 0.3, (more, self.equations.inputs))]),
            "C": np.hstack([p["C"], rng.normal(0, 1e-3, (self.equations.outputs, more))]),
            "b": np.append(p["b"], np.zeros(more)),
        }


def _completed(equations: Equations, named: dict[str, Array], rng: np.random.Generator) -> Array:
    """theta with the named parameters, and small random numbers for the others."""
    theta = rng.normal(0, 0.1, equations.parameters)
    for name, view in equations.unpack(theta).items():
        view[...] = named.get(name, view)
    return theta
