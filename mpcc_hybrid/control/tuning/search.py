"""The quickest loop that keeps its margins, by a descent over a grid of speeds of the plan and of the observer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.tuning.feedback import Law, Spectrum, Weights
from mpcc_hybrid.control.tuning.linearisation import Complex, Linearisation
from mpcc_hybrid.signals.arrays import Array

PEAK_SENSITIVITY, PEAK_ON_VARIANTS = 2.0, 2.5
MORE_GAIN, MORE_DELAY = 1.3, 0.1
"""A loop must hold with this factor on its gain, and with this share more dead time but at least one sample."""
NOISY_MOVES, KICK = 0.2, 20.0
"""The most that an input may move, in its scale: per sample under noise, and after a set-point step of one scale."""

ADAPTATIONS = tuple(0.6 / 1.35 ** np.arange(18))
"""From quick to slow, like the factors on the filter's process noise:"""
FILTER_SPEEDS = tuple(10.0 ** np.arange(3.0, -4.0, -1.0))
_ROOM = 0.9  # of the small-gain bound
_SET_POINT = 0.6  # the weight of the error after a set-point step, against that after a load step
_TRAVEL = 0.2  # the exponent of the input's travel in the score
_VIOLATION = 5.0  # that of the factor by which a margin is missed
_UNSTABLE = 30.0
_FREQUENCIES = np.append(np.geomspace(1e-5, 1e-3, 6, endpoint=False), np.geomspace(1e-3, np.pi, 66))


class Choice(NamedTuple):
    """Positions in the lists of plans, of filters and of adaptations."""

    plan: int
    filter: int
    adaptation: int


