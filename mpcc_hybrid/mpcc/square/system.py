"""The linear systems of Newton's method on a square problem.

There is one equation for each row of g, and one for each pair, whose slopes are a G' + b H'.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.sparse.linalg import splu

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.signals.arrays import Array

Solve = Callable[[Array], Array]

_REFINEMENTS = 3
_ACCURATE = 1e-12  # of the terms of a row
_USABLE = 1e-7


def why_not_square(functions: Functions) -> str | None:
    """None for a square problem. A bound on a Var is no part of the count, but a solution must keep it."""
    problem = functions.problem
    if problem.objective is not None and functions.degree:
        return f"this one has the objective {problem.objective.name}"
    if problem.integer.any():
        return f"{problem.variable_name(int(problem.integer.argmax()))} is an integer variable"
    own, extra = len(problem.variables), problem.x.numel() - len(problem.variables)
    if (equations := len(problem.rows) + len(problem.pairs) - extra) != own or not own:
        return f"this one has {equations} pairs and constraints for {own} variables"
    _, _, lower, upper = functions.bounds(problem.parameter_values())
    if (unequal := lower < upper).any():
        return f"{problem.row_name(int(unequal.argmax()))} is an inequality outside a pair"
    return None


class System:
    """Matches each equation with a variable. Elimination down that diagonal, in a fixed order, is the fastest.

    Attributes:
        partner: For each equation, its variable.
        paired: For each pair, whether one of its sides is a bound on a Var.
        bounding: For each pair, whether G (and not H) is the side that bounds its variable, if either does.
    """

    def __init__(self, functions: Functions) -> None:
        self._functions, self._count = functions, functions.problem.x.numel()
        rows, columns = functions.entries
        n, start = self._count, len(functions.problem.rows)
        alone = np.full(len(functions.simple), -1)
        alone[rows[functions.simple[rows]]] = columns[functions.simple[rows]]
        self.partner, self.bounding = np.full(n, -1), np.ones(len(functions.G), bool)
        for side in (functions.G, functions.H):
            open_ = np.flatnonzero(
                (self.partner[start:] < 0) & (alone[side] >= 0) & ~np.isin(alone[side], self.partner)
            )
            first = open_[np.unique(alone[side[open_]], return_index=True)[1]]
            self.partner[start + first], self.bounding[first] = alone[side[first]], side is functions.G
        self.paired = (self.partner[start:] >= 0) & (self.partner[start:] < len(functions.problem.variables))
        self._equation = np.concatenate([np.arange(n), np.arange(start, n)])[rows]
        self._pattern = sparse.csr_array((np.ones(len(rows)), (self._equation, columns)), shape=(n, n))
        self._match_the_rest()
        self._on_diagonal = columns == self.partner[self._equation]
        self._place = np.argsort(self.partner)[columns]  # of each entry's column, once partners are on the diagonal

    def _match_the_rest(self) -> None:
        """Match the other equations, on the pattern that is left once the matched variables are eliminated."""
        left, matched = np.flatnonzero(self.partner < 0), np.flatnonzero(self.partner >= 0)
        spare = np.setdiff1d(np.arange(self._count), self.partner)
        if len(left):
            own = self._pattern[left]
            links = own[:, spare] + own[:, self.partner[matched]] @ self._pattern[matched][:, spare]
            links += 1e-3 * sparse.eye_array(len(left))  # so that some matching exists
            links = sparse.csr_matrix(links)
            links.data = np.ceil(1e3 * links.data)  # On fractions the matching can cycle.
            self.partner[left] = spare[min_weight_full_bipartite_matching(links, maximize=True)[1]]

    @cached_property
    def _rank(self) -> np.ndarray:
        """When each equation is eliminated. An order that suits the whole pattern suits any part of it."""
        return np.argsort(Ldl(self._count, self._equation, self._place).order)

    @cached_property
    def _augmented(self) -> Ldl:
        return Ldl(2 * self._count, self._equation, self._count + self._functions.entries[1])

    def pivots(self, slopes: Array) -> Array:
        """For each row of c, its slope in its own variable, or else its largest, or else 1."""
        rows, count = self._functions.entries[0], len(self._functions.simple)
        own, largest = np.bincount(rows, abs(slopes) * self._on_diagonal, count), np.zeros(count)
        np.maximum.at(largest, rows, abs(slopes))
        return np.where(own > 0, own, np.where(largest > 0, largest, 1.0))

    def least_squares(self, slopes: Array, a: Array, b: Array, right: Array, damping: float) -> Array:
        """The d that minimises |J d - right|^2 + damping^2 |d|^2, from a quasi-definite system as sparse as J."""
        self._augmented.factor(np.repeat([damping, -damping], self._count), self._weighted(slopes, a, b))
        return self._augmented.solve(np.append(right, 0 * right))[self._count :]

    def _weighted(self, slopes: Array, a: Array, b: Array) -> Array:
        weights = np.concatenate([np.ones(len(self._functions.problem.rows)), a, b])[self._functions.entries[0]]
        return np.where(weights == 0, 0.0, weights * slopes)

    def factor(self, slopes: Array, a: Array, b: Array) -> Solve:
        """A function that solves with the equations' Jacobian. It raises LinAlgError if that is singular."""
        n, rank, values = self._count, self._rank, self._weighted(slopes, a, b)
        rows, columns, used = self._equation, self._place, values != 0
        diagonal = np.bincount(rows, values * self._on_diagonal, n)
        # An equation that holds its own variable, and no other, needs no elimination.
        held = (np.bincount(rows, used & ~self._on_diagonal, n) == 0) & (diagonal != 0)
        free = np.flatnonzero(~held)
        free = free[np.argsort(rank[free])]
        index = np.empty(n, np.int32)
        index[free] = np.arange(len(free))
        inner, outer = used & ~held[rows] & ~held[columns], used & ~held[rows] & held[columns]
        core = _Factors(
            sparse.csc_array((values[inner], (index[rows[inner]], index[columns[inner]])), (len(free),) * 2)
        )

        def solve(right: Array) -> Array:
            step = np.where(held, right / diagonal, 0.0)
            if len(free):
                step[free] = core((right - np.bincount(rows[outer], values[outer] * step[columns[outer]], n))[free])
            x = np.empty(n)
            x[self.partner] = step
            return x

        return solve


