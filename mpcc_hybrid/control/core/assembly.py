"""Lay out the arrays of the solver's workspace for one problem."""

import zlib
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import NotForSqpError, Reading
from mpcc_hybrid.control.core.riccati import backward_of, forward_of
from mpcc_hybrid.control.core.stage import Stage
from mpcc_hybrid.control.core.workspace import OUTCOME, STATE, Workspace
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.symbolic.jit.machine import MAX_OPERATIONS, Compiled, compiled_once
from mpcc_hybrid.symbolic.tape import column_of

MAX_DENSE = 2_000
"""The most free variables in a problem that may need the dense Newton step."""
_UNSTABLE, _EXPLOSIVE = np.log([1e2, 1e6])  # growth over the horizon


def assemble(
    stage: Stage, program: Program, reading: Reading, statement: Statement, data: StepData, starts: int
) -> tuple[Workspace, list[Any]]:
    """The workspace, and the code that it points to, which has to be kept alive."""
    horizon, extras = statement.horizon, len(program.extras)
    w = Workspace()
    w.horizon, w.n, w.m, w.p, w.size, w.affine = horizon, stage.n, stage.m, stage.p, stage.size, stage.affine
    # With many states and few inputs, the dense step is the cheaper one, and spares a long compilation.
    large = stage.riccati_size > (150_000 if data.guess.size <= 400 else MAX_OPERATIONS)
    w.coupled = program.coupled or large
    w.step_data, w.parameters = data.values, np.zeros(reading.parameters.numel())
    w.x0_at, w.reference_at, w.previous_at = data.start["x0"], data.start["reference"], data.start["u_prev"]
    w.disturbance_at, w.offset_at = data.start["disturbance"], data.start["offset"]
    w.disturbances, w.extras = data.disturbance.shape[1], np.zeros(extras)
    w.unstable, w.explosive = (bool(statement.scales.growth > limit) for limit in (_UNSTABLE, _EXPLOSIVE))
    w.rough = stage.has_cusps or not stage.continuous
    w.live = 1.0 - program.held.ravel()
    w.state, w.visited = np.zeros(1, dtype=STATE), np.zeros(16, dtype=np.int64)
    w.outcome, w.fitted = np.zeros(1, dtype=OUTCOME), statement.dynamics.fitted
    # A step that knows the curvature of a smooth model need not be convex, so it is never factored.
    blocks = bool(program.held[:-1].any())
    factored = bool(blocks or w.unstable) and not (w.coupled or stage.hessian) and stage.riccati_size < 50_000
    hessian, q_index = program.hessian_entries(factored)
    backward = backward_of(stage, blocks, factored) if not w.coupled or (w.unstable and not large) else None
    code = _add_stage_code(w, stage, forward_of(stage, blocks), backward, statement.dynamics.model.numbers)
    code += _add_program_code(w, program, reading, hessian)

    # The quadratic starts with one entry for each variable that is damped.
    firsts = stage.size * np.arange(horizon + 1)[:, None]
    w.slot = _indices(np.flatnonzero(w.live))
    inputs = (firsts + stage.size - stage.m + np.arange(stage.m)).ravel()[w.slot]
    free = _indices(inputs, stage.size * (horizon + 1) + np.arange(extras))
    damped = _indices(free, firsts[1:] + np.arange(stage.n if w.unstable else 0))
    w.q_row, w.q_column = (_indices(damped, q_index[:, k]).astype(np.uint32) for k in (0, 1))
    w.free, w.damped, w.q_value = len(free), len(damped), np.zeros(len(w.q_row))
    _add_channels(w, stage, statement, extras)
    _add_rows(w, stage, program)
    _add_buffers(w, stage, len(free), bool(w.coupled or (program.stage_of < 0).any()))
    _add_starts(w, 1 if w.affine and not (w.terms or w.rough) else starts)
    return w, code


def _add_starts(w: Workspace, starts: int) -> None:
    """Held levels that cover the inputs' range, then random sequences."""
    rng, held = np.random.default_rng(0), starts // 2
    shares = rng.random((starts - 1, w.horizon, w.m))
    shares[:held] = rng.permuted(np.tile(np.linspace(0.02, 0.98, held)[:, None], w.m), axis=0)[:, None]
    w.shares, w.start_range = shares.reshape(-1, w.horizon * w.m), np.zeros(2 * w.m)
    w.kept_plan = np.zeros(len(w.z) * (starts > 1))


