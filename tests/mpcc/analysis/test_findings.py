import pickle

import mpcc_square as square
import numpy as np
import pyomo.environ as pyo
import pytest
from mpcc_models import GLOBAL, two_variables, values_of
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh


@pytest.mark.parametrize("solver", ["ipopt", *GLOBAL])
@pytest.mark.parametrize("sense", [1, -1])
@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (lambda x, y: complements(2 * x >= 2, y >= 2), (-0.5, 0)),
        (lambda x, y: complements(y >= 2, 2 * x <= 2), (0, 0.5)),
        (lambda x, y: complements(pyo.inequality(-1, x, 3), 4 - y), (-1, 0)),
        (lambda x, y: complements(y - 4, pyo.inequality(-np.inf, x, 3)), (-3, -1)),
    ],
)
def test_a_pair_has_a_multiplier_for_each_side(solver, sense, pair, expected):
    m = two_variables(lambda x, y: sense * (-x - 3 * y), pair=False)
    m.cost.sense, m.pair = sense, Complementarity(expr=pair(m.x, m.y))
    result = pickle.loads(pickle.dumps((m, mh.solve(m, solver))))
    m, multipliers = result[0], result[1].multipliers
    assert multipliers[m.pair] == pytest.approx(sense * np.array(expected), abs=1e-6)
    assert multipliers[m.y] == pytest.approx(-3 * sense * (m.y.value > 9), abs=1e-6)


def curved(p):
    m = two_variables(pair=False, start=(1, 1))
    m.p, m.z = pyo.Param(range(3), initialize=dict(enumerate(p)), mutable=True), pyo.Var(initialize=1.0)
    m.w = pyo.Var(bounds=(None, 1e3 * m.p[2]))
    m.cost = pyo.Objective(expr=1e-3 * m.w - (m.x - m.p[0]) ** 2 - pyo.exp(m.y) - m.p[1] * m.z**2, sense=pyo.maximize)
    m.row = pyo.Constraint(expr=m.z + m.x**2 / 10 >= m.p[1])
    m.pair = Complementarity(expr=complements(m.y >= 0, m.y + m.p[2] * m.z >= m.x))
    return m


def test_sensitivities_match_differences():
    p = np.array([4.0, 2.0, 0.5])
    m = curved(p)
    found = mh.solve(m).sensitivity(m.p)
    for k, step in enumerate(1e-4 * np.eye(3)):
        ends = [curved(p + step), curved(p - step)]
        above, below = (np.array([mh.solve(end).objective, *values_of(end)]) for end in ends)
        ours = [found[k][each] for each in (m.cost, m.x, m.y, m.z, m.w)]
        np.testing.assert_allclose(ours, (above - below) / 2e-4, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("sign", "slope"), [(1, 1), (-1, 0)])
def test_at_a_kink_the_sensitivity_is_for_a_rising_value(sign, slope):
    m = pyo.ConcreteModel()
    m.p, m.x = pyo.Param(initialize=0.0, mutable=True), pyo.Var()
    m.pair = Complementarity(expr=complements(m.x >= 0, m.x >= sign * m.p))
    assert mh.solve(m).sensitivity(m.p)[m.x] == pytest.approx(slope, abs=1e-9)


def test_the_sensitivity_of_an_equilibrium_and_what_has_none():
    m = pyo.ConcreteModel()
    m.tax, m.unused, m.q = pyo.Param(initialize=1.0, mutable=True), pyo.Param(mutable=True), pyo.Var(range(3))
    cost = [m.tax, 2, 90]
    m.firm = Complementarity(
        range(3), rule=lambda m, i: complements(m.q[i] >= 0, cost[i] + m.q[i] + sum(m.q.values()) >= 20)
    )
    result = mh.solve(m)
    assert [result.sensitivity(m.tax)[q] for q in m.q.values()] == pytest.approx([-2 / 3, 1 / 3, 0])
    with pytest.raises(ValueError, match="unused is no mutable Param"):
        result.sensitivity(m.unused)
    with pytest.raises(ValueError, match="no solution"):
        mh.solve(square.ncp_model(lambda x: [-1 - x**2], [1.0])).sensitivity(m.tax)


