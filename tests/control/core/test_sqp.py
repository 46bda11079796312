"""The sqp solver against independent optima."""

from itertools import product

import daqp
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import mpcc_hybrid as mh

seeds = st.integers(0, 10**6)


def least_cost(maps, x0, reference, u_prev, move_weight, extra_rows=(), move_limit=1e9):
    """The least cost, by DAQP, under x+ = maps[t] @ [x, u, 1], |u| <= 1 and extra_rows[t] @ [x, u, 1] <= 0."""
    horizon, m = len(maps), len(u_prev)
    one, u = np.eye(horizon * m + 1)[-1:], np.eye(horizon * m + 1)[:-1].reshape(horizon, m, -1)
    x, errors, rows = np.outer(x0, one), [], []
    for t in range(horizon):
        z = np.vstack([x, u[t], one])
        rows += [extra_rows[t] @ z] if len(extra_rows) else []
        x = maps[t] @ z
        errors.append(x - np.outer(reference, one))
    moves = np.vstack(np.diff(u, axis=0, prepend=[np.outer(u_prev, one)]))
    R = np.vstack([*errors, np.sqrt(move_weight) * moves])
    A = np.vstack(
        [
            *rows,
            *(
                sign * part - limit * one
                for sign in (1, -1)
                for part, limit in ((np.vstack(u), 1), (moves, move_limit))
            ),
        ]
    )
    varies = np.abs(A[:, :-1]).max(axis=1) > 0
    if (A[~varies, -1] > 0).any():
        return np.inf
    A = A[varies]
    found, _, flag, _ = daqp.solve(
        R[:, :-1].T @ R[:, :-1], R[:, :-1].T @ R[:, -1], A[:, :-1].copy(), -A[:, -1], primal_tol=1e-10
    )
    return ((R @ np.append(found, 1)) ** 2).sum() if flag == 1 else np.inf


def by_enumeration(alpha, beta, horizon, *problem):
    """The global optimum: the best QP over all sequences of pieces."""
    n, pieces, _ = alpha.shape
    modes = []
    for a, b in product(product(range(pieces), repeat=n), repeat=2):
        top, bottom = alpha[range(n), a], beta[range(n), b]
        modes.append((top - bottom, np.vstack([*(alpha - top[:, None]), *(beta - bottom[:, None])])))
    return min(
        least_cost([m[0] for m in path], *problem, [m[1] for m in path]) for path in product(modes, repeat=horizon)
    )


@given(seeds)
def test_linear_problems_match_a_dense_qp_in_any_units(seed):
    rng = np.random.default_rng(seed)
    n, m, horizon = rng.integers(1, 4), rng.integers(1, 3), rng.integers(1, 15)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
    A *= rng.uniform(0.5, 1.1) / np.abs(np.linalg.eigvals(A)).max()
    x0, reference, u_prev = rng.normal(size=n), 2 * rng.normal(size=n), rng.uniform(-1, 1, m)
    step = np.column_stack([A, B, np.zeros(n)])
    ceiling = step - np.eye(1, n + m + 1, n + m)  # x+ <= 1
    best = least_cost([step] * horizon, x0, reference, u_prev, 0.05, [ceiling] * horizon, 0.4)
    us, ys = 10.0 ** rng.integers(-4, 5, 2)
    weights = {"output_weight": ys**-2, "move_weight": 0.05 / us**2}
    limits = {"u_bounds": (-us, us), "move_limit": 0.4 * us, "y_bounds": (None, ys), "soft": False}
    ocp = mh.OCP(mh.LinearModel(A, B / us, ys * np.eye(n)), horizon, **weights, **limits)
    plan = ocp.prepare("sqp").solve(x0, reference=ys * reference, u_prev=us * u_prev)
    assert plan.success == np.isfinite(best)
    assert not plan.success or (plan.objective, plan.proof) == (pytest.approx(best, rel=1e-6), mh.Proof.GLOBAL_OPTIMUM)


