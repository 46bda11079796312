"""The state of a model from its measured outputs: the lags themselves, or an extended Kalman filter."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.parametric import Parametric
from mpcc_hybrid.models.rest import Sizes
from mpcc_hybrid.signals.arrays import Array, as_finite
from mpcc_hybrid.symbolic.jit.compact import Compact, apply
from mpcc_hybrid.symbolic.jit.layers import Layered, Layers, accumulate, no_layers, put_slopes
from mpcc_hybrid.symbolic.jit.machine import at, call, compiled_once
from mpcc_hybrid.symbolic.jit.routine import Routine
from mpcc_hybrid.symbolic.jit.shared import Flags, Floats, Matrix, Pointer, Positions, inner, opener
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot, multiply
from mpcc_hybrid.symbolic.tape import KINKS, has_any

# The default process noise, as seen at the outputs: half the measurement noise, but at least this share of the
# state's variance, so that a precise model still follows a disturbance at once.
_PROCESS_TO_MEASUREMENT, _LEAST_PROCESS = 0.5, 0.02**2
_MOST_LASTING = 0.8  # the largest filter gain at the outputs: nearer to 1, it would not filter at all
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


class FilterArrays(Layered):
    """What the loops work on. The states after the first `uncertain` are past inputs, which are known exactly."""

    n: int  # states
    p: int  # outputs
    uncertain: int
    direct: int  # whether the first states are the outputs, and P is not used
    linear: int  # whether `slopes` is constant. The step is then a `Compact` map, and no code.

    step: int
    linearise: int
    step_constants: Floats  # or the map's matrix, and then its constant terms
    linearise_constants: Floats
    read: Positions
    source: Positions
    buffer: Floats

    x: Floats
    P: Matrix
    Q: Matrix
    R: Floats
    gain: Matrix  # (outputs, uncertain), for the outputs taken in turn
    variances: Floats  # the diagonal of P after the last measurement
    seen: Flags  # which outputs that had
    settled: Flags  # whether it left them as they were. The gain of a linear model is then constant.

    following: Floats
    y: Floats
    slopes: Matrix  # of the uncertain states and the outputs, by those states and by a constant input
    change: Floats
    work: Matrix


opened_filter = opener(FilterArrays)


class Filter:
    """The estimate of a model's state, in the user's units. A lagged model takes its lags as they were measured."""

    def __init__(self, model: Model, noise: Kalman | None = None) -> None:
        self._lay_out(FilterArrays(), model, noise, None)
        self.address = self.arrays.seal()

    def _lay_out(self, f: FilterArrays, model: Model, noise: Kalman | None, sizes: Sizes | None) -> None:
        n, p, k = model.equations.states, len(model.outputs), model.equations.moving
        f.direct, f.linear = (
            noise is None and _has_measured_lags(model),
            model.family.linear and not model.family.binary,
        )
        Q, f.R = (np.zeros((n, n)), np.zeros(p)) if f.direct else covariances(model, noise or Kalman(), sizes)
        k = n if Q[k:].any() else k
        f.n, f.p, f.uncertain, filtered = n, p, k, 0 if f.direct else k
        f.Q, f.P, f.work = (Q[:filtered, :filtered].copy() for _ in range(3))
        f.gain, (f.variances, f.change) = np.zeros((p, filtered)), (np.zeros(filtered) for _ in range(2))
        f.x, f.following, f.y = np.zeros(n), np.zeros(n), np.zeros(p)
        f.seen, f.settled = np.zeros(p, dtype=bool), np.zeros(1, dtype=bool)
        self.arrays, self._parametric = f, model.parametric
        self._compile()
        vars(f).update(no_layers())
        if f.linear:
            compact, (A, B, C, D) = _compact(model.parametric), model.slopes(f.x, 0 * model.inputs.mean)
            whole, origin = np.block([[A, B], [C, D]]), model.parametric.graph(f.x, 0, model.numbers)
            f.step_constants, f.linearise_constants = (
                np.append(compact.part(whole), ca.vertcat(*origin).full()),
                np.zeros(0),
            )
            f.slopes = np.delete(whole, np.s_[k:n], axis=0) @ _held(model.parametric, k)
        else:
            compact, f.slopes = Compact.dense(0, 0), np.zeros((k + p, k + len(model.inputs)))
            f.step_constants, f.linearise_constants = (routine.constants(model.numbers) for routine in self._routines)
            if layers := _routines(model.parametric, k)[2]:
                vars(f).update(
                    layers.arrays(model.numbers, _held(model.parametric, k), *np.indices(f.slopes.shape).reshape(2, -1))
                )
        f.read, f.source, f.buffer = compact.read, compact.source, compact.buffer()

    def _compile(self) -> None:
        f = self.arrays
        self._routines = () if f.linear else _routines(self._parametric, f.uncertain)[:2]
        f.step, f.linearise = [routine.code.address for routine in self._routines] or (0, 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routines": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Addresses hold only in the process that made them."""
        vars(self).update(state)
        self._compile()
        self.address = self.arrays.seal()

    def reset(self, x: Array) -> None:
        """Start again from this state."""
        self.arrays.x[:], self.arrays.P[:], self.arrays.settled[0] = x, self.arrays.Q, False


