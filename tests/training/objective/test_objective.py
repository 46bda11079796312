"""The objective and its derivatives, against plain simulation and finite differences."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import families
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import huber

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.models.kernels.derivatives import jacobian_of
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.sweeps import SQUARED, Record
from mpcc_hybrid.models.state import StateFit
from mpcc_hybrid.models.wrappers.predictor import predictor_equations, predictor_inputs
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.objective.losses import compiled_loss
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import regulariser_of
from mpcc_hybrid.training.objective.regulariser import Regulariser
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.objective.warmed_up import WarmedUp

SPANS = np.array([[4, 20], [25, 100]])
WEIGHT = np.array([1.0, 2.0])
MORE = {
    "encoder": mh.RNN(2, 2, encoder=2, delay=1),
    "frozen": mh.RNN(2, 2, freeze_linear=True),
    "binary": mh.Linear(2, binary=True),
}


def problem(name, loss=None, penalties=()):
    """An objective on two windows with a missing stretch, and a point."""
    rng = np.random.default_rng(0)
    if name in MORE:
        equations = equations_of(MORE[name], 2, 2)
        theta = rng.normal(0, 0.3, equations.parameters)
    else:
        model = families.model(name, 2, name != "linear-delay")
        equations, theta = model.equations, model.theta.copy()
    u, y = rng.uniform(-1, 1, (100, 2)), rng.uniform(0, 1, (100, 2))
    y[10:13, 0] = y[30, :] = np.nan
    variables = Variables.of(equations, theta)
    code = loss and compiled_loss(loss)
    record = Record(u, y, np.ones(2) if name == "binary" else WEIGHT, SPANS, code.address if code else SQUARED)
    objective = Objective(variables, record, regulariser_of(penalties, variables))
    objective.code = code  # its address holds while it lives
    return objective, objective.pack(theta, rng.normal(0, 0.3, (2, equations.states)))


def pairs(objective, z):
    """The measured and predicted outputs as the loss sees them."""
    (theta, x0), (u, y, weight, *_) = objective.unpack(z), objective.record
    predicted = np.vstack([run(objective.equations, theta, x, u[a:b])[1] for x, (a, b) in zip(x0, SPANS, strict=True)])
    measured = np.vstack([y[a:b] for a, b in SPANS])
    return (weight * measured)[~np.isnan(measured)], (weight * predicted)[~np.isnan(measured)]


def differences(function, z):
    return np.array([(function(z + step) - function(z - step)) / 2e-7 for step in 1e-7 * np.eye(len(z))]).T


@pytest.mark.parametrize("name", [*families.NAMES, *MORE])
def test_value_gradient_and_gauss_newton_step(name):
    objective, z = problem(name)

    def residuals(z):
        return np.subtract(*pairs(objective, z)) / np.sqrt(90)

    r, J = residuals(z), differences(residuals, z)
    value, gradient = objective.gradient(z)
    assert [value, objective.value(z)] == pytest.approx([r @ r] * 2)
    model, H = objective.quadratic(z), 2 * J.T @ J
    for found in (gradient, model.gradient):
        np.testing.assert_allclose(found, 2 * J.T @ r, rtol=1e-5, atol=1e-6)
    free = np.arange(len(z)) != 1
    step = model.step(0.5, free[: objective.count])
    expected = -np.linalg.solve((H + 0.5 * np.eye(len(z)))[np.ix_(free, free)], gradient[free])
    np.testing.assert_allclose(step, np.insert(expected, 1, 0), rtol=1e-4, atol=1e-5)
    assert model.change(step) == pytest.approx(gradient @ step + step @ H @ step / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "loss", "formula"),
    [
        ("rnn", mh.Squared(), lambda y, p: (p - y) ** 2),
        ("rnn", mh.Huber(0.5), lambda y, p: 2 * huber(0.5, p - y)),
        ("rnn", mh.CustomLoss(lambda y, p: np.log(np.cosh(p - y))), lambda y, p: np.log(np.cosh(p - y))),
        ("binary", mh.CrossEntropy(1e-3), lambda y, p: -y * np.log(1e-3 + p) - (1 - y) * np.log(1.001 - p)),
    ],
)
def test_losses_and_penalties_are_what_they_state(name, loss, formula):
    custom = mh.CustomPenalty(lambda p: np.sum(np.sin(p["A"] @ p["B"])))
    smooth = [mh.L2(0.1, on="B", states=0.2), custom]
    objective, z = problem(name, loss, [*smooth, mh.L1(0.3, on=["C", "A*"]), mh.GroupLasso(0.4, "inputs")])
    theta, x0 = objective.unpack(z)
    p = objective.equations.unpack(theta)
    columns = [p[key][:, -2:] for key in ("B", "D", "f_W1", "h_W1") if key in p]
    expected = formula(*pairs(objective, z)).sum() / 90 + 0.1 * np.sum(p["B"] ** 2) + 0.2 * np.sum(x0**2)
    expected += np.sin(p["A"] @ p["B"]).sum() + 0.3 * (np.abs(p["A"]).sum() + np.abs(p["C"]).sum())
    assert objective.value(z) == pytest.approx(expected + 0.4 * np.linalg.norm(np.vstack(columns), axis=0).sum())
    np.testing.assert_allclose(objective.quadratic(z).gradient, differences(objective.value, z), atol=1e-6)
    objective = objective.under(regulariser_of(smooth, objective.variables))
    np.testing.assert_allclose(objective.gradient(z)[1], differences(objective.value, z), atol=1e-6)


def test_a_run_that_diverges_costs_infinity():
    objective, z = problem("polynomial")
    assert objective.value(100 * z) == objective.gradient(100 * z)[0] == np.inf


@given(seed=st.integers(0, 1000))
def test_the_proximal_point_of_overlapping_groups_is_a_minimum(seed):
    t = np.random.default_rng(seed).normal(size=5)
    groups = ((0.7, np.array([0, 1, 2])), (0.7, np.array([2, 3])))
    regulariser = replace(Regulariser.none(5), l1=np.full(5, 0.2), groups=groups)

    def cost(v):
        return regulariser.sparse_value(v) + np.sum((v - t) ** 2) / 2

    assert cost(regulariser.shrunk(t, 1.0)) <= minimize(cost, t, method="Powell").fun + 1e-4


@given(lengths=st.lists(st.integers(1, 90), min_size=1, max_size=5), window=st.integers(2, 60), seed=st.integers(0, 99))
def test_no_window_or_lag_crosses_a_join_or_starts_on_a_gap(lengths, window, seed):
    ends = np.cumsum([0, *lengths])
    runs, owner = np.column_stack([ends[:-1], ends[1:]]), np.repeat(range(len(lengths)), lengths)
    y = np.where(np.random.default_rng(seed).random((ends[-1], 1)) < 0.2, np.nan, 1.0)
    equations = equations_of(mh.NARX(2, 2, delay=2), 1, 1)
    for first, end in windows.usable(windows.cut(runs, window), y, windows.startable(equations, y, runs)):
        assert first >= 3
        assert owner[first - 3] == owner[end - 1]
        assert not np.isnan(y[first - 1 : first + 1]).any()
    for first, end in windows.held_out_blocks(runs, 0.2):
        assert first >= 1
        assert owner[first - 1] == owner[end - 1]


def test_threads_that_compile_at_once_share_one_piece_of_code():
    with ThreadPoolExecutor(4) as pool:
        equations = equations_of(mh.RNN(1, 7), 1, 1)
        assert len({code.rows.address for code in pool.map(jacobian_of, [equations] * 4, [(0, 1)] * 4)}) == 1


def test_a_jacobian_too_large_to_use_is_refused_with_the_limit():
    with pytest.raises(ValueError, match="5,000"):
        jacobian_of(equations_of(mh.RNN(1, (70, 70)), 1, 1), tuple(range(6000)))


@pytest.mark.parametrize("periods", range(2, 13))
def test_held_out_blocks_do_not_keep_step_with_a_periodic_experiment(periods):
    seen = np.ones(27_720, dtype=bool)
    for first, end in windows.held_out_blocks(np.array([[0, len(seen)]]), 0.2):
        seen[first:end] = False
    assert seen.mean() == pytest.approx(0.8, abs=1e-3)
    assert seen.reshape(periods, -1).any(axis=0).mean() > (0.95 if periods == 2 else 0.999)


@pytest.mark.parametrize("name", ["rnn", "pwa", "greybox", "process"])
def test_the_derivatives_of_a_predictor_with_windows_at_rest(name):
    plain, _ = problem(name)
    equations, record, rng = predictor_equations(plain.equations, WEIGHT), plain.record, np.random.default_rng(1)
    theta = np.append(plain.variables.theta, rng.uniform(0, 0.2, equations.parameters - plain.count))
    record, variables = record._replace(u=predictor_inputs(record.u, record.y)), Variables.of(equations, theta)
    rests = record._replace(spans=np.array([[50, 60], [60, 60]]))
    objective = Objective(variables, record, regulariser_of([], variables), rests)
    z = objective.pack(theta, rng.normal(0, 0.3, (2, equations.states)))
    for found in (objective.quadratic(z).gradient, objective.gradient(z)[1]):
        np.testing.assert_allclose(found, differences(objective.value, z), rtol=1e-4, atol=1e-5)


def test_initial_states_from_warm_ups_ignore_what_follows_them():
    plant = mh.LinearModel([[0.9, 0.3], [0, 0.7]], [[0], [1]], [[1, 0]])
    u = np.random.default_rng(0).normal(size=(400, 1))
    y = plant.simulate(u, x0=[3, -1]).y
    y[50:250] += 1  # which a free initial state would try to absorb
    record = Record(u, y, np.ones(1), np.array([[0, 250], [260, 400]]), SQUARED)
    variables = Variables.of(plant.equations, plant.theta)
    prior = StateFit(plant.equations, plant.theta, None, np.ones(1)).prior()
    objective = WarmedUp(Objective(variables, record, Regulariser.none(len(variables))), prior, np.zeros((2, 2)))
    z = objective.pack(plant.theta, np.zeros((2, 2)))
    assert objective.unpack(z)[1][0] == pytest.approx([3, -1])
    assert objective.value(z) == pytest.approx(200 / 390)
    slopes = [(objective.value(z + step) - objective.value(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    for found in (objective.quadratic(z).gradient, objective.gradient(z)[1]):
        np.testing.assert_allclose(found, slopes, rtol=1e-4, atol=1e-5)
