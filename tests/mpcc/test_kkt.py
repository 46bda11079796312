import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import mpcc_hybrid as mh


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("seed", range(3))
def test_a_linear_follower_has_the_optimum_and_the_prices_of_its_lp(seed, sense):
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    A, cost, b = rng.normal(size=(4, 5)), rng.normal(size=5), rng.uniform(0.2, 1, 4)
    m.x, m.follower = pyo.Var(initialize=0.3), pyo.Block()
    m.x.fix()
    f = m.follower
    f.y = pyo.Var(range(5), bounds=(-1, 2))
    y = np.array(list(f.y.values()))
    f.cost = pyo.Objective(expr=int(sense) * (cost @ y + m.x * y[0] + 4), sense=sense)
    f.equal = pyo.Constraint(expr=A[0] @ y == m.x)
    f.below, f.above = pyo.Constraint(expr=A[1] @ y + m.x <= b[1]), pyo.Constraint(expr=-A[2] @ y >= -b[2])
    f.between = pyo.Constraint(expr=(-b[3], A[3] @ y, b[3]))
    kkt = mh.add_kkt(f, f.y)
    assert mh.solve(m).solver == "newton"
    rows, limits = [A[1], A[2], A[3], -A[3]], [b[1] - 0.3, b[2], b[3], b[3]]
    lp = linprog(cost + 0.3 * np.eye(5)[0], rows, limits, A[:1], [0.3], bounds=(-1, 2))
    assert [pyo.value(f.cost), pyo.value(kkt.dual_objective)] == pytest.approx([int(sense) * (lp.fun + 4)] * 2)
    below, above, top, bottom = lp.ineqlin.marginals
    expected = [*lp.eqlin.marginals, below, -above, top - bottom, *(lp.lower.marginals + lp.upper.marginals)]
    prices = [int(sense) * pyo.value(kkt.dual[each]) for each in (f.equal, f.below, f.above, f.between, *y)]
    assert prices == pytest.approx(expected, abs=1e-6)


def test_bards_problem_from_its_two_levels():
    m = pyo.ConcreteModel()
    m.x, m.y, m.follower = pyo.Var(bounds=(0, None)), pyo.Var(bounds=(0, None)), pyo.Block()
    m.cost = pyo.Objective(expr=(m.x - 5) ** 2 + (2 * m.y + 1) ** 2)
    m.follower.cost = pyo.Objective(expr=(m.y - 1) ** 2 - 1.5 * m.x * m.y)
    rows = [3 * m.x - m.y >= 3, m.x - 0.5 * m.y <= 4, m.x + m.y <= 7]
    m.follower.rows = pyo.Constraint(range(3), rule=dict(enumerate(rows)))
    assert mh.add_kkt(m.follower, [m.y]).component("dual_objective") is None
    assert mh.solve(m).objective == pytest.approx(17)


def test_strong_duality_makes_a_revenue_linear():
    m = pyo.ConcreteModel()
    m.price, m.buyer = pyo.Var(bounds=(0, 20)), pyo.Block()
    b = m.buyer
    b.own, b.cheap, b.dear = pyo.Var(bounds=(0, 8)), pyo.Var(bounds=(0, 4)), pyo.Var(bounds=(0, 20))
    b.cost = pyo.Objective(expr=m.price * b.own + 3 * b.cheap + 5 * b.dear)
    b.demand = pyo.Constraint(expr=b.own + b.cheap + b.dear >= 10)
    kkt = mh.add_kkt(b, [b.own, b.cheap, b.dear], bound=100)
    m.revenue = pyo.Objective(expr=kkt.dual_objective - 3 * b.cheap - 5 * b.dear, sense=pyo.maximize)
    assert mh.solve(m, "highs").objective == pytest.approx(30)
    assert (m.price.value, b.own.value) == pytest.approx((5, 6))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.cost.set_value(f.y[0] * f.y[1]), "not convex.*cost"),
        (lambda f: f.add_component("ring", pyo.Constraint(expr=f.y[0] ** 2 >= 1)), "not convex.*ring"),
        (lambda f: f.add_component("curve", pyo.Constraint(expr=pyo.exp(f.y[0]) == f.y[1])), "not convex.*curve"),
        (lambda f: f.cost.set_value(abs(f.y[0])), "cost is not smooth"),
        (lambda f: setattr(f.y[1], "domain", pyo.Integers), r"y\[1\] is an integer"),
        (lambda f: f.cost.deactivate(), "no active Objective"),
    ],
)
def test_a_follower_whose_conditions_would_not_suffice_is_refused(change, cause):
    f = pyo.ConcreteModel()
    f.y = pyo.Var(range(2), bounds=(-3, 3))
    f.cost = pyo.Objective(expr=f.y[0] + pyo.exp(f.y[1]))
    change(f)
    with pytest.raises(ValueError, match=cause):
        mh.add_kkt(f, f.y)
    assert f.component("kkt") is None


def test_a_follower_that_is_concave_only_near_a_bound_of_the_leader_is_refused():
    m = pyo.ConcreteModel()
    m.x, m.follower = pyo.Var(bounds=(-1e-4, 1)), pyo.Block()
    m.follower.y = pyo.Var(bounds=(-1, 1))
    m.follower.cost = pyo.Objective(expr=m.x * m.follower.y**2)
    with pytest.raises(ValueError, match="not convex"):
        mh.add_kkt(m.follower, m.follower.y)


def test_a_variable_that_nothing_constrains_is_ignored_or_makes_the_follower_unbounded():
    f = pyo.ConcreteModel()
    f.y = pyo.Var(range(2))
    f.cost, f.limit = pyo.Objective(expr=(f.y[0] - 3) ** 2 + f.y[1]), pyo.Constraint(expr=f.y[0] <= 2)
    with pytest.raises(ValueError, match=r"unbounded: y\[1\]"):
        mh.add_kkt(f, f.y)
    assert (f.cost.active, f.limit.active) == (True, True)
    f.cost.set_value((f.y[0] - 3) ** 2)
    mh.add_kkt(f, f.y)
    assert (mh.solve(f).success, f.y[0].value) == (True, pytest.approx(2))
