"""No answer depends on the units, or on a bound that is far away."""

from importlib.util import find_spec

import numpy as np
import pyomo.environ as pyo
import pytest
from mpcc_models import GLOBAL, max_chain, two_variables, values_of
from mpcc_units import KINDS, trial
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh
from mpcc_hybrid import Proof, Status
from mpcc_hybrid.mpcc.problem import rescaling
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import read_problem

EVERY = ["ipopt", *GLOBAL]


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_a_random_problem_has_the_oracles_answer_in_any_units(seed):
    for row in trial(seed, ("ipopt", "highs", "scip") if find_spec("pyscipopt") else ("ipopt", "highs")):
        assert (row["fault"], row["same"]) == (None, True), row


@pytest.mark.parametrize("solver", EVERY)
@pytest.mark.parametrize("size", [1e-9, 1e7])
def test_a_small_curvature_is_not_lost(solver, size):
    m = two_variables(lambda x, y: (x / size - 1) ** 2 + (y - 1) ** 2, bounds=(0, 1e9), pair=False, start=(0, 0))
    assert mh.solve(m, solver).proof is Proof.GLOBAL_OPTIMUM
    assert values_of(m) == pytest.approx([size, 1], rel=1e-4, abs=0)


@pytest.mark.parametrize("solver", EVERY)
def test_a_contradiction_in_small_numbers_is_one(solver):
    m = two_variables(lambda x, y: x + y, bounds=(0, 1e6), pair=False)
    m.least, m.most = pyo.Constraint(expr=m.x + m.y >= 2e-9), pyo.Constraint(expr=m.x + m.y <= 1e-9)
    assert mh.solve(m, solver).status in (Status.INFEASIBLE, Status.LOCALLY_INFEASIBLE)


@pytest.mark.parametrize("solver", EVERY)
def test_1e20_is_infinite_and_less_is_a_bound(solver):
    m = two_variables(lambda x, y: y - x, pair=False, start=(1, 1))
    m.most = pyo.Param(initialize=1e20, mutable=True)
    m.x.bounds = 1, m.most
    prepared = mh.prepare(m, solver)
    assert prepared.solve().status is Status.UNBOUNDED
    m.most = 1e13
    assert prepared.solve().objective == pytest.approx(-1e13)


@pytest.mark.parametrize("solver", EVERY)
def test_a_side_with_an_infinite_bound_is_never_tight(solver):
    m = two_variables(lambda x, y: -x - y, pair=False)
    m.pair = Complementarity(expr=complements(m.x <= 1e20, m.y >= 0))
    assert mh.solve(m, solver).objective == pytest.approx(-10)


@pytest.mark.parametrize("solver", EVERY)
def test_a_slight_regularisation_is_no_measure_of_size(solver):
    m = two_variables(lambda x, y: 1e-12 * (x**2 + y**2) - x - 2 * y, bounds=(0, None), pair=False)
    m.room = pyo.Constraint(expr=m.x + m.y <= 1)
    assert mh.solve(m, solver).success
    assert values_of(m) == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("solver", GLOBAL)
def test_a_large_m_of_the_user_does_not_loosen_its_row(solver):
    m = two_variables(lambda x, y: -x, bounds=(0, 10), pair=False)
    m.on = pyo.Var(within=pyo.Binary)
    m.switch = pyo.Constraint(expr=m.x <= 1e9 * m.on)
    m.cost.expr += 4 * m.on
    assert mh.solve(m, solver).objective == pytest.approx(-6)


@pytest.mark.parametrize("solver", EVERY)
def test_wide_bounds_alone_set_no_tolerance(solver):
    m = two_variables(lambda x, y: x + y, bounds=(-1e9, 1e9))
    assert mh.solve(m, solver).objective == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("least", [1e-8, 1e-12, 1e-16])
def test_a_bound_that_guards_a_logarithm_is_no_measure_of_size(least):
    m = two_variables(
        lambda x, y: x * pyo.log(x) + y * pyo.log(y) - x, bounds=(least, None), pair=False, start=(None, None)
    )
    assert mh.solve(m).success
    assert values_of(m) == pytest.approx([1, np.exp(-1)], rel=1e-5)


@pytest.mark.parametrize("solver", EVERY)
@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_a_small_difference_of_large_numbers_counts(solver, offset):
    m = two_variables(lambda x, y: x - y, bounds=(offset, offset + 10), pair=False, start=(offset, offset))
    m.least = pyo.Constraint(expr=m.x - m.y >= 1)
    assert mh.solve(m, solver).objective == pytest.approx(1, rel=1e-4)
    m.most = pyo.Constraint(expr=m.x - m.y <= 0.5)
    assert not mh.solve(m, solver).feasible