def _add_stage_code(w: Workspace, stage: Stage, forward: Any, backward: Any, numbers: Any) -> list[Any]:
    routines: dict[str, Any] = {name: getattr(stage, name) for name in ("step", "linearise", "adjoint")}
    routines |= {"forward": forward, "backward": backward}
    routines["second_order"], (w.second_row, w.second_column) = stage.hessian or (
        None,
        np.zeros((2, 0), dtype=np.int64),
    )
    for name, routine in routines.items():
        setattr(w, name, routine.code.address if routine else 0)
        setattr(w, f"{name}_constants", routine.constants(numbers) if routine else np.zeros(0))
    return list(routines.values())


def _add_program_code(w: Workspace, program: Program, reading: Reading, hessian: ca.SX) -> list[Any]:
    known = [reading.step_data, reading.parameters]
    caps = column_of([0 if group.cap is None else group.cap for group in program.groups])
    graphs = [
        ca.Function("data", known, [hessian, program.coefficient, program.constant, caps]),
        ca.Function("cost", [program.z, *known], [ca.densify(ca.vertcat(program.gradient, program.cost))]),
    ]
    data, cost = (_compiled(zlib.compress(graph.serialize().encode(), 1)) for graph in graphs)
    w.data, w.cost = data.address, cost.address
    return [data, cost]


@compiled_once
def _compiled(serialised: bytes) -> Compiled:
    """Keyed on the graph itself, which is the structure of the problem."""
    graph = ca.Function.deserialize(zlib.decompress(serialised).decode())
    symbols = graph.sx_in()
    return Compiled(symbols, graph.call(symbols))


def _add_channels(w: Workspace, stage: Stage, statement: Statement, extras: int) -> None:
    dynamics, scales, own = statement.dynamics, statement.scales, w.n + w.p + w.m
    staged = _indices(np.arange(own), np.arange(own - w.m, own))
    w.channel = _indices(np.tile(staged, w.horizon + 1), own + np.arange(extras)).astype(np.uint32)
    x, inputs = dynamics.typical_point()
    w.typical = np.concatenate([scales.x, scales.y, scales.u, np.ones(extras)])
    w.middle = dynamics.fitted * np.concatenate([x, dynamics.model.outputs.mean, dynamics.u_mean, np.zeros(extras)])
    w.smallest = w.typical * np.where(dynamics.fitted & (np.arange(own + extras) < own), 1.0, 1e-30)
    for name in ("scale", "sized", "inferred", "curving", "sloping", "mobility", "floor"):
        setattr(w, name, np.zeros(own + extras))
    w.reach, w.term_slopes = scales.reach.copy(), stage.term_slopes(x, inputs, dynamics.model.numbers)
    gains = scales.reach[w.n :].T / scales.y
    squares = (gains**2).sum(axis=1, keepdims=True)
    w.to_input = np.ascontiguousarray(gains / scales.y / np.where(squares > 0, squares, np.inf))


def _add_rows(w: Workspace, stage: Stage, program: Program) -> None:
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
    for name in ("cap", "penalty", "length", "worth", "stiffness", "weight", "event"):
        setattr(w, name, np.zeros(groups))
    for name in ("count", "saturated", "event_row", "waiting"):
        setattr(w, name, np.zeros(groups, dtype=np.int64))
    w.promise, w.width = np.zeros(w.pieces), np.zeros(w.terms)
    w.active = np.zeros(rows, dtype=bool)
    w.mode = _indices(np.full(w.static_groups, -1), w.group_start[w.static_groups : -1])


def _add_buffers(w: Workspace, stage: Stage, free: int, dense: bool) -> None:
    stages, ns, count = w.horizon + 1, w.n + w.m, len(w.channel)
    if dense and free > MAX_DENSE:
        raise NotForSqpError(
            f"{free:,} variables with a large model or terms that span the horizon, only {MAX_DENSE:,}"
        )
    for name in ("z", "trial", "best", "gradient", "pull", "total", "dz", "direction", "bend"):
        setattr(w, name, np.zeros(count))
    w.trial_gradient, w.input_gradient = np.zeros(count + 1), np.zeros(stages * w.m)
    w.slopes = np.zeros((stages, stage.slope_count))
    w.second = np.zeros((stages, len(w.second_row)))
    w.hessian, w.to_go = np.zeros(stages * w.size**2), np.zeros((2, ns * (ns + 3) // 2))
    w.gain, w.move, w.ds = np.zeros((stages, w.m * ns)), np.zeros(stages * w.m), np.zeros((2, ns))
    w.stabiliser = np.zeros((stages * bool(dense and w.unstable and w.backward), w.m * ns))
    w.basis, w.image = np.zeros((2, count * dense, free))
    w.dense, w.reduced = np.zeros((free * dense, free)), np.zeros(free)


def _indices(*parts: Any) -> Any:
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.int64)