@dataclass(frozen=True, eq=False)
class Search:
    """The score of a loop is the logarithm of its error and its input's travel, plus a penalty for each margin missed.

    Attributes:
        points: The model at each operating point. Their scores are averaged.
        variants: The model's variants at the first.
        plans: The weights to choose from, from quick to slow.
        filters: For each filter to choose from, what gives its gain at a point.
        adaptations: To choose from.
        noise: The standard deviation of each measurement.
        sizes: What counts as a large move of each input.
    """

    points: Sequence[Linearisation]
    variants: Sequence[Linearisation]
    plans: Sequence[Weights]
    filters: Sequence[Callable[[Linearisation], Array]]
    adaptations: Sequence[float]
    noise: Array
    sizes: Array
    _kept: dict[Any, Any] = field(default_factory=dict)

    def best(self) -> Choice:
        """Stability and the loops on the variants are costly to check, so that is done only for a likely winner."""
        scores, on_variants = cache(self._scores), cache(self._on_variants)

        def least(pairs: Iterable[tuple[int, int]]) -> Choice:
            # Rounding breaks a tie in the same way in any units.
            ranked = [(round(score, 5), *pair, k) for pair in pairs for k, score in enumerate(scores(*pair).tolist())]
            lowest, found = math.inf, Choice(0, 0, 0)
            for score, *at in sorted(ranked):
                if score >= lowest:
                    break
                score += _UNSTABLE * self._unstable(at[0])
                if score < lowest and (score := score + on_variants(Choice(*at))) < lowest:
                    lowest, found = score, Choice(*at)
            return found

        plans, filters = len(self.plans), len(self.filters)
        best, before = least(product(range(0, plans, 3), range(filters // 6, filters, 3))), None
        while best != before:
            near = range(max(best.plan - 2, 0), min(best.plan + 3, plans))
            best, before = least(product(near, range(max(best.filter - 1, 0), min(best.filter + 2, filters)))), best
        return best

    def law(self, point: int, plan: int) -> Law:
        return self._once(("law", point, plan), lambda: Law.of(self.points[point], self.plans[plan]))

    def _unstable(self, plan: int) -> float:
        return sum(not self.law(point, plan).stable for point in range(len(self.points))) / len(self.points)

    @np.errstate(all="ignore")
    def _scores(self, plan: int, kalman: int) -> Array:
        """For each adaptation."""
        scores = np.full((len(self.points), len(self.adaptations)), _UNSTABLE)
        for point in range(len(self.points)):
            with suppress(np.linalg.LinAlgError):
                scores[point] = np.fmin(self._scores_at(point, plan, kalman), _UNSTABLE)
        return scores.mean(axis=0)

    def _scores_at(self, point: int, plan: int, kalman: int) -> Array:
        spectrum = self._spectra[point]
        G, z, shown = spectrum.model, spectrum.z[:, None, None], np.sqrt(self.plans[plan].output + 1e-12)[:, None]

        def error(response: Complex) -> Array:
            """About the integral of the absolute error after a step. A steady-state error is not counted."""
            return _peak(shown * (response[..., 1:, :, :] - response[..., :1, :, :]) / (1 - z[1:]))

        Q = spectrum.smoothed(self._parts(point, plan, kalman), self.adaptations)
        inputs, T = self._planner(point, plan) @ self.law(point, plan).reference, _times(Q, G)
        S, kick = np.eye(G.shape[2]) - T, _peak(inputs / self.sizes[:, None])
        noise = (spectrum.noise(Q, self.noise) / self.sizes).max(axis=-1)
        score = _SET_POINT * np.log(error(G @ inputs)) + (1 - _SET_POINT) * np.log(error(_times(G, S) * self.sizes))
        small_gain = (_gain_bound(T * self._balance) * self._wrong_plant).max(axis=-1)
        missed = [_peak_of_each(S) / PEAK_SENSITIVITY, small_gain / _ROOM, noise / NOISY_MOVES, kick / KICK]
        return score + _TRAVEL * np.log(kick + 50 * noise) + sum(map(_penalty, missed))

    @np.errstate(all="ignore")
    def _on_variants(self, choice: Choice) -> float:
        if not self.variants:
            return 0.0
        nominal = self._spectra[0]
        try:
            Q = nominal.smoothed(self._parts(0, *choice[:2]), self.adaptations[choice.adaptation])
            identity = np.eye(Q.shape[1])
            sensitivities = np.linalg.solve(identity + _times(Q, self._differences), identity - Q @ nominal.model)
        except np.linalg.LinAlgError:
            return _UNSTABLE
        return round(float(np.fmin(_penalty(_peak_of_each(sensitivities).max() / PEAK_ON_VARIANTS), _UNSTABLE)), 5)

    def _planner(self, point: int, plan: int) -> Complex:
        return self._once(("planner", point, plan), lambda: self._spectra[point].planner(self.law(point, plan)))

    def _parts(self, point: int, plan: int, kalman: int) -> tuple[Complex, Complex]:
        spectrum, gain = self._spectra[point], self.filters[kalman]
        observer = self._once(("filter", point, kalman), lambda: spectrum.observer(gain(spectrum.linear)))
        law, planner = self.law(point, plan), self._planner(point, plan)
        return self._once((point, plan, kalman), lambda: spectrum.controller(law, planner, observer))

    @cached_property
    def _spectra(self) -> list[Spectrum]:
        return [Spectrum(point, _FREQUENCIES) for point in self.points]

    @cached_property
    def _differences(self) -> Complex:
        nominal = self._spectra[0]
        return np.array([variant.measured_response(nominal.z) - nominal.model for variant in self.variants])

    @cached_property
    def _wrong_plant(self) -> Array:
        """The size of its relative error at each frequency."""
        turn = _FREQUENCIES * max(1.0, MORE_DELAY * self.points[0].timing.dead)
        return np.abs(MORE_GAIN * np.exp(-1j * np.minimum(turn, np.pi)) - 1)

    @cached_property
    def _balance(self) -> Array:
        """Scales the inputs to equal effects. The small-gain theorem holds under any scaling."""
        effects = np.linalg.norm(self.points[0].timing.peak, axis=0) + 1e-9
        return np.outer(effects, 1 / effects)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _penalty(share_of_limit: Any) -> Any:
    return _VIOLATION * np.log(np.maximum(share_of_limit, 1.0))


def _times(left: Complex, right: Complex) -> Complex:
    """The matrix product. NumPy's is slow on a stack of single numbers."""
    return left * right if left.shape[-1] == 1 else left @ right


def _peak(response: Complex) -> Array:
    """Over the frequencies, of the root mean square over the columns."""
    return np.sqrt((response.real**2 + response.imag**2).sum(axis=(-2, -1)).max(axis=-1) / response.shape[-1])


def _peak_of_each(sensitivity: Complex) -> Array:
    """Of any one loop while the others are closed."""
    return np.abs(np.diagonal(sensitivity, axis1=-2, axis2=-1)).max(axis=(-2, -1))


def _gain_bound(response: Complex) -> Array:
    """On the largest singular value, at each frequency."""
    sizes = np.abs(response)
    return np.sqrt(sizes.sum(axis=-1).max(axis=-1) * sizes.sum(axis=-2).max(axis=-1))
