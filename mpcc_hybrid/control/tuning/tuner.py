"""Chooses the weights and the observer settings that the user left out, from the linearised model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.control.tuning.candidates import TIME_CONSTANTS, Given, candidate
from mpcc_hybrid.control.tuning.feedback import Law, Weights, kalman_gain
from mpcc_hybrid.control.tuning.linearisation import Linearisation
from mpcc_hybrid.control.tuning.points import Point, operating_points, variants_at
from mpcc_hybrid.control.tuning.search import ADAPTATIONS, FILTER_SPEEDS, Search
from mpcc_hybrid.estimation.filter import Kalman, covariances, takes_lags
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array

ADAPTATION = 0.15
"""Where there is no linear loop to tune it for."""
_NOISE_BY_HAND, _MOST_NOISE_UNKNOWN = 0.005, 0.02  # of an output's scale


@dataclass(frozen=True, eq=False)
class Tuner:
    """Weights here are on scaled signals. `bounds` are those of the moved inputs."""

    dynamics: Dynamics
    scales: Scales
    bounds: tuple[Array, Array]

    @cached_property
    def points(self) -> list[Point]:
        return operating_points(self.dynamics, self.scales, *self.bounds)

    @cached_property
    def variants(self) -> list[Linearisation]:
        return variants_at(self.points[0], self.dynamics, self.scales)

    def weights(self, given: Given) -> Weights:
        """Those of the best loop. They are chosen together with an observer."""
        choices = [candidate(self.points[0].linear, given, time_constant) for time_constant in TIME_CONSTANTS]
        return choices[self._search(choices, None).best().plan]

    def weights_for(self, given: Given, response_time: float) -> Weights:
        """Those of the slowest loop that responds within so many samples, by bisection."""
        linear = self.points[0].linear

        def time_of(time_constant: float) -> float:
            return Law.of(linear, candidate(linear, given, time_constant)).response_time(given.output > 0)

        quick, slow = 10 * response_time, 20 * response_time
        times: list[float] = []
        while not times or times[-1] > response_time:
            if quick < 1e-2:
                least = min(times) * self.dynamics.model.dt
                reason = f"this model needs at least {least:.3g}" if least < math.inf else "the loop never settles"
                raise ValueError(f"response_time is too short: with these settings {reason}.")
            quick, slow = quick / 1.5, quick
            times.append(time_of(quick))
        for _ in range(6):
            middle = math.sqrt(quick * slow)
            quick, slow = (middle, slow) if time_of(middle) <= response_time else (quick, middle)
        return candidate(linear, given, quick)

    def observer(self, weights: Weights, kalman: Kalman | None) -> tuple[float, Kalman | None]:
        """The adaptation, and unless it is given the filter's noise. None is for lags taken as measured."""
        choice, speeds = self._search([weights], kalman).best(), self._speeds(kalman)
        if len(speeds) > 1:
            kalman = Kalman(speeds[choice.filter] * self._covariances[0], self._covariances[1])
        return ADAPTATIONS[choice.adaptation], kalman

    def filter_gain(self, kalman: Kalman | None, linear: Linearisation, speed: float = 1.0) -> Array:
        """The steady-state gain of the filter that `MPC` makes of `kalman`, with its process noise times `speed`."""
        model, x, y = self.dynamics.model, linear.state_scale, self.scales.y
        if not isinstance(model, Model):  # which has no observer, so any will do
            return kalman_gain(linear, np.eye(len(x)), np.ones(len(y)))
        if kalman is None and takes_lags(model):
            return np.eye(linear.moving, len(y)) * y / x[: linear.moving, None]
        Q, R = self._covariances if kalman is None else covariances(model, kalman, self.scales.by_hand)
        return kalman_gain(linear, speed * Q / np.outer(x, x), R / y**2)

    @cached_property
    def noise(self) -> Array:
        """The standard deviation of the measurement noise. Errors in simulation only bound it."""
        model = self.dynamics.model
        if not isinstance(model, Model) or not (model.noise or model.statistics):
            return np.full(self.dynamics.p, _NOISE_BY_HAND)
        return np.minimum(np.sqrt(self._covariances[1]) / self.scales.y, np.inf if model.noise else _MOST_NOISE_UNKNOWN)

    @cached_property
    def sizes(self) -> Array:
        """A large move of each input: its spread in training, or else a step that moves the outputs by theirs."""
        effects = np.linalg.norm(self.points[0].linear.timing.peak, axis=0)
        return 1 / np.where((effects > 1e-6) & (not self.dynamics.fitted), effects, 1.0)

    @cached_property
    def _covariances(self) -> tuple[Array, Array]:
        return covariances(self.dynamics.model, Kalman(), self.scales.by_hand)

    def _speeds(self, given: Kalman | None) -> Sequence[float]:
        """The factors on the filter's process noise to choose from."""
        model = self.dynamics.model
        return FILTER_SPEEDS if given is None and isinstance(model, Model) and not takes_lags(model) else (1.0,)

    def _search(self, plans: Sequence[Weights], kalman: Kalman | None) -> Search:
        filters = [partial(self.filter_gain, kalman, speed=speed) for speed in self._speeds(kalman)]
        points = [point.linear for point in self.points]
        return Search(points, self.variants, plans, filters, ADAPTATIONS, self.noise, self.sizes)
