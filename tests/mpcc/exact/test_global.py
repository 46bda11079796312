import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpcc_models import (
    GLOBAL,
    bard,
    bidding,
    hard_linear,
    max_chain,
    needs_scip,
    random_linear,
    two_variables,
    values_of,
)

import mpcc_hybrid as mh
from mpcc_hybrid import Proof, Status
from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import LinearPart
from mpcc_hybrid.mpcc.exact.intervals import propagate
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import read_problem


@pytest.mark.parametrize("solver", GLOBAL)
@settings(max_examples=15)
@given(seed=st.integers(0, 10_000))
def test_the_optimum_is_that_of_the_best_branch(solver, seed):
    m, best = random_linear(seed)
    result = mh.solve(m, solver)
    if best is None:
        assert result.status is Status.INFEASIBLE
    else:
        assert (result.objective, result.proof) == (pytest.approx(best, abs=1e-5), Proof.GLOBAL_OPTIMUM)


def test_intervals_alone_bound_a_long_chain_and_hold_every_trajectory():
    m = max_chain(60)
    problem = read_problem(m, variables=m.x.values())
    part = LinearPart.of(Instance(Functions(problem)))
    lower, upper = propagate(part.A, part.columns, part.rows, part.pairs, Budget())
    assert max(-lower.min(), upper.max()) < 10
    x, rng = np.ones(500), np.random.default_rng(0)
    for t in range(61):
        assert lower[t] - 1e-9 <= x.min() <= x.max() <= upper[t] + 1e-9
        x = np.maximum(0.5 * x + rng.choice([-1, 1], 500), -0.3 * x) - 0.2 * x


@pytest.mark.parametrize("solver", GLOBAL)
def test_big_m_follows_the_parameters(solver):
    m = max_chain(3)
    prepared = mh.prepare(m, solver)
    for x0 in (1.0, 5e3):
        m.x0 = x0
        assert prepared.solve().objective == pytest.approx(0.3**3 * x0 + 1 + 0.3 + 0.3**2)


def test_a_long_chain_is_solved():
    assert mh.solve(max_chain(60), "highs").objective == pytest.approx(1 / 0.7)


def test_linear_programs_find_bounds_that_intervals_cannot():
    m = two_variables(lambda x, y: -x - y, bounds=(None, None))
    m.z = pyo.Var()
    m.rows = pyo.Constraint([-1, 1], rule=lambda m, sign: m.x + 2 * m.y + sign * m.z <= 2e6)
    assert mh.solve(m, "highs").objective == pytest.approx(-2e6)


def test_an_m_is_never_guessed():
    m = max_chain(3)
    m.u[1].setlb(None)
    m.cost.expr = m.u[0]
    with pytest.raises(ValueError, match=r"kink\[1\]. Give u\[1\] finite"):
        mh.solve(m, "highs")


@pytest.mark.parametrize("solver", GLOBAL)
def test_integer_variables(solver):
    m = two_variables(lambda x, y: -x - 1.1 * y)
    m.on = pyo.Var(within=pyo.Binary)
    m.y.domain = pyo.Integers
    m.cap, m.switch = pyo.Constraint(expr=m.y <= 2.9), pyo.Constraint(expr=m.x <= 1 + 2 * m.on)
    m.cost.expr += 0.5 * m.on
    assert mh.solve(m, solver).proof is Proof.GLOBAL_OPTIMUM
    assert values_of(m) == [pytest.approx(3), 0, 1]


@pytest.mark.parametrize("solver", [mh.Highs, pytest.param(mh.Scip, marks=needs_scip)])
def test_a_wide_gap_is_not_called_a_global_optimum(solver):
    m = hard_linear()
    m.cost.expr += 1000
    result = mh.solve(m, solver(gap=0.5))
    assert (result.success, result.proof) == (True, Proof.FEASIBLE)
    assert 0 < result.gap <= 0.5


def test_highs_takes_a_convex_qp_and_refuses_the_rest_by_name():
    result = mh.solve(two_variables(lambda x, y: (x - 11) ** 2 + (x - y) ** 2 + 1, pair=False), "highs")
    assert (result.objective, result.proof) == (pytest.approx(2), Proof.GLOBAL_OPTIMUM)
    with pytest.raises(ValueError, match="mixed-integer QP, and cost"):
        mh.solve(bard(), "highs")
    with pytest.raises(ValueError, match="cost is not convex"):
        mh.solve(two_variables(lambda x, y: x * y, pair=False), "highs")
    m = two_variables(lambda x, y: x)
    m.circle = pyo.Constraint(expr=m.x**2 <= 1)
    with pytest.raises(ValueError, match="circle is not"):
        mh.solve(m, "highs")


