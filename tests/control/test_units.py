"""No answer depends on the units, or on a bound that is never reached."""

import numpy as np
import pyomo.environ as pyo
import pytest
from random_ocps import Stated, draw_case, draw_start, verdicts

import mpcc_hybrid as mh

SECOND_ORDER = mh.LinearModel([[1.6, -0.64], [1, 0]], [[1], [0]], [[0.02, 0.02]])


@pytest.mark.parametrize(
    ("solver", "seed"), [*(("sqp", k) for k in range(30)), *((s, k) for s in ("ipopt", "highs") for k in range(4))]
)
def test_random_convex_problems_in_any_units(solver, seed):
    rng = np.random.default_rng([1, seed])
    case = draw_case(rng, int(rng.choice([1, 3, 8, 20, 40] if solver == "sqp" else [3, 8])))
    statements = Stated(case), Stated(case, rng)
    for _ in range(2):
        found, (plain, other) = verdicts(case, draw_start(rng, case), statements, solver)
        assert found in (["right"] * 2, ["ill-posed"] * 2)
        if solver == "sqp" and "right" in found:
            assert (plain.status, plain.proof) == (other.status, other.proof)
            if plain.success and case.norm == 2 and case.move_weight.all():
                np.testing.assert_allclose(plain.u, other.u, atol=1e-2)


def test_a_weakly_active_limit_does_not_stop_the_last_step_onto_a_soft_bound():
    rng = np.random.default_rng([9030, 15])
    rng.random()
    case = draw_case(rng, 20)
    statements = Stated(case), Stated(case, rng)
    start = [draw_start(rng, case) for _ in range(3)][-1]
    found, plans = verdicts(case, start, statements, "sqp")
    assert (found, plans[0].proof) == (["right"] * 2, mh.Proof.GLOBAL_OPTIMUM)
    assert plans[0].objective == pytest.approx(5.51205, abs=1e-5)


@pytest.mark.parametrize(("norm", "horizon"), [(1, 20), (np.inf, 25), (2, 30)])
def test_no_global_optimum_is_claimed_where_a_free_input_could_invert_an_unstable_zero(norm, horizon):
    """y[k] = u[k-1] - 2 u[k-2], so u[k] = 2^(k+1) - 1 tracks at no cost."""
    ocp = mh.OCP(mh.LinearModel([[0, 0], [1, 0]], [[1], [0]], [[1, -2]]), horizon, norm=norm, move_weight=0)
    plan = ocp.solve([0, 0], reference=1, u_prev=0)
    assert plan.proof is not mh.Proof.GLOBAL_OPTIMUM or plan.objective < 1e-6
    ocp.update(u_bounds=(-10, 10))
    assert ocp.solve([0, 0], reference=1, u_prev=0).proof is mh.Proof.GLOBAL_OPTIMUM


@pytest.mark.parametrize("seed", range(8))
def test_default_weights_and_soft_bounds_give_one_plan_in_any_units(seed):
    rng = np.random.default_rng(seed)
    A, B, C = np.diag(rng.uniform(0.5, 1.05, 3)), rng.normal(size=(3, 2)), rng.normal(size=(2, 3))
    if seed % 2:  # one output that only one input moves
        B[0, 1] = C[0, 1:] = 0
    plans, reference = [], rng.normal(size=2)
    for x, u, y in (np.ones(3), np.ones(2), np.ones(2)), (10 ** rng.uniform(-6, 6, size) for size in (3, 2, 2)):
        model = mh.LinearModel(A, B * x[:, None] / u, C * y[:, None] / x)
        plan = mh.OCP(model, 12, u_bounds=(-u, u), y_bounds=(-y / 2, y / 2)).solve(
            0 * x, reference=reference * y, u_prev=0 * u
        )
        assert (plan.success, plan.proof) == (True, mh.Proof.GLOBAL_OPTIMUM)
        plans.append(plan.u / u)
    np.testing.assert_allclose(*plans, atol=1e-4)


