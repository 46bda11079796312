"""Lay out the arrays of the solver's workspace for one problem."""

from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import Reading, Unsupported
from mpcc_hybrid.control.core.stage import Stage
from mpcc_hybrid.control.core.workspace import STATE, Workspace
from mpcc_hybrid.control.step_data import Given
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.machine import MAX_OPERATIONS, Compiled
from mpcc_hybrid.symbolic.tape import column_of

MAX_DENSE = 2_000
"""The most free variables in a problem that may need the dense Newton step."""


def assemble(
    stage: Stage, program: Program, reading: Reading, given: Given, sizes: Array
) -> tuple[Workspace, list[Compiled]]:
    """The workspace, and the code that it points to, which has to be kept alive.

    `sizes` holds the typical size of each entry of a stage.
    """
    horizon, extras = len(given.guess), len(program.extras)
    w = Workspace()
    w.horizon, w.n, w.m, w.p, w.size, w.affine = horizon, stage.n, stage.m, stage.p, stage.size, stage.affine
    # With many states and few inputs, the dense step is the cheaper one, and spares a long compilation.
    w.coupled = program.coupled or stage.riccati_size > (150_000 if given.guess.size <= 400 else MAX_OPERATIONS)
    w.given, w.parameters = given.values, np.zeros(reading.parameters.numel())
    w.x0_at, w.previous_at = given.start["x0"], given.start["u_prev"]
    w.disturbance_at, w.offset_at = given.start["disturbance"], given.start["offset"]
    w.disturbances, w.extras = given.disturbance.shape[1], np.zeros(extras)
    w.scale = np.concatenate([np.tile(sizes, horizon + 1), np.ones(extras)])
    w.state, w.visited = np.zeros(1, dtype=STATE), np.zeros(16, dtype=np.int64)

    known = [reading.given, reading.parameters]
    caps = column_of([0 if group.cap is None else group.cap for group in program.groups])
    numbers = [column_of(program.hessian.nonzeros()), program.coefficient, ca.densify(program.constant), caps]
    code = {name: getattr(stage, name) for name in ("step", "linearise", "forward", "adjoint")}
    w.backward = 0 if w.coupled else stage.backward.address
    w.second_order, w.second_row, w.second_column = 0, *np.zeros((2, 0), dtype=np.int64)
    if stage.hessian:
        code["second_order"], (w.second_row, w.second_column) = stage.hessian
    code["data"] = Compiled(known, numbers)
    code["cost"] = Compiled([program.z, *known], [ca.densify(ca.vertcat(program.gradient, program.cost))])
    vars(w).update({name: function.address for name, function in code.items()})

    # The quadratic starts with one entry for each free variable, which holds the damping.
    inputs = stage.size * np.arange(1, horizon + 1)[:, None] - stage.m + np.arange(stage.m)
    free = np.concatenate([inputs.ravel(), stage.size * (horizon + 1) + np.arange(extras)])
    w.q_row, w.q_column = (_indices(free, program.q_index[:, k]).astype(np.uint32) for k in (0, 1))
    w.free, w.q_value = len(free), np.zeros(len(w.q_row))
    _add_rows(w, stage, program, sizes)
    _add_buffers(w, stage, len(free), bool(w.coupled or (program.stage_of < 0).any()))
    return w, list(code.values())


def _add_rows(w: Workspace, stage: Stage, program: Program, sizes: Array) -> None:
    """The static rows and groups, and after them each stage's margins and terms."""
    times = np.arange(w.horizon + 1)[:, None]
    w.pieces, w.terms = sum(stage.term_sizes), len(stage.term_sizes)
    w.static_rows, w.static_groups = len(program.row_start) - 1, len(program.groups)
    starts, entries = (np.array(part, dtype=np.int64) for part in stage.margin_pattern.get_ccs())
    entries = np.where(entries < w.n, entries, entries + w.p + w.m)
    w.row_start = _indices(program.row_start, len(program.column) + times * len(entries) + starts[1:])
    w.column = _indices(program.column, times * w.size + entries).astype(np.uint32)
    w.group_start = _indices(program.group_start, w.static_rows + times * w.pieces + np.cumsum(stage.term_sizes))
    w.kind, w.stage_of = _indices(program.kind), _indices(program.stage_of, np.repeat(times, w.terms))
    w.movable = np.concatenate([np.ones(w.static_rows, bool), stage.movable(w.horizon)[1].ravel()])
    clips = np.array(program.clips, dtype=np.int64).reshape(-1, 3)
    w.clip_start = _indices(np.searchsorted(clips[:, 0], np.arange(w.horizon + 2)))
    w.clip_row, w.clip_entry = _indices(clips[:, 1]), _indices(clips[:, 2])

    rows, groups = len(w.row_start) - 1, len(w.group_start) - 1
    w.coefficient, w.constant = np.zeros(len(w.column)), np.zeros(w.static_rows)
    for name in ("value", "trial_value", "level", "change", "multiplier", "centre", "kept", "selected"):
        setattr(w, name, np.zeros(rows))
    for name in ("cap", "penalty", "stiffness", "weight", "event"):
        setattr(w, name, np.zeros(groups))
    for name in ("count", "saturated", "event_row", "waiting"):
        setattr(w, name, np.zeros(groups, dtype=np.int64))
    w.promise = np.zeros(w.pieces)
    w.inside = np.zeros(rows, dtype=bool)
    w.mode = _indices(np.full(w.static_groups, -1), w.group_start[w.static_groups : -1])
    w.length = np.concatenate([np.ones(w.static_groups), np.tile(stage.term_lengths(sizes), w.horizon + 1)])


def _add_buffers(w: Workspace, stage: Stage, free: int, dense: bool) -> None:
    stages, ns, count = w.horizon + 1, w.n + w.m, len(w.scale)
    if dense and free > MAX_DENSE:
        raise Unsupported(f"{free:,} variables with a large model or terms that span the horizon, only {MAX_DENSE:,}")
    for name in ("z", "trial", "best", "gradient", "pull", "total", "dz", "direction", "bend"):
        setattr(w, name, np.zeros(count))
    w.trial_gradient, w.input_gradient = np.zeros(count + 1), np.zeros(stages * w.m)
    w.slopes, w.live = np.zeros((stages, stage.slope_count)), (np.arange(stages) < w.horizon).astype(float)
    w.second = np.zeros((stages, len(w.second_row)))
    w.hessian, w.to_go = np.zeros(stages * w.size**2), np.zeros((2, ns * (ns + 3) // 2))
    w.gain, w.move, w.ds = np.zeros((stages, w.m * ns)), np.zeros(stages * w.m), np.zeros((2, ns))
    w.basis, w.image = np.zeros((2, count * dense, free))
    w.dense, w.reduced = np.zeros((free * dense, free)), np.zeros(free)


def _indices(*parts: Any) -> Any:
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.int64)
