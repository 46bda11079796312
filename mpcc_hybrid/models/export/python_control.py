"""Linear models to and from python-control, which the extra `control` installs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from mpcc_hybrid.models.by_hand import LinearModel
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_finite, as_positive

if TYPE_CHECKING:
    import control

_MOST_DELAYED = 2000  # delayed inputs, each of which is a state


def to_control(model: Model) -> control.StateSpace:
    """A linear model as a discrete-time `control.StateSpace`, in the user's units and with the model's state.

    python-control has no offsets, so its signals are the deviations from any one run of the model, such as a steady
    state.
    """
    if not model.family.linear or model.family.binary:
        raise TypeError(f"Only a Linear or a Process model has the matrices A, B, C and D, not {model.family}.")
    import control

    matrices = model.slopes(np.zeros(model.equations.states), model.inputs.mean)
    names = {"inputs": model.input_names, "outputs": model.output_names, "states": model.state_names}
    # To python-control a dot separates a system's name from a signal's.
    return control.ss(*matrices, model.dt, **{k: [name.replace(".", "_") for name in v] for k, v in names.items()})


def from_control(
    system: control.LTI | Sequence[Sequence[control.LTI | float]], dt: float | None = None, dead_time: ArrayLike = 0
) -> Model:
    """The model of a python-control system. A state-space system without dead time keeps its state.

    Args:
        system: A state-space system or transfer function, or a nested list (outputs, inputs) of transfer functions
            and static gains.
        dt: The sample time for a system in continuous time, whose input is held. One in discrete time keeps its own.
        dead_time: In the units of `dt`: one for all, one per input, or (outputs, inputs). In continuous time it need
            not be a whole number of samples, and is sampled exactly.
    """
    import control

    if not isinstance(system, control.LTI):
        rows = system if isinstance(system, list | tuple) else np.atleast_2d(system).tolist()
        if not rows or not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
            raise ValueError("Give one list for each output, with one transfer function or gain for each input.")
        rows = [[control.tf(control.tf(1, 1) * entry) for entry in row] for row in rows]
        timebase = reduce(control.common_timebase, (entry.dt for row in rows for entry in row))
        parts = ([[control.tfdata(entry)[part][0][0] for entry in row] for row in rows] for part in (0, 1))
        system = control.tf(*parts, timebase)
    continuous, own = system.isctime(strict=True), None if system.dt is True else system.dt
    if continuous and dt is None:
        raise ValueError("The system is in continuous time. Give the sample time dt.")
    if own and dt and not np.isclose(own, dt):
        raise ValueError(f"The system's sample time is {own:g}, not {dt:g}.")
    dt = as_positive(own or (1.0 if dt is None else dt), "The sample time dt")
    delays = _in_samples(dead_time, dt, (system.noutputs, system.ninputs), not system.isdtime(strict=True))
    if not delays.any() and (system.issiso() or isinstance(system, control.StateSpace)):
        whole = control.ss(system)
        A, B, C, D = control.ssdata(whole.sample(dt) if continuous else whole)
    else:
        pairs = {(i, j): control.ssdata(control.ss(system[i, j])) for i, j in np.ndindex(delays.shape)}
        A, B, C, D = _assembled(pairs, delays, dt if continuous else None)
    if not len(A):  # a model needs a state
        A, B, C = np.zeros((1, 1)), np.zeros((1, system.ninputs)), np.zeros((system.noutputs, 1))
    return LinearModel(A, B, C, D, dt, input_names=system.input_labels, output_names=system.output_labels)


def _in_samples(dead_time: ArrayLike, dt: float, shape: tuple[int, int], continuous: bool) -> Array:
    delays = (as_finite(dead_time, "dead_time") / dt).round(9)
    if delays.shape not in ((), shape[1:], shape) or (delays < 0).any():
        raise ValueError(f"dead_time must be at least 0: one number, one per input, or of shape {shape}.")
    if not continuous and (delays % 1).any():
        raise ValueError(f"In discrete time, dead_time must be a whole multiple of the sample time {dt:g}.")
    delays = np.broadcast_to(delays, shape)
    if (count := delays.max(axis=0).sum()) > _MOST_DELAYED:
        raise ValueError(f"The dead times come to {count:.0f} samples, and the limit is {_MOST_DELAYED}. Raise dt.")
    return delays


def _assembled(pairs: dict[tuple[int, int], Any], delays: Array, dt: float | None) -> tuple[Array, ...]:
    """(A, B, C, D) from those of each pair (output, input), which are sampled at `dt` if it is given.

    The state is that of each pair, then the past values of each input, reduced to a minimal realisation.
    """
    (outputs, inputs), lengths = delays.shape, np.ceil(delays.max(axis=0)).astype(int)
    ends = np.cumsum([0, *(len(A) for A, *_ in pairs.values()), *lengths])
    n = ends[-1]
    # [A B; C D], and for each input the columns of u[k], u[k - 1], ...
    whole = np.zeros((n + outputs, n + inputs))
    past = [[n + j, *range(ends[len(pairs) + j], ends[len(pairs) + j + 1])] for j in range(inputs)]
    for columns in past:
        whole[columns[1:], columns[:-1]] = 1
    for index, ((i, j), (A, B, C, D)) in enumerate(pairs.items()):
        own, newer, older = slice(*ends[index : index + 2]), int(delays[i, j]), int(np.ceil(delays[i, j]))
        scale = linalg.matrix_balance(A, permute=False)[1].diagonal() if len(A) else np.ones(0)
        A, B, C = A * scale / scale[:, None], B / scale[:, None], C * scale
        earlier = 0 * B
        if dt is not None:
            # The newer input acts over the end of a step, and the older one over the rest.
            generator = np.block([[A, B], [np.zeros(len(A) + 1)]]) * dt
            step, end = (linalg.expm(generator * share)[:-1] for share in (1, 1 - delays[i, j] % 1))
            A, B, earlier = step[:, :-1], end[:, -1:], (step - end)[:, -1:]
        size = np.sqrt(np.linalg.norm(C) / np.linalg.norm([B, earlier])) if C.any() and (B + earlier).any() else 1
        whole[own, own], whole[n + i, own], whole[n + i, past[j][older]] = A, C[0] / size, D[0, 0]
        whole[own, past[j][newer]] = size * B[:, 0]
        whole[own, past[j][older]] += size * earlier[:, 0]
    # A pole that pairs share must be one state: of two equal integrators, one could not be steered or observed.
    # Among many poles rounding hides that, so those that matter, which do not decay, are taken first.
    A, B, C = whole[:n, :n], whole[:n, n:], whole[n:, :n]
    for radius in (1 - 1e-5, 0) if n else ():
        A, B, C = _reachable(A, B, C, radius)
        A, C, B = (matrix.T for matrix in _reachable(A.T, C.T, B.T, radius))
    return A, B, C, whole[n:, n:]


def _reachable(A: Array, B: Array, C: Array, radius: float) -> tuple[Array, Array, Array]:
    """Remove the uncontrollable modes with |pole| >= radius. If there are none, the matrices stay as they are."""
    T, Z, inner = linalg.schur(A, sort=lambda real, imaginary: np.hypot(real, imaginary) < radius)
    shifted, basis = (T - np.eye(len(A)))[inner:, inner:], np.zeros((len(A) - inner, 0))
    waiting = [Z[:, inner:].T @ column / np.linalg.norm(column) for column in B.T if column.any()]
    while waiting and basis.shape[1] < len(basis):  # the Arnoldi process
        new = waiting.pop(0)
        for _ in range(2):
            new = new - basis @ (basis.T @ new)
        if (size := np.linalg.norm(new)) > 1e-11:
            basis = np.column_stack([basis, new / size])
            waiting.append(shifted @ basis[:, -1])
    kept = np.hstack([Z[:, :inner], Z[:, inner:] @ basis])
    return (A, B, C) if kept.shape[1] in (0, len(A)) else (kept.T @ A @ kept, kept.T @ B, C @ kept)