@pytest.mark.parametrize("u_prev", [None, 0.2])
def test_a_controller_does_the_same_in_any_units(u_prev):
    rng = np.random.default_rng(0)
    A, B, C = np.diag([0.9, 0.8, 0.95, 0.7]), rng.normal(size=(4, 2)) * [[1], [1], [1], [0]], rng.normal(size=(2, 4))
    runs, reference = [], np.repeat(rng.normal(size=(2, 2)), 20, axis=0)
    for x, u, y in (np.ones(4), np.ones(2), np.ones(2)), (10 ** rng.uniform(-6, 6, size) for size in (4, 2, 2)):
        model, plant = (mh.LinearModel(A, gain * B * x[:, None] / u, C * y[:, None] / x) for gain in (1, 1.2))
        mpc = mh.MPC(mh.OCP(model, 10, u_bounds=(-u, u)), u_prev=u_prev and u_prev * u)
        run = mh.closed_loop(mpc, plant, reference=reference * y, noise=0.01 * y)
        assert run.success.all()
        runs.append(run.u / u)
    np.testing.assert_allclose(*runs, atol=1e-4)


def test_default_weights_follow_the_gain_and_a_given_output_weight():
    model = mh.LinearModel(0.5, 100, 1)  # a gain of 200
    unit = mh.OCP(mh.LinearModel(0.5, 0.5, 1), 60).statement.get("move_weight")
    assert mh.OCP(model, 60).statement.get("move_weight") == pytest.approx(unit * 200**2)
    assert mh.OCP(model, 60, output_weight=1e-4).statement.get("move_weight") == pytest.approx(unit * 2**2)
    assert mh.OCP(model, 60, move_weight=3).statement.get("output_weight") == pytest.approx([1])
    assert mh.OCP(model, 60, norm=1).statement.get("move_weight") == pytest.approx([0.01 * 200])
    dead_zone = mh.PWAModel([[[0.5, 0, 0], [0.5, 100, -300]]], [[[0, 0, 0]]])
    assert 0.1 < mh.OCP(dead_zone, 60).statement.get("move_weight") / (unit * 200**2) < 10


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("pressure", [1e5, 5e5], ids=["at its set-point", "out of reach"])
def test_a_heavy_loop_leaves_a_light_one_as_it_is_alone(norm, pressure):
    options = {"output_weight": 1, "move_weight": 0.01, "u_bounds": (0, 2), "norm": norm}
    alone = mh.OCP(mh.LinearModel(0.9, 0.1, 1), 10, **options).solve([0.99], reference=1, u_prev=1)
    both = mh.OCP(mh.LinearModel(0.9 * np.eye(2), np.diag([1e4, 0.1]), np.eye(2)), 10, **options)
    plan = both.solve([1e5, 0.99], reference=[pressure, 1], u_prev=[1, 1])
    assert plan.proof is mh.Proof.GLOBAL_OPTIMUM
    np.testing.assert_allclose(plan.u[:, 1:], alone.u, atol=1e-5)


@pytest.mark.parametrize("solver", ["sqp", "slsqp"])
@pytest.mark.parametrize("bound", [1e9, 1e20])
def test_a_wide_bound_is_no_bound(solver, bound):
    model = mh.PWAModel([[[0.9, 0.1, 0], [0.9, 0.2, -0.1]]], [[[0, 0, 0]]])
    free, wide = (
        mh.OCP(model, 8, u_bounds=(0, b)).solve([0], reference=3, u_prev=0, solver=solver) for b in (None, bound)
    )
    assert (wide.success, wide.proof, wide.objective) == (True, free.proof, pytest.approx(free.objective))


def test_a_soft_bound_in_watts_holds():
    ocp = mh.OCP(mh.LinearModel(0.9, 1e-5, 1), 10, u_bounds=(0, 1e6), y_bounds=(None, 56), move_weight=1e-6)
    assert ocp.solve([55], reference=55, u_prev=8e5).y.max() == pytest.approx(56)