@pytest.mark.parametrize("seed", range(4))
def test_small_problems_match_mode_enumeration(seed):
    rng = np.random.default_rng(seed)
    alpha, beta = rng.normal(0, 0.6, (2, 1, 3, 3))
    x0, reference, u_prev = rng.normal(size=(3, 1))
    best = by_enumeration(alpha, beta, 3, x0, reference, u_prev, 0.01)
    ocp = mh.OCP(mh.PWAModel(alpha, beta), 3, move_weight=0.01, u_bounds=(-1, 1))
    for solver in ("sqp", "scip"):
        plan = ocp.solve(x0, reference=reference, u_prev=u_prev, solver=solver)
        assert plan.objective == pytest.approx(best, rel=1e-4, abs=1e-7)


@pytest.fixture(scope="module")
def kinked():
    model = mh.PWAModel(*np.random.default_rng(0).normal(0, 0.35, (2, 2, 4, 5)))
    return model, mh.OCP(model, 6, output_weight=1, move_weight=0.01, u_bounds=(-1, 1)).prepare("sqp")


@given(seeds)
def test_no_point_near_a_certified_plan_is_better(kinked, seed):
    model, fast = kinked
    rng = np.random.default_rng(seed)
    x0, reference = rng.normal(size=(2, 2))
    plan = fast.solve(x0, reference=reference, guess=rng.uniform(-1, 1, (6, 2)))
    assert plan.proof is mh.Proof.LOCAL_OPTIMUM
    for _ in range(60):
        u = np.clip(plan.u + 1e-4 * rng.normal(size=(6, 2)) * (rng.random((6, 2)) < 0.4), -1, 1)
        y = model.simulate(np.vstack([u, u[-1]]), x0=x0).y[1:]
        assert ((y - reference) ** 2).sum() + 0.01 * (np.diff(u, axis=0) ** 2).sum() >= plan.objective * (1 - 1e-7)


def test_the_same_call_gives_the_same_plan(kinked):
    calls = [{"x0": x0, "reference": [1, -1], "guess": [0.2, 0.1]} for x0 in ([1, 0], [-2, 1], [1, 0])]
    first, _, again = (kinked[1].solve(**call) for call in calls)
    assert first.u.tolist() == again.u.tolist()


def test_the_check_refuses_a_point_that_is_no_optimum():
    model = mh.PWAModel([[[0, 1, 0], [0, 2, 0]]], [[[0, 0, 0]]])  # x+ = max(u, 2 u)
    fast = mh.OCP(model, 1).prepare("sqp")
    fast.solve([0], reference=1)
    proofs = [fast._session.refresh().check(np.array([[u]])).proof for u in (0, 0.3, 0.5)]
    assert proofs == [mh.Proof.FEASIBLE, mh.Proof.FEASIBLE, mh.Proof.LOCAL_OPTIMUM]


def test_degenerate_ties_end_without_a_cycle():
    model = mh.PWAModel([[[0, 2, 0], [0, -2, 0]]], [[[0, 1, 0], [0, -1, 0]]])  # x+ = 2 |u| - |u|
    plan = mh.OCP(model, 30).solve([0], reference=-1, guess=0.3)
    assert plan.success
    assert plan.objective == pytest.approx(30)


def test_an_iteration_limit_keeps_the_best_feasible_plan(kinked):
    cut = mh.OCP(kinked[0], 6, u_bounds=(-1, 1)).solve([1, 0], reference=[1, -1], guess=[1, 1], solver=mh.SQP(1))
    assert (cut.status, cut.success, cut.feasible) == (mh.Status.ITERATION_LIMIT, False, True)


def test_an_unstable_model_over_a_long_horizon():
    plan = mh.OCP(mh.LinearModel(1.2, 1, 1), 100, u_bounds=(-1, 1)).solve([1], reference=2)
    assert plan.success
    assert (plan.y[-1], plan.u[-1]) == (pytest.approx([2]), pytest.approx([-0.4]))


