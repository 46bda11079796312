import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpcc_models import ADAPTERS, bard, qpcc, random_linear, two_variables, values_of
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh
from mpcc_hybrid import Proof, Status
from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local import solvers
from mpcc_hybrid.mpcc.local.certificate import Neighbourhood
from mpcc_hybrid.mpcc.local.reformulations import BY_NAME, Penalty, Product, Scholtes
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import read_problem


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("method", BY_NAME)
def test_each_reformulation_ends_exactly_on_a_branch(adapter, method):
    m = two_variables(lambda x, y: (x - 2) ** 2 + (pyo.exp(y) - 1.5) ** 2, start=(1.5, 0.1))
    result = mh.solve(m, mh.Ipopt(method=method, adapter=adapter, nodes=0))
    assert (result.success, result.solver, result.proof) == (True, f"ipopt ({adapter})", Proof.STATIONARY)
    assert (m.x.value, m.y.value) == (pytest.approx(2), 0)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_bilevel_problem(adapter):
    result = mh.solve(bard(), mh.Ipopt(adapter=adapter))
    assert (result.objective, result.proof, result.stationarity) == (pytest.approx(17), Proof.LOCAL_OPTIMUM, "S")


def test_without_cyipopt_the_ipopt_in_casadi_runs(monkeypatch):
    monkeypatch.setattr(solvers, "_has_cyipopt", lambda: False)
    assert mh.solve(bard()).solver == "ipopt (casadi)"
    with pytest.raises(ImportError, match="cyipopt"):
        mh.Ipopt(adapter="cyipopt")


@pytest.mark.parametrize("plugin", ["sqpmethod", "ipopt"])
def test_other_solvers_plug_in_by_name(plugin, capfd):
    m = two_variables(lambda x, y: (x - 2) ** 2 + (y - 1) ** 2)
    assert mh.solve(m, mh.NLP(plugin)).objective == pytest.approx(1)
    assert capfd.readouterr() == ("", "")


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_small_linear_problems_reach_the_best_branch(seed):
    m, best = random_linear(seed, pairs=3)
    result = mh.solve(m, mh.Ipopt(adapter="casadi"))
    assert result.success == (best is not None)
    assert best is None or result.objective == pytest.approx(best, abs=1e-5)


def neighbourhood(m):
    problem = read_problem(m)
    instance = Instance(Functions(problem))
    return Neighbourhood(instance, instance.point(problem.variable_values()), Budget())


@pytest.mark.parametrize(
    ("slopes", "kind", "b_stationary"),
    [((1, 2), "S", True), ((0, 0), "S", True), ((0, -1), "M", False), ((-1, -2), "C", False), ((1, -1), "W", False)],
)
def test_the_class_at_a_corner_follows_the_signs_of_the_slopes(slopes, kind, b_stationary):
    m = two_variables(lambda x, y: slopes[0] * x + slopes[1] * y, start=(0, 0))
    certificate = neighbourhood(m).classify()
    assert (certificate.stationarity, certificate.b_stationary) == (kind, b_stationary)


def test_a_point_that_is_not_stationary_has_no_class():
    certificate = neighbourhood(two_variables(lambda x, y: x, start=(1, 0))).classify()
    assert (certificate.stationarity, certificate.b_stationary) == (None, False)


def test_a_minimum_that_is_not_strongly_stationary():
    """Scheel and Scholtes's example: the origin is optimal, and no multipliers have the signs of class S."""
    m = two_variables(bounds=(None, None))
    m.z = pyo.Var()
    m.cost = pyo.Objective(expr=m.x + m.y - m.z)
    m.below = pyo.Constraint(range(2), rule=lambda m, k: m.z <= 4 * (m.x, m.y)[k])
    result = mh.solve(m)
    assert (result.stationarity, result.b_stationary, result.proof) == ("M", True, Proof.LOCAL_OPTIMUM)
    assert result.objective == pytest.approx(0, abs=1e-7)


class StayOnTheBranch(Product):
    def schedule(self):
        return []


@pytest.mark.parametrize(("certify", "objective"), [(False, 1), (True, 0)])
def test_the_search_goes_on_along_a_descent_branch(certify, objective):
    m = two_variables(lambda x, y: (x - 1) ** 2 + y**2, start=(0, 1))
    result = mh.solve(m, mh.Ipopt(method=StayOnTheBranch(), certify=certify, nodes=0))
    assert result.objective == pytest.approx(objective, abs=1e-6)
    assert result.proof is (Proof.LOCAL_OPTIMUM if certify else Proof.FEASIBLE)


