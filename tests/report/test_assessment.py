"""The figures behind a report against closed forms, and the verdicts that follow from them."""

import numpy as np
import pytest

import mpcc_hybrid as mh
from mpcc_hybrid.report.horizon import HOLD, LINEAR, MODEL
from mpcc_hybrid.report.origin import trained_samples


def lag(pole=0.9, gain=1.0):
    return mh.LinearModel(pole, gain, 1, dt=0.5)


def logged(model, samples=1500, noise=0.02, seed=0, hold=10, spread=1.0):
    rng = np.random.default_rng(seed)
    u = spread * rng.uniform(-1, 1, (samples, len(model.inputs))).repeat(hold, axis=0)[:samples]
    y = model.simulate(u, x0=np.zeros(model.equations.states)).y
    return mh.Dataset(u, y + noise * rng.standard_normal(y.shape), model.dt)


def claims(case):
    return [finding.claim for finding in case.verdict.findings]


KINKED = mh.PWAModel([[[0.5, 1, 0], [0.5, 3, 0]]], [[[0, 0, 0]]])  # x+ = 0.5 x + max(u, 3 u)


@pytest.fixture(scope="module")
def fitted():
    data = logged(lag())
    return mh.fit(data[:1000], mh.Linear(1)), data


def test_gain_and_settling_time_of_a_first_order_lag():
    row = mh.assess(lag(), logged(lag())).steps.to_frame(lag()).iloc[0]
    assert (row["gain up"], row["gain down"]) == pytest.approx((10, 10))
    assert row["settling time"] == 0.5 * np.ceil(np.log(0.05) / np.log(0.9))


def test_a_slow_lag_is_no_integrator():
    np.testing.assert_allclose(mh.assess(lag(0.9997), logged(lag())).steps.gains, 1 / 0.0003, rtol=1e-6)


def test_gains_and_regions_of_a_kink():
    u = np.tile([1.0, 1.0, 1.0, -3.0], 200)  # mean 0, and positive three times in four
    case = mh.assess(KINKED, mh.Dataset(u, KINKED.simulate(u, x0=[0]).y), warmup=4)
    np.testing.assert_allclose(case.steps.gains.ravel(), [6, 2])
    (part,) = case.regions
    np.testing.assert_allclose(part.shares, [0.75, 0.25])
    np.testing.assert_array_equal(part.grid[:, 0] == 0, part.axes[1] > 0)


def test_horizon_errors_against_direct_sums():
    data = logged(KINKED, noise=0.0)
    wrong = mh.PWAModel([[[0.5, 1, 0.1], [0.5, 3, 0.1]]], [[[0, 0, 0]]])
    horizon = mh.assess(wrong, data, warmup=1).horizon
    y, origins = data.y[:, 0], np.arange(len(data) - horizon.steps[-1])
    held = [np.sqrt(np.mean((y[origins + h] - y[origins]) ** 2)) for h in horizon.steps]
    np.testing.assert_allclose(horizon.rmse[HOLD][:, 0], held)
    np.testing.assert_allclose(horizon.rmse[MODEL][:, 0], 0.2 * (1 - 0.5**horizon.steps))
    assert horizon.rmse[LINEAR][-1, 0] > 0.2


def test_residuals_point_at_the_lag_that_is_missed():
    rng = np.random.default_rng(0)
    u = rng.normal(size=3000)
    y = np.roll(u, 1) + 0.5 * np.roll(u, 4) + 0.5 * rng.normal(size=3000)
    case = mh.assess(mh.PWAModel([[[0, 1, 0]]], [[[0, 0, 0]]]), mh.Dataset(u, y))
    found = case.residuals.inputs[:, 0, 0]
    assert found[4] == pytest.approx(np.sqrt(0.5), abs=0.03)
    assert np.abs(np.delete(found, 4)).max() < 1.5 * case.residuals.input_band[0, 0] < 0.08
    assert "Some of an input's effect is missed" in claims(case)


@pytest.mark.parametrize(
    ("model", "data", "grade", "claim"),
    [
        (lag(), logged(lag()), "good", "It predicts well over a controller's horizon"),
        (lag(gain=0.7), logged(lag()), "caution", "A gain is wrong"),
        (lag(gain=-1), logged(lag()), "poor", "A gain is wrong"),
        (lag(1.05), logged(lag()), "poor", "It diverges in simulation"),
        (lag(2.5), logged(lag()), "poor", "It diverges in simulation"),
        (lag(), logged(lag(), noise=9), "caution", "It predicts little of 'y1'"),
        (lag(), logged(lag(), 60), "caution", "The test is short"),
        (lag(1), logged(lag(1)), "good", "A step response does not settle"),
        (lag(), mh.Dataset(np.ones(300), np.full(300, 10.0), 0.5), "caution", "Not every output could be tested"),
    ],
    ids=range(9),
)
@pytest.mark.filterwarnings("error")
def test_verdicts(model, data, grade, claim):
    case = mh.assess(model, data)
    assert case.verdict.grade == grade
    assert claim in claims(case)