@pytest.mark.parametrize("dense", [False, True])
def test_a_set_point_beyond_the_peak_of_a_smooth_plant_takes_few_iterations(dense):
    """The yield is greatest at u = (0.5, 1), where its slope is zero and only its curvature holds the inputs."""
    plant = mh.GreyBox(
        lambda x, u, p: ([p.a * x[0] + u[0] * (1 - u[0]) + 0.01 * u[1] * (2 - u[1])], x), 1, 2, {"a": 0.9}
    )
    ocp = mh.OCP(plant.model(1.0), 20, u_bounds=(0, 2), move_weight=0)
    if dense:
        ocp.pyomo.total = pyo.Constraint(expr=sum(ocp.pyomo.u[t, 0] for t in range(20)) == 10)
    plan = ocp.solve([0], reference=10, u_prev=[0, 0], guess=[0.1, 0.1], solver=mh.SQP(25, starts=1))
    assert plan.success
    np.testing.assert_allclose(plan.u, np.tile([0.5, 1], (20, 1)), atol=0.01)


def test_a_model_with_many_states():
    rng = np.random.default_rng(0)
    A, B = rng.normal(0, 0.1, (60, 60)), rng.normal(size=(60, 2))
    x0, reference = rng.normal(size=(2, 60))
    ocp = mh.OCP(mh.LinearModel(A, B, np.eye(60)), 4, output_weight=1, move_weight=0.01, u_bounds=(-1, 1))
    plan = ocp.solve(x0, reference=reference, u_prev=[0, 0])
    assert plan.solver == "sqp"
    assert plan.objective == pytest.approx(least_cost([np.c_[A, B, np.zeros(60)]] * 4, x0, reference, [0, 0], 0.01))


@pytest.mark.parametrize("options", [{}, {"norm": 1}, {"y_bounds": (None, 0.5), "move_limit": 0.5}])
def test_hard_problems_end_certified(kinked, options):
    """Far references over a long horizon end on many ties at once, some of which must become walls."""
    fast, rng = mh.OCP(kinked[0], 20, u_bounds=(-2, 2), **options).prepare("sqp"), np.random.default_rng(0)
    for x0, reference, u in rng.normal(size=(100, 3, 2)):
        plan = fast.solve(x0, reference=2 * reference, u_prev=np.clip(u, -2, 2), guess=u)
        assert (plan.success, plan.proof) == (True, mh.Proof.LOCAL_OPTIMUM)


def test_a_light_term_that_spans_the_horizon_of_an_unstable_model():
    ocp = mh.OCP(mh.LinearModel(1.1, 2, 3), 20, u_bounds=(-1, 1), move_limit=0.3, move_weight=0)
    m = ocp.pyomo
    m.peak = pyo.Var()
    m.under = pyo.Constraint(range(20), rule=lambda m, t: m.u[t, 0] <= m.peak)
    ocp.add_cost(m.peak)
    for x0, reference, u_prev in np.random.default_rng(0).uniform(-1, 1, (6, 3, 1)):
        ours, theirs = (ocp.solve(x0, reference=4 * reference, u_prev=u_prev, solver=s) for s in ("sqp", "ipopt"))
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-5)


@pytest.mark.parametrize("solver", ["highs", "scip"])
@pytest.mark.parametrize("seed", range(3))
def test_global_solvers_match_mode_enumeration_in_the_1_norm(solver, seed):
    rng = np.random.default_rng(seed)
    (alpha, beta), (x0, reference) = rng.normal(0, 0.6, (2, 3, 3)), rng.normal(size=2)
    unit, best = np.eye(5), np.inf  # rows over [u0, u1, |e1|, |e2|, 1]
    for path in product(product(range(3), repeat=2), repeat=2):
        x, rows = x0 * unit[4], []
        for t, (a, b) in enumerate(path):
            z = np.vstack([x, unit[t], unit[4]])
            x = (alpha[a] - beta[b]) @ z
            error = x - reference * unit[4]
            rows += [*(alpha - alpha[a]) @ z, *(beta - beta[b]) @ z, error - unit[2 + t], -error - unit[2 + t]]
        found = linprog(
            [0, 0, 1, 1], np.array(rows)[:, :4], -np.array(rows)[:, 4], bounds=[(-1, 1)] * 2 + [(0, 99)] * 2
        )
        best = min(best, found.fun if found.success else np.inf)
    ocp = mh.OCP(mh.PWAModel([alpha], [beta]), 2, norm=1, move_weight=0, u_bounds=(-1, 1))
    plan = ocp.solve([x0], reference=reference, solver=solver)
    assert (plan.objective, plan.proof) == (pytest.approx(best, abs=1e-5), mh.Proof.GLOBAL_OPTIMUM)
