"""Random convex OCPs in any units, and an oracle for them that shares no code with the package."""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
import pyomo.environ as pyo
from scipy import sparse
from scipy.optimize import linprog

import mpcc_hybrid as mh

ACCURACY = 1e-5  # of a cost, relative to itself plus 0.01
_BLOCK_GROWTH = 1e5  # Past this, the cost of a held input hangs on its last digits, and the problem is not well posed.


@dataclass(frozen=True)
class Case:
    """A linear OCP whose signals are of about size 1. What it does not have is None."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    horizon: int
    norm: float
    output_weight: np.ndarray
    move_weight: np.ndarray
    input_weight: np.ndarray
    terminal_weight: np.ndarray
    u_min: np.ndarray
    u_max: np.ndarray
    move_limit: np.ndarray | None
    y_max: np.ndarray | None  # and its negative is the lower bound
    soft: bool
    terminal: bool
    blocks: tuple | None
    budget: float | None  # on the mean of the first input
    peak_price: float | None  # on an extra variable above the first input

    @property
    def costed(self):
        return range(0 if self.D.any() else 1, self.horizon + 1)


def draw_case(rng, horizon, sizes=None):
    n, m, p = sizes or (rng.integers(1, 5), rng.integers(1, 3), rng.integers(1, 3))
    A, B, C = rng.normal(size=(n, n)), rng.normal(size=(n, m)), rng.normal(size=(p, n)) / np.sqrt(n)
    if rng.random() < 0.25:  # lags in a row, or loops side by side
        A = np.diag(rng.uniform(0.5, 1, n)) + rng.choice([0, 0.2]) * np.eye(n, k=-1)
        B, C = (np.eye(n, m), np.eye(p, n)) if n >= max(m, p) and not A[-1, :-1].any() else (B, C)
    radius = rng.choice([rng.uniform(0.3, 0.99), 1.0, rng.uniform(1.01, 1.3)], p=[0.6, 0.1, 0.3])
    A = A * radius / np.abs(np.linalg.eigvals(A)).max()
    B = B * (1.0 if radius > 1 else max(1 - radius, 0.1) * 2)
    blocks = None
    if horizon > 2 and rng.random() < 0.3:
        longest = horizon if radius <= 1 else min(horizon, int(np.log(_BLOCK_GROWTH) / np.log(radius)))
        first = max(horizon - longest, min(rng.integers(1, 6), horizon - 1))
        blocks = tuple(np.diff([*range(0, first, rng.integers(1, 4)), first, horizon]).tolist())

    def sometimes(share, value, otherwise=None):
        return value if rng.random() < share else otherwise

    def weights(count, low, high):
        return 10 ** rng.uniform(low, high, count)

    short = horizon <= 20
    return Case(
        *(A, B, C, sometimes(0.15, 0.3 * rng.normal(size=(p, m)), np.zeros((p, m)))),
        horizon=horizon,
        norm=rng.choice([2, 2, 1, np.inf]),
        output_weight=weights(p, -1, 1),
        move_weight=sometimes(0.9, weights(m, -3, 0), np.zeros(m)),
        input_weight=sometimes(0.3, weights(m, -3, -1), np.zeros(m)),
        terminal_weight=sometimes(0.2, weights(p, 0, 2), np.zeros(p)),
        u_min=sometimes(
            0.8, -rng.uniform(0.5, 2, m) * sometimes(0.85 if radius <= 1 else 1, 1, 0), np.full(m, -np.inf)
        ),
        u_max=sometimes(0.8, rng.uniform(0.5, 2, m), np.full(m, np.inf)),
        move_limit=sometimes(0.35, rng.uniform(0.1, 1, m)),
        y_max=sometimes(0.6, rng.uniform(0.3, 1.5, p)),
        soft=rng.random() < 0.6,
        terminal=rng.random() < 0.1,
        blocks=blocks,
        budget=sometimes(0.15 * short, rng.uniform(0, 0.3)),
        peak_price=sometimes(0.15 * short, rng.uniform(0.1, 3)),
    )


def draw_start(rng, case):
    """(x0, reference, u_prev). An unstable plant starts near its equilibrium."""
    (n, m), unstable = case.B.shape, np.abs(np.linalg.eigvals(case.A)).max() > 1.001
    u_prev = np.clip(rng.normal(0, 0.1 if unstable else 0.5, m), case.u_min, case.u_max)
    x0, reference = rng.normal(0, 0.1 if unstable else 0.5, n), rng.normal(size=len(case.C))
    regulator = rng.random() < 0.15  # Then only the state says how large the signals are.
    return (x0, 0 * reference, 0 * u_prev) if regulator else (x0, reference, u_prev)


class Stated:
    """A case as an OCP. With `rng`, each signal, variable and row has its own unit, and absent bounds are wide ones."""

    def __init__(self, case, rng=None):
        (n, m), p, k = case.B.shape, len(case.C), 2 if case.norm == 2 else 1
        units = [np.ones(size) if rng is None else 10 ** rng.uniform(-6, 6, size) for size in (n, m, p, 3)]
        x, u, y, (variable, row, other_row) = self.x, self.u, self.y, _ = units
        wide = np.inf if rng is None else 10 ** rng.uniform(6, 14)
        model = mh.LinearModel(
            case.A * x[:, None] / x, case.B * x[:, None] / u, case.C * y[:, None] / x, case.D * y[:, None] / u
        )
        self.case, self.ocp = (
            case,
            mh.OCP(
                model,
                case.horizon,
                norm=case.norm,
                output_weight=case.output_weight / y**k,
                terminal_weight=case.terminal_weight / y**k,
                move_weight=case.move_weight / u**k,
                input_weight=case.input_weight / u**k,
                u_bounds=(np.maximum(case.u_min, -wide) * u, np.minimum(case.u_max, wide) * u),
                move_limit=None if case.move_limit is None else case.move_limit * u,
                y_bounds=None if case.y_max is None else (-case.y_max * y, case.y_max * y),
                soft=case.soft,
                terminal_constraint=case.terminal,
                blocks=case.blocks,
            ),
        )
        steps = range(case.horizon)
        if case.budget is not None:
            m = self.ocp.pyomo
            m.budget = pyo.Constraint(expr=sum(row / u[0] * m.u[t, 0] for t in steps) <= row * case.budget * len(steps))
        if case.peak_price is not None:
            m = self.ocp.pyomo
            m.peak = pyo.Var(bounds=(-wide * variable, wide * variable))
            m.under = pyo.Constraint(steps, rule=lambda m, t: other_row * (m.u[t, 0] / u[0] - m.peak / variable) <= 0)
            m.above = pyo.Constraint(expr=m.peak / variable >= -1)
            self.ocp.add_cost(case.peak_price / variable * m.peak)

    def solve(self, start, solver, **more):
        """The plan, in the units of the case."""
        x0, reference, u_prev = start
        plan = self.ocp.solve(x0 * self.x, reference=reference * self.y, u_prev=u_prev * self.u, solver=solver, **more)
        return replace(plan, u=plan.u / self.u, y=plan.y / self.y, x=plan.x / self.x)

    def excess_prices(self):
        """After a solve: what the Pyomo model charges for a unit of excess of each output."""
        m, prices = self.ocp.statement.model, np.zeros(len(self.y))
        for i in range(len(prices) if self.case.y_max is not None and self.case.soft else 0):
            m.excess.set_values({index: float(index == (self.case.horizon, i)) for index in m.excess})
            prices[i] = pyo.value(m.excess_cost) * self.y[i]
        return prices


class Oracle:
    """The case as a sparse LP or QP over z = [x, u, the peak, slacks], for HiGHS or PIQP."""

    def __init__(self, case, start, prices):
        (n, m), p, T = case.B.shape, len(case.C), case.horizon
        x0, reference, u_prev = start
        self.case, self.size = case, (T + 1) * n + T * m + 1
        z = sparse.eye_array(self.size + 1, format="csr")  # An affine function is a row, with its constant last.
        x, u, peak, one = z[: (T + 1) * n], z[(T + 1) * n : -2], z[-2:-1], z[-1:]

        def each(matrix, rows):
            return sparse.kron(sparse.eye_array(rows.shape[0] // matrix.shape[1]), matrix, format="csr") @ rows

        def constant(values, times=1):
            return sparse.csr_array(np.tile(values, times)[:, None]) @ one

        y = (each(case.C, x) + each(case.D, sparse.vstack([u, u[-m:]])))[case.costed[0] * p :]
        errors, moves = y - constant(reference, len(case.costed)), u - sparse.vstack([constant(u_prev), u[:-m]])
        self.dynamics = sparse.vstack([x[:n] - constant(x0), x[n:] - each(case.A, x[:-n]) - each(case.B, u)])
        held = np.setdiff1d(np.arange(T), np.cumsum([0, *case.blocks])) if case.blocks else np.zeros(0, int)
        self.held = moves[(held[:, None] * m + np.arange(m)).ravel()]
        self.terminal = errors[-p:] if case.terminal else z[:0]
        hard, self.hinges = [u - constant(case.u_max, T), constant(case.u_min, T) - u, -peak - one], []
        if case.move_limit is not None:
            hard += [sign * moves - constant(case.move_limit, T) for sign in (1, -1)]
        if case.y_max is not None:
            sides = [sign * y - constant(case.y_max, len(case.costed)) for sign in (1, -1)]
            hard += [] if case.soft else sides
            self.hinges += [(np.tile(prices, len(case.costed)), sides)] if case.soft else []
        if case.budget is not None:
            hard.append(sparse.csr_array(np.ones((1, T))) @ u[::m] / T - case.budget * one)
        if case.peak_price is not None:
            hard.append(u[::m] - sparse.vstack([peak] * T))
        hard = sparse.vstack(hard, format="csr")
        self.hard, self.linear = hard[np.isfinite(hard[:, -1:].toarray().ravel())], (case.peak_price or 0) * peak
        terms = [(case.output_weight, errors), (case.terminal_weight, errors[-p:])]
        terms += [(case.move_weight, moves), (case.input_weight, u)]
        self.squares = sparse.vstack([each(np.diag(w**0.5), e) for w, e in terms]) if case.norm == 2 else z[:0]
        for w, e in terms if case.norm != 2 else ():
            sized = each(np.diag(w), e)
            parts = [sized] if case.norm == 1 else [sized[i :: len(w)] for i in range(len(w))]
            self.hinges.append((np.ones(parts[0].shape[0]), [sign * part for part in parts for sign in (1, -1)]))

    def judge(self, plan):
        """(cost, worst violation) of a plan's trajectory."""
        z = np.concatenate([plan.x.ravel(), plan.u.ravel(), [max(plan.u[:, 0].max(), -1), 1]])
        equal = sparse.vstack([self.dynamics / (1 + np.abs(plan.x).max()), self.held, self.terminal])
        return self._cost(z), max(np.abs(equal @ z).max(), (self.hard @ z).max())

    def shortfall(self):
        """The least amount by which the hard constraints must be violated. Negative if they leave room."""
        rows = sparse.vstack([self.hard, self.terminal, -self.terminal], format="csr")
        rows = sparse.hstack([rows[:, :-1], -np.ones((rows.shape[0], 1)), rows[:, -1:]], format="csr")
        found = self._linprog(np.append(np.zeros(self.size), 1), rows, [self.dynamics, self.held], -1)
        return np.nan if found is None else found[-1]

    def optimum(self):
        """(cost, inputs), or None if the oracle finds none."""
        slacks = sum(len(price) for price, _ in self.hinges)
        own, at, rows = sparse.eye_array(slacks, format="csr"), 0, [self._widened(self.hard, slacks)]
        for price, sides in self.hinges:
            slack, at = own[at : at + len(price)], at + len(price)
            rows += [sparse.hstack([side[:, :-1], -slack, side[:, -1:]]) for side in sides]
        rows, equal = sparse.vstack(rows, format="csr"), [self.dynamics, self.held, self.terminal]
        linear = np.concatenate([self.linear.toarray()[0, :-1], *(price for price, _ in self.hinges)])
        z = self._piqp(linear, rows, equal) if self.case.norm == 2 else self._linprog(linear, rows, equal, 0)
        if z is None:
            return None
        T, (n, m) = self.case.horizon, self.case.B.shape
        return self._cost(np.append(z[: self.size], 1)), z[(T + 1) * n : self.size - 1].reshape(T, m)

    def _cost(self, z):
        hinges = sum(price @ np.max([side @ z for side in sides], axis=0, initial=0) for price, sides in self.hinges)
        return ((self.squares @ z) ** 2).sum() + (self.linear @ z)[0] + hinges

    def _widened(self, rows, more):
        rows = sparse.csr_array(rows)
        return sparse.hstack([rows[:, :-1], sparse.csr_array((rows.shape[0], more)), rows[:, -1:]], format="csr")

    def _linprog(self, linear, rows, equal, least):
        more = len(linear) - self.size
        equal, bounds = self._widened(sparse.vstack(equal), more), [(None, None)] * self.size + [(least, None)] * more
        parts = (rows[:, :-1], -rows[:, -1:].toarray(), equal[:, :-1], -equal[:, -1:].toarray())
        options = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9, "time_limit": 10}
        options["presolve"] = False  # With it, SciPy 1.17's HiGHS ends the process on one problem of horizon 500.
        found = linprog(linear, *parts, bounds, options=options).x
        return linprog(linear, *parts, bounds, "highs-ipm", options=options).x if found is None else found

    def _piqp(self, linear, rows, equal):
        more = len(linear) - self.size
        squares, equal = self._widened(self.squares, more), self._widened(sparse.vstack(equal), more)
        product, every = 2 * (squares.T @ squares).tocsr(), sparse.vstack([equal, rows], format="csr")
        H, A = (ca.DM(sparse.csc_matrix(part).sorted_indices()) for part in (product[:-1, :-1], every[:, :-1]))
        upper = -every[:, -1:].toarray().ravel()
        settings = {"eps_abs": 1e-10, "eps_rel": 1e-12, "eps_duality_gap_abs": 1e-9, "eps_duality_gap_rel": 1e-10}
        options = {"piqp": settings | {"kkt_solver": "sparse_ldlt"}, "error_on_fail": False}
        solver = ca.conic("oracle", "piqp", {"h": H.sparsity(), "a": A.sparsity()}, options)
        lower = np.where(np.arange(len(upper)) < equal.shape[0], upper, -np.inf)
        least = np.append(np.full(self.size, -np.inf), np.zeros(more))
        found = solver(h=H, g=linear + product[:-1, -1:].toarray().ravel(), a=A, lba=lower, uba=upper, lbx=least)
        return found["x"].full().ravel() if solver.stats()["success"] else None


