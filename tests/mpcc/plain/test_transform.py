import pickle
from copy import deepcopy

import highspy
import pyomo.environ as pyo
import pytest
from mpcc_models import bard, max_chain, needs_ipopt_program, needs_scip, random_linear, two_variables, values_of
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh
from mpcc_hybrid.mpcc.problem.reading import read_problem


def with_every_form():
    """Its minimum is -7, at x = 3, y = 1 and z = 2."""
    m = two_variables(lambda x, y: abs(y - 1) - x, pair=False)
    m.top, m.z, m.inner = pyo.Param(initialize=3.0, mutable=True), pyo.Var(bounds=(-9, 9)), pyo.Block([1])
    m.cost.expr -= 2 * m.z
    m.inner[1].box = Complementarity(expr=complements(pyo.inequality(-1, m.x, m.top), m.y - 4))
    m.plain = Complementarity([0], rule=lambda m, _: complements(m.z <= 2, m.y <= 5))
    m.kinked = pyo.Constraint(expr=abs(m.z) >= 1)
    m.w = pyo.Var(bounds=(-20, 20))
    m.equal = Complementarity(expr=complements(m.w == m.x + m.y, m.z))
    return m


@pytest.mark.parametrize("seed", range(6))
def test_the_big_m_form_has_the_best_branch_as_its_optimum(seed):
    m, best = random_linear(seed)
    plain = mh.transform(m, "big-m")
    results = pyo.SolverFactory("appsi_highs").solve(plain, load_solutions=best is not None)
    assert pyo.check_optimal_termination(results) == (best is not None)
    if best is not None:
        plain.load_back()
        assert pyo.value(m.cost) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("extension", ["lp", "mps"])
def test_a_written_file_has_the_names_and_the_optimum(extension, tmp_path):
    m, path = with_every_form(), str(tmp_path / f"plain.{extension}")
    mh.transform(m).write(path, io_options={"symbolic_solver_labels": True})
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(path)
    highs.run()
    values = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    assert [values[name] for name in "xyzw"] == pytest.approx([3, 1, 2, 4])
    assert any("inner(1)_box" in name for name in highs.getLp().row_names_)
    assert m.plain.ctype is Complementarity
    assert m.component("mpcc") is None


@needs_scip
@pytest.mark.parametrize("extension", ["lp", "nl"])
def test_sos1_sets_reach_a_file(extension, tmp_path):
    import pyscipopt

    path = str(tmp_path / f"plain.{extension}")
    mh.transform(with_every_form(), "sos1").write(path)
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(path)
    scip.optimize()
    assert scip.getObjVal() == pytest.approx(-7)


def test_each_big_m_is_derived_and_shown():
    m = two_variables(lambda x, y: x + y, bounds=(None, None))
    m.room = pyo.Constraint(expr=m.x + 1e-3 * m.y <= 2e4)
    assert [pyo.value(M) for M in mh.transform(m).pair.big_m.values()] == pytest.approx([2e4, 2e7], rel=1e-3)


def test_a_missing_big_m_is_refused_and_changes_nothing():
    m = two_variables(lambda x, y: x + y, bounds=(None, None))
    with pytest.raises(ValueError, match="Give x, y finite bounds, or use method='sos1'"):
        pyo.TransformationFactory("mpcc_hybrid.big_m").apply_to(m)
    assert (m.pair.ctype, m.component("mpcc")) == (Complementarity, None)
    with pytest.raises(ValueError, match="method must be"):
        mh.transform(m, "magic")


@pytest.mark.parametrize("method", ["scholtes", "penalty", "fischer-burmeister", "product"])
@pytest.mark.parametrize("solver", ["own", pytest.param("program", marks=needs_ipopt_program)])
def test_a_smooth_form_solves_as_an_nlp(method, solver):
    m = two_variables(lambda x, y: -((x - 2) ** 2) - (y - 1) ** 2, start=(2, 0.1))
    m.cost.sense = pyo.maximize
    plain = pyo.TransformationFactory("mpcc_hybrid").create_using(m, method=method)
    if solver == "own":
        assert not read_problem(plain).pairs
        assert mh.solve(plain).success
    else:
        pyo.assert_optimal_termination(pyo.SolverFactory("ipopt").solve(plain))
    plain.load_back()
    assert values_of(m) == pytest.approx([2, 0], abs=1e-3)


