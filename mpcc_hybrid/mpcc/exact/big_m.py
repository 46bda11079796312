"""The linear part of a problem, and how large each side of a pair can be: the M of a mixed-integer form.

Every M is derived, first by interval arithmetic and then by linear programs.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.intervals import largest, propagate
from mpcc_hybrid.mpcc.lp import Interval, LinearProgram
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

LARGEST_M = 1e5
"""Beyond this a binary that is whole within a solver's tolerance no longer holds its side near zero."""

# Pairs times nonzeros. Past it, linear programs are spent only on the pairs that have no usable M without them.
_TIGHTEN_ALL_UP_TO = 2e7
_MARGIN = 1e-7


@dataclass(frozen=True, eq=False)
class LinearPart:
    """x within `columns` and A x within `rows`. A nonlinear row is empty.

    Attributes:
        pairs: (2, pairs), the rows of which one is at its lower bound: the problem's pairs, then implied ones.
        sizes: What each row was divided by.
    """

    A: sparse.csr_array
    columns: Interval
    rows: Interval
    pairs: np.ndarray
    sizes: Array

    @classmethod
    def of(cls, instance: Instance) -> "LinearPart":
        functions, origin = instance.functions, np.zeros(len(instance.lbx))
        A = instance.jacobian(origin)
        A.data[functions.nonlinear[A.indices]] = 0.0
        A.eliminate_zeros()
        offset = np.where(functions.nonlinear, 0.0, instance.offsets)
        lower = np.where(functions.nonlinear, -np.inf, instance.lower - offset)
        upper = np.where(functions.nonlinear, np.inf, instance.upper - offset)
        boxes = np.array(instance.problem.boxes, dtype=int)
        pairs = np.hstack([[functions.G, functions.H], [functions.H[boxes], functions.H[boxes + 1]]])
        return cls(A.tocsr(), (instance.lbx, instance.ubx), (lower, upper), pairs, instance.scales.c)

    def no_worse_than(self, cost: Array, x: Array) -> "LinearPart":
        """With an objective cut-off from the feasible point x as a last row. It may bound what the others do not."""
        A, limit = sparse.vstack([self.A, sparse.csr_array(cost[None])], format="csr"), float(cost @ x)
        upper = limit + 1e-4 * max(1.0, abs(limit))
        return replace(self, A=A, rows=(np.append(self.rows[0], -np.inf), np.append(self.rows[1], upper)))


@dataclass(frozen=True, eq=False)
class BigM:
    """What `derive` found.

    Attributes:
        columns: Bounds on x that every feasible point keeps.
        sides: (2, pairs), the most that G and H can be. Infinite where no limit was found.
        infeasible: Whether the derivation proved that there is no feasible point.
    """

    columns: Interval
    sides: Array
    infeasible: bool = False


def derive(part: LinearPart, budget: Budget) -> BigM:
    """The bounds of the variables and of the sides of the pairs."""
    linear = np.isfinite(part.rows[0][part.pairs]).all(axis=0)
    pairs = part.pairs[:, linear]
    lower, upper = propagate(part.A, part.columns, part.rows, pairs, budget)
    if (lower > upper).any():  # Perhaps only by rounding, so the linear programs decide.
        lower, upper = part.columns
    # While G is positive H is zero, so G - H is a bound on G too, and one from which a shared z drops out.
    A, floor = part.A, part.rows[0]
    sides = np.full(part.pairs.shape, np.inf)
    for k, (own, other) in enumerate((pairs, pairs[::-1])):
        alone = largest(A[own], (lower, upper)) - floor[own]
        ratio = part.sizes[other] / part.sizes[own]
        difference = largest((A[own] - A[other].multiply(ratio[:, None])).tocsr(), (lower, upper))
        sides[k, linear] = np.minimum(alone, difference - floor[own] + ratio * floor[other])
    columns = (
        np.maximum(part.columns[0], -_usable(-lower)),
        np.minimum(part.columns[1], _usable(upper)),
    )
    sides = _widened(np.maximum(sides, 0.0))
    if not len(lower) or not linear.any():
        return BigM(columns, sides)
    feasible = _tighten(replace(part, columns=columns), np.flatnonzero(linear), sides, budget)
    return BigM(columns, sides, not feasible)


