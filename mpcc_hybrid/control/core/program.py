"""Everything of an OCP but its dynamics, as a cost and groups of rows in the solver's plan (see `workspace`)."""

from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mpcc_hybrid.control.core.groups import groups_of, without_epigraphs
from mpcc_hybrid.control.core.reading import NotForSqpError, Reading
from mpcc_hybrid.control.core.workspace import CLIPPED, FIXED, HARD, SOFT
from mpcc_hybrid.symbolic.tape import constants_in, depends, distinct, flat_at_roots, take

MAX_BLOCK = 100
"""The most variables that nonlinear terms may tie together."""


class Program:
    """The static part of the problem in z: the stages, then the extra variables that are no mere epigraphs.

    A variable that only has lower limits and a linear cost equals the greatest of its limits. It is replaced by a
    soft group, so soft bounds and 1-norms add no variable.

    Attributes:
        z: The symbols of the plan.
        cost: To be minimised, and `gradient` its slopes in the entries `gradient_at` of z.
        groups: The static groups: those with `nonlinear_rows` first, and bounds last.
        extras: The positions in `reading.extras` of the variables that z keeps.
        epigraphs: The others.
        hessian: The entries `q_index` of the Hessian of the cost's convex quadratic part.
        curvature: That of the rest of the cost and of the rows times `multipliers`, as dense blocks of `block_sizes`.
        held: (stages, inputs), whether an equality holds the input as it was. Such a one is no free variable.
        clips: Rows (stage, row, the entry of its input), for the limits that rollouts enforce.
        coupled: Whether the cost or an extra variable ties distant stages together.
        nonlinear: Whether there is more than affine rows and a convex quadratic.
        has_roots: Whether that takes a root, whose slope may be infinite.
    """

    def __init__(self, reading: Reading, size: int, m: int, movable: Any, *, convex: bool = True) -> None:
        """Unless `convex`, a quadratic cost is not taken to be so."""
        self._size, self._m, self._staged, self._symbols = size, m, reading.stages.numel(), reading.symbols
        self.cost, groups, self.epigraphs = without_epigraphs(reading, groups_of(reading))
        self.extras = np.setdiff1d(np.arange(reading.extras.numel()), self.epigraphs.variables).tolist()
        self.z = ca.vertcat(reading.stages, take(reading.extras, self.extras))
        bent = np.bincount(groups.owners, depends(groups.rows, self.z, 2), len(groups.sizes)) > 0
        self.groups = groups.chosen(np.lexsort((groups.is_bound, ~bent)))
        self.nonlinear_rows = int(groups.sizes[bent].sum())
        general = not convex or not ca.is_quadratic(self.cost, self.z)
        self.nonlinear, self.has_roots = general or bool(bent.any()), False
        cost, rows = self.cost, self.groups.rows
        if self.nonlinear:
            plain = ca.Function("f", [reading.symbols], [ca.densify(cost), rows])
            flat = flat_at_roots(plain)
            (cost, rows), self.has_roots = flat(reading.symbols), flat is not plain
        self._compress_rows(rows, np.concatenate([movable.ravel(), np.ones(len(self.extras), bool)]), int(bent.sum()))
        self._find_held_inputs()
        self._split_cost(cost, rows, reading.weights if general else None)

    def _compress_rows(self, rows: ca.SX, movable: Any, nonlinear_groups: int) -> None:
        groups, size, m = self.groups, self._size, self._m
        slopes, count, affine = ca.jacobian(rows, self.z).T, len(groups.sizes), rows[self.nonlinear_rows :, 0]
        self.row_start, self.column = (np.array(part, dtype=np.int64) for part in slopes.sparsity().get_ccs())
        self.coefficient = take(slopes, np.arange(slopes.nnz()))
        at_zero = ca.densify(ca.substitute(affine, self.z, ca.SX.zeros(self.z.shape)))
        self.constant = ca.vertcat(ca.SX.zeros(self.nonlinear_rows), at_zero)
        row = np.repeat(np.arange(rows.numel()), np.diff(self.row_start))
        owner = groups.owners[row]
        self.stage_of = self._localise(self.column, owner, count)
        place = self.column % size - (size - m)  # negative before the stage's own inputs
        clipped = (np.bincount(owner, place >= 0, count) == groups.sizes) & (np.bincount(owner, place < -m, count) == 0)
        clipped &= (self.stage_of >= 0) & ~groups.soft & (np.arange(count) >= nonlinear_groups)
        moved = np.bincount(owner, movable[self.column], count) > 0
        self.kind = np.select([groups.soft, clipped, moved], [SOFT, CLIPPED, HARD], FIXED)
        entries = np.flatnonzero(clipped[owner] & (place >= 0))
        clips = np.column_stack([self.stage_of[owner[entries]], row[entries], entries])
        self.clips = clips[np.argsort(clips[:, 0], kind="stable")]

    def _find_held_inputs(self) -> None:
        """A penalty could not keep a long block of an unstable model in place, so the recursion holds it exactly."""
        size, m, groups, (stage, row, entry) = self._size, self._m, self.groups, self.clips.T
        self.held = np.zeros((self._staged // size, m), dtype=bool)
        self.held[-1] = True
        owner, j, entries = groups.owners[row], self.column[entry] % size - (size - m), np.diff(self.row_start)[row]
        slope, before = (
            constants_in(take(self.coefficient, k), self._symbols) for k in (entry, np.maximum(entry - 1, 0))
        )
        is_zero = constants_in(take(self.constant, row), self._symbols) == 0
        is_move = (
            (entries == 2) & (self.column[entry] - self.column[entry - 1] == m) & (slope == -before) & (slope != 0)
        )
        holds = (np.bincount(owner, is_move & is_zero, len(self.kind)) == 2)[owner]
        if not holds.any():
            return
        self.held[stage[holds], j[holds]], self.kind[owner[holds]] = True, FIXED
        # No rollout can clip a held input. Its bounds are only checked if they repeat those at the start of its block.
        first = np.maximum.accumulate(~self.held * np.arange(len(self.held))[:, None])[stage, j]
        numbers = distinct(ca.vertcat(take(self.coefficient, entry), take(self.constant, row)))[1].reshape(2, -1)
        keys = np.column_stack([first, j, *numbers, np.where(entries == 1, -1, row)])
        limit = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        within = (first != stage) & ~holds
        self.kind[owner[within]] = FIXED
        self.kind[owner[within & ~np.isin(limit, limit[first == stage])]] = HARD
        self.clips = self.clips[self.kind[owner] == CLIPPED]

    def _split_cost(self, cost: ca.SX, rows: ca.SX, weights: ca.SX | None) -> None:
        """With `weights`, only the terms that have one of those count as the convex quadratic."""
        gradient = ca.sparsify(ca.gradient(cost, self.z))
        self.gradient_at = np.array(gradient.row(), dtype=np.int64)
        self.gradient = take(gradient, np.arange(gradient.nnz()))
        self.multipliers = ca.SX.sym("multiplier", self.nonlinear_rows)
        rest = ca.dot(self.multipliers, rows[: self.nonlinear_rows, 0])
        if weights is not None:
            rest += ca.substitute(cost, weights, ca.SX.zeros(weights.shape))
            gradient = ca.gradient(ca.jtimes(cost, weights, weights), self.z)
        self.hessian, self.q_entries, self.q_index, local = self._second_derivatives(gradient)
        if weights is not None and ca.depends_on(self.hessian, self.z):
            raise NotForSqpError("a nonlinear cost that has one of the OCP's own weights in it")
        values, _, index, also_local = self._second_derivatives(
            ca.gradient(rest, self.z) if self.nonlinear else ca.SX(0, 1)
        )
        self.coupled = bool(self.extras) or not (local and also_local)
        used, index = np.unique(index, return_inverse=True)
        places = sparse.csr_array((1 + np.arange(values.numel()), tuple(index.reshape(-1, 2).T)), (len(used),) * 2)
        count, labels = connected_components(places, directed=False) if len(used) else (0, used)
        blocks = [np.flatnonzero(labels == label) for label in range(count)]
        self.block_sizes = np.array(list(map(len, blocks)), dtype=np.int64)
        if self.block_sizes.max(initial=0) > MAX_BLOCK:
            raise NotForSqpError(
                f"nonlinear terms that couple {self.block_sizes.max()} variables (the limit is {MAX_BLOCK})"
            )
        i, j = np.hstack([np.zeros((2, 0), int), *([np.repeat(b, len(b)), np.tile(b, len(b))] for b in blocks)])
        self.curvature = take(ca.vertcat(0, values), places[i, j] if count else i)
        self.curvature_index = np.column_stack([used[i], used[j]])

    def _second_derivatives(self, gradient: ca.SX) -> tuple[ca.SX, Any, Any, bool]:
        """(values, their rows and columns in z, those within one stage where they can be, whether all can)."""
        hessian = ca.jacobian(gradient, self.z)
        entries, count = np.array(hessian.sparsity().get_triplet(), dtype=np.int64).reshape(2, -1), hessian.nnz()
        index = entries.T.flatten()
        local = self._localise(index, np.arange(2 * count) // 2, count) >= 0
        return take(hessian, np.arange(count)), entries, index.reshape(-1, 2), bool(local.all())

    def hessian_entries(self, by_stage: bool) -> tuple[ca.SX, Any]:
        """(values, their rows and columns in z). `by_stage` adds entries that sum to nothing, so that the cost of a
        move lies wholly in the stage that it leads to, and is convex there.
        """
        (rows, columns), m = self.q_index.T, self._m
        is_move = (columns == rows + m) & (columns < self._staged) & (columns % self._size >= self._size - m)
        moves = np.flatnonzero(is_move & by_stage)
        cross = take(self.hessian, moves)
        places = np.concatenate([rows[moves], columns[moves] - self._size])
        return ca.vertcat(self.hessian, -cross, cross), np.vstack([self.q_index, np.column_stack([places, places])])

    def _localise(self, columns: Any, owner: Any, count: int) -> Any:
        """For each owner, the one stage that holds all of its columns, or -1.

        Inputs of the stage before become that stage's own copies, in `columns`.
        """
        stages, stage = columns // self._size, np.zeros(count, dtype=np.int64)
        np.maximum.at(stage, owner, stages)
        earlier, is_input = stages < stage[owner], columns % self._size >= self._size - self._m
        stage[owner[(columns >= self._staged) | (earlier & ~(is_input & (stages == stage[owner] - 1)))]] = -1
        columns[earlier & (stage[owner] >= 0)] += self._size - self._m
        return stage