@pytest.mark.parametrize("solver", EVERY)
@pytest.mark.parametrize("heavy", [1e6, 1e12])
def test_a_heavy_term_that_vanishes_hides_no_light_one(solver, heavy):
    m = two_variables(pair=False)
    m.excess = pyo.Var(range(5), bounds=(0, None))
    m.soft = pyo.Constraint(range(5), rule=lambda m, i: m.x + (i + 1) * m.y <= 3 + i + m.excess[i])
    m.cost = pyo.Objective(expr=(m.x - 5) ** 2 + (m.y - 1) ** 2 + heavy * sum(m.excess.values()))
    assert mh.solve(m, solver).objective == pytest.approx(4.5, rel=1e-4)
    m = two_variables(lambda x, y: (x - heavy**0.5) ** 2 + (y - 2) ** 2, bounds=(0, None), pair=False)
    assert mh.solve(m, solver).success
    assert m.y.value == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("solver", GLOBAL)
def test_rounding_errors_in_the_data_are_no_contradiction(solver):
    m = two_variables(lambda x, y: x + (y - 1) ** 2, pair=False)
    m.rows = pyo.Constraint(range(3), rule={0: m.x == 2e-16, 1: m.y >= m.x + 1e-16, 2: m.x + m.y <= 0})
    assert mh.solve(m, solver).objective == pytest.approx(1)


def test_a_far_start_does_not_loosen_a_nonlinear_row():
    m = two_variables(lambda x, y: (x - 3) ** 2 + y**2, bounds=(None, None), pair=False, start=(30, 1))
    m.curve = pyo.Constraint(expr=pyo.exp(m.x) == 2)
    assert mh.solve(m).success
    assert m.x.value == pytest.approx(np.log(2))


def test_sizes_do_not_drift_along_a_chain():
    assert mh.solve(max_chain(100)).objective == pytest.approx(1 / 0.7)
    m = pyo.ConcreteModel()  # a rotation, whose terms suggest a decay
    m.x, m.y = pyo.Var(range(101)), pyo.Var(range(101))
    m.x[0].fix(1)
    m.y[0].fix(0)
    c, s = np.cos(0.8), np.sin(0.8)
    m.first = pyo.Constraint(range(100), rule=lambda m, k: m.x[k + 1] == c * m.x[k] - s * m.y[k])
    m.second = pyo.Constraint(range(100), rule=lambda m, k: m.y[k + 1] == s * m.x[k] + c * m.y[k])
    assert mh.solve(m, "highs").success
    assert m.x[100].value == pytest.approx(np.cos(80))


def test_a_convex_flow_problem_takes_as_few_iterations_in_any_units():
    def solved(unit):
        rng, m = np.random.default_rng(0), pyo.ConcreteModel()
        links = [(i, (i + step) % 8) for i in range(8) for step in (1, 3, 7)]
        m.flow = pyo.Var(links, bounds=(0, None))
        net = [sum(m.flow[a] * ((a[0] == i) - (a[1] == i)) for a in links) for i in range(8)]
        m.balance = pyo.Constraint(range(1, 8), rule=lambda m, i: net[i] == unit * rng.uniform(1, 5))
        times = [rng.uniform(2, 8) * (f + 0.2 * unit * (f / (6 * unit)) ** 5) for f in m.flow.values()]
        m.cost = pyo.Objective(expr=sum(times))
        result = mh.solve(m)
        assert result.success
        assert result.iterations < 50
        return result.objective / unit

    assert solved(1e4) == pytest.approx(solved(1.0))


def test_the_error_in_a_vanishing_product_is_not_taken_for_data():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4))
    m.product = pyo.Constraint(expr=m.x[0] * m.x[1] + m.x[2] - m.x[3] == 0)
    model = Instance(Functions(read_problem(m)))
    point = model.point(np.array([1e-5, 1e-5, 1.0, 1.0]))
    assert point.feasible
    assert rescaling._tightened(model, model, point) is None


def test_a_row_is_not_hidden_by_the_size_of_a_variable_at_zero():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2))
    m.row = pyo.Constraint(expr=m.x[0] + m.x[1] >= 5)
    model = Instance(Functions(read_problem(m)))
    loose = rescaling.with_sizes(model, np.array([1.0, 1e9]), np.zeros(2))
    point = loose.point(np.array([3.0, 0.0]))
    assert point.feasible
    tight = rescaling._tightened(model, loose, point)
    assert not tight.point(np.array([3.0, 0.0]) / tight.scales.x).feasible
