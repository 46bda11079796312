"""Lay out the arrays of the solver's workspace for one problem."""

import zlib
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core.algebra import add_algebra, method_for
from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import Reading
from mpcc_hybrid.control.core.riccati import backward_of, forward_of
from mpcc_hybrid.control.core.stage import Stage
from mpcc_hybrid.control.core.workspace import OUTCOME, STATE, Workspace
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.symbolic.jit.machine import Compiled, compiled_once
from mpcc_hybrid.symbolic.tape import distinct

_UNSTABLE, _EXPLOSIVE = np.log([1e2, 1e6])  # growth over the horizon


def assemble(
    stage: Stage, program: Program, reading: Reading, statement: Statement, data: StepData, starts: int
) -> tuple[Workspace, list[Any]]:
    """The workspace, and the code that it points to, which has to be kept alive."""
    horizon, extras = statement.horizon, len(program.extras)
    w = Workspace()
    w.horizon, w.n, w.m, w.p, w.size = horizon, stage.n, stage.m, stage.p, stage.size
    w.step_data, w.parameters = data.values, np.zeros(reading.parameters.numel())
    w.x0_at, w.reference_at, w.previous_at = data.start["x0"], data.start["reference"], data.start["u_prev"]
    w.disturbance_at, w.offset_at = data.start["disturbance"], data.start["offset"]
    w.disturbances, w.extras = data.disturbance.shape[1], np.zeros(extras)
    w.unstable, w.explosive = (bool(statement.scales.growth > limit) for limit in (_UNSTABLE, _EXPLOSIVE))
    w.affine = stage.affine and not program.nonlinear
    w.rough = stage.has_cusps or not stage.continuous or program.has_roots
    w.live = 1.0 - program.held.ravel()
    w.state, w.visited = np.zeros(1, dtype=STATE), np.zeros(16, dtype=np.int64)
    w.outcome, w.fitted = np.zeros(1, dtype=OUTCOME), statement.dynamics.fitted
    method, blocks = method_for(stage, program, bool(w.unstable)), bool(program.held[:-1].any())
    sweeps = (
        (forward_of(stage, blocks), backward_of(stage, blocks, method.factored)) if method.unrolled else (None, None)
    )
    code = _add_stage_code(w, stage, sweeps, statement.dynamics.model)
    hessian, q_index = program.hessian_entries(method.factored)
    code += _add_program_code(w, program, reading, hessian)
    _add_quadratic(w, q_index, program)
    _add_channels(w, stage, statement, extras)
    _add_rows(w, stage, program)
    for name in ("z", "trial", "best", "gradient", "pull", "total", "dz", "direction", "bend"):
        setattr(w, name, np.zeros(len(w.channel)))
    add_algebra(w, stage, program, method)
    _add_starts(w, 1 if w.affine and not (w.terms or w.rough) else starts)
    return w, code


