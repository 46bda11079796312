"""The noise model that the training of a predictor starts from."""

from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.sweeps import SQUARED, costs
from mpcc_hybrid.models.rest import slopes_at
from mpcc_hybrid.models.wrappers.predictor import Predictor
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.regulariser import Regulariser
from mpcc_hybrid.training.objective.variables import Variables

_NOISE_RATIOS = (1e-3, 0.3, 1e2)  # of the process noise, as the outputs see it, to the measurement noise
_DRIFTS = ((0.0, 0.9), (0.5, 0.98))  # the gain and the pole of the disturbance
_SAMPLES = 2_000


def with_noise_start(predictor: Equations, theta: Array, samples: Samples, window: int) -> Array:
    """theta, and after it the noise model of a few that is stable and predicts best.

    The gains are those of Kalman filters for noise at the inputs, which are stable even where the model is not.
    """
    assert isinstance(predictor.family, Predictor)
    inner, scale, p = predictor.family.inner, np.array(predictor.family.scale), predictor.outputs
    n, plant = inner.moving, samples.u[:, : inner.inputs]
    slopes = slopes_at(
        inner, theta, np.concatenate([inner.typical_state, np.zeros(n - inner.hidden), plant.mean(axis=0)])
    )
    A, B, C = slopes[:n, :n] + np.eye(n), slopes[:n, n:] * plant.std(axis=0), slopes[n:, :n] / scale[:, None]
    record = samples.record(predictor, window, _SAMPLES, SQUARED)

    def loss(whole: Array) -> tuple[bool, float]:
        objective = Objective(Variables.of(predictor, whole), record, Regulariser.none(0))
        total = costs(predictor, record, whole, samples.initial_states(predictor, whole, record))[0].sum()
        return not objective.is_stable(whole), float(total)

    gains = [0 * C.T, *(_kalman_gain(A, B, C, ratio) for ratio in _NOISE_RATIOS)]
    starts = (np.concatenate([theta, K.ravel(), np.repeat(drift, p)]) for K in gains for drift in _DRIFTS)
    return min(starts, key=loss)


def _kalman_gain(A: Array, B: Array, C: Array, ratio: float) -> Array:
    """By the Riccati recursion itself, which unlike a solver for its limit cannot fail."""
    Q = B @ B.T
    Q += 1e-2 * np.diag(np.where(np.diag(Q) > 0, np.diag(Q), np.diag(Q).max() or 1.0))
    Q *= ratio / (np.trace(C @ (Q + A @ Q @ A.T) @ C.T) or 1.0)
    P: Array = Q
    K: Any = 0 * C.T
    for _ in range(60):
        K = np.linalg.solve(C @ P @ C.T + np.eye(len(C)), C @ P).T
        P = A @ (P - K @ C @ P) @ A.T + Q
        P = np.nan_to_num((P + P.T) / 2).clip(-1e12, 1e12)
    return K
