"""The parameters that training starts from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.models.family import Equations, equations_of
from mpcc_hybrid.models.lags import Lags
from mpcc_hybrid.models.linear import Linear
from mpcc_hybrid.models.state_space import StateSpace
from mpcc_hybrid.models.sweeps import SQUARED
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training import subspace
from mpcc_hybrid.training.objective import Objective
from mpcc_hybrid.training.penalties import L2, regulariser_of
from mpcc_hybrid.training.samples import Samples
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt
from mpcc_hybrid.training.variables import Variables

_HORIZONS = (20, 8, 40)  # of the subspace estimate, by turns
_LINEAR_FIT = LevenbergMarquardt(30, tolerance=1e-3)
_LINEAR_SAMPLES = 8_000
_LEAST_VARIANCE = 1e-2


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
        family, samples = self.equations.family, self.samples
        if not isinstance(family, StateSpace):
            raise TypeError(f"{family} has no linear part.")
        linear = Linear(family.states, feedthrough=family.feedthrough, delay=family.delay, stable=True)
        equations = equations_of(linear, self.equations.inputs, self.equations.outputs)
        horizon = _HORIZONS[self.index % len(_HORIZONS)]
        if isinstance(family, Linear):
            return equations.unpack(self._estimated(equations, horizon + self.index // len(_HORIZONS), self.rng))
        key = linear, horizon, self.window
        if key not in samples.derived:  # the same for every start and seed, so any worker may be the one to make it
            samples.derived[key] = self._refined(
                equations, self._estimated(equations, horizon, np.random.default_rng(0))
            )
        return samples.derived[key]

    def regression(self, lags: Lags) -> Array:
        return subspace.regression(lags, self.samples.u, self.samples.seen, self.samples.runs)

    def _estimated(self, equations: Equations, horizon: int, rng: np.random.Generator) -> Array:
        """The parameters of a linear model by the subspace method, or random ones if the runs are too short for it."""
        linear, samples = equations.family, self.samples
        assert isinstance(linear, Linear)
        estimate = subspace.subspace(linear, samples.u, samples.seen, samples.runs, horizon)
        theta = _completed(equations, estimate or {"A": 0.5 * np.eye(linear.states)}, rng)
        return theta + rng.normal(0, 1e-6, len(theta))  # a state that is left unconnected would have no gradient

    def _refined(self, equations: Equations, theta: Array) -> dict[str, Array]:
        """The linear model trained on its simulation error, in coordinates where its state is white."""
        record = self.samples.record(equations, self.window, _LINEAR_SAMPLES, SQUARED)
        variables = Variables.of(equations, theta)
        objective = Objective(variables, record, regulariser_of([], variables))
        z = objective.feasible(objective.pack(theta, self.samples.initial_states(equations, theta, record)))
        for _ in range(2):
            ridge = min(objective.loss(z), 1.0) / objective.samples
            objective = objective.under(regulariser_of([L2(ridge, states=ridge)], variables))
            z = _LINEAR_FIT.run(objective, z, _LINEAR_FIT.iterations // 2).z
        theta, x0 = objective.unpack(z)
        p, n = equations.unpack(theta), equations.hidden
        statistics = self.samples.statistics(equations, theta, record.spans, x0)
        variances, axes = np.linalg.eigh(statistics.state_covariance[:n, :n])
        spread = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances[-1]) + 1e-12)
        return subspace.transformed(p, (axes * spread)[:, ::-1], statistics.state_mean[:n])


def _completed(equations: Equations, named: dict[str, Array], rng: np.random.Generator) -> Array:
    """theta with the named parameters, and small random numbers for the others."""
    theta = rng.normal(0, 0.1, equations.parameters)
    for name, view in equations.unpack(theta).items():
        view[...] = named.get(name, view)
    return theta