def _add_quadratic(w: Workspace, q_index: Any, program: Program) -> None:
    """It starts with one entry for each variable that is damped."""
    firsts = w.size * np.arange(w.horizon + 1)[:, None]
    w.slot = _indices(np.flatnonzero(w.live))
    inputs = (firsts + w.size - w.m + np.arange(w.m)).ravel()[w.slot]
    free = _indices(inputs, w.size * (w.horizon + 1) + np.arange(len(w.extras)))
    damped = _indices(free, firsts[1:] + np.arange(w.n if w.unstable else 0))
    w.q_row, w.q_column = (_positions(damped, q_index[:, k], program.curvature_index[:, k]) for k in (0, 1))
    w.free, w.damped, w.quadratic = len(free), len(damped), len(damped) + len(q_index)
    w.q_stage, w.q_value = _positions(w.q_row // w.size), np.zeros(len(w.q_row))
    w.block_sizes, largest = program.block_sizes, program.block_sizes.max(initial=0)
    w.gradient_at, w.eigenvectors = _positions(program.gradient_at), np.zeros(largest * (largest + 1))
    w.trial_gradient = np.zeros(len(w.gradient_at) + 1)


def _add_starts(w: Workspace, starts: int) -> None:
    """Held levels that cover the inputs' range, then random sequences."""
    rng, held = np.random.default_rng(0), starts // 2
    shares = rng.random((starts - 1, w.horizon, w.m))
    shares[:held] = rng.permuted(np.tile(np.linspace(0.02, 0.98, held)[:, None], w.m), axis=0)[:, None]
    w.shares, w.start_range = shares.reshape(-1, w.horizon * w.m), np.zeros(2 * w.m)
    w.kept_plan = np.zeros(len(w.z) * (starts > 1))


def _add_stage_code(w: Workspace, stage: Stage, sweeps: tuple[Any, Any], model: Model) -> list[Any]:
    routines: dict[str, Any] = {name: getattr(stage, name) for name in ("step", "linearise", "adjoint")}
    routines["forward"], routines["backward"] = sweeps
    routines["second_order"], (w.second_row, w.second_column) = stage.hessian or (None, np.zeros((2, 0), np.int64))
    for name, routine in routines.items():
        setattr(w, name, routine.code.address if routine else 0)
        setattr(w, f"{name}_constants", routine.constants(model.numbers) if routine else np.zeros(0))
    vars(w).update(stage.layered(model.numbers))
    compact, stages = stage.compact, w.horizon + 1
    w.read, w.computed, w.source, w.buffer = (
        compact.read,
        _positions(compact.computed),
        compact.source,
        compact.buffer(),
    )
    w.slope_pitch = 0 if stage.invariant else len(w.read) * len(w.computed)
    w.slopes, origin = stage.affine_map(model) if stage.invariant else (np.zeros(stages * w.slope_pitch), np.zeros(0))
    w.step_constants = w.step_constants if w.step else origin
    w.second, w.input_gradient = np.zeros((stages, len(w.second_row))), np.zeros(stages * w.m)
    return list(routines.values())


def _add_program_code(w: Workspace, program: Program, reading: Reading, hessian: ca.SX) -> list[Any]:
    known, nonlinear = [reading.step_data, reading.parameters], int(program.row_start[program.nonlinear_rows])
    parts = [hessian, program.coefficient[nonlinear:, 0], program.constant, program.groups.caps]
    numbers, which = distinct(ca.vertcat(*parts))
    ends = np.cumsum([part.numel() for part in parts])
    w.q_number, w.coefficient_number, w.constant_number, w.cap_number = map(_positions, np.split(which, ends[:-1]))
    w.numbers, w.factorised_for = np.zeros(numbers.numel()), np.zeros(which[: ends[1]].max(initial=-1) + 1)
    rows, w.nonlinear_rows = program.groups.rows[: program.nonlinear_rows, 0], program.nonlinear_rows
    graphs = {
        "data": (known, [numbers]),
        "cost": ([program.z, *known], [ca.vertcat(program.gradient, program.cost), rows]),
        "program_slopes": (
            [program.z, *known, program.multipliers],
            [program.coefficient[:nonlinear, 0], program.curvature],
        ),
    }
    w.program_slopes, code = 0, []
    for name, (inputs, outputs) in list(graphs.items())[: 2 + program.nonlinear]:
        graph = ca.Function(name, inputs, list(map(ca.densify, outputs)))
        code.append(_compiled(zlib.compress(graph.serialize().encode(), 1)))
        setattr(w, name, code[-1].address)
    return code


@compiled_once
def _compiled(serialised: bytes) -> Compiled:
    """Keyed on the graph itself, which is the structure of the problem."""
    graph = ca.Function.deserialize(zlib.decompress(serialised).decode())
    symbols = graph.sx_in()
    return Compiled(symbols, graph.call(symbols), hasty=True)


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
    w.static_rows, w.static_groups = len(program.row_start) - 1, len(program.kind)
    starts, entries = (np.array(part, dtype=np.int64) for part in stage.margin_pattern.get_ccs())
    entries = np.where(entries < w.n, entries, entries + w.p + w.m)
    w.row_start = _indices(program.row_start, len(program.column) + times * len(entries) + starts[1:])
    w.column = _indices(program.column, times * w.size + entries).astype(np.uint32)
    w.group_start = _indices(program.groups.starts, w.static_rows + times * w.pieces + np.cumsum(stage.term_sizes))
    w.kind, w.stage_of = _indices(program.kind), _indices(program.stage_of, np.repeat(times, w.terms))
    w.movable = np.concatenate([np.ones(w.static_rows, bool), stage.movable(w.horizon)[1].ravel()])
    w.group_of, clips = _positions(program.groups.owners), program.clips
    w.alike = _positions(_first_alike(w), w.static_groups + np.tile(np.arange(w.terms), len(times)))
    w.clip_start = _indices(np.searchsorted(clips[:, 0], np.arange(w.horizon + 2)))
    w.clip_row, w.clip_entry = _indices(clips[:, 1]), _indices(clips[:, 2])

    rows, groups = len(w.row_start) - 1, len(w.group_start) - 1
    w.coefficient, w.constant = np.zeros(len(w.column)), np.zeros(w.static_rows)
    for name in ("value", "trial_value", "level", "change", "multiplier", "centre", "kept", "selected"):
        setattr(w, name, np.zeros(rows))
    for name in ("cap", "penalty", "length", "worth", "stiffness", "weight", "event", "spare", "rise"):
        setattr(w, name, np.zeros(groups))
    for name in ("count", "saturated", "event_row", "waiting"):
        setattr(w, name, np.zeros(groups, dtype=np.int64))
    w.promise, w.width = np.zeros(w.pieces), np.zeros(w.terms)
    w.active = np.zeros(rows, dtype=bool)
    w.mode = _indices(np.full(w.static_groups, -1), w.group_start[w.static_groups : -1])


def _first_alike(w: Workspace) -> Any:
    """Of each static group. Their entries are told apart by sums of random numbers. A nonlinear one has no like."""
    entries = w.row_start[w.static_rows]
    number = np.append(-1 - np.arange(entries - len(w.coefficient_number)), w.coefficient_number)
    kinds = np.unique(number * len(w.scale) + w.channel[w.column[:entries]], return_inverse=True)[1]
    owner = np.repeat(w.group_of, np.diff(w.row_start[: w.static_rows + 1]))
    marks = np.bincount(owner, np.random.default_rng(0).random(entries)[kinds], w.static_groups)
    _, first, label = np.unique(marks, return_index=True, return_inverse=True)
    return first[label]


def _positions(*parts: Any) -> Any:
    return _indices(*parts).astype(np.uint32)


def _indices(*parts: Any) -> Any:
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.int64)