@pytest.mark.parametrize("norm", [1, np.inf])
@pytest.mark.parametrize(("pole", "horizon"), [(1.3, 200), (2, 60), (8, 350)])
def test_a_start_that_blows_up_is_not_the_answer(pole, horizon, norm):
    ocp = mh.OCP(mh.LinearModel(pole, 1, 1), horizon, u_bounds=(-10, 10), norm=norm, move_weight=0.01)
    plan = ocp.solve([1], reference=0, u_prev=0)
    assert (plan.proof, plan.objective) == (mh.Proof.GLOBAL_OPTIMUM, pytest.approx(0.02 * pole, rel=1e-5))


@pytest.mark.parametrize(
    ("model", "horizon"), [(SECOND_ORDER, 200), (mh.LinearModel(1.2, [[1, 0.3]], 1), 60)], ids=["stable", "unstable"]
)
def test_few_moves_over_a_long_horizon(model, horizon):
    ocp = mh.OCP(model, horizon, u_bounds=(-1, 1), blocks=5, y_bounds=(None, 0.8))
    plan = ocp.solve(np.zeros(len(model.state_names)), reference=2, u_prev=np.zeros(len(model.inputs)))
    assert (plan.success, plan.proof) == (True, mh.Proof.GLOBAL_OPTIMUM)
    assert not np.ptp(plan.u[4:], axis=0).any()
    assert plan.y[55:, 0] == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("norm", [1, 2])
def test_an_unstable_plant_rides_on_its_input_bound(norm):
    """At u = -1 it rests at 5, and can never come back from beyond."""
    plan = mh.OCP(mh.LinearModel(1.2, 1, 1), 200, u_bounds=(-1, 1), norm=norm).solve([0], reference=8, u_prev=0)
    assert plan.success
    assert plan.y[20:100, 0] == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize("move_weight", [None, 0.01])
def test_a_constraint_across_the_horizon_of_an_unstable_plant(move_weight):
    ocp = mh.OCP(mh.LinearModel(1.5, 1, 1), 100, u_bounds=(-5, 5), move_weight=move_weight)
    ocp.pyomo.budget = pyo.Constraint(expr=sum(ocp.pyomo.u.values()) >= -1)
    ours = ocp.solve([1], reference=0, u_prev=0, solver="sqp")
    assert (ours.success, ours.objective) == (True, pytest.approx(mh.solve(ocp.pyomo).objective, rel=1e-5))
    assert ours.u.sum() == pytest.approx(-1)


def test_tanks_that_run_empty():
    def tanks(x, u, p):
        flow = p.outlet * np.sqrt(np.maximum(x, 0))
        return [0.3 * u[0] - flow[0], flow[0] - flow[1]], x[1:]

    model = mh.GreyBox(tanks, 2, 1, {"outlet": 0.3}, continuous=True).model(1.0)
    fast = mh.OCP(model, 15, u_bounds=(0, 3), move_weight=0.05).prepare("sqp")
    rng = np.random.default_rng(0)
    for _ in range(20):
        x0, reference, u_prev = rng.uniform(0, 2, 2) * rng.integers(0, 2, 2), rng.choice([0, 0.3]), rng.uniform(0, 2)
        plan = fast.solve(x0, reference=reference, u_prev=u_prev, explore=False)
        assert plan.success
        for u in np.clip(plan.u[:, 0] + 1e-4 * rng.normal(size=(20, 15)) * (rng.random((20, 15)) < 0.3), 0, 3):
            y = model.simulate([*u, u[-1]], x0=x0).y[1:]
            cost = ((y - reference) ** 2).sum() + 0.05 * (np.diff(u, prepend=u_prev) ** 2).sum()
            assert cost > plan.objective - 1e-4 * (plan.objective + 0.01)


def test_a_plan_that_sqp_can_better_is_not_converged():
    ocp = mh.OCP(SECOND_ORDER, 20, u_bounds=(-1, 1))
    plan = ocp.solve([0, 0], reference=0.5, u_prev=0, solver=mh.DirectL(50))
    assert (plan.status, plan.proof) == (mh.Status.FAILED, mh.Proof.FEASIBLE)
    assert "A few steps of sqp" in plan.message