@pytest.mark.parametrize("solver", GLOBAL)
def test_a_sensitivity_holds_the_integers(solver):
    m = two_variables(lambda x, y: -x - 2 * y, pair=False)
    m.y.domain, m.p = pyo.Integers, pyo.Param(initialize=3.5, mutable=True)
    m.x.setlb(0)
    m.room = pyo.Constraint(expr=m.x + m.y <= m.p)
    slopes = mh.solve(m, solver).sensitivity(m.p)
    assert [slopes[each] for each in (m.x, m.y, m.cost)] == pytest.approx([1, 0, -1])


def test_a_multi_start_gives_each_valley_once_and_the_best_first():
    m = two_variables(lambda x, y: pyo.cos(x) + 0.01 * x + (y + 1) ** 2, start=(9, 0))
    solutions = mh.solve(m, mh.Ipopt(starts=25, nodes=0)).solutions
    assert [each.values[0] for each in solutions][:2] == pytest.approx(np.array([1, 3]) * np.pi - np.arcsin(0.01))
    assert len({round(each.objective, 4) for each in solutions}) == len(solutions)
    assert all(each.success for each in solutions)


@pytest.mark.parametrize("solver", ["ipopt", *GLOBAL])
def test_a_conflict_names_its_rows_and_no_others(solver):
    m = two_variables(lambda x, y: x + y, bounds=(0, 10))
    m.z = pyo.Var(bounds=(0, 1e3))
    m.need, m.link = pyo.Constraint(expr=1e4 * m.x >= 2e4), pyo.Constraint(expr=m.y + m.z / 1e3 >= 3)
    m.innocent = pyo.Constraint(expr=m.x + m.y <= 15)
    conflict = mh.solve(m, solver).conflict
    assert {each.name for each in conflict.components} - {"x", "y"} >= {"pair"}
    assert "innocent" not in str(conflict)
    m.pair.deactivate()
    assert mh.solve(m, solver).conflict is None
    m.cap = pyo.Constraint(expr=m.y - m.x <= -9)
    conflict = mh.solve(m, solver).conflict
    assert {each.name for each in conflict.components} == {"link", "cap", "x", "z"}
    conflict.load()
    assert (m.x.value, m.z.value, sum(conflict.violations.values())) == pytest.approx((10, 1e3, 1), abs=1e-5)


@pytest.mark.parametrize("discrete", ["pair", "binary"])
def test_a_conflict_names_what_rules_out_each_branch(discrete):
    m = pyo.ConcreteModel()
    m.x, m.y, m.z = (pyo.Var(bounds=(0, 5), initialize=3) for _ in range(3))
    m.first, m.second, m.idle = (pyo.Constraint(expr=e) for e in (m.x >= 2, m.y >= 1, m.z + m.x <= 9))
    if discrete == "pair":
        m.either = Complementarity(expr=complements(m.x >= 0, m.y >= 0))
    else:
        m.b = pyo.Var(domain=pyo.Binary)
        m.either = pyo.Constraint([0, 1], rule={0: m.x <= 2.2 * m.b, 1: m.y <= 1.2 * (1 - m.b)})
    named = {each.name for each in mh.solve(m, "highs").conflict.components if not each.is_variable_type()}
    assert named == {"first", "second", *(each.name for each in m.either.values())}


def test_the_conflict_of_a_nonlinear_model_and_of_crossed_bounds():
    m = two_variables(lambda x, y: x, pair=False)
    m.disc, m.line = pyo.Constraint(expr=m.x**2 + m.y**2 <= 1), pyo.Constraint(expr=m.x + m.y >= 3)
    assert {each.name for each in mh.solve(m).conflict.components} == {"disc", "line"}
    m.x.bounds = 2, 1
    assert "the bounds of x" in str(mh.solve(m).conflict)
