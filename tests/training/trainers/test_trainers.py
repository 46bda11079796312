"""Every trainer with every family, and what the penalties do to a model."""

from dataclasses import replace

import families
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.training.objective.groups import groups_of, without_zero_groups

pytestmark = pytest.mark.filterwarnings("ignore:Too little excitation")
TRAINERS = {
    "line search": mh.GaussNewton(15),
    "Levenberg-Marquardt": mh.LevenbergMarquardt(15),
    "NAILS": mh.ADMM(mh.GaussNewton(), iterations=15),
    "NAILM": mh.ADMM(iterations=15),
    "L-BFGS-B": mh.LBFGS(60),
    "Adam": mh.Adam(100),
    "AMSGrad, then L-BFGS-B": [mh.Adam(20, amsgrad=True), mh.LBFGS(40)],
    "EKF": mh.EKF(8, prior=1.0),
}
ONE_WINDOW = {"window": 10_000, "holdout": 0}


def gains(x, u, p):
    return x, p.a * u[0] + p.b * u[1] + p.c * u[2]


def regression():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(200, 3))
    return mh.Dataset(u, u @ [1.0, -0.5, 0.02] + 0.1 * rng.normal(size=200))


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("name", families.NAMES)
def test_every_trainer_mends_a_disturbed_model_of_every_family(name, trainer):
    plant = families.model(name)
    data = families.data(plant, 150)
    start = replace(plant, theta=plant.theta * np.random.default_rng(0).choice([0.9, 1.05], len(plant.theta)))
    penalty = [mh.L2(1e-9), mh.L1(1e-7 if "NAIL" in trainer else 0)]
    fit = mh.fit(data, start, trainer=TRAINERS[trainer], penalty=penalty, **ONE_WINDOW)
    assert fit.score.rmse < 0.5 * mh.evaluate(start, data).rmse


@pytest.mark.parametrize(
    ("trainer", "tolerance"),
    [
        (mh.LevenbergMarquardt(), 1e-4),
        (mh.GaussNewton(), 1e-4),
        (mh.LBFGS(), 1e-4),
        (mh.Adam(), 1e-2),
        (mh.EKF(), 2e-2),
    ],
)
def test_lasso_with_a_bound_reaches_the_known_optimum(trainer, tolerance):
    data = regression()

    def objective(theta):
        return np.mean((data.u @ theta - data.y[:, 0]) ** 2) / data.y.var() + 0.1 * np.abs(theta).sum()

    expected = minimize(objective, np.zeros(3), method="Powell", bounds=[(-9, 0.8), (-9, 9), (-9, 9)], tol=1e-12).x
    family = mh.GreyBox(gains, 1, 3, dict.fromkeys("abc", 0.3))
    penalty = [mh.L1(0.1), mh.Bounds(upper=0.8, on="a")]
    theta = mh.fit(data, family, penalty=penalty, trainer=trainer, starts=1, **ONE_WINDOW).model.theta
    np.testing.assert_allclose(theta, expected, atol=tolerance)
    assert theta[0] <= 0.8
    assert theta[2] == 0


@pytest.mark.parametrize("trainer", [mh.LevenbergMarquardt(30), mh.LBFGS(100), mh.Adam(100), mh.EKF(3)])
def test_a_stable_linear_model_stays_stable_on_an_unstable_plant(trainer):
    u = np.random.default_rng(0).normal(size=200)
    model = mh.fit(mh.Dataset(u, lfilter([0, 1], [1, -1.01], u)), mh.Linear(2, stable=True), trainer=trainer).model
    assert 0.9 < np.abs(np.linalg.eigvals(model.parameters["A"])).max() < 1


def test_huber_ignores_outliers():
    plant = families.model("linear")
    clean = families.data(plant, 400)
    y = clean.y.copy()
    y[np.arange(400) % 100 > 93] += 10 * y.std()  # too long for spikes
    errors = [
        mh.evaluate(mh.fit(plant.dataset(clean.u, y), mh.Linear(2), loss=loss, noise=False).model, clean).rmse
        for loss in (mh.Huber(0.02), None)
    ]
    assert errors[0] < 0.15 * errors[1]


@pytest.mark.parametrize("family", [mh.Linear(1), mh.NARX(2, 4, 2), mh.PWA(2, 2, 4)])
def test_cross_entropy_gives_probabilities(family, tmp_path):
    u = np.random.default_rng(0).normal(size=900)
    train, test = mh.Dataset(u, lfilter([0, 1], [1, -0.5], u) > 0.3).split(0.6)
    mh.fit(train, family, loss=mh.CrossEntropy(), effort=0.1).model.save(tmp_path / "model.json")
    score = mh.evaluate(mh.load(tmp_path / "model.json"), test)
    assert 0 <= score.predicted.min() <= score.predicted.max() <= 1
    assert np.mean((score.predicted > 0.5) == score.measured) > 0.93


