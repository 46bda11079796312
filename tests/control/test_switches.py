"""On/off and stepped inputs, and their run times, against enumeration."""

import itertools
from copy import deepcopy

import numpy as np
import pyomo.environ as pyo
import pytest

import mpcc_hybrid as mh

LAG = mh.LinearModel(0.9, 0.5, 1)
PAIR = mh.LinearModel([[0.8, 0.15], [0.05, 0.9]], [[1.0, 0.3], [0.0, 0.2]], [[1, 0]], input_names=["pump", "rod"])


def runs(on):
    """(whether it is on, its length) for each stretch."""
    return [(state, len(list(group))) for state, group in itertools.groupby(np.asarray(on) > 0)]


def keeps(on, min_on, min_off):
    return all(length >= (min_on if state else min_off) for state, length in runs(on)[:-1])


@pytest.mark.parametrize("solver", ["search", "highs", "scip"])
@pytest.mark.parametrize(("levels", "horizon"), [((0, 2), 9), ((0, 0.7, 2), 6)])
def test_plans_are_those_of_enumeration(solver, levels, horizon):
    ocp, rng = (
        mh.OCP(LAG, horizon, levels={"u1": levels}, min_on=3, min_off=2, norm=1, move_weight=0.1),
        np.random.default_rng(0),
    )
    choices, forced = (
        np.array(list(itertools.product(levels, repeat=horizon))),
        0.5 * np.tril(0.9 ** np.subtract.outer(*[np.arange(horizon)] * 2)),
    )
    for u_prev, run_time in [(0, 1), (2, 1), (2, 2), (0, 9)]:
        reference, price = rng.uniform(1, 4, horizon), rng.uniform(-0.3, 0.3, horizon)
        plan = ocp.solve([2], reference=reference, u_prev=u_prev, run_time=run_time, price=price, solver=solver)
        y = choices @ forced.T + 2 * 0.9 ** np.arange(1, horizon + 1)
        costs = (
            np.abs(y - reference).sum(axis=1)
            + choices @ price
            + 0.1 * np.abs(np.diff(choices, prepend=u_prev)).sum(axis=1)
        )
        allowed = [keeps([*[u_prev] * run_time, *u], 3, 2) for u in choices]
        assert plan.success
        assert plan.objective == pytest.approx(costs[allowed].min(), abs=1e-6)
        assert plan.bound <= plan.objective + 1e-6


@pytest.mark.parametrize("options", [{"on_off": "pump"}, {"on_off": ["pump", "rod"]}], ids=["mixed", "two"])
def test_the_search_comes_near_the_optimum_on_a_longer_horizon(options):
    rng = np.random.default_rng(1)
    ocp = mh.OCP(PAIR, 20, price=0, u_bounds=(0, 1), min_on=3, min_off=2, norm=1, excess_weight=2, **options)
    for _ in range(3):
        given = {"price": rng.uniform(0.1, 0.4, (20, 2)), "y_bounds": (np.repeat(rng.uniform(1, 4, 4), 5), 5)}
        plan, best = (ocp.solve([3, 2], u_prev=[0, 0], solver=solver, **given) for solver in (None, "highs"))
        assert (plan.solver, plan.success, best.proof) == ("search", True, mh.Proof.GLOBAL_OPTIMUM)
        assert plan.bound <= best.objective + 1e-6 <= plan.objective + 2e-6 <= 1.02 * best.objective
        assert keeps([0, 0, *plan.u[:, 0]], 3, 2)
        assert "gap" in plan.message


def test_many_inputs_are_searched_a_few_at_a_time():
    model = mh.LinearModel(0.8, [np.linspace(0.2, 1, 8)], 1)
    plan = mh.OCP(model, 12, on_off=range(8), min_on=2, move_weight=0).solve([0], reference=7, u_prev=np.zeros(8))
    assert set(plan.u.ravel()) == {0, 1}
    assert all(keeps(column, 2, 0) for column in plan.u.T)
    assert plan.y[3:, 0] == pytest.approx(7, abs=0.15)


def loop(mpc, x, steps):
    inputs = []
    for _ in range(steps):
        step = mpc.step(x, 2.5)
        assert step.success
        x = 0.9 * x + 0.5 * step.u[0]
        inputs.append(step.u[0])
    return inputs, x


