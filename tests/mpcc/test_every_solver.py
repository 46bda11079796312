"""What every solver must do, on models that are linear so that all can take them."""

import io
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from mpcc_models import hard_linear, needs_cyipopt, needs_scip, two_variables, values_of
from pyomo.mpec import Complementarity, ComplementarityList, complements

import mpcc_hybrid as mh
from mpcc_hybrid import Proof, Status
from mpcc_hybrid.mpcc.solve import problem_of


@pytest.fixture(
    params=[pytest.param("cyipopt", marks=needs_cyipopt), "casadi", "highs", pytest.param("scip", marks=needs_scip)]
)
def solver(request):
    return {"highs": mh.Highs, "scip": mh.Scip}.get(request.param, lambda: mh.Ipopt(adapter=request.param))()


def is_local(solver):
    return isinstance(solver, mh.Ipopt)


FORMS = {
    "lower bounds": (lambda x, y: complements(x >= 1, y >= 2), (1, 10)),
    "upper bounds": (lambda x, y: complements(x <= 1, y <= 2), (1, 2)),
    "mixed": (lambda x, y: complements(x <= 1, y >= 2), (1, 10)),
    "variables on both sides": (lambda x, y: complements(x <= y, x + y <= 4), (-6, 10)),
    "box": (lambda x, y: complements(pyo.inequality(-1, x, 3), y - 4), (-1, 10)),
    "box second": (lambda x, y: complements(4 - y, pyo.inequality(-1, x, 3)), (3, 10)),
    "box with one end": (lambda x, y: complements(pyo.inequality(-np.inf, x, 3), y - 4), (3, 4)),
    "equality": (lambda x, y: complements(x + y == 1, x), (-9, 10)),
    "tuple": (lambda x, y: (y, x == 2), (2, 10)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_pair(solver, form, capfd):
    pair, expected = FORMS[form]
    m = two_variables(lambda x, y: -x - 3 * y, pair=False)
    m.pair = Complementarity(expr=pair(m.x, m.y))
    result = mh.solve(m, solver)
    assert result.success
    assert values_of(m) == pytest.approx(expected, abs=1e-6)
    assert result.complementarity <= 1e-8
    assert result.proof in ((Proof.LOCAL_OPTIMUM,) if is_local(solver) else ()) + (Proof.GLOBAL_OPTIMUM,)
    assert capfd.readouterr() == ("", "")


def test_a_box_pair_follows_mutable_bounds_that_may_be_infinite(solver):
    m = two_variables(pair=False)
    m.low, m.high, m.target = (pyo.Param(initialize=0.0, mutable=True) for _ in range(3))
    m.clip = Complementarity(expr=complements(pyo.inequality(m.low, m.x, m.high), m.x - m.target))
    prepared = mh.prepare(m, solver)
    problem = problem_of(prepared)
    for low, high, target in [(0, 2, 1), (0, 2, 5), (0, 2, -4), (0, np.inf, 5), (-np.inf, np.inf, -4), (1, 1, 3)]:
        m.low, m.high, m.target = low, high, target
        assert prepared.solve().success
        assert m.x.value == pytest.approx(np.clip(target, low, high), abs=1e-6)
    assert problem_of(prepared) is problem


def test_blocks_lists_fixed_variables_and_a_maximum(solver):
    m = pyo.ConcreteModel()
    m.x, m.unused = pyo.Var(range(4), bounds=(0, 5)), pyo.Var(initialize=7)
    m.x[3].fix(2)
    m.outer = pyo.Block(range(2))
    m.outer[0].inner = pyo.Block()
    m.outer[0].inner.pairs = pairs = ComplementarityList()
    pairs.add(complements(m.x[0] >= 0, m.x[1] >= 0))
    pairs.add(complements(m.x[2] >= 0, m.x[3] >= 0))
    pairs.add(complements(m.x[0] >= 9, m.x[1] >= 9)).deactivate()
    m.outer[1].never = pyo.Constraint(expr=m.x[0] >= 99)
    m.outer[1].deactivate()
    m.gain = pyo.Expression(expr=m.x[0] + 2 * m.x[1] + m.x[2] + m.x[3])
    m.cost = pyo.Objective(expr=m.gain, sense=pyo.maximize)

    def printed():
        m.pprint(text := io.StringIO())
        return text.getvalue()

    before = printed()
    result = mh.solve(m, solver, load=False)
    assert printed() == before
    result.load()
    assert result.objective == pytest.approx(12)
    assert values_of(m) == pytest.approx([0, 5, 0, 2, 7], abs=1e-6)
    assert is_local(solver) or (result.bound, result.gap) == pytest.approx((12, 0), abs=1e-5)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_duals_are_slopes_of_the_optimum(solver, sense):
    m = two_variables()
    m.z, m.b = pyo.Var(bounds=(-10, 10)), pyo.Param(range(3), initialize={0: 4, 1: 1, 2: 9}, mutable=True)
    m.cost = pyo.Objective(expr=int(sense) * (3 * m.z - 2 * m.x + m.y), sense=sense)
    m.row = pyo.Constraint(range(3), rule={0: m.x - m.z == m.b[0], 1: 2 * m.z >= m.b[1], 2: m.x + m.y <= m.b[2]})
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    prepared = mh.prepare(m, solver)
    base, duals = prepared.solve().objective, [m.dual[row] for row in m.row.values()]
    for k, dual in enumerate(duals):
        m.b[k] = m.b[k].value + 0.1
        base, before = prepared.solve().objective, base
        assert dual == pytest.approx((base - before) / 0.1, abs=1e-4)


def test_a_prepared_solver_reads_a_changed_model_again(solver):
    m = two_variables(lambda x, y: -x - 2 * y)
    prepared = mh.prepare(m, solver)
    assert prepared.solve().objective == pytest.approx(-20)
    m.cap = pyo.Constraint(expr=m.y <= 1)
    assert prepared.solve().objective == pytest.approx(-10)
    m.x.fix(3)
    assert prepared.solve().objective == pytest.approx(-3)
    m.x.fix(4)
    assert prepared.solve().objective == pytest.approx(-4)


def test_models_with_nothing_to_solve(solver):
    assert mh.solve(pyo.ConcreteModel(), solver).success
    m = two_variables(lambda x, y: x + y, start=(2, 0))
    m.x.fix()
    m.y.fix()
    assert mh.solve(m, solver).objective == 2
    m.y.fix(1)
    assert mh.solve(m, solver).status is (Status.LOCALLY_INFEASIBLE if is_local(solver) else Status.INFEASIBLE)


def test_abs_is_exact(solver):
    m = two_variables(lambda x, y: abs(x - 1) - abs(y) + 0.1 * y, pair=False)
    assert mh.solve(m, solver).objective == pytest.approx(-11)


def test_redundant_equalities_do_not_hide_the_objective(solver):
    m = two_variables(lambda x, y: -x, pair=False)
    m.rows = pyo.Constraint([1, 2], rule=lambda m, k: k * m.x + k * m.y == k)
    assert mh.solve(m, solver).objective == pytest.approx(-10)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_units_of_the_objective_do_not_matter(solver, scale):
    m = two_variables(lambda x, y: scale * (-x - 2 * y))
    assert mh.solve(m, solver).success
    assert values_of(m) == pytest.approx([0, 10], abs=1e-5)


@pytest.mark.parametrize("scale", [1e-7, 1e9])
def test_the_units_of_a_pair_do_not_matter(solver, scale):
    m = two_variables(lambda x, y: -x - 2 * y, pair=False)
    m.pair = Complementarity(expr=complements(scale * m.x >= 0, scale * m.y >= 0))
    assert mh.solve(m, solver).success
    assert sorted(values_of(m)) == pytest.approx([0, 10], abs=1e-5)


@pytest.mark.parametrize("how", ["rows", "pair", "bounds"])
def test_infeasible(solver, how):
    m = two_variables(lambda x, y: x + y)
    if how == "bounds":
        m.x.setlb(11)
    else:
        m.a = pyo.Constraint(expr=m.x + m.y <= -1 if how == "rows" else pyo.inequality(-1, m.x - m.y, 1))
        m.b = pyo.Constraint(expr=m.x + m.y >= 3)
    result = mh.solve(m, solver)
    assert result.status is (Status.LOCALLY_INFEASIBLE if is_local(solver) else Status.INFEASIBLE)
    assert (result.success, result.proof, values_of(m)) == (False, Proof.NOTHING, [0.5, 0.5])
    with pytest.raises(ValueError, match="no feasible point to load"):
        result.load()


@pytest.mark.parametrize("pair", [True, False])
def test_unbounded(solver, pair):
    m = two_variables(lambda x, y: -x, bounds=(0, None), pair=pair, start=(0.6, 0.5))
    assert mh.solve(m, solver).status is Status.UNBOUNDED
    assert values_of(m) == [0.6, 0.5]


def test_an_infeasible_problem_with_a_falling_cost_is_not_called_unbounded(solver):
    m = two_variables(lambda x, y: -x, bounds=(0, None), pair=False)
    m.z = pyo.Var()
    m.rows = pyo.Constraint([-1, 1], rule=lambda m, sign: sign * (m.y + m.z) >= 1)
    assert mh.solve(m, solver).status is (Status.LOCALLY_INFEASIBLE if is_local(solver) else Status.INFEASIBLE)


def test_a_bounded_problem_with_an_unbounded_relaxation(solver):
    m = two_variables(lambda x, y: -x - y, bounds=(0, None))
    m.close = pyo.Constraint(expr=pyo.inequality(-1, m.x - m.y, 2))
    assert mh.solve(m, solver).objective == pytest.approx(-2)


def test_a_parameter_that_is_nan_is_named(solver):
    m = two_variables()
    m.price = pyo.Param(initialize=np.nan, mutable=True)
    m.cost = pyo.Objective(expr=m.price * m.x)
    result = mh.solve(m, solver)
    assert (result.status, result.message) == (Status.INVALID_NUMBER, "price is NaN.")


def endless(solver):
    return mh.Ipopt(adapter=solver.adapter, starts=10_000) if is_local(solver) else solver


def test_out_of_time(solver):
    m = hard_linear()
    before, result = values_of(m), mh.solve(m, endless(solver), time_limit=0.3)
    assert (result.status, result.success, result.feasible) == (Status.TIME_LIMIT, False, True)
    assert values_of(m) == before
    assert not result.bound > result.objective


def test_ctrl_c(solver):
    m = hard_linear()
    before, prepared = values_of(m), mh.prepare(m, endless(solver))
    timer = threading.Timer(0.4, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        prepared.solve(time_limit=60)
    assert values_of(m) == before
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_verbose_prints_and_an_unknown_option_is_refused(solver, capfd):
    mh.solve(two_variables(lambda x, y: x - y), replace(solver, verbose=True))
    with pytest.raises(ValueError, match="no_such_option"):
        mh.solve(two_variables(lambda x, y: x - y), replace(solver, options={"no_such_option": np.int64(1)}))
    assert len(capfd.readouterr().out) > 300


def aimed():
    m = pyo.ConcreteModel()
    m.target = pyo.Param(initialize=2.0, mutable=True)
    m.x, m.y = pyo.Var(bounds=(0, 9)), pyo.Var(bounds=(0, 9))
    m.cost = pyo.Objective(expr=abs(m.x - m.target) + m.y)
    m.pair = Complementarity(expr=complements(m.x >= 0, m.y >= 0))
    return m


@pytest.mark.parametrize("duplicate", [deepcopy, lambda prepared: pickle.loads(pickle.dumps(prepared))])
def test_a_copy_of_a_prepared_solver_has_a_model_of_its_own(solver, duplicate):
    prepared = mh.prepare(aimed(), solver)
    prepared.solve()
    other = duplicate(prepared)
    other.model.target = 5.0
    assert other.solve().success
    assert prepared.solve().success
    assert (prepared.model.x.value, other.model.x.value) == pytest.approx((2, 5))


def test_threads_on_one_prepared_solver_and_on_their_own(solver):
    shared = mh.prepare(aimed(), solver)

    def solved(target):
        m = aimed()
        m.target = target
        return shared.solve().values[0], mh.solve(m, solver).values[0]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(solved, range(1, 7))), [(2, k) for k in range(1, 7)], atol=1e-6)