def verdicts(case, start, statements, solver, **more):
    """What the oracle says of the plan from each statement of a case, and those plans.

    A verdict is "right", "failed" for a well-posed problem left without its optimum, one that starts with "false", or
    "ill-posed" if the problem is on the edge of feasibility, its optimum blows up, or the oracle finds none.
    """
    plans = [stated.solve(start, solver, **more) for stated in statements]
    solved = [stated for stated, plan in zip(statements, plans, strict=True) if plan.feasible]
    oracle = Oracle(case, start, solved[0].excess_prices() if solved else np.ones(len(case.C)))
    shortfall = -1.0 if len(solved) == len(plans) else oracle.shortfall()
    best = oracle.optimum() if not shortfall > 1e-5 else None
    return [_verdict(oracle, plan, shortfall, best) for plan in plans], plans


def _verdict(oracle, plan, shortfall, best):
    if plan.feasible:
        cost, violation = oracle.judge(plan)
        if violation > 1e-5 * max(1, np.abs(plan.u).max(), np.abs(plan.y).max()):
            return "false feasibility"
        if abs(cost - plan.objective) > ACCURACY * (abs(cost) + 0.01):
            return "false cost"
    elif shortfall > 1e-5:
        return "right"
    if best is None or best[0] > 1e12 or shortfall > 1e-9:
        return "ill-posed"
    if plan.success and cost > best[0] + ACCURACY * (abs(best[0]) + 0.01):
        return "false optimum" if plan.proof is not mh.Proof.FEASIBLE else "false success"
    if plan.status is mh.Status.INFEASIBLE:
        return "false infeasibility"
    return "right" if plan.success else "failed"
