"""Random MPCCs in any units, with an oracle that tries every branch of the problem in its natural units."""

from dataclasses import dataclass, replace
from itertools import product

import daqp
import numpy as np
import pyomo.core as pyo
from pyomo.mpec import Complementarity, complements
from scipy.optimize import Bounds, LinearConstraint, milp

import mpcc_hybrid as mh

KINDS = {
    "linear": ("ipopt", "highs", "scip"),
    "bilevel": ("ipopt", "highs", "scip"),
    "equilibrium": ("newton", "ipopt", "highs", "scip"),
    "convex": ("ipopt", "highs", "scip"),
    "quadratic": ("ipopt", "scip"),
    "nonlinear": ("ipopt", "scip"),
    "integer": ("highs", "scip"),
}
"""The solvers that take each kind."""


@dataclass(frozen=True)
class Case:
    """minimise cost' x + |root x|^2 / 2  with  lower <= x <= upper,  A [x, 1] >= 0,  0 <= G [x, 1] _|_ H [x, 1] >= 0.

    The first `equalities` rows of A are tight. A nonlinear case is stated in w, where x = w + w^3 / 10.
    """

    kind: str
    cost: np.ndarray
    root: np.ndarray
    A: np.ndarray
    equalities: int
    G: np.ndarray
    H: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    integer: np.ndarray

    def objective(self, x):
        return self.cost @ x + sum(term**2 for term in self.root @ x) / 2

    def residual(self, x):
        A, G, H = (matrix @ np.append(x, 1) for matrix in (self.A, self.G, self.H))
        parts = -A, A[: self.equalities], abs(np.minimum(G, H)), self.lower - x, x - self.upper
        return np.concatenate([*parts, abs(x - x.round())[self.integer]]).max()

    def optimum(self):
        """The best point of any branch, or None if there is none. A branch that is unbounded gives NaN."""
        points = [self._on_branch(np.array(branch, bool)) for branch in product([True, False], repeat=len(self.G))]
        points = [x for x in points if x is not None]
        return min(points, key=lambda x: np.nan_to_num(self.objective(x), nan=-np.inf), default=None)

    def _on_branch(self, branch):
        rows = np.vstack([self.A, self.G, self.H])
        tight = np.concatenate([np.arange(len(self.A)) < self.equalities, branch, ~branch])
        A, low, high = rows[:, :-1].copy(), -rows[:, -1], np.where(tight, -rows[:, -1], np.inf)
        data = {"constraints": LinearConstraint(A, low, high), "bounds": Bounds(self.lower, self.upper)}
        found = milp(0 * self.cost, integrality=self.integer, **data)
        if found.success and len(self.root):
            ends = np.append(self.upper, high).clip(max=1e30), np.append(self.lower, low).clip(min=-1e30)
            x, _, flag, _ = daqp.solve(self.root.T @ self.root, self.cost, A, *ends, primal_tol=1e-9)
            assert flag > 0
            return x
        if found.success:
            found = milp(self.cost, integrality=self.integer, options={"mip_rel_gap": 0}, **data)
            return found.x if found.success else np.nan * self.cost
        return None

    def widened(self, best, rng):
        """With the bounds that are inactive at the best point moved far out, if that leaves it the best."""
        far = 10 ** rng.uniform(3, 12)
        low, high = (abs(best - bound) > 1e-3 for bound in (self.lower, self.upper))
        low, high = low & ~self.integer, high & ~self.integer
        free = replace(self, lower=np.where(low, -np.inf, self.lower), upper=np.where(high, np.inf, self.upper))
        if not abs(self.objective(free.optimum()) - self.objective(best)) < 1e-7:
            return self
        return replace(self, lower=np.maximum(free.lower, -far), upper=np.minimum(free.upper, far))

    def solved(self, solver, rng=None):
        """The result, and its point in natural units. With `rng`, everything has a random unit from 1e-6 to 1e6."""

        def units(count):
            return 10 ** rng.uniform(-6, 6, count) if rng else np.ones(count)

        def natural(w):
            return w + w**3 / 10 if self.kind == "nonlinear" else w

        def inverse(x):
            return 2 * (10 / 3) ** 0.5 * np.sinh(np.arcsinh(1.5 * 0.3**0.5 * x) / 3) if self.kind == "nonlinear" else x

        size, m = np.where(self.integer, 1.0, units(len(self.cost))), pyo.ConcreteModel()
        ends = np.transpose([inverse(self.lower) * size, inverse(self.upper) * size]).tolist()
        m.w = pyo.Var(range(len(size)), bounds=lambda _, j: ends[j])
        for j in np.flatnonzero(self.integer).tolist():
            m.w[j].domain = pyo.Integers
        x = np.array([*(natural(m.w[j] / unit) for j, unit in enumerate(size.tolist())), 1.0], dtype=object)
        A, G, H = ((units(len(rows))[:, None] * rows) @ x for rows in (self.A, self.G, self.H))
        m.rows = pyo.Constraint(range(len(A)), rule=lambda _, i: A[i] == 0 if i < self.equalities else A[i] >= 0)
        m.pairs = Complementarity(range(len(G)), rule=lambda _, i: complements(G[i] >= 0, H[i] >= 0))
        (price,) = units(1).tolist()
        if self.kind != "equilibrium":
            m.cost = pyo.Objective(expr=price * self.objective(x[:-1]))
        result = mh.solve(m, solver, time_limit=20)
        w = np.array([variable.value or 0.0 for variable in m.w.values()])
        return replace(result, objective=result.objective / price, bound=result.bound / price), natural(w / size)