@pytest.mark.parametrize("trainer", [(), mh.LBFGS(600)])
def test_group_lasso_removes_idle_states_and_inputs(trainer, tmp_path):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(600, 3))
    data = mh.Dataset(u, lfilter([0, 1, 0.5], [1, -1.2, 0.7], u[:, 1]) + 0.05 * rng.normal(size=600))
    penalty = [mh.GroupLasso(2e-3, "states"), mh.GroupLasso(2e-3, "inputs")]
    mh.fit(data, mh.Linear(4), penalty=penalty, trainer=trainer, starts=1).model.save(tmp_path / "model.json")
    model = mh.load(tmp_path / "model.json")
    assert (model.family.states, model.input_names, model.ignored) == (2, ("u2",), ("u1", "u3"))
    assert mh.evaluate(model, data).bfr > 0.95
    assert mh.evaluate(mh.fit(data, model, effort=0.1).model, data).bfr > 0.95


def test_group_lasso_removes_pieces():
    u = np.random.default_rng(0).uniform(-2, 2, 500)
    data = mh.Dataset(u, np.roll(np.maximum(u, 0), 1))[1:]
    start = mh.PWAModel(*np.random.default_rng(1).normal(0, 0.3, (2, 1, 6, 3)))
    sizes = []
    for weight in (0, 1e-3):
        fit = mh.fit(data, start, penalty=[mh.GroupLasso(weight, "pieces"), mh.L2(1e-9)])
        assert fit.score.bfr > 0.98
        sizes.append(np.sum(fit.model.family.piece_counts(1)))
    assert sizes[1] <= 4 < sizes[0]


@pytest.mark.parametrize("kind", ["states", "inputs"])
@pytest.mark.parametrize("name", sorted(set(families.NAMES) - {"greybox", "process"}))
def test_removing_a_zero_group_leaves_the_same_function(name, kind):
    model = families.model(name, 2, name != "linear-delay")
    if kind == "states" and model.equations.lagged:
        with pytest.raises(ValueError, match="no states"):
            groups_of(model.equations, kind)
        return
    if name == "rnn":
        equations = equations_of(replace(model.family, encoder=2), 2, 2)
        model = replace(model, family=equations.family, theta=np.resize(model.theta, equations.parameters))
    theta = model.theta.copy()
    theta[groups_of(model.equations, kind)[0]] = 0
    zeroed, data = replace(model, theta=theta), families.data(families.model("linear", 2), 130)
    smaller = without_zero_groups(zeroed, kind)
    assert len(smaller.theta) < len(theta)
    np.testing.assert_allclose(*(mh.evaluate(m, data, warmup=100).predicted for m in (smaller, zeroed)), atol=1e-4)


@pytest.mark.parametrize("trainer", [(), mh.LBFGS(300), mh.EKF(10, prior=10.0)])
def test_an_encoder_learns_the_state(trainer):
    u = np.random.default_rng(0).normal(size=1500)
    train, test = mh.Dataset(u, lfilter([0, 1], [1, -0.9], u)).split(0.8)
    model = mh.fit(train, mh.Linear(1, encoder=2), trainer=trainer, window=20, starts=1, effort=0.3).model
    assert model.history_needed == 2
    scores = [mh.evaluate(model, test[first : first + 12], warmup=2).rmse for first in range(0, 280, 20)]
    assert np.mean(scores) < 0.1 * test.y.std()


def test_a_frozen_linear_part_is_the_fitted_linear_model():
    data = families.data(families.model("rnn"), 300)
    models = [mh.fit(data, mh.RNN(2, n, freeze_linear=True), starts=1, effort=0.05).model for n in (2, 3)]
    np.testing.assert_array_equal(*(model.parameters["A"] for model in models))
    assert mh.evaluate(models[1], data).rmse < mh.fit(data, mh.Linear(2)).score.rmse


def test_the_online_filter_is_recursive_least_squares_on_a_regression():
    data = regression()
    online = mh.OnlineEKF(mh.GreyBox(gains, 1, 3, dict.fromkeys("abc", 0.5)).model(), prior=0.1, drift=1e-300)
    predictions = [online.update(u, y) for u, y in zip(data.u, data.y, strict=True)]
    expected = np.linalg.solve(2 * data.u.T @ data.u + 10 * np.eye(3), 2 * data.u.T @ data.y[:, 0] + 10 * 0.5)
    np.testing.assert_allclose(online.model.theta, expected, rtol=1e-9)
    assert predictions[0] == pytest.approx(0.5 * data.u[0].sum())


@pytest.mark.parametrize("name", families.NAMES)
def test_the_online_filter_follows_a_plant_that_has_changed(name):
    model = families.model(name)
    data = families.data(replace(model, theta=0.85 * model.theta), 1500, noise=0.01)
    y = data.y.copy()
    y[100:110] = np.nan
    online = mh.OnlineEKF(model, drift=1e-4)
    assert online.run(model.dataset(data.u, y)).shape == y.shape
    assert mh.evaluate(online.model, data).rmse < 0.5 * mh.evaluate(model, data).rmse


def test_the_online_filter_refuses_bad_samples_and_keeps_its_estimate():
    online = mh.OnlineEKF(families.model("polynomial"))
    state = online.state
    with pytest.raises(ValueError, match="'u1' holds NaN"):
        online.update(np.nan, 1.0)
    with pytest.raises(FloatingPointError, match="diverged"):
        online.update(1e200, 1.0)
    np.testing.assert_array_equal(online.state, state)