def takes_lags(model: Model) -> bool:
    """Whether a controller with no `Kalman` takes the state as it was measured.

    A fit to several output lags takes differences of them, which would turn noise into large moves.
    """
    return _has_measured_lags(model) and (model.statistics is None or model.equations.moving <= len(model.outputs))


def _has_measured_lags(model: Model) -> bool:
    return model.equations.lagged and not (model.feedthrough or model.family.binary)


def _held(parametric: Parametric, uncertain: int) -> Array:
    """The map from [uncertain states, u] to [x, u] under a constant input, when all past inputs equal u."""
    layout, inputs = parametric.equations.layout, parametric.equations.inputs
    lines = [uncertain + sample.channel for sample in layout[uncertain:] if isinstance(sample, Sample)]
    return np.eye(uncertain + inputs)[[*range(uncertain), *lines, *range(uncertain, uncertain + inputs)]]


@compiled_once
def _compact(parametric: Parametric) -> Compact:
    x, u, numbers = parametric.graph.sx_in()
    return Compact.of(ca.vertcat(*parametric.graph(x, u, numbers)), ca.vertcat(x, u))


@compiled_once
def _routines(parametric: Parametric, uncertain: int) -> tuple[Routine, Routine, Layers | None]:
    """(x, u) -> (x+, y), and (x, u) -> `slopes`, or with layers their partial derivatives."""
    x, u, numbers = parametric.graph.sx_in()
    following, y = parametric.differentiable(x, u, numbers)
    held = ca.sparsify(ca.DM(_held(parametric, uncertain)))
    results, point = ca.vertcat(following[:uncertain, 0], y), ca.vertcat(x, u)
    if has_any(parametric.graph, KINKS):  # Plans often sit on a kink. Step off it, or rounding would pick the side.
        results = ca.substitute(results, point, point * ca.DM(1 + 1e-8 * np.cos(np.arange(point.numel()))))
    slopes = ca.jacobian(results, point) @ held
    layers = Layers.if_cheaper(slopes, held.size2(), numbers, [x, u], point, results)
    step = Routine(numbers, [x, u], [ca.densify(part) for part in parametric.graph(x, u, numbers)], packed=True)
    return step, layers.partials if layers else Routine(numbers, [x, u], [ca.densify(slopes.T)], packed=True), layers


@inner
def predict(f: FilterArrays, x: Pointer, u: Pointer) -> None:
    """The model's step, into `following` and `y`."""
    if not f.linear:
        call(f.step, (f.step_constants, x, u, f.following, f.y))
        return
    n, size = f.n, f.n + f.slopes.shape[1] - f.uncertain
    for a in range(n):
        f.buffer[a] = x[a]
    for j in range(size - n):
        f.buffer[n + j] = u[j]
    apply(at(f.step_constants, 0), f.read, f.buffer, size)
    origin = at(f.step_constants, len(f.step_constants) - n - f.p)
    for a in range(n):
        f.following[a] = f.buffer[f.source[a]] + origin[a]
    for i in range(f.p):
        f.y[i] = f.buffer[f.source[n + i]] + origin[n + i]


@inner
def linearise_at(f: FilterArrays, u: Pointer) -> None:
    """The `slopes` at the estimate."""
    if len(f.wanted):
        call(f.linearise, (f.linearise_constants, f.x, u, f.term_weights))
        accumulate(f)
        put_slopes(f, at(f.slopes, 0), 0, f.slopes.size)
    elif not f.linear:
        call(f.linearise, (f.linearise_constants, f.x, u, f.slopes))


@inner
def reset_covariance(f: FilterArrays) -> None:
    f.settled[0] = False
    for a in range(len(f.P)):
        for b in range(len(f.P)):
            f.P[a, b] = f.Q[a, b]


