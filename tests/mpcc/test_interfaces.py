import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from matplotlib import pyplot as plt
from mpcc_models import bard, two_variables, values_of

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