@pytest.mark.parametrize(("gain", "late"), [(1.0, 0), (1.6, 0), (0.6, 0), (1.0, 1)])
def test_the_error_of_the_gain_and_of_the_dead_time_is_measured(gain, late):
    data = logged(lag(gain=gain))
    found = mh.assess(lag(), mh.Dataset(data.u, np.roll(data.y, late), 0.5)).mismatch
    assert (found.gain[0], found.delay[0]) == pytest.approx((gain, late), abs=0.03)


@pytest.mark.parametrize(("size", "ruled_out"), [(1.0, True), (0.003, False)], ids=["strong test", "weak test"])
def test_a_weak_test_leaves_room_for_a_plant_that_the_controller_would_lose(size, ruled_out):
    case = mh.assess(lag(), logged(lag(), spread=size, noise=0.2))
    assert ("The dynamics are uncertain" not in claims(case)) == ruled_out


@pytest.mark.parametrize("pole", [0.1, 0.9])
def test_the_model_error_tells_whether_a_missing_lag_makes_the_loop_unstable(pole):
    """The plant has two more lags than the model. The oracle is the closed loop itself."""
    plant, model = (
        mh.LinearModel([[a, 0, 0], [1 - a, a, 0], [0, 1, 0.98]], [[1 - a], [0], [0]], [[0, 0, 1]], dt=0.5)
        for a in (pole, 0.0)
    )
    case = mh.assess(model, logged(plant))
    run = mh.closed_loop(mh.MPC(case.ocp, u_prev=0), plant, reference=1.0, steps=600, x0=np.zeros(3))
    unstable = np.ptp(run.y[-200:]) > 0.01
    assert (case.distance_to_instability[0, 0] < 3) == unstable == (pole > 0.5)


def under_pi(pole, seed, moves=1.0):
    rng, x, total, load, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    for wanted in moves * rng.choice([-1.0, 0.0, 1.0], 15).repeat(100):
        y, load = x + 0.01 * rng.normal(), 0.99 * load + 0.02 * rng.normal()
        total += 0.1 * (wanted - y)
        rows.append((total + 2 * (wanted - y), y))
        x = pole * x + 0.1 * (rows[-1][0] + load)
    return mh.Dataset(*np.transpose(rows))


@pytest.mark.parametrize("pole", [1.0, 1.04], ids=["integrating", "unstable"])
def test_the_right_model_of_a_plant_that_drifts_away_in_a_free_run_is_good(pole, tmp_path):
    fit = mh.fit(under_pi(pole, 0), mh.Process())
    case = mh.write_report(fit, under_pi(pole, 1), tmp_path / "r.html")
    assert (case.verdict.grade, case.score.bfr < 0.5) == ("good", True)
    assert np.abs(case.poles[0]).max() == pytest.approx(pole, abs=0.01)
    frequencies, responses = case.frequency_responses
    fast = frequencies > 0.1
    np.testing.assert_allclose(responses[0, fast, 0, 0], 0.1 / (np.exp(1j * frequencies[fast]) - pole), rtol=0.15)


@pytest.mark.filterwarnings("ignore:This log cannot")
def test_a_log_without_set_point_changes_is_no_ground_for_a_controller():
    verdict = mh.assess(mh.fit(under_pi(0.95, 0, 0.0), mh.Process()), under_pi(0.95, 1, 0.0)).verdict
    assert (verdict.grade, "design_experiment" in verdict.findings[0].evidence) == ("poor", True)


def test_training_data_are_recognised(fitted):
    fit, data = fitted
    assert [trained_samples(fit.model, part) for part in (data, data[:1000], data[1000:])] == [1000, 1000, 0]
    for case in (mh.assess(fit.model, data[:1000]), mh.assess(fit, data[300:1200])):
        assert "not been tested on new data" in case.verdict.headline
    whole = mh.assess(fit.model, data)
    assert (len(whole.train), len(whole.data), whole.verdict.grade) == (1000, 500, "good")


def test_a_weak_experiment_is_named(fitted):
    step = mh.Dataset(np.repeat([0.0, 1.0], 100), np.arange(200.0), 0.5)
    verdict = mh.assess(fitted[0].model, logged(lag(), seed=3), train=step).verdict
    assert verdict.grade == "caution"
    assert "'u1' crosses its range only once" in verdict.findings[0].evidence


def test_the_share_outside_the_training_range(fitted):
    wide = logged(lag(), 4000, seed=1, hold=1, spread=2.0)
    case = mh.assess(fitted[0], wide)
    assert case.ranges["outside"]["u1"] == pytest.approx(0.48, abs=0.03)
    assert "The test goes beyond the training range" in claims(case)


def test_refusals():
    with pytest.raises(ValueError, match="Too few samples"):
        mh.assess(lag(), logged(lag(), 6))
    with pytest.raises(ValueError, match="sample time"):
        mh.assess(KINKED, logged(lag()))
    with pytest.raises(TypeError, match="Expected a model"):
        mh.assess(mh.PWA(), logged(lag()))
