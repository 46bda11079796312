"""The state of a model from its measured outputs: the lags themselves, or an extended Kalman filter."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.estimation.operating_point import Sizes
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.parametric import Parametric
from mpcc_hybrid.signals.arrays import Array, as_finite
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import call, compiled_once
from mpcc_hybrid.symbolic.jit.routine import Routine

# The default process noise, as seen at the outputs: half the measurement noise, but at least this share of the
# state's variance, so that a precise model still follows a disturbance at once.
_PROCESS_TO_MEASUREMENT, _LEAST_PROCESS = 0.5, 0.02**2
_MOST_LASTING = 0.8  # of an innovation, or the filter would take the measurements as they are
_NOISE_BY_HAND = 0.005**2  # of the outputs' variance, for a model that was never compared with data


@dataclass(frozen=True)
class Kalman:
    """The noise that an extended Kalman filter assumes, in the user's units.

    Attributes:
        process: Covariance of the noise on x+: a number, one variance per state, or a matrix. By default it is at
            least half the measurement noise at the outputs, and more if the model's noise model says so.
        measurement: Variance of the noise on each output. By default that of the noise model, or without one the
            model's squared error in training.
    """

    process: ArrayLike | None = None
    measurement: ArrayLike | None = None


class FilterArrays(NamedTuple):
    """What the kernels work on. With `direct`, the first states are the outputs, and P is not used."""

    linearised: int
    constants: Array
    direct: bool
    x: Array
    P: Array
    Q: Array
    R: Array
    following: Array
    y: Array
    A: Array
    C: Array
    work: Array


class Filter:
    """The estimate of a model's state, in the user's units. A lagged model takes its lags as they were measured."""

    def __init__(self, model: Model, noise: Kalman | None = None, sizes: Sizes | None = None) -> None:
        n, p = model.equations.states, len(model.outputs)
        direct = noise is None and model.equations.lagged and not (model.feedthrough or model.family.binary)
        self._parametric, self._routine = model.parametric, _linearised(model.parametric, direct)
        Q, R = (np.zeros((n, n)), np.zeros(p)) if direct else _covariances(model, noise or Kalman(), sizes)
        code = self._routine.code.address, self._routine.constants(model.numbers)
        buffers = (np.zeros(shape) for shape in (n, p, (n, n), (p, n), (n, n)))
        self.arrays = FilterArrays(*code, direct, np.zeros(n), Q.copy(), Q, R, *buffers)

    def __getstate__(self) -> tuple[Parametric, FilterArrays]:
        return self._parametric, self.arrays

    def __setstate__(self, state: tuple[Parametric, FilterArrays]) -> None:
        """The address of machine code holds only in the process that made it."""
        self._parametric, arrays = state
        self._routine = _linearised(self._parametric, arrays.direct)
        self.arrays = arrays._replace(linearised=self._routine.code.address)

    def reset(self, x: Array) -> None:
        """Start again from this state."""
        self.arrays.x[:], self.arrays.P[:] = x, self.arrays.Q


@compiled_once
def _linearised(parametric: Parametric, direct: bool) -> Routine:
    """(x, u) -> (x+, y, A, C), the matrices by rows, and none if `direct`."""
    x, u, numbers = parametric.graph.sx_in()
    results = parametric.differentiable(x, u, numbers)
    jacobians = [ca.SX(0, 1) if direct else ca.jacobian(f, x).T for f in results]
    return Routine(numbers, [x, u], [ca.densify(part) for part in (*results, *jacobians)])


@kernel
def correct(f: FilterArrays, u: Array, measured: Array) -> None:
    """Take in outputs that were measured under the input u. NaN is an output that was not measured."""
    x, P, C, n = f.x, f.P, f.C, len(f.x)
    if f.direct:
        for i in range(len(measured)):
            if np.isfinite(measured[i]):
                x[i] = measured[i]
        return
    call(f.linearised, (f.constants, x, u, f.following, f.y, f.A, C))
    change, gain = f.following, f.work[0]
    for a in range(n):
        change[a] = 0.0
    # The noises are independent, so outputs can be taken one at a time, with no matrix to invert.
    for i in range(len(measured)):
        variance, innovation = f.R[i], measured[i] - f.y[i]
        for a in range(n):
            total = 0.0
            for b in range(n):
                total += P[a, b] * C[i, b]
            gain[a] = total
            variance += C[i, a] * total
            innovation -= C[i, a] * change[a]
        if np.isfinite(innovation) and 0 < variance < np.inf:
            for a in range(n):
                change[a] += gain[a] * innovation / variance
                for b in range(n):
                    P[a, b] -= gain[a] * gain[b] / variance
    for a in range(n):
        x[a] += change[a]


@kernel
def advance(f: FilterArrays, u: Array) -> None:
    """Go on one sample under the input u. The output before that is left in `f.y`."""
    P, A, AP, n = f.P, f.A, f.work, len(f.x)
    call(f.linearised, (f.constants, f.x, u, f.following, f.y, A, f.C))
    for a in range(n):
        f.x[a] = f.following[a]
    if f.direct:
        return
    for a in range(n):
        for b in range(n):
            AP[a, b] = 0.0
        for c in range(n):
            if A[a, c] != 0.0:
                for b in range(n):
                    AP[a, b] += A[a, c] * P[c, b]
    for a in range(n):
        for b in range(a + 1):
            total = f.Q[a, b]
            for c in range(n):
                total += AP[a, c] * A[b, c]
            P[a, b] = P[b, a] = total


def _covariances(model: Model, noise: Kalman, sizes: Sizes | None = None) -> tuple[Array, Array]:
    """(Q, R), each as given or by default. `sizes` serve a model that has no spread in training."""
    A, B, C, _ = model.slopes(model.typical_state, model.inputs.mean)
    n, layout = len(A), model.equations.layout
    share, least = _PROCESS_TO_MEASUREMENT, _LEAST_PROCESS
    if model.statistics is None or model.noise:
        # Loads act as inputs do: how far random inputs move the state, with a little on every state.
        sizes = sizes or Sizes.of(model)
        drive = (B * sizes.u) @ (B * sizes.u).T
        drive += 1e-2 * ((np.diag(drive) / sizes.x**2).max() or 1.0) * np.diag(sizes.x**2 * _unreached(A, B))
        shrunk = A / max(1.0, np.abs(np.linalg.eigvals(A)).max())
        spread = drive
        for _ in range(n + 10):
            spread = shrunk @ spread @ shrunk.T + drive
        R = np.einsum("ia,ab,ib->i", C, spread, C)
        R = _NOISE_BY_HAND * np.where(R > 0, R, sizes.y**2)
        if model.noise:
            # The share g of an innovation that lasts. That of a random walk in noise has the variances g^2 and 1 - g.
            gains = np.einsum("ia,ai->i", C[:, : model.equations.moving], model.noise.state_gain)
            lasting = np.clip(gains + model.noise.disturbance_gain, 0.0, _MOST_LASTING)
            R = (1 - lasting) * np.maximum(model.noise.deviation, 1e-4 * model.outputs.scale) ** 2
            share, least = np.maximum(share, lasting**2 / (1 - lasting)).mean(), 0.0
    else:
        spread = model.statistics.state_covariance * np.outer(model.scaling["x"][1], model.scaling["x"][1])
        R = np.maximum(model.statistics.error * model.scaling["y"][1], 1e-3 * model.outputs.scale) ** 2
    if noise.measurement is not None:
        R = np.diag(_covariance(noise.measurement, len(C), "The measurement noise")).copy()
        if not (R > 0).all():
            raise ValueError("The measurement noise must have positive variances.")
    if noise.process is not None:
        return _covariance(noise.process, n, "The process noise"), R
    uncertain = np.array([not (isinstance(entry, Sample) and entry.signal == "u") for entry in layout])
    spread = (spread + 1e-3 * np.diag(np.diag(spread))) * np.outer(uncertain, uncertain)
    seen = np.mean(np.einsum("ia,ab,ib->i", C, spread, C) / R)
    return spread * max(share / seen if seen > 0 else 0.0, least), R


def _unreached(A: Array, B: Array) -> Any:
    """Whether no input ever moves each state."""
    reached = B.any(axis=1)
    for _ in range(len(A)):
        reached = reached | ((A != 0) @ reached)
    return ~reached


def _covariance(given: ArrayLike, size: int, what: str) -> Array:
    matrix = as_finite(given, what)
    if matrix.shape not in ((), (size,), (size, size)):
        raise ValueError(f"{what} must be a number, or have shape ({size},) or ({size}, {size}), not {matrix.shape}.")
    matrix = (matrix + matrix.T) / 2 if matrix.ndim == 2 else np.diag(np.broadcast_to(matrix, size))
    if np.linalg.eigvalsh(matrix)[0] < -1e-12 * np.abs(matrix).max():
        raise ValueError(f"{what} must be positive semidefinite.")
    return matrix
