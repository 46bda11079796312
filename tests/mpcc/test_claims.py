"""What a back end says is checked before it becomes a status or a proof."""

from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from mpcc_models import ADAPTERS, GLOBAL, hard_linear, needs_scip, two_variables, values_of
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh
from mpcc_hybrid import Proof, Status
from mpcc_hybrid.mpcc.problem.instance import Answer


def claiming(status, values=None):
    """A HiGHS that always reports this."""

    class Mistaken(mh.Highs):
        def _search(self, local, x0, weight, budget):
            point = values and local.instance.point(np.array(values) / local.instance.scales.x)
            return Answer(status, point, bound=point.f if point else np.nan, details={"iterations": 100})

    return Mistaken()


@pytest.mark.parametrize("pair", [True, False])
def test_infeasibility_is_withdrawn_if_a_local_solve_finds_a_point(pair):
    result = mh.solve(two_variables(lambda x, y: -x - 2 * y, pair=pair), claiming(Status.INFEASIBLE))
    assert (result.status, result.proof) == (Status.FAILED, Proof.FEASIBLE)


@pytest.mark.parametrize("values", [[10.0, 0.0], [0.0, 3.0]])
def test_an_optimum_is_withdrawn_if_a_local_solve_beats_it(values):
    result = mh.solve(two_variables(lambda x, y: -x - 2 * y), claiming(Status.CONVERGED, values))
    assert (result.status, result.proof, result.objective) == (Status.FAILED, Proof.FEASIBLE, pytest.approx(-20))


def test_a_convex_optimum_that_fails_the_kkt_test_is_mended():
    m = two_variables(lambda x, y: (x - 1) ** 2 + (y - 2) ** 2, pair=False)
    assert mh.solve(m, claiming(Status.CONVERGED, [1.0, 1.9])).proof is Proof.GLOBAL_OPTIMUM
    assert values_of(m) == pytest.approx([1, 2])


def test_an_unbounded_qp_has_no_optimum():
    m = two_variables(lambda x, y: (y - 1) ** 2 - x, bounds=(0, None), pair=False)
    assert mh.solve(m, "highs").status is Status.UNBOUNDED


def test_a_qp_on_which_highs_cycles_is_solved():
    m = two_variables(lambda x, y: x**2 / 2 + x, pair=False)
    m.p = pyo.Param(initialize=0, mutable=True)
    m.empty = pyo.Constraint(expr=m.p * m.x + m.p * m.y <= 1)
    result = mh.solve(m, "highs", time_limit=30)
    assert (result.status, result.proof) == (Status.CONVERGED, Proof.GLOBAL_OPTIMUM)
    assert result.objective == pytest.approx(-0.5)


@pytest.mark.parametrize("solver", ["ipopt", *GLOBAL])
@pytest.mark.parametrize("start", [1e13, 1e19, 1e25])
@pytest.mark.parametrize("pair", [True, False])
def test_a_start_that_has_diverged_is_no_optimum(solver, start, pair):
    m = two_variables(lambda x, y: y - x, bounds=(0, None), pair=pair, start=(start, 0))
    assert not mh.solve(m, solver).success


def test_a_point_with_descent_has_not_converged():
    m = two_variables(lambda x, y: (x - 1) ** 2 + (y - 2) ** 2, pair=False)
    lax = dict.fromkeys(("tol", "dual_inf_tol", "compl_inf_tol"), 1e6)
    result = mh.solve(m, mh.Ipopt(options=lax))
    assert (result.status, result.b_stationary) == (Status.FAILED, False)


def test_without_an_objective_a_feasible_point_is_a_success():
    assert mh.solve(two_variables(start=(2, 0)), mh.Ipopt(options={"max_iter": 0})).success


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_back_end_that_cannot_start_fails_in_its_own_words(adapter):
    missing = {"linear_solver": "ma57"} | ({"hsllib": "absent"} if adapter == "casadi" else {})
    result = mh.solve(two_variables(lambda x, y: x - y), mh.Ipopt(adapter=adapter, options=missing))
    if result.success:
        pytest.skip("this IPOPT has MA57")
    assert result.status is Status.FAILED
    assert "Invalid_Option" in result.message


@pytest.mark.parametrize(
    ("solver", "options", "status"),
    [
        (mh.Highs, {"mip_rel_gap": 0.5}, Status.CONVERGED),
        (mh.Highs, {"mip_abs_gap": 500.0}, Status.CONVERGED),
        (mh.Highs, {"time_limit": 0.05}, Status.TIME_LIMIT),
        (mh.Highs, {"mip_max_nodes": 1}, Status.ITERATION_LIMIT),
        pytest.param(mh.Scip, {"limits/gap": 0.5}, Status.CONVERGED, marks=needs_scip),
        pytest.param(mh.Scip, {"limits/bestsol": 1}, Status.ITERATION_LIMIT, marks=needs_scip),
    ],
)
def test_a_gap_or_limit_among_the_options_is_a_normal_stop(solver, options, status):
    m = hard_linear()
    m.cost.expr += 1000
    result = mh.solve(m, replace(solver(), options=options), time_limit=60)
    assert (result.status, result.proof) == (status, Proof.FEASIBLE)
    assert not result.objective - result.bound > 500


@pytest.mark.parametrize("solver", [None, mh.Ipopt(method="scholtes", nodes=0)])
@pytest.mark.parametrize("pair", [True, False])
@pytest.mark.parametrize(
    ("cost", "row", "least"),
    [
        (lambda x, y: y**2 - x**2, None, -1),
        (lambda x, y: x * y, None, -1),
        (lambda x, y: pyo.cos(4 * x) + (y - 0.5) ** 2, None, -1),
        (lambda x, y: x * y, lambda x, y: x + y == 0.5, -0.5),
        (lambda x, y: -y, lambda x, y: y == x**2 - 0.5, -0.5),
    ],
)
def test_a_symmetric_start_does_not_end_on_a_saddle(cost, row, least, pair, solver):
    m = pyo.ConcreteModel()
    m.x, m.y, m.a, m.b = (pyo.Var(bounds=(-1, 1)) for _ in range(4))
    m.cost = pyo.Objective(expr=cost(m.x, m.y) + (m.a - 0.5) ** 2 + m.b**2)
    m.row = pyo.Constraint(expr=row(m.x, m.y) if row else pyo.Constraint.Skip)
    if pair:
        m.pair = Complementarity(expr=complements(m.a >= 0, m.b >= 0))
    result = mh.solve(m, solver)
    assert (result.success, result.objective) == (True, pytest.approx(least, abs=1e-6))


def test_the_maximum_of_an_unbounded_objective_is_no_solution():
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=-(m.x**2))
    assert mh.solve(m).status is Status.UNBOUNDED