@pytest.mark.parametrize(
    ("cost", "proof"),
    [
        (lambda x, y: (x - y) ** 2 + x, Proof.GLOBAL_OPTIMUM),
        (lambda x, y: x**2 + y**2 + 3 * x * y, Proof.STATIONARY),
        (lambda x, y: x * y, Proof.STATIONARY),
        (lambda x, y: x**4 + y**2, Proof.STATIONARY),
        (lambda x, y: pyo.Expr_if(x >= -20, x, -99) + y, Proof.STATIONARY),
    ],
)
def test_only_a_convex_problem_is_called_solved_globally(cost, proof):
    assert mh.solve(two_variables(cost, pair=False)).proof is proof


def test_more_starts_find_a_better_valley_and_a_seed_repeats():
    def solved(**settings):
        m = two_variables(lambda x, y: pyo.cos(x) + 0.1 * x + y**2, pair=False, start=(9, 0))
        return mh.solve(m, mh.Ipopt(**settings))

    assert solved(starts=12).objective < min(solved().objective - 1, -1.9)
    assert solved(starts=3, seed=5).values == solved(starts=3, seed=5).values


def test_a_feasible_start_is_never_made_worse():
    m = two_variables(lambda x, y: -2 * pyo.exp(-100 * (x - 3) ** 2) + (y - 1) ** 2 + 0.01 * x, start=(3, 0))
    start = pyo.value(m.cost)
    result = mh.solve(m, mh.Ipopt(method=Scholtes(1e3), nodes=0, options={"bound_push": 0.4, "bound_frac": 0.4}))
    assert result.feasible
    assert result.objective <= start + 1e-9


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(("start", "named"), [(-1.0, "root"), (0.0, "root"), (np.nan, "x")])
def test_nan_at_the_start_names_its_cause(adapter, start, named, capfd):
    m = two_variables(lambda x, y: x + y, pair=False)
    m.x.set_value(start, skip_validation=True)
    m.root = pyo.Constraint(expr=pyo.sqrt(m.x) >= 1)
    result = mh.solve(m, mh.Ipopt(adapter=adapter))
    assert result.status is Status.INVALID_NUMBER
    assert named in result.message.split()
    assert m.y.value == 0.5
    assert capfd.readouterr() == ("", "")


def test_a_logarithm_may_start_on_its_bound():
    m = two_variables(lambda x, y: x - pyo.log(x) + y, bounds=(0, None), start=(None, None))
    assert mh.solve(m).objective == pytest.approx(1)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_iteration_limit_loads_nothing(adapter):
    m = two_variables(lambda x, y: 100 * (y - x**2) ** 2 + (1 - x) ** 2, pair=False, start=(-1.2, 1))
    assert mh.solve(m, mh.Ipopt(adapter=adapter, options={"max_iter": 2})).status is Status.ITERATION_LIMIT
    assert values_of(m) == [-1.2, 1]


