"""The statement of the problem: options, what users add to it, and what is refused."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh

LAG = mh.LinearModel(0.9, 0.5, 1)
KINKED = mh.PWAModel([[[0.5, 1, 0], [0.5, 2, 0]]], [[[0, 0, 0], [0.2, 0, -0.1]]])


def test_the_dynamics_are_complementarity_pairs():
    m = mh.OCP(KINKED, 4).pyomo
    assert len(list(m.component_data_objects(Complementarity))) == 2 * 4
    assert (len(m.u), len(m.x), len(m.y)) == (4, 5, 5)


@pytest.mark.parametrize("solver", ["sqp", "ipopt", "slsqp", "direct", "scip"])
def test_a_tie_is_no_false_minimum(solver):
    model = mh.PWAModel([[[0, 1, 0], [0, 2, 0]]], [[[0, 0, 0]]])  # x+ = max(u, 2 u)
    plan = mh.OCP(model, 1, u_bounds=(-1, 1.2)).solve([0], reference=1, guess=0, solver=solver)
    assert plan.success
    assert plan.u[0] == pytest.approx([0.5], abs=1e-3)


@pytest.mark.parametrize("solver", ["sqp", "ipopt", "highs", "scip"])
@pytest.mark.parametrize("norm", [1, np.inf])
def test_polyhedral_norms(solver, norm):
    rng = np.random.default_rng(1)
    model, x0, reference = mh.PWAModel(*rng.normal(0, 0.4, (2, 2, 2, 5))), [0.3, -0.2], [0.5, 0.1]
    ocp = mh.OCP(model, 3, norm=norm, output_weight=1, move_weight=0.1, u_bounds=(-1, 1), move_limit=0.7)
    best = ocp.solve(x0, reference=reference, u_prev=[0, 0], solver="highs")
    plan = ocp.solve(x0, reference=reference, u_prev=[0, 0], guess=0.95 * best.u, solver=solver)
    terms = [plan.y[1:] - reference, 0.1 * np.diff(plan.u, axis=0, prepend=[[0, 0]])]
    assert (plan.success, best.proof) == (True, mh.Proof.GLOBAL_OPTIMUM)
    assert plan.objective == pytest.approx(sum(np.linalg.norm(term, norm, axis=1).sum() for term in terms))
    assert plan.objective == pytest.approx(best.objective, rel=1e-4)


@pytest.mark.parametrize("solver", ["sqp", "ipopt", "scip"])
@pytest.mark.parametrize("blocks", [3, (1, 1, 1), (1, 1, 4)])
def test_a_held_tail_keeps_the_bounds(solver, blocks):
    plan = mh.OCP(LAG, 6, blocks=blocks, u_bounds=(5, 60)).solve([0], reference=-10, solver=solver)
    assert plan.success
    assert plan.u[:, 0] == pytest.approx([5] * 6)


@pytest.mark.parametrize("solver", ["sqp", "ipopt"])
def test_terminal_constraints(solver):
    heavy = {"move_weight": 100, "u_bounds": (-5, 5)}
    given = {"reference": 2, "u_prev": 0, "solver": solver}
    assert mh.OCP(LAG, 4, **heavy).solve([0], **given).y[-1] < 1
    assert mh.OCP(LAG, 4, **heavy, terminal_constraint=True).solve([0], **given).y[-1] == pytest.approx([2])
    assert mh.OCP(LAG, 4, **heavy, terminal_bounds=(1.5, 3)).solve([0], **given).y[-1] == pytest.approx([1.5])
    failed = mh.OCP(LAG, 4, u_bounds=(0, 0.1), terminal_constraint=True).solve([0], **given)
    assert (failed.success, failed.feasible) == (False, False)
    assert "terminal_constraint of 'y1'" in failed.message


@pytest.mark.parametrize(("norm", "solver"), [(1, "highs"), (2, "scip"), (2, None)])
def test_on_off_inputs_get_the_best_switching(norm, solver):
    ocp = mh.OCP(LAG, 5, on_off="u1", u_bounds=(0, 2), norm=norm, move_weight=0)
    plan = ocp.solve([0], reference=2.3, solver=solver)
    choices = 2.0 * (np.arange(32)[:, None] >> np.arange(5) & 1)
    costs = [(np.abs(LAG.simulate([*u, 0], x0=[0]).y[1:] - 2.3) ** norm).sum() for u in choices]
    assert plan.solver.startswith(solver or "search")
    assert (plan.success, plan.proof) == (True, mh.Proof.GLOBAL_OPTIMUM)
    assert plan.u[:, 0].tolist() == choices[np.argmin(costs)].tolist()
    with pytest.raises(ValueError, match=r"integer variable on\[0,0\]"):
        ocp.prepare("sqp")


def additions():
    def budget(ocp, m):
        m.budget = pyo.Constraint(expr=sum(m.u[t, 0] for t in range(6)) <= 1.5)

    def peak(ocp, m):
        m.peak = pyo.Var()
        m.under = pyo.Constraint(range(6), rule=lambda m, t: m.u[t, 0] <= m.peak)
        ocp.add_cost(2 * m.peak)

    def level(ocp, m):
        m.level = pyo.Var(bounds=(0, 0.4))
        ocp.add_cost(sum((m.u[t, 0] - m.level) ** 2 for t in range(6)))

    def smooth_output(ocp, m):
        ocp.add_cost(5 * sum((m.y[t + 1, 0] - m.y[t, 0]) ** 2 for t in range(6)))

    def absolute(ocp, m):
        ocp.add_cost(abs(m.u[2, 0] - 0.1))
        m.narrow = pyo.Constraint(expr=abs(m.u[0, 0] - m.u[5, 0]) <= 0.2)

    def fixed(ocp, m):
        m.u[1, 0].fix(0.05)

    def state_bound(ocp, m):
        m.x[3, 0].setub(0.8)

    return [budget, peak, level, smooth_output, absolute, fixed, state_bound]


@pytest.mark.parametrize("add", additions(), ids=lambda add: add.__name__)
def test_what_a_user_adds_keeps_the_fast_solver(add):
    ocp = mh.OCP(KINKED, 6, u_bounds=(-1, 1))
    fast = ocp.prepare()
    before = fast.solve([0], reference=2, u_prev=0)
    add(ocp, ocp.pyomo)
    after = fast.solve([0], reference=2, u_prev=0)
    assert (after.solver, after.proof) == ("sqp", mh.Proof.LOCAL_OPTIMUM)
    assert after.objective > before.objective + 0.01
    assert ocp.solve([0], reference=2, u_prev=0).objective == pytest.approx(pyo.value(ocp.pyomo.cost))
    assert after.objective == pytest.approx(ocp.solve([0], reference=2, u_prev=0, solver="ipopt").objective, rel=1e-6)


@pytest.mark.parametrize("solver", ["sqp", "ipopt"])
def test_a_prepared_solver_follows_the_model(solver):
    ocp = mh.OCP(LAG, 3, move_weight=0)
    m, fast = ocp.pyomo, ocp.prepare(solver)

    def first():
        return pytest.approx(fast.solve([0], reference=1).u[0, 0], abs=1e-6)

    m.most = pyo.Param(initialize=0.5, mutable=True)
    m.cap = pyo.Constraint(expr=m.u[0, 0] <= m.most)
    assert first() == 0.5
    m.most = 0.25
    assert first() == 0.25
    m.cap.deactivate()
    assert first() == 2
    price = ocp.add_cost(0.5 * m.u[0, 0])
    assert first() == 1
    price.expr = 0
    assert first() == 2


def refusals():
    def reverse_abs(ocp, m):
        m.apart = pyo.Constraint(expr=abs(m.u[0, 0] - m.u[1, 0]) >= 0.1)
        return "abs, max or min in apart"

    def pair(ocp, m):
        m.either = Complementarity(expr=complements(m.u[0, 0] >= 0, m.u[1, 0] >= 0))
        return "complementarity pair either"

    def inside(ocp, m):
        m.dynamics.low = pyo.Constraint(expr=m.u[0, 0] <= 0.1)
        return "inside the block"

    return [reverse_abs, pair, inside]


@pytest.mark.parametrize("add", refusals(), ids=lambda add: add.__name__)
def test_what_sqp_cannot_take_is_named_and_goes_to_ipopt(add):
    ocp = mh.OCP(LAG, 3, u_bounds=(-1, 1))
    named, automatic = ocp.prepare("sqp"), ocp.prepare()
    with pytest.raises(ValueError, match=add(ocp, ocp.pyomo)):
        named.solve([0], reference=1)
    plan = automatic.solve([0], reference=1)
    assert plan.success
    assert plan.solver.startswith("ipopt")


@pytest.mark.parametrize("solver", ["slsqp", "direct"])
def test_scipy_solvers_take_input_bounds_only(solver):
    with pytest.raises(ValueError, match=r"input bounds only, not move_bound\[0,0\]"):
        mh.OCP(LAG, 3, u_bounds=(-1, 1), move_limit=0.1).prepare(solver)


@pytest.mark.parametrize("solver", ["sqp", "ipopt", "highs"])
def test_a_failure_is_no_success(solver):
    ocp = mh.OCP(LAG, 3, u_bounds=(0, 1), norm=1)
    ocp.pyomo.much = pyo.Constraint(expr=sum(ocp.pyomo.u.values()) >= 5)
    plan = ocp.solve([0], reference=1, solver=solver)
    assert (plan.success, plan.proof) == (False, mh.Proof.NOTHING)
    assert "the constraint much by 2" in plan.message
    assert plan.u.tolist() == [[1]] * 3


def test_unbounded_and_diverging_problems():
    ocp = mh.OCP(LAG, 3, output_weight=0, move_weight=0)
    ocp.add_cost(ocp.pyomo.u[0, 0])
    assert ocp.solve([0]).status is mh.Status.UNBOUNDED
    plan = mh.OCP(mh.LinearModel(1e200, 1, 1), 3, u_bounds=(1, 2)).solve([1.0])
    assert (plan.status, plan.success, plan.u.tolist()) == (mh.Status.INVALID_NUMBER, False, [[1]] * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 10**6}, "the limit is 10,000"),
        ({"u_bounds": (2, 1)}, "u_bounds of 'u1' are crossed"),
        ({"y_bounds": {"y1": (2, 1)}}, "y_bounds of 'y1' are crossed"),
        ({"u_bounds": 3}, "must be a pair"),
        ({"u_bounds": (np.nan, 1)}, "holds NaN"),
        ({"output_weight": -1}, "not negative"),
        ({"move_weight": [1, 2]}, r"one for each of \['u1'\]"),
        ({"move_limit": {"valve": 1}}, "'valve', which is not one of"),
        ({"horizon": 6, "blocks": (1, 2, 7)}, "cover 10 steps, but the horizon has 6"),
        ({"blocks": 10**9}, "cover 1000000000 steps"),
        ({"blocks": 1e9}, "blocks must be a whole number"),
        ({"dead_time": 5e6}, "the limit is 2,000"),
        ({"dead_time": 0.5}, "whole samples"),
        ({"disturbances": "u1"}, "none to move"),
        ({"on_off": "u1", "u_bounds": (0, None)}, "needs both bounds"),
        ({"norm": 3}, "norm must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        mh.OCP(LAG, **options)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give one of x0"),
        ({"x0": [1, 2]}, "x0 must have shape"),
        ({"x0": [np.nan]}, "x0 holds NaN"),
        ({"x0": [0], "reference": [1, 2]}, r"reference must have shape \(1,\) or \(3, 1\)"),
        ({"x0": [0], "reference": np.inf}, "reference holds NaN or infinity"),
        ({"x0": [0], "u_prev": "high"}, "real numbers"),
        ({"x0": [0], "solver": "newton"}, "solver must be one of.*sqp"),
    ],
)
def test_bad_solves(given, message):
    with pytest.raises(ValueError, match=message):
        mh.OCP(LAG, 3).solve(**given)


def test_the_papers_form_and_lc_models():
    given = {"reference": 2, "u_prev": 0.3}
    best = mh.OCP(KINKED, 4, u_bounds=(-1, 1), move_weight=0.01).solve([0], **given)
    for ocp in (
        mh.OCP(KINKED, 4, u_bounds=(-1, 1), move_weight=0.01, form="paper"),
        mh.OCP(mh.to_lc(KINKED), 4, u_bounds=(-1, 1), move_weight=0.01),
    ):
        plan = ocp.solve([0], **given, solver="ipopt")
        assert plan.success
        assert plan.objective == pytest.approx(best.objective, rel=1e-5)
    with pytest.raises(ValueError, match="cannot take an LC model"):
        ocp.prepare("sqp")