@needs_scip
@pytest.mark.parametrize("sos1", [False, True])
def test_scip_solves_a_bilevel_qp_with_unbounded_multipliers(sos1):
    result = mh.solve(bard(), mh.Scip(sos1=sos1))
    assert (result.objective, result.proof) == (pytest.approx(17, abs=1e-7), Proof.GLOBAL_OPTIMUM)


@needs_scip
@pytest.mark.parametrize("name", "exp log sqrt sin cos tan tanh sinh cosh atan asin acos asinh atanh".split())  # noqa: SIM905
def test_scip_takes_smooth_functions(name):
    m = two_variables(lambda x, y: y - 0.7 * x, pair=False)
    m.x.bounds = 0.1, 0.9
    m.curve = pyo.Constraint(expr=m.y == getattr(pyo, name)(m.x))
    grid = np.linspace(0.1, 0.9, 2001)
    result = mh.solve(m, "scip")
    assert result.proof is Proof.GLOBAL_OPTIMUM
    assert (result.objective, result.bound) == pytest.approx(
        [(getattr(np, name)(grid) - 0.7 * grid).min()] * 2, abs=1e-4
    )


@given(seed=st.integers(0, 1000), rank=st.integers(1, 6))
@settings(max_examples=20)
def test_the_root_of_a_convex_hessian(seed, rank):
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    factor = rng.normal(size=(rank, 5)) * (rng.random((rank, 5)) < 0.6)
    factor[0, 0] = 1.0
    m.x = pyo.Var(range(6))
    m.cost = pyo.Objective(
        expr=m.x[5] + sum(sum(a * m.x[j] for j, a in enumerate(row)) ** 2 for row in factor.tolist())
    )
    root = Instance(Functions(read_problem(m, variables=m.x.values()))).hessian_root.toarray()
    np.testing.assert_allclose(root.T @ root, np.pad(2 * factor.T @ factor, (0, 1)), atol=1e-6)
    m.cost.expr -= 1e3 * m.x[0] * m.x[5]
    assert Instance(Functions(read_problem(m))).hessian_root is None


@needs_scip
def test_a_long_sum_of_squares_is_proved_optimal_in_a_few_nodes():
    m, wanted = pyo.ConcreteModel(), np.random.default_rng(0).normal(size=150)
    m.x = pyo.Var(range(150), bounds=(0, None))
    m.cost = pyo.Objective(expr=sum((m.x[k] - 1e3 * w) ** 2 for k, w in enumerate(wanted.tolist())))
    result = mh.solve(m, mh.Scip(options={"limits/nodes": 5}))
    assert (result.objective, result.proof) == (
        pytest.approx(1e6 * np.sum(wanted[wanted < 0] ** 2)),
        Proof.GLOBAL_OPTIMUM,
    )


@pytest.mark.parametrize("solver", GLOBAL)
def test_a_start_reaches_the_solver_with_its_integers(solver):
    """An equality knapsack, in which the search finds nothing before its limit but for the start."""
    rng, m = np.random.default_rng(0), pyo.ConcreteModel()
    weights, start = rng.integers(1, 1000, (6, 50)), rng.integers(2, size=50)
    m.b = pyo.Var(range(50), domain=pyo.Binary, initialize=dict(enumerate(start.tolist())))
    b = np.array(list(m.b.values()))
    m.exact = pyo.Constraint(range(6), rule=lambda m, i: weights[i] @ b == weights[i] @ start)
    m.cost = pyo.Objective(expr=rng.random(50) @ b)
    result = mh.solve(m, solver, time_limit=0.5)
    assert (result.feasible, result.objective) == (True, pytest.approx(pyo.value(m.cost)))


def test_a_market_stopped_at_its_first_node_has_the_local_solution():
    m = bidding(8, 3, seed=0)
    local = mh.solve(m, mh.Ipopt(nodes=0), load=False)
    stopped = mh.solve(m, mh.Highs(options={"mip_max_nodes": 1}))
    assert stopped.feasible
    assert stopped.objective >= local.objective * (1 - 1e-6) > 0
