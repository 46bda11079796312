import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from matplotlib import pyplot as plt
from mpcc_models import ADAPTERS, bard, two_variables, values_of

import mpcc_hybrid as mh


def test_the_pyomo_solver_loads_and_reports():
    m = bard()
    with pyo.SolverFactory("mpcc_hybrid") as solver:
        assert solver.available()
        results = solver.solve(m)
    assert pyo.check_optimal_termination(results)
    assert (results.problem.upper_bound, results.result.objective, pyo.value(m.cost)) == pytest.approx([17] * 3)


def test_options_of_one_call_do_not_stay():
    solver, m = pyo.SolverFactory("mpcc_hybrid", options={"nodes": 0}), bard()
    stopped = solver.solve(m, options={"max_iter": 1})
    assert stopped.solver.termination_condition == pyo.TerminationCondition.maxIterations
    assert m.x.value is None
    assert pyo.check_optimal_termination(solver.solve(m, method="penalty"))


def test_a_solution_can_be_loaded_later():
    m = two_variables(lambda x, y: -x - 2 * y)
    results = pyo.SolverFactory("mpcc_hybrid").solve(m, solver="highs", load_solutions=False)
    assert results.solver.termination_condition == pyo.TerminationCondition.optimal
    assert values_of(m) == [0.5, 0.5]
    m.solutions.load_from(results)
    assert values_of(m) == [0, 10]


@pytest.mark.parametrize(("solver", "condition"), [("ipopt", "noSolution"), ("highs", "infeasible")])
def test_only_a_global_solver_tells_pyomo_infeasible(solver, condition):
    m = two_variables(bounds=(1, 2), start=(1, 1))
    assert pyo.SolverFactory("mpcc_hybrid", solver=solver).solve(m).solver.termination_condition == condition


def test_a_comparison_outlives_a_failure_and_changes_no_model():
    linear = two_variables(lambda x, y: x + 2 * y)
    linear.cost.sense = pyo.maximize
    table = mh.compare({"bard": bard(), "linear": linear}, ["ipopt", "highs"])
    assert isinstance(table, pd.DataFrame)
    assert table["success"].tolist() == [True, False, True, True]
    np.testing.assert_allclose(table["objective"], [17, np.nan, 20, 20], atol=1e-6)
    assert "mixed-integer QP" in table["message"][1]
    assert values_of(linear) == [0.5, 0.5]
    ax = table.plot_profile()
    assert [line.get_ydata()[-1] for line in ax.lines] == [1.0, 0.5]
    plt.close(ax.figure)


def test_problems_and_solvers_of_one_name_are_told_apart():
    table = mh.compare([two_variables(), two_variables()], [mh.Ipopt(method=m) for m in ("penalty", "scholtes")])
    assert (table["problem"].nunique(), table["solver"].nunique(), len(table)) == (2, 2, 4)


def test_a_square_problem_goes_to_newton_unless_a_setting_is_ipopts():
    solver, m = pyo.SolverFactory("mpcc_hybrid"), two_variables()
    m.total = pyo.Constraint(expr=m.x + 2 * m.y == 1)
    assert solver.solve(m).solver.name == "newton"
    assert solver.solve(m, method="penalty").solver.name.startswith("ipopt")


def with_suffixes():
    m = two_variables(lambda x, y: x + 2 * y, bounds=(0, 5), pair=False)
    m.row = pyo.Constraint(expr=m.x + m.y >= 7)
    for name in ("dual", "rc", "ipopt_zL_out", "ipopt_zU_out"):
        m.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT))
    return m


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("solver", ["ipopt", "highs"])
def test_suffixes_are_loaded_at_once_or_later(solver, later):
    m = with_suffixes()
    results = pyo.SolverFactory("mpcc_hybrid").solve(m, solver=solver, load_solutions=not later, warmstart=True)
    if later:
        assert not len(m.dual)
        m.solutions.load_from(results)
    found = m.dual[m.row], m.rc[m.x], m.rc[m.y], m.ipopt_zL_out[m.x], m.ipopt_zU_out[m.x]
    assert found == pytest.approx((2, -1, 0, 0, -1), abs=1e-6)


def test_suffixes_that_are_asked_for_are_in_the_results():
    m, solver = with_suffixes(), pyo.SolverFactory("mpcc_hybrid")
    m.del_component("dual")
    (row,) = solver.solve(m, suffixes=["dual"], load_solutions=False).solution(0).constraint.values()
    assert row["Dual"] == pytest.approx(2)
    with pytest.raises(ValueError, match="no suffix 'iis'"):
        solver.solve(m, suffixes=["iis"])


@pytest.mark.parametrize(("solver", "word"), [("ipopt", "complementarity"), ("highs", "HiGHS")])
def test_the_log_goes_to_its_file_and_the_timing_to_the_screen(solver, word, tmp_path, capfd):
    m = two_variables(lambda x, y: -x - 2 * y)
    pyo.SolverFactory("mpcc_hybrid").solve(m, solver=solver, logfile=tmp_path / "log", report_timing=True)
    assert word in (tmp_path / "log").read_text()
    assert [line.split()[1] for line in capfd.readouterr().out.splitlines()] == ["seconds"] * 2


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_options_take_either_type_of_number(adapter, capfd):
    solver = pyo.SolverFactory("mpcc_hybrid", adapter=adapter)
    assert solver.solve(bard(), options={"max_cpu_time": 60, "max_iter": 1e3}).result.success
    assert solver.solve(bard(), options_string="max_iter=1.0").result.status is mh.Status.ITERATION_LIMIT
    assert mh.solve(two_variables(lambda x, y: x), mh.Highs(options={"time_limit": 9, "mip_max_nodes": 1e3})).success
    assert capfd.readouterr() == ("", "")


def test_verbose_prints_a_line_for_each_outer_step(capfd):
    mh.solve(bard(), mh.Ipopt(method="scholtes", nodes=0, verbose=True))
    lines = capfd.readouterr().out.splitlines()
    assert (lines[0].split()[:4], lines[-1].split()[0]) == (["scholtes,", "t", "=", "1e+00"], "branch")
    assert len(lines) < 16


def test_ocps_are_compared_on_sqp_and_on_pyomo_solvers():
    model = mh.LinearModel([[0.9]], [[1.0]], [[1.0]], [[0.0]])
    ocp = mh.OCP(model, 5, norm=1, u_bounds=(-1, 1))
    table = mh.compare({"near": ocp, "far": (ocp, {"x0": [9.0]})}, ["sqp", "highs", "appsi_highs"], x0=[2.0])
    assert table["success"].all()
    expected = [ocp.solve([x0]).objective for x0 in (2.0, 9.0)]
    np.testing.assert_allclose(table["objective"], np.repeat(expected, 3), rtol=1e-5)
    assert "OCP only" in mh.compare(bard(), [mh.SQP()])["message"][0]