class _Factors:
    """LU with pivots on the diagonal, and with partial pivoting once those prove inaccurate."""

    def __init__(self, A: sparse.csc_array) -> None:
        self._A, self._size = A, abs(A)
        self._solve: Solve | None = None
        self._pivoted = False

    def __call__(self, right: Array) -> Array:
        if not (np.isfinite(self._A.data).all() and np.isfinite(right).all()):
            raise np.linalg.LinAlgError
        try:
            self._solve = solve = self._solve or _down_the_diagonal(self._A)
            x, error = self._refined(solve, right)
            if not (error <= _USABLE or self._pivoted):
                self._solve, self._pivoted = splu(self._A).solve, True
                x, error = self._refined(self._solve, right)
        except RuntimeError:
            raise np.linalg.LinAlgError from None
        if not np.isfinite(x).all():
            raise np.linalg.LinAlgError
        return x

    def _refined(self, solve: Solve, right: Array) -> tuple[Array, float]:
        """The solution after iterative refinement, and its backward error."""
        x = solve(right)
        for left in range(_REFINEMENTS, -1, -1):
            rest, terms = right - self._A @ x, self._size @ abs(x) + abs(right)
            if not left or (abs(rest) <= _ACCURATE * terms).all():
                break
            x += solve(rest)
        return x, float(abs(rest).max() / (terms.max() or 1.0))


def _down_the_diagonal(A: sparse.csc_array) -> Solve:
    return splu(A, "NATURAL", 0.0, relax=1, panel_size=4, options={"SymmetricMode": True}).solve