def test_in_place_with_params_kept_and_after_pyomos_own_form():
    m = max_chain(3)
    expected = mh.solve(m, "highs", load=False).objective
    pyo.TransformationFactory("mpec.standard_form").apply_to(m)
    pyo.TransformationFactory("mpcc_hybrid.big_m").apply_to(m)
    pyo.SolverFactory("appsi_highs").solve(m)
    assert pyo.value(m.cost) == pytest.approx(expected)


def test_a_plain_model_can_be_cloned_and_pickled():
    m = two_variables(lambda x, y: -x - 2 * y)
    original, plain = pickle.loads(pickle.dumps((m, mh.transform(m).clone())))
    assert mh.solve(plain, "highs").success
    plain.load_back()
    assert values_of(original) == pytest.approx([0, 10])


@pytest.mark.parametrize("seed", range(6))
def test_a_pyomo_milp_solver_proves_the_best_branch(seed):
    m, best = random_linear(seed)
    result = mh.solve(m, "appsi_highs")
    assert result.status is (mh.Status.INFEASIBLE if best is None else mh.Status.CONVERGED)
    if best is not None:
        assert (result.proof, result.objective) == (mh.Proof.GLOBAL_OPTIMUM, pytest.approx(best, abs=1e-4))


def test_a_solver_of_any_of_pyomos_interfaces_keeps_its_options():
    from pyomo.contrib.appsi.solvers import Highs as Appsi
    from pyomo.contrib.solver.solvers.highs import Highs

    legacy = pyo.SolverFactory("highs")
    for solver in (legacy, pyo.SolverFactory("appsi_highs"), Appsi(), Highs()):
        result = mh.solve(with_every_form(), mh.External(solver, options={"mip_rel_gap": 0.0}), time_limit=30)
        assert (result.success, result.objective, result.proof) == (True, pytest.approx(-7), mh.Proof.GLOBAL_OPTIMUM)
    assert "mip_rel_gap" not in legacy.options
    with pytest.raises(ValueError, match="mixed-integer QP"):
        mh.solve(bard(), legacy)


@needs_ipopt_program
@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2"])
def test_the_homotopy_runs_on_an_ipopt_program(name):
    m = bard()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    result = mh.solve(m, mh.External(pyo.SolverFactory(name), nodes=0), time_limit=60)
    assert (result.objective, result.proof, result.complementarity) == (
        pytest.approx(17),
        mh.Proof.LOCAL_OPTIMUM,
        pytest.approx(0, abs=1e-7),
    )
    assert m.kkt in m.dual
    infeasible = two_variables(lambda x, y: x, bounds=(1, 2), start=(1, 1))
    assert mh.solve(infeasible, mh.External(name, nodes=0)).status is mh.Status.LOCALLY_INFEASIBLE


def test_an_ocp_on_a_pyomo_solver_can_be_copied():
    ocp = mh.OCP(mh.PWAModel([[[0.8, 0.5, 0], [0.3, 1, 0.1]]], [[[0, 0, 0]]]), 4, norm=1, u_bounds=(-1, 1))
    prepared, best = ocp.prepare(pyo.SolverFactory("appsi_highs")), ocp.solve([3], reference=0.5, solver="highs")
    for each in (prepared, None):
        plan = (each or deepcopy(prepared)).solve([3], reference=0.5)
        assert (plan.proof, plan.objective) == (mh.Proof.GLOBAL_OPTIMUM, pytest.approx(best.objective))


class Careless:
    """Calls the start optimal, or raises."""

    def __init__(self, name, error=None):
        self.name, self.error, self.options = name, error, {}

    def available(self, exception_flag=True):
        return True

    def solve(self, model, **_):
        if self.error:
            raise self.error
        results = pyo.SolverFactory("mpcc_hybrid").solve(pyo.ConcreteModel(), solver="highs")
        results.solution.clear()
        return results


@pytest.mark.parametrize("name", ["some_nlp", "gurobi"])
def test_a_pyomo_solvers_word_is_not_taken(name):
    m = two_variables(lambda x, y: (x - 2) ** 2 + (y - 1) ** 2 + 5)
    assert not mh.solve(m, Careless(name)).success
    broken = mh.solve(m, Careless(name, OSError("no licence")))
    assert (broken.status, "no licence" in broken.message) == (mh.Status.FAILED, True)
