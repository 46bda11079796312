import mpcc_square as square
import numpy as np
import pyomo.environ as pyo
import pytest
from mpcc_models import bard, two_variables, values_of
from pyomo.mpec import Complementarity, complements
from scipy import sparse

import mpcc_hybrid as mh


@pytest.mark.parametrize("data", [square.obstacle(20), square.american_put(40, 10), square.string(700)])
def test_a_linear_problem_has_the_plain_methods_solution(data):
    m = square.lcp_model(*data)
    result = mh.solve(m)
    assert (result.solver, result.success) == ("newton", True)
    assert "optimum" not in str(result)
    np.testing.assert_allclose(values_of(m), square.plain_newton(*data), atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_the_units_do_not_matter(seed):
    (M, q, floor), rng = square.obstacle(8), np.random.default_rng(seed)
    rows, sizes = 10 ** rng.uniform(-6, 6, (2, len(q)))
    m = square.lcp_model(sparse.csr_array(rows[:, None] * M / sizes), rows * q, floor * sizes)
    assert mh.solve(m, mh.Newton(fallback=False)).success
    np.testing.assert_allclose(values_of(m) / sizes, square.plain_newton(M, q, floor), atol=1e-8)


@pytest.mark.parametrize("make", [lambda: square.traffic(3, 3), lambda: square.traffic(5, 6), lambda: square.market(8)])
def test_degenerate_equilibria_in_real_units(make):
    m, error = make()
    assert mh.solve(m, mh.Newton(fallback=False)).success
    assert error() < 1e-7


@pytest.mark.parametrize("force", square.CLASSICS)
def test_classic_problems_from_random_starts(force):
    known = square.CLASSICS[force]
    for start in np.random.default_rng(0).uniform(0, 10, (10, len(known[0]))):
        m = square.ncp_model(force, start)
        assert mh.solve(m, mh.Newton(fallback=False)).success
        assert any(np.allclose(values_of(m), x, atol=1e-3) for x in known)


def test_of_many_solutions_it_takes_one_near_the_start():
    m = square.ncp_model(lambda x, y: [x + y - 10, x + y - 10], [7.1, 3.1])
    assert mh.solve(m).success
    assert values_of(m) == pytest.approx([7, 3], abs=0.02)


def test_more_starts_give_each_solution_once():
    m = square.ncp_model(square.kojima_shindo, [1.0] * 4)
    found = []
    for solution in mh.solve(m, mh.Newton(starts=30)).solutions:
        solution.load()
        found.append(values_of(m))
    np.testing.assert_allclose(sorted(found), square.CLASSICS[square.kojima_shindo], atol=1e-5)


def test_a_box_pair_and_an_equation_follow_a_parameter():
    m = two_variables(pair=False, bounds=(None, None))
    m.target = pyo.Param(initialize=0.0, mutable=True)
    m.pair = Complementarity(expr=complements(pyo.inequality(-1, m.x, 2), m.y - m.target))
    m.cube = pyo.Constraint(expr=m.y == m.x**3 + m.x)
    prepared = mh.prepare(m)
    for m.target, expected in ((2.0, [1, 2]), (50.0, [2, 10]), (-9.0, [-1, -2])):
        assert prepared.solve().solver == "newton"
        assert values_of(m) == pytest.approx(expected)


def test_without_a_solution_ipopt_gets_its_turn():
    m = square.ncp_model(lambda x: [-1 - x**2], [1.0])
    result = mh.solve(m)
    assert result.status is mh.Status.LOCALLY_INFEASIBLE
    assert "IPOPT ran" in result.message
    assert values_of(m) == [1.0]


def test_a_bound_on_a_var_holds_too():
    m = square.ncp_model(lambda x: [(x - 1) * (x - 3) * (x - 5)], [1.2])
    m.x[0].setlb(4)
    assert mh.solve(m).success
    assert values_of(m) == pytest.approx([5])


@pytest.mark.parametrize(("model", "cause"), [(bard, "objective cost"), (two_variables, "1 pairs and constraints")])
def test_what_is_not_square_is_refused_and_goes_to_ipopt_by_default(model, cause):
    with pytest.raises(ValueError, match=cause):
        mh.solve(model(), "newton")
    assert mh.solve(model()).solver.startswith("ipopt")
