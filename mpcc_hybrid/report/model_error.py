"""Whether the data rule out every plant that would make the default controller unstable.

A model's variants share its structure, so they miss a lag or a dead time that the model left out. A model-error model
does not. Here each input-output pair of the plant is taken as the model's, times 1 + Delta, where Delta is a constant
plus three lags around the loop's crossover frequency. Delta is linear in its coefficients, so a regression of the
one-step prediction errors gives it with a confidence region, also under feedback.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from mpcc_hybrid.control.check import LoopCheck
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.tuning.feedback import Law, Spectrum
from mpcc_hybrid.control.tuning.linearisation import Complex
from mpcc_hybrid.control.tuning.settings import loop_weights
from mpcc_hybrid.estimation.prediction import predict
from mpcc_hybrid.report.mismatch import input_effect
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset

_LAGS = np.array([0.3, 1.0, 3.0])  # time constants, times the crossover frequency


class _Estimate(NamedTuple):
    coefficients: Array
    covariance: Array


@np.errstate(all="ignore")
def distance_to_instability(ocp: OCP, loop: LoopCheck, logs: Sequence[Dataset], warmup: int) -> Array:
    """By how many standard errors each pair (output, input) must differ from its estimate to destabilise the loop.

    It is 0 where the estimate itself does that, and infinite where the controller does not depend on the pair.
    """
    model, margins = ocp.model, loop.margins
    distances = np.full((len(model.outputs), len(model.inputs)), np.inf)
    crossover = model.dt * (np.radians(margins["phase_margin"]) / margins["delay_margin"]).max()
    if not 0 < crossover < np.inf:
        return distances
    poles = np.append(0.0, np.exp(-crossover / _LAGS))[:, None]
    frequencies = np.geomspace(min(crossover, 1.0) / 100, np.pi, 600)
    basis = (1 - poles) / (1 - poles * np.exp(-1j * frequencies))
    T = _complementary_sensitivities(ocp, loop, frequencies)

    errors, effects = [], []
    for log in logs:
        one_step = predict(model, log, 1, warmup)
        errors.append(one_step.measured - one_step.predicted)
        effects.append(np.array([input_effect(model, log, warmup, one_step, j) for j in range(len(model.inputs))]))
    for i in range(len(model.outputs)):
        found = _regression([e[:, i] for e in errors], [e[..., i] for e in effects], poles[:, 0])
        for j in np.flatnonzero(np.abs(T[:, i]).max(axis=0) > 1e-6):
            own = slice(j * len(poles), (j + 1) * len(poles))
            distances[i, j] = _distance(T[:, i, j] * basis, found.coefficients[own], found.covariance[own, own])
    return distances


def _complementary_sensitivities(ocp: OCP, loop: LoopCheck, frequencies: Array) -> Complex:
    """T, (frequencies, outputs, inputs). With Delta on one pair, the loop's poles are the roots of 1 + T Delta."""
    tuner, linear = ocp.tuner, ocp.tuner.points[0].linear
    weights = loop_weights(tuner, ocp.statement, ocp.moves)
    assert weights is not None
    spectrum, law = Spectrum(linear, frequencies), Law.of(linear, weights)
    observer = spectrum.observer(tuner.filter_gain(loop.tuning.kalman, linear))
    Q = spectrum.smoothed(spectrum.controller(law, spectrum.planner(law), observer), loop.tuning.adaptation or 0.0)
    return Q.transpose(0, 2, 1) * spectrum.model


def _regression(errors: Sequence[Array], effects: Sequence[Array], poles: Array) -> _Estimate:
    """Of one output's errors on each input's effect, filtered by each lag. Each log has its own mean."""
    parts = []
    for error, effect in zip(errors, effects, strict=True):
        signals = np.where(np.abs(effect) < 1e100, effect, 0.0)
        rows = np.column_stack([*(lfilter([1 - a], [1, -a], signal) for signal in signals for a in poles), error])
        rows = rows[np.abs(error) < 1e100]
        parts.append(rows - rows.sum(axis=0) / max(len(rows), 1))
    X, y = np.split(np.vstack(parts), [-1], axis=1)
    inverse = np.linalg.pinv(X.T @ X, rcond=1e-12, hermitian=True)
    coefficients = inverse @ X.T @ y
    return _Estimate(coefficients[:, 0], inverse * np.square(y - X @ coefficients).sum() / max(len(y), 1))


def _distance(responses: Complex, coefficients: Array, covariance: Array) -> float:
    """The least Mahalanobis distance from the curve 1 + coefficients @ responses to zero; 0 if it encircles zero."""
    curve = 1 + coefficients @ responses
    if abs(np.unwrap(np.angle(curve))[-1]) > np.pi / 2:
        return 0.0
    slopes, points = np.stack([responses.real, responses.imag]).transpose(2, 0, 1), np.c_[curve.real, curve.imag]
    spread = slopes @ covariance @ slopes.transpose(0, 2, 1)
    spread += 1e-14 * (1 + np.abs(spread).max()) * np.eye(2)
    return float(np.sqrt(np.einsum("fa,fab,fb->f", points, np.linalg.inv(spread), points).min()))
