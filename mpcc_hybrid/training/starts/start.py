"""The parameters that training starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.family import Equations, equations_of
from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.models.layout import Lags
from mpcc_hybrid.models.wrappers.predictor import predictor_equations
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import L2, regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.starts import subspace
from mpcc_hybrid.training.starts.noise import with_noise_start
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt

_HORIZONS = (20, 8, 40)  # of the subspace estimate, by turns
_ITERATIONS = 15  # of a linear fit, before and after its ridge is renewed
_UNSTABLE_WINDOW = 100
_GROWTH = 100.0  # of an unstable start over one window, at most
_LINEAR_SAMPLES = 8_000
_LEAST_VARIANCE = 1e-2  # as a share of the largest: a weaker direction of the state is not scaled up any further


@dataclass(frozen=True, eq=False)
class Start:
    """One start of a family: the `Hints` that the family gets, and the parameters that come of them.

    Attributes:
        index: Which start this is, from 0.
        window: The length of the windows on which a linear model is fitted.
        predicts: Whether that is by prediction error, as under feedback. The model may then be unstable.
    """

    equations: Equations
    samples: Samples
    rng: np.random.Generator
    index: int
    window: int
    predicts: bool = False

    def theta(self) -> Array:
        return _completed(self.equations, self.equations.family.start(self), self.rng)

    def subspace(self, states: int, delay: int, feedthrough: bool, stable: bool) -> dict[str, Array]:
        linear = Linear(states, feedthrough=feedthrough, delay=delay, stable=stable or self._stable)
        horizon = _HORIZONS[self.index % len(_HORIZONS)] + self.index // len(_HORIZONS)
        return self._equations(linear).unpack(self._estimated(linear, horizon, self.rng))

    def linear(self, states: int, delay: int, feedthrough: bool) -> dict[str, Array]:
        """By turns, one of four kinds of linear model.

        The best linear model of a nonlinear plant often has slow modes that stand in for the nonlinearity, and that
        training then cannot get rid of. Three of the kinds avoid them.
        """
        linear = Linear(states, feedthrough=feedthrough, delay=delay, stable=self._stable)
        turn, kind = divmod(self.index, 4)
        horizon, kind = _HORIZONS[turn % len(_HORIZONS)], 1 if self.equations.family.held() or self.predicts else kind
        if kind == 2:
            return self._padded(self._fitted(replace(linear, states=-(-states // 2)), horizon, _ITERATIONS), states)
        best = self._fitted(linear, horizon, _ITERATIONS if kind else 1)
        return best | {"A": 0.9 * best["A"]} if kind == 3 else best

    def regression(self, lags: Lags) -> Array:
        return subspace.regression(lags, self.samples.u, self.samples.seen, self.samples.runs)

    @property
    def _stable(self) -> bool:
        return self.window > _UNSTABLE_WINDOW and not self.predicts

    def _equations(self, linear: Linear) -> Equations:
        return equations_of(linear, self.equations.inputs, self.equations.outputs)

    def _estimated(self, linear: Linear, horizon: int, rng: np.random.Generator) -> Array:
        """The parameters of a linear model by the subspace method, or random ones if the runs are too short for it."""
        samples = self.samples
        radius = 1 - 4 / len(samples.u) if linear.stable else np.inf if self.predicts else _GROWTH ** (1 / self.window)
        estimates = subspace.subspace(linear, samples.u, samples.seen, samples.runs, horizon, radius)
        equations = self._equations(linear)

        def error(theta: Array) -> float:
            objective, z = self._objective(equations, theta)
            return objective.loss(z)

        thetas = (_completed(equations, named, rng) for named in estimates or [{"A": 0.5 * np.eye(linear.states)}])
        theta = min(thetas, key=error)
        return theta + rng.normal(0, 1e-6, len(theta))  # a state that is left unconnected would have no gradient

    def _objective(self, equations: Equations, theta: Array) -> tuple[Objective, Array]:
        """The loss of a linear model, and the point of these parameters."""
        samples = self.samples
        if self.predicts:
            samples, equations = samples.predicting, predictor_equations(equations, samples.weight)
            theta = with_noise_start(equations, theta, samples, self.window)
        record, variables = (
            samples.record(equations, self.window, _LINEAR_SAMPLES, SQUARED),
            Variables.of(equations, theta),
        )
        objective = Objective(variables, record, regulariser_of([], variables), samples.rests(record))
        return objective, objective.feasible(objective.pack(theta, samples.initial_states(equations, theta, record)))

    def _fitted(self, linear: Linear, horizon: int, iterations: int) -> dict[str, Array]:
        """That estimate after some training, in coordinates where its state is white."""
        equations, key = self._equations(linear), (linear, horizon, iterations, self.window, self.predicts)
        if key in self.samples.derived:  # it is the same for every start and seed, so any worker may make it
            return self.samples.derived[key]
        objective, z = self._objective(equations, self._estimated(linear, horizon, np.random.default_rng(0)))
        for _ in range(2):
            ridge = min(objective.loss(z), 1.0) / objective.samples
            objective = objective.under(regulariser_of([L2(ridge, states=ridge)], objective.variables))
            z = LevenbergMarquardt(tolerance=1e-3).run(objective, z, iterations).z
        (theta, x0), samples = objective.unpack(z), self.samples.predicting if self.predicts else self.samples
        seen = samples.statistics(objective.equations, theta, objective.record.spans, x0)
        own = slice(objective.equations.hidden - linear.states, objective.equations.hidden)
        variances, axes = np.linalg.eigh(seen.state_covariance[own, own])
        spread = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances[-1]) + 1e-12)
        white = subspace.transformed(equations.unpack(theta), (axes * spread)[:, ::-1], seen.state_mean[own])
        return self.samples.derived.setdefault(key, white)

    def _padded(self, p: dict[str, Array], states: int) -> dict[str, Array]:
        """With more states, up to the family's order, that are fast, driven at random and hardly seen."""
        rng, order = self.rng, len(p["A"])
        more = states - order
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
