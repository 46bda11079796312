from itertools import product

import families
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import mpcc_hybrid as mh
from mpcc_hybrid.models.by_hand import pieces_of
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import read_problem
from mpcc_hybrid.training.arguments import task_of
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.pwa.pieces import functions_of, regression_table
from mpcc_hybrid.training.pwa.qp_layer import fit_lc

HINGE = mh.PWA(pieces=(2, 1), output_lags=1, input_lags=1)


def hinge_data(samples, noise=0.0):
    """Of x+ = 0.5 x + max(u, 3 u) + 10."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, samples)
    y = mh.PWAModel([[[0.5, 1, 10], [0.5, 3, 10]]], [[[0, 0, 0]]]).simulate(u, x0=[20]).y
    return mh.Dataset(u, y + rng.normal(0, noise, y.shape), dt=1.0)


def start_of(problem):
    read = read_problem(problem.pyomo)
    return Instance(Functions(read)).point(read.variable_values())


@pytest.mark.parametrize("feedthrough", [False, True])
def test_problem_15_has_the_objective_of_the_fast_one_step_trainer(feedthrough):
    model = families.model("pwa", 2, feedthrough)
    data = families.data(model, 40, noise=0.1)
    data = model.dataset([data.u[:15], data.u[15:]], [data.y[:15], data.y[15:]])
    problem, samples = mh.training_problem(data, model, penalty=mh.L2(0.01)), task_of(data, model).samples
    tables = [regression_table(samples, model.family.lags, samples.y, target, 99) for target in samples.y.T]
    fast = sum(f.error(table) for f, table in zip(functions_of(model), tables, strict=True))
    point = start_of(problem)
    assert point.feasible
    assert point.f == pytest.approx(fast + 0.01 * model.theta @ model.theta, rel=1e-10)
    np.testing.assert_allclose([pyo.value(e) for e in problem.pyomo.alpha.values()], pieces_of(model)[0].ravel())


@pytest.mark.parametrize("name", [name for name in families.NAMES if name != "pwa"])
def test_the_uncondensed_problem_has_the_objective_of_the_free_run(name):
    model = families.model(name)
    data, loss, penalty = families.data(model, 20, noise=0.1), mh.Huber(0.05), (mh.L2(0.01, states=0.1), mh.L1(1e-3))
    task, variables = task_of(data, model, loss, penalty, holdout=0.0), Variables.of(model.equations, model.theta)
    samples = task.samples_for(model.equations)
    record = samples.record(model.equations, 20, np.inf, task.loss_address)
    objective = Objective(variables, record, regulariser_of(penalty, variables))
    z = objective.pack(model.theta, samples.initial_states(model.equations, model.theta, record))
    point = start_of(mh.training_problem(data, model, loss=loss, penalty=penalty))
    assert point.feasible
    assert point.f == pytest.approx(objective.value(z), rel=1e-8)


def test_a_users_constraint_holds_in_the_model_that_comes_back():
    problem = mh.training_problem(hinge_data(60, 0.01), HINGE)
    m = problem.pyomo
    m.gain = pyo.Constraint(range(2), rule=lambda m, k: m.alpha[0, k, 1] - m.beta[0, 0, 1] <= 2.5)
    assert problem.solve().success
    alpha, beta = pieces_of(problem.model())
    assert (alpha - beta)[0, :, 1].max() == pytest.approx(2.5, abs=1e-5)


def test_a_failed_solve_gives_no_model_until_one_succeeds():
    problem = mh.training_problem(hinge_data(20, 0.01), HINGE)
    m = problem.pyomo
    m.gain = pyo.Constraint(expr=m.alpha[0, 0, 1] ** 2 <= -1)
    assert not problem.solve().feasible
    with pytest.raises(RuntimeError, match="gain"):
        problem.model()
    m.gain.set_value(m.alpha[0, 0, 1] == 0.25)
    assert problem.solve().success
    assert pieces_of(problem.model())[0][0, 0, 1] == pytest.approx(0.25)


def test_a_linear_model_takes_a_constraint_on_its_pole():
    u = np.random.default_rng(0).normal(size=60)
    data = mh.Dataset(u, mh.LinearModel([[0.9]], [[1]], [[1]], [[0]]).simulate(u, x0=[0]).y, dt=1.0)
    problem = mh.training_problem(data, mh.Linear(states=1))
    problem.pyomo.fast = pyo.Constraint(expr=problem.parameters["A"][0, 0] <= 0.8)
    assert problem.solve().success
    assert problem.model().parameters["A"][0, 0] == pytest.approx(0.8, abs=1e-6)


def test_fit_on_ipopt_recovers_the_plant():
    data = hinge_data(60)
    fit = mh.fit(data, HINGE, solver="ipopt")
    assert fit.solution.success
    assert fit.score.bfr > 0.9999


def test_fit_on_highs_reaches_the_best_assignment_of_samples_to_pieces():
    data = hinge_data(10, 0.3)
    fit = mh.fit(data, HINGE, solver="highs", penalty=mh.Bounds(-4, 4))
    y, u = ((signal - signal.mean()) / signal.std() for signal in (data.y[:, 0], data.u[:, 0]))
    z, eye, best = np.column_stack([y[:-1], u[:-1], np.ones(9)]), np.eye(9), np.inf
    for choice in product([0, 1], repeat=8):
        on = np.array([0, *choice])[:, None]
        predicted, lead = np.hstack([(1 - on) * z, on * z, -z]), (2 * on - 1) * np.hstack([z, -z, 0 * z])
        rows = np.block([[predicted, -eye], [-predicted, -eye], [lead, 0 * eye]])
        limits = [(-4, 4)] * 9 + [(0, None)] * 9
        best = min(best, linprog(np.repeat([0, 1 / 9], 9), rows, np.r_[y[1:], -y[1:], np.zeros(9)], bounds=limits).fun)
    assert (fit.solution.proof, fit.solution.objective) == (mh.Proof.GLOBAL_OPTIMUM, pytest.approx(best, abs=1e-6))


def test_what_a_solver_cannot_take_is_refused():
    data = hinge_data(30)
    with pytest.raises(ValueError, match="HiGHS fits a PWA"):
        mh.fit(data, mh.Linear(states=1), solver="highs")
    with pytest.raises(ValueError, match="L2"):
        mh.fit(data, HINGE, solver="highs", penalty=mh.L2(0.1))
    with pytest.raises(ValueError, match="GroupLasso"):
        mh.training_problem(data, HINGE, penalty=mh.GroupLasso(0.1, "pieces"))


def test_the_qp_layer_fit_finds_a_kink():
    data = hinge_data(150)
    model = fit_lc(data[:100], pairs=1, starts=2, iterations=150)
    np.testing.assert_allclose(model.simulate(data.u[100:], history=data[:100]).y, data.y[100:], atol=0.02)
    with pytest.raises(ValueError, match="Too few samples"):
        fit_lc(data[:5])