def _widened(limit: Array) -> Array:
    """Upper limits with a margin against rounding."""
    return limit + _MARGIN * np.maximum(abs(limit), 100.0)


def _usable(limit: Array) -> Array:
    return np.where(abs(limit) <= LARGEST_M, _widened(limit), np.inf)


def _tighten(part: LinearPart, chosen: np.ndarray, sides: Array, budget: Budget) -> bool:
    """Lower `sides` in place, by maximising each side with the other at zero. False if there is no feasible point.

    A finished pair adds its hull G / M_G + H / M_H <= 1, which bounds the pairs that depend on it.
    """
    program = LinearProgram(np.zeros(part.A.shape[1]), part.A, part.columns, part.rows, budget, presolve="off")
    if program.solve() is Status.INFEASIBLE:
        return False
    if len(chosen) * part.A.nnz > _TIGHTEN_ALL_UP_TO:
        known = sides[:, chosen].max(axis=0) <= LARGEST_M
        _add_hulls(program, part, chosen[known], sides)
        chosen = chosen[~known]
    patience = Budget(budget.remaining() / 3)
    while len(chosen) and not budget.spent():
        for k in chosen:
            if not (patience.spent() and np.isfinite(sides[:, k]).all()):
                own, other = part.pairs[:, k]
                found = [_most(program, part, own, other), _most(program, part, other, own)]
                sides[:, k] = np.minimum(sides[:, k], _widened(np.maximum(found, 0.0)))
            if budget.spent():
                break
            if sides[:, k].max() <= LARGEST_M:
                _add_hulls(program, part, np.array([k]), sides)
        left = chosen[sides[:, chosen].max(axis=0) > LARGEST_M]
        chosen = left if len(left) < len(chosen) else left[:0]
    return True


def _most(program: LinearProgram, part: LinearPart, row: int, tight: int) -> float:
    """The most that a row can be above its lower bound, with another row at its own."""
    A, (floor, ceiling), held = part.A, part.rows, np.array([tight])
    cost, entries = np.zeros(A.shape[1]), slice(A.indptr[row], A.indptr[row + 1])
    cost[A.indices[entries]] = -A.data[entries]
    program.set_cost(cost)
    program.set_rows(held, floor[held], floor[held])
    status = program.solve()
    most = {Status.CONVERGED: -program.objective - floor[row], Status.INFEASIBLE: 0.0}.get(status, np.inf)
    program.set_rows(held, floor[held], ceiling[held])
    return most


def _add_hulls(program: LinearProgram, part: LinearPart, chosen: np.ndarray, sides: Array) -> None:
    G, H = part.pairs[:, chosen]
    # Any larger M is valid too. These keep the two weights, and so the row, well scaled.
    most = np.maximum(sides[:, chosen], 1e-6 * sides[:, chosen].max(axis=0))
    weights = most.min(axis=0) / most
    rows = part.A[G].multiply(weights[0][:, None]) + part.A[H].multiply(weights[1][:, None])
    program.add_rows(rows.tocsr(), most.min(axis=0) + weights[0] * part.rows[0][G] + weights[1] * part.rows[0][H])


def missing_bound(instance: Instance, part: LinearPart, big_m: BigM, other: str = "solver='scip'") -> str:
    """Says which variables need bounds, for the first pair that has no M."""
    problem = instance.problem
    pair = int(np.isinf(big_m.sides).any(axis=0).argmax())
    first, second = (part.A[[row]] for row in part.pairs[:, pair])
    loose = np.isinf(big_m.columns[0]) | np.isinf(big_m.columns[1])
    loose[len(problem.variables) :] = False
    # A variable on both sides, like z in z = max(a, b), would follow from the others.
    suspects = [
        np.setxor1d(first.indices, second.indices),
        np.union1d(first.indices, second.indices),
        np.arange(len(loose)),
    ]
    named = next((entries[loose[entries]] for entries in suspects if loose[entries].any()), suspects[1])
    names = ", ".join(problem.variable_name(entry) for entry in named[:5])
    return (
        f"No big-M can be derived for {problem.pairs[pair].name}. "
        f"Give {names} finite bounds, or use {other}, which needs none."
    )