def random_case(kind, rng):
    """Up to 4 pairs, with sparse rows. About one case in six is infeasible."""
    pairs = 0 if kind == "convex" else int(rng.integers(2, 5))
    size = pairs + int(rng.integers(2, 5))

    def rows(count, width=size):
        matrix = rng.normal(size=(count, width + 1)) * (rng.random((count, width + 1)) < 0.7)
        matrix[np.arange(count), rng.integers(width, size=count)] = rng.normal(size=count)
        matrix[:, -1] += rng.random(count) * (matrix[:, -1] != 0)
        return matrix

    lower, upper = -rng.uniform(1, 5, size), rng.uniform(1, 5, size)
    cost, root = rng.normal(size=size), np.zeros((0, size))
    equalities = int(rng.integers(2))
    A, G, H = rows(equalities + int(rng.integers(1, 4))), rows(pairs), rows(pairs)
    if kind in ("convex", "quadratic"):
        root = np.vstack([rows(2)[:, :-1], np.diag(rng.uniform(0.1, 1, size))])
    elif kind == "equilibrium":  # a linear complementarity problem with one solution
        M = rng.normal(size=(pairs, pairs))
        cost, root, A, equalities = np.zeros(pairs), np.zeros((0, pairs)), np.zeros((0, pairs + 1)), 0
        G, H = np.eye(pairs, pairs + 1), np.c_[M @ M.T + M - M.T + np.eye(pairs), rng.normal(size=pairs)]
        lower, upper = np.full(pairs, -1.0), np.full(pairs, 10.0)
    elif kind == "bilevel":  # The first variables are the multipliers of a linear program in the last.
        G, H = np.eye(pairs, size + 1), np.c_[np.zeros((pairs, pairs)), rows(pairs, size - pairs)]
        H[:, -2] = rng.uniform(0.2, 2, pairs) * (-1) ** np.arange(pairs)
        A, equalities = np.r_[H[:, -2], np.zeros(size - pairs), rng.normal()][None], 1
        cost[:pairs], upper[:pairs] = 0.0, 100.0
    if rng.random() < 0.3:  # rounding errors where there should be zeros
        A, H = (matrix + (matrix == 0) * 1e-16 * rng.normal(size=matrix.shape) for matrix in (A, H))
    if rng.random() < 0.3:  # a row that is far from tight
        A = np.vstack([A, np.append(rng.normal(size=len(cost)), 10 ** rng.uniform(4, 12))])
    integer = (np.arange(len(cost)) < 2) & (kind == "integer")
    return Case(kind, cost, root, A, equalities, G, H, lower, upper, integer)


def fault(case, best, result, x):
    """What is wrong with a result, if anything. A local solver may miss the best branch, but must not claim it."""
    if best is None:
        if result.feasible:
            return "false success"
        return None if result.status in (mh.Status.INFEASIBLE, mh.Status.LOCALLY_INFEASIBLE) else "no answer"
    if not result.success:
        return "false claim" if result.status in (mh.Status.INFEASIBLE, mh.Status.UNBOUNDED) else "no answer"
    if case.residual(x) > 1e-5 * max(1.0, 1e-3 * abs(x).max()) or not np.isclose(result.objective, case.objective(x)):
        return "false success"
    if not np.isclose(case.objective(x), case.objective(best), rtol=1e-4, atol=1e-5):
        return "false claim" if result.proof is mh.Proof.GLOBAL_OPTIMUM else "other optimum"
    return None


def trial(seed, solvers=("newton", "ipopt", "highs", "scip")):
    """A row for each solver and form of one case: natural, rescaled, and both rescaled and widened."""
    rng, kind = np.random.default_rng(seed), list(KINDS)[seed % len(KINDS)]
    case = random_case(kind, rng)
    best = case.optimum()
    wide = case if best is None else case.widened(best, rng)
    for solver in (name for name in KINDS[kind] if name in solvers and not (name == "newton" and len(case.A))):
        plain = None
        for form, stated in (("natural", case), ("rescaled", case), ("widened", wide)):
            result, x = stated.solved(solver, None if form == "natural" else np.random.default_rng([seed, len(form)]))
            plain = plain or result
            same = (result.status, result.proof) == (plain.status, plain.proof)
            same = same and np.isclose(result.objective, plain.objective, rtol=1e-4, atol=1e-5, equal_nan=True)
            row = {"seed": seed, "kind": kind, "solver": solver, "form": form, "result": result}
            yield row | {"fault": fault(stated, best, result, x), "same": same}