@pytest.mark.parametrize("solver", [None, "highs"])
def test_run_times_carry_over_from_step_to_step(solver):
    ocp = mh.OCP(LAG, 3, on_off="u1", min_on=5, min_off=4, norm=1, move_weight=0)
    inputs, _ = loop(mh.MPC(ocp, solver, u_prev=0, x0=[2]), 2.0, 30)
    assert keeps(inputs, 5, 4)
    assert len(runs(inputs)) > 4


def test_run_times_survive_a_file_a_copy_and_a_new_model(tmp_path):
    mpc = mh.MPC(mh.OCP(LAG, 6, on_off="u1", min_on=5, move_weight=0), mh.Search(50), u_prev=0)
    assert [mpc.step(0, 9).u[0] for _ in range(2)] == [1, 1]
    mpc.update(model=mh.LinearModel(0.8, 0.5, 1))
    assert mpc.ocp.pyomo is not None
    mpc.save(tmp_path / "loop.json")
    for each in (deepcopy(mpc), mh.load(tmp_path / "loop.json"), mpc):
        assert [each.step(1, -9).u[0] for _ in range(5)] == [1, 1, 1, 0, 0]


def test_run_times_follow_a_history_and_what_was_applied_and_give_way_to_bounds():
    ocp, u = mh.OCP(LAG, 6, on_off="u1", min_on=4, move_weight=0), [0] * 8 + [1, 1]
    mpc = mh.MPC(ocp, history=LAG.dataset(u, LAG.simulate(u, x0=[0]).y))
    assert [mpc.step(1, -9).u[0] for _ in range(4)] == [1, 1, 0, 0]
    assert mpc.step(1, -9, applied=1).u == [1]
    locked_out = mpc.step(1, -9, u_bounds=(0, [1, 0, 1, 1, 1, 1]))
    assert (locked_out.success, locked_out.plan.u[:, 0].tolist()) == (True, [1, 0, 0, 0, 0, 0])


def test_bounds_that_leave_no_run_long_enough_are_reported():
    ocp = mh.OCP(LAG, 4, on_off="u1", min_on=3)
    plan = ocp.solve([0], reference=1, u_prev=0, u_bounds=([1, 0, 0, 0], [1, 0, 1, 1]))
    assert (plan.status, plan.u[:2, 0].tolist()) == (mh.Status.INFEASIBLE, [1, 0])
    assert "min_on" in plan.message


def test_what_the_search_cannot_see_goes_to_an_exact_solver():
    def budget(m):
        m.budget = pyo.Constraint(expr=sum(m.u.values()) <= 2)

    def by_its_binaries(m):
        m.budget = pyo.Constraint(expr=sum(m.on.values()) <= 2)

    def fixed(m):
        for t in range(4):
            m.on[t, 0].fix(0)

    for edit in (budget, by_its_binaries, fixed):
        ocp = mh.OCP(LAG, 6, on_off="u1", norm=1)
        prepared = ocp.prepare()
        edit(ocp.pyomo)
        plan = prepared.solve([0], reference=9)
        assert (plan.solver, plan.success, plan.u.sum()) == ("highs", True, 2)


def test_blocks_move_limits_and_hard_bounds_hold():
    ocp = mh.OCP(
        LAG, 12, levels={0: range(5)}, blocks=(1, 1, 2, 4), move_limit=1, y_bounds=(None, 9), soft=False, norm=1
    )
    plan, best = (ocp.solve([0], reference=20, u_prev=0, solver=solver) for solver in ("search", "highs"))
    assert plan.success
    assert plan.objective == pytest.approx(best.objective)


def test_an_exact_solver_starts_from_the_search():
    ocp = mh.OCP(PAIR, 60, on_off=[0, 1], min_on=4, min_off=3, norm=1)
    given = {"reference": 3 + np.sin(np.arange(60) / 5), "u_prev": [0, 0]}
    cut_short = ocp.solve([0, 0], solver=mh.Highs(options={"mip_max_nodes": 0}), **given)
    assert cut_short.objective <= ocp.solve([0, 0], **given).objective + 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_on": 3}, "min_on needs 'pump' to be in on_off"),
        ({"on_off": "pump", "min_off": {"rod": 2}}, "min_off needs 'rod'"),
        ({"on_off": "pump", "min_on": 1.5}, "whole samples"),
        ({"levels": {"rod": [1, 1]}}, "'rod' needs 2 to 32 different levels"),
        ({"levels": {"rod": [0, 1]}, "u_bounds": (0.2, 0.8)}, "u_bounds of 'rod' allow none of its levels"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mh.OCP(PAIR, 4, **options)