@inner
def correct(f: FilterArrays, u: Pointer, measured: Pointer) -> None:
    """Take in outputs that were measured under the input u. NaN is an output that was not measured."""
    k, same = f.uncertain, True
    if f.direct:
        for i in range(f.p):
            if np.isfinite(measured[i]):
                f.x[i] = measured[i]
        return
    predict(f, at(f.x, 0), u)
    linearise_at(f, u)
    for i in range(f.p):
        same &= f.seen[i] == np.isfinite(measured[i] - f.y[i])
        f.seen[i] = np.isfinite(measured[i] - f.y[i])
    if not (f.linear and f.settled[0] and same):
        if f.linear and f.settled[0]:
            _propagate_covariance(f)  # which `advance` has left out
        _update_gain(f)
    f.change.fill(0.0)
    for i in range(f.p):
        innovation = measured[i] - f.y[i] - dot(at(f.slopes, (k + i) * f.slopes.shape[1]), at(f.change, 0), k)
        if np.isfinite(innovation):
            add_multiple(at(f.change, 0), at(f.gain, i * k), innovation, k)
    add_multiple(at(f.x, 0), at(f.change, 0), 1.0, k)


@inner
def _update_gain(f: FilterArrays) -> None:
    """The noises are independent, so outputs can be taken one at a time, with no matrix to invert."""
    k, settled = f.uncertain, True
    f.gain.fill(0.0)
    for i in range(f.p):
        if not f.seen[i]:
            continue
        slopes = at(f.slopes, (k + i) * f.slopes.shape[1])
        for a in range(k):
            f.change[a] = dot(at(f.P, a * k), slopes, k)
        variance = f.R[i] + dot(slopes, at(f.change, 0), k)
        if 0.0 < variance < np.inf:
            add_multiple(at(f.gain, i * k), at(f.change, 0), 1.0 / variance, k)
            for a in range(k):
                add_multiple(at(f.P, a * k), at(f.gain, i * k), -f.change[a], k)
    for a in range(k):
        settled &= abs(f.P[a, a] - f.variances[a]) <= 1e-12 * f.P[a, a]
        f.variances[a] = f.P[a, a]
    f.settled[0] = settled


@inner
def advance(f: FilterArrays, u: Pointer) -> None:
    """Go on one sample under the input u."""
    if not (f.direct or (f.linear and f.settled[0])):
        linearise_at(f, u)
        _propagate_covariance(f)
    predict(f, at(f.x, 0), u)
    for a in range(f.n):
        f.x[a] = f.following[a]


@inner
def _propagate_covariance(f: FilterArrays) -> None:
    """P = A P A' + Q."""
    k, A, pitch = f.uncertain, at(f.slopes, 0), f.slopes.shape[1]
    f.work.fill(0.0)
    multiply(at(f.work, 0), k, A, pitch, 1, at(f.P, 0), k, k, k, k, 1.0)
    for a in range(k):
        for b in range(a):
            f.work[a, b], f.work[b, a] = f.work[b, a], f.work[a, b]
    f.P.fill(0.0)
    multiply(at(f.P, 0), k, A, pitch, 1, at(f.work, 0), k, k, k, k, 1.0)
    for a in range(k):
        for b in range(a + 1):
            f.P[a, b] = f.P[b, a] = f.P[a, b] + f.Q[a, b]


def covariances(model: Model, noise: Kalman, sizes: Sizes | None = None) -> tuple[Array, Array]:
    """(Q, R), each as given or by default. `sizes` serve a model that has no spread in training."""
    A, B, C, _ = model.slopes(model.typical_state, model.inputs.mean)
    n, layout = len(A), model.equations.layout
    share, least = _PROCESS_TO_MEASUREMENT, _LEAST_PROCESS
    if model.statistics is None or model.noise:
        # Disturbances enter like inputs: use the controllability Gramian, with a little noise on unreachable states.
        sizes = sizes or model.sizes
        drive = (B * sizes.u) @ (B * sizes.u).T
        drive += 1e-2 * ((np.diag(drive) / sizes.x**2).max() or 1.0) * np.diag(sizes.x**2 * _unreached(A, B))
        shrunk = A / max(1.0, np.abs(np.linalg.eigvals(A)).max())
        spread = drive
        for _ in range(n + 10):
            spread = shrunk @ spread @ shrunk.T + drive
        R = np.einsum("ia,ab,ib->i", C, spread, C)
        R = _NOISE_BY_HAND * np.where(R > 0, R, sizes.y**2)
        if model.noise:
            # A random walk in white noise has the Kalman gain g if the variances are g^2 and 1 - g of the innovation's.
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
    smooth = ~np.isin(np.arange(n), list(model.discrete_states))
    if noise.process is not None:
        return _covariance(noise.process, n, "The process noise") * np.outer(smooth, smooth), R
    uncertain = smooth & np.array([not (isinstance(entry, Sample) and entry.signal == "u") for entry in layout])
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
