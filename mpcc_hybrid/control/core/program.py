"""Everything of an OCP but its dynamics, as a convex quadratic and groups of affine rows (see `workspace`)."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core.reading import Limit, NotForSqpError, Reading
from mpcc_hybrid.control.core.workspace import CLIPPED, FIXED, HARD, SOFT
from mpcc_hybrid.control.problem.options import INFINITE
from mpcc_hybrid.symbolic.tape import Tape, column_of


@dataclass
class Group:
    """cap * max(0, rows). `source` is the Pyomo component to name, and `is_bound` says that it is a variable."""

    source: Any
    rows: list[ca.SX]
    is_bound: bool = False
    cap: ca.SX | None = None


class Program:
    """The static part of the problem in z: the stages, then the extra variables that are no mere epigraphs.

    A variable that only has lower limits and a linear cost equals the greatest of its limits. It is replaced by a
    soft group, so soft bounds and 1-norms add no variable.

    Attributes:
        z: The symbols of the plan.
        cost: The quadratic.
        groups: The static groups, bounds last.
        extras: The positions in `reading.extras` of the variables that z keeps.
        extra_values: Every one of `reading.extras` as an expression of z.
        held: (stages, inputs), whether an equality holds the input as it was. Such a one is no free variable.
        coupled: Whether the quadratic or an extra variable ties distant stages together.
    """

    def __init__(self, reading: Reading, size: int, m: int, movable: Any) -> None:
        self._size, self._m, self._staged = size, m, reading.stages.numel()
        groups = [Group(limit.source, rows, limit.is_bound) for limit in reading.limits if (rows := _rows_of(limit))]
        _check_degrees(reading, groups)
        _check_kinks(reading, groups)
        self.cost, self.groups, self.extras, self.extra_values = _without_epigraphs(reading, groups)
        self.groups.sort(key=lambda group: group.is_bound)
        self.z = ca.vertcat(reading.stages, reading.extras[self.extras, 0])
        self._compress_rows(np.concatenate([movable.ravel(), np.ones(len(self.extras), bool)]))
        self._find_held_inputs()
        self._split_quadratic()

    def _compress_rows(self, movable: Any) -> None:
        rows = column_of([row for group in self.groups for row in group.rows])
        slopes = ca.jacobian(rows, self.z).T
        self.row_start, self.column = (np.array(part, dtype=np.int64) for part in slopes.sparsity().get_ccs())
        self.coefficient = column_of(slopes.nonzeros())
        self.constant = ca.densify(ca.substitute(rows, self.z, ca.SX.zeros(self.z.shape)))
        self.group_start = np.cumsum([0, *(len(group.rows) for group in self.groups)])
        self.kind, self.stage_of = np.zeros((2, len(self.groups)), dtype=np.int64)
        self.clips: list[tuple[int, int, int]] = []  # (stage, row, entry of its input)
        for g, group in enumerate(self.groups):
            own = range(self.group_start[g], self.group_start[g + 1])
            columns = self.column[self.row_start[own.start] : self.row_start[own.stop]]
            stage = self.stage_of[g] = self._localise(columns)
            place = columns % self._size - (self._size - self._m)  # negative before the stage's own inputs
            inputs = self.row_start[own.start] + np.flatnonzero(place >= 0)
            if group.cap is not None:
                self.kind[g] = SOFT
            elif stage >= 0 and len(inputs) == len(own) and (place >= -self._m).all():
                self.kind[g] = CLIPPED
                self.clips += [(stage, row, entry) for row, entry in zip(own, inputs, strict=True)]
            else:
                self.kind[g] = HARD if movable[columns].any() else FIXED
        self.clips.sort()

    def _find_held_inputs(self) -> None:
        """A penalty could not keep a long block of an unstable model in place, so the recursion holds it exactly."""
        size, m = self._size, self._m
        self.held = np.zeros((self._staged // size, m), dtype=bool)
        self.held[-1] = True
        group_of = np.repeat(np.arange(len(self.groups)), np.diff(self.group_start))
        slopes, constants = self.coefficient.nonzeros(), self.constant.nonzeros()
        for stage, row, entry in self.clips:
            g = group_of[row]
            if row == self.group_start[g + 1] - 2 and constants[row].is_zero() and constants[row + 1].is_zero():
                entries = slice(self.row_start[row], self.row_start[row + 1])
                pair = [float(slope) if slope.is_constant() else np.nan for slope in slopes[entries]]
                if np.diff(self.column[entries]).tolist() == [m] and pair[0] == -pair[1] != 0:
                    self.held[stage, self.column[entry] % size - size], self.kind[g] = True, FIXED
        # No rollout can clip a held input. Its bounds are only checked if they repeat those at the start of its block.
        first = np.maximum.accumulate(~self.held * np.arange(len(self.held))[:, None])
        limits: dict[int, list[Any]] = defaultdict(list)
        for stage, row, entry in self.clips if self.held[:-1].any() else ():
            j = self.column[entry] % size - size
            alone = self.row_start[row + 1] - self.row_start[row] == 1
            limits[group_of[row]].append(
                (first[stage, j], j, (str(slopes[entry]), str(constants[row])) if alone else row)
            )
        clipped = {limit for g, own in limits.items() for limit in own if limit[0] == self.stage_of[g]}
        for g, own in limits.items():
            if self.kind[g] == CLIPPED and any(limit[0] != self.stage_of[g] for limit in own):
                self.kind[g] = FIXED if clipped.issuperset(own) else HARD
        self.clips = [clip for clip in self.clips if self.kind[group_of[clip[1]]] == CLIPPED]

    def _split_quadratic(self) -> None:
        self.gradient = ca.densify(ca.gradient(self.cost, self.z))
        self.hessian = ca.jacobian(self.gradient, self.z)
        self.q_entries = np.array(self.hessian.sparsity().get_triplet(), dtype=np.int64).reshape(2, -1)
        self.q_index = self.q_entries.T.copy()
        local = [self._localise(pair) >= 0 for pair in self.q_index]
        self.coupled = bool(self.extras) or not all(local)

    def hessian_entries(self, by_stage: bool) -> tuple[ca.SX, Any]:
        """(values, their rows and columns in z). `by_stage` adds entries that sum to nothing, so that the cost of a
        move lies wholly in the stage that it leads to, and is convex there.
        """
        values, (rows, columns), m = column_of(self.hessian.nonzeros()), self.q_index.T, self._m
        is_move = (columns == rows + m) & (columns < self._staged) & (columns % self._size >= self._size - m)
        moves = np.flatnonzero(is_move & by_stage)
        cross = values[moves.tolist(), 0]
        places = np.concatenate([rows[moves], columns[moves] - self._size])
        return ca.vertcat(values, -cross, cross), np.vstack([self.q_index, np.column_stack([places, places])])

    def _localise(self, columns: Any) -> int:
        """The one stage that holds all of these entries, or -1. Inputs of the stage before become its own copies."""
        stages = columns // self._size
        stage = int(stages.max(initial=0))
        earlier = stages < stage
        is_input = columns % self._size >= self._size - self._m
        if (columns >= self._staged).any() or (earlier & ~(is_input & (stages == stage - 1))).any():
            return -1
        columns[earlier] += self._size - self._m
        return stage


def _rows_of(limit: Limit) -> list[ca.SX]:
    """The sides of a limit that can be finite, each as an expression that may not be positive."""
    sides = ((1, limit.upper), (-1, limit.lower))
    finite = ((sign, side) for sign, side in sides if not (side.is_constant() and sign * float(side) >= INFINITE))
    return [sign * (limit.body - side) for sign, side in finite]


def _check_kinks(reading: Reading, groups: list[Group]) -> None:
    """An abs or max may be relaxed to its two lower limits only if nothing else gains from its being larger."""
    kinks = reading.extras[len(reading.extra_variables) :, 0]
    slopes = ca.jacobian(column_of([reading.cost, *(row for group in groups for row in group.rows)]), kinks)
    variables, lifting = ca.vertcat(reading.stages, reading.extras), np.zeros(kinks.numel())
    for row, k, slope in zip(*slopes.sparsity().get_triplet(), slopes.nonzeros(), strict=True):
        by_parameter = row == 0 and not slope.is_constant() and not ca.depends_on(slope, variables)
        lifting[k] += not (by_parameter or (slope.is_constant() and float(slope) >= 0))
    if (lifting != 2).any():
        source = reading.extra_sources[len(reading.extra_variables) + int((lifting != 2).argmax())]
        raise NotForSqpError(f"the abs, max or min in {source.name}, as it is not convex there")


def _check_degrees(reading: Reading, groups: list[Group]) -> None:
    inputs = [reading.stages, reading.extras, reading.step_data, reading.parameters]
    rows = column_of([group.rows[0] for group in groups])
    tape = Tape.of(ca.Function("f", inputs, [ca.densify(reading.cost), rows]))
    (cost,), degrees = tape.degrees([[int(k < 2)] * symbols.numel() for k, symbols in enumerate(inputs)])
    if cost > 2:
        raise NotForSqpError("the cost, which is neither linear nor quadratic")
    for group, degree in zip(groups, degrees, strict=True):
        if degree > 1:
            raise NotForSqpError(f"the nonlinear constraint {group.source.name}")


def _without_epigraphs(reading: Reading, groups: list[Group]) -> tuple[ca.SX, list[Group], list[int], ca.SX]:
    """(cost, groups, the extra variables that are kept, the values of all of them)."""
    extras = reading.extras
    slopes = ca.jacobian(column_of([group.rows[0] for group in groups]), extras)
    prices = ca.densify(ca.gradient(reading.cost, extras))
    curved = set(ca.jacobian(prices, ca.vertcat(reading.stages, extras)).sparsity().row())
    shared = np.bincount(slopes.sparsity().row(), minlength=len(groups)) > 1
    limits: dict[int, list[tuple[int, float]]] = defaultdict(list)
    for g, k, slope in zip(*slopes.sparsity().get_triplet(), slopes.nonzeros(), strict=True):
        from_below = len(groups[g].rows) == 1 and not shared[g] and slope.is_constant() and float(slope) < 0
        limits[k].append((g, -float(slope) if from_below else np.nan))
    gone = [k for k in limits if k not in curved and not np.isnan([slope for _, slope in limits[k]]).any()]
    at_zero = ca.substitute(column_of([group.rows[0] for group in groups]), extras, ca.SX.zeros(extras.shape))
    replaced = {g for k in gone for g, _ in limits[k]}
    kept = [group for g, group in enumerate(groups) if g not in replaced]
    bases, values = ca.SX(extras), ca.SX(extras)
    for k in gone:
        # Counted from a bound that is far away, the value would be lost to rounding.
        rows = [(not at_zero[g].is_zero(), groups[g].is_bound, at_zero[g] / slope) for g, slope in limits[k]]
        base, *others = (row[-1] for row in sorted(rows, key=lambda row: row[:2]))
        bases[k], values[k] = base, ca.mmax(ca.vertcat(base, *others))
        kept.append(Group(reading.extra_sources[k], [row - base for row in others] or [ca.SX(0)], cap=prices[k]))
    remaining = sorted(set(range(extras.numel())) - set(gone))
    return ca.substitute(reading.cost, extras, bases), kept, remaining, values