def test_a_nonlinear_complementarity_problem_with_no_objective():
    """Kojima and Shindo's, which has two solutions."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4), initialize=1)
    a, b, c, d = m.x.values()
    F = [
        3 * a**2 + 2 * a * b + 2 * b**2 + c + 3 * d - 6,
        2 * a**2 + a + b**2 + 10 * c + 2 * d - 2,
        3 * a**2 + a * b + 2 * b**2 + 2 * c + 9 * d - 9,
        a**2 + 3 * b**2 + 2 * c + 3 * d - 3,
    ]
    m.pair = Complementarity(range(4), rule=lambda m, i: complements(m.x[i] >= 0, F[i] >= 0))
    assert mh.solve(m).success
    assert any(np.allclose(values_of(m), known, atol=1e-5) for known in ([1, 0, 3, 0], [1.5**0.5, 0, 0, 0.5]))


def test_integer_variables_are_refused_by_name():
    m = two_variables(lambda x, y: x + y)
    m.y.domain = pyo.Integers
    with pytest.raises(ValueError, match="y is an integer"):
        mh.solve(m)


def test_schedules_run_from_first_to_last():
    assert Penalty(0.1, 1e4).schedule() == pytest.approx([0.1, 1, 10, 100, 1e3, 1e4])
    assert Scholtes(1, 1e-4, factor=100).schedule() == pytest.approx([1, 1e-2, 1e-4])


@pytest.mark.parametrize(
    "make",
    [
        lambda: mh.Ipopt(method="magic"),
        lambda: mh.Ipopt(method=[]),
        lambda: mh.Ipopt(starts=0),
        lambda: mh.Ipopt(time_limit=-1),
        lambda: mh.Ipopt(adapter="ampl"),
        lambda: mh.Highs(gap=-1),
        lambda: mh.NLP("no_such_solver"),
        lambda: mh.Ipopt(options=None),
        lambda: mh.Ipopt(verbose="yes"),
        lambda: mh.Path(weight=-1),
        lambda: Penalty(0),
        lambda: Scholtes(factor=0.1),
        lambda: mh.solve(bard(), "no_such_solver"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match=r"must be|has no"):
        make()


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_derivative_may_be_infinite_on_a_branch(adapter):
    m = two_variables(lambda x, y: (x + 1) ** 2 + (y - 3) ** 2, bounds=(0, 10))
    m.root = pyo.Constraint(expr=pyo.sqrt(m.x) + m.y <= 2)
    result = mh.solve(m, mh.Ipopt(adapter=adapter))
    assert result.objective == pytest.approx(2, abs=1e-2)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_derivative_that_turns_nan_on_the_way_ends_the_solve(adapter):
    m = two_variables(lambda x, y: (x + 5) ** 2 + y**2, pair=False, start=(3, 0))
    m.root = pyo.Constraint(expr=pyo.sqrt(m.x + pyo.sqrt(m.x**2)) + m.y <= 9)
    assert mh.solve(m, mh.Ipopt(adapter=adapter)).status is Status.INVALID_NUMBER


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_macmpec_problem_whose_derivatives_fail_during_restoration(adapter, records, monkeypatch):
    monkeypatch.syspath_prepend(records / "macmpec")
    model = pytest.importorskip("load_macmpec").load("design-cent-3")
    assert mh.solve(model, mh.Ipopt(adapter=adapter)).objective == pytest.approx(-3.7237, abs=1e-3)


@pytest.mark.parametrize("method", ["path", "penalty-path"])
def test_the_paths_solve_without_ipopt(method, monkeypatch):
    monkeypatch.setattr(mh.Ipopt, "backend", None)
    for seed in range(3):
        m = qpcc(seed)
        result = mh.solve(m, mh.Ipopt(method=method, nodes=0))
        assert (result.method, result.proof, result.complementarity < 1e-10) == (method, Proof.LOCAL_OPTIMUM, True)


@pytest.mark.parametrize("curved", [False, True])
def test_a_sweep_follows_its_branch_through_switches(curved):
    m = qpcc(1, pairs=6, leaders=3)
    if curved:
        m.ball = pyo.Constraint(expr=sum(pyo.exp(x) for x in m.x.values()) <= 3)
    prepared, supports, methods = mh.prepare(m, mh.Ipopt(nodes=0)), set(), []
    prepared.solve()
    for m.p in np.linspace(0, 3, 16):
        result = prepared.solve()
        again = mh.solve(m, mh.Ipopt(method=StayOnTheBranch(), nodes=0), load=False)  # by IPOPT, from that point
        assert (result.success, result.objective) == (True, pytest.approx(again.objective, rel=1e-6))
        supports.add(tuple(y.value > 1e-8 for y in m.y.values()))
        methods.append(result.method)
    assert len(supports) > 1
    assert methods.count("last branch") >= 14
    assert prepared.solve().iterations == 1


def test_a_re_solve_looks_elsewhere_after_a_jump_and_honours_a_new_start():
    m = two_variables(pair=True)
    m.a = pyo.Param(initialize=3.0, mutable=True)
    m.cost = pyo.Objective(expr=(m.x - m.a) ** 2 + (m.y - 2) ** 2)
    prepared, following = mh.prepare(m), mh.prepare(m, mh.Ipopt(nodes=0))
    assert following.solve().objective == prepared.solve().objective == pytest.approx(4)
    m.a = 1.0
    assert following.solve(load=False).objective == pytest.approx(4)
    assert prepared.solve().objective == pytest.approx(1)
    assert following.solve().objective == pytest.approx(1)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_kept_sizes_give_way_when_the_data_change_their_scale(factor):
    m = two_variables(bounds=(0, None))
    m.need = pyo.Param(initialize=1.0, mutable=True)
    m.cost, m.enough = pyo.Objective(expr=m.x + 2 * m.y), pyo.Constraint(expr=m.x + m.y >= m.need)
    for solver in ("ipopt", "highs"):
        m.need, prepared = 1.0, mh.prepare(m, solver)
        prepared.solve()
        m.need = factor
        assert prepared.solve().objective == pytest.approx(factor, rel=1e-6, abs=0)
