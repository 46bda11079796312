"""What `fit` reads from a log, on the simulated plants of the benchmark and on logs made for one point."""

import numpy as np
import pytest
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid.training.arguments import task_of
from mpcc_hybrid.training.data.regression import whole_times
from scripts.data import plant_logs

RNG = np.random.default_rng(0)
STEPS = 50 + 20 * RNG.uniform(-1, 1, 60).repeat(15)
LEVEL = 50 + lfilter([0, 0.005, 0.005], [1, -1.6, 0.64], STEPS - 50) + 0.05 * RNG.normal(size=900)


def findings(u, y, **options):
    return task_of(mh.Dataset(u, y), None, **options).findings


def under_pi(set_points, seed=0):
    rng, x, drift, total, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    for wanted in set_points:
        y = x + drift + 0.02 * rng.normal()
        total += 0.08 * (wanted - y)
        rows.append((u := total + 0.8 * (wanted - y), y))
        x, drift = 0.9 * x + 0.2 * u, 0.98 * drift + 0.05 * rng.normal()
    return np.transpose(rows)


@pytest.mark.parametrize("seed", range(26))
def test_feedback_is_found_where_it_is_and_nowhere_else(seed):
    _, log, data = plant_logs.case(seed)
    found = task_of(data, None).findings
    assert (found.feedback, found.identifiable) == (log in ("PI", "PID", "on/off"), True)


@pytest.mark.parametrize("taps", [[2.0], [1.0, 0.5], [-1.0, 2.0]])
@pytest.mark.parametrize("noise", [0.0, 0.01, 0.5])
@pytest.mark.parametrize("hold", [1, 5])
def test_feedthrough_is_no_feedback(taps, noise, hold):
    u, e = np.random.default_rng(1).normal(size=(2, 500))
    u = u.repeat(hold)[:500]
    assert not findings(u, lfilter(taps, [1, -0.5], u) + noise * e).feedback


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_whose_set_point_never_moves_cannot_identify_the_plant(seed):
    with pytest.warns(UserWarning, match="cannot identify the plant"):
        fit = mh.fit(mh.Dataset(*under_pi(np.zeros(1000), seed)), mh.Process())
    assert (fit.findings.feedback, fit.findings.identifiable) == (True, False)


def test_under_feedback_the_search_learns_the_plant_and_not_the_controller():
    fit = mh.fit(mh.Dataset(*under_pi(np.repeat([0, 1, -1, 0.5, 0], 200))), effort=0.1)
    assert fit.model.gains().gain.item() == pytest.approx(2, rel=0.2)
    assert set(fit.ranking.criterion) == {"prediction"}
    assert not fit.ranking.model.str.contains("feedthrough").any()
    assert "under feedback" in str(fit.findings)


def test_the_user_overrides_what_would_be_found():
    assert findings(STEPS, LEVEL, feedback=True).feedback
    assert not findings(*under_pi(np.repeat([0, 1, 0], 200)), feedback=False).feedback
    assert not findings(np.arange(200) > 20, lfilter([0, 1], [1, -0.9], np.arange(200) > 20), at_rest=False).at_rest


@pytest.mark.filterwarnings("ignore:Too little excitation")
@pytest.mark.parametrize(("before", "dead"), [(1, 0), (10, 6), (10, 60), (100, 60)])
@pytest.mark.parametrize("known", [False, True])
def test_one_step_from_rest_gives_the_gain(before, dead, known):
    u, pole = np.where(np.arange(1200) < before, 0.0, 10.0), np.exp(-1 / 220)
    y = (
        15
        + lfilter([0] * (dead + 1) + [2 * (1 - pole)], [1, -pole], u)
        + 0.2 * np.random.default_rng(0).normal(size=1200)
    )
    fit = mh.fit(mh.Dataset(u, y), mh.Linear(1, delay=dead) if known else mh.Process())
    assert fit.findings.at_rest
    assert fit.model.gains().gain.item() == pytest.approx(2, rel=0.05)


def test_a_short_wait_before_many_moves_does_not_show_a_rest():
    u = np.append(np.zeros(12), STEPS[:600:20].repeat(20))
    assert not findings(u, lfilter([0, 0.01], [1, -0.99], u)).at_rest


def test_a_plant_that_is_still_settling_is_not_at_rest():
    u = np.arange(400) > 60
    assert not findings(u, lfilter([0, 0.02], [1, -0.98], u, zi=[1.0])[0]).at_rest


@pytest.mark.parametrize(("channel", "value"), [(0, -9999), (1, -9999), (0, 1e30), (1, 75.0), (1, LEVEL[333] + 1.5)])
def test_a_wild_sample_reaches_neither_the_parameters_nor_the_scales(channel, value):
    signals = [STEPS.copy(), LEVEL.copy()]
    signals[channel][333] = value
    clean = mh.fit(mh.Dataset(STEPS, LEVEL), mh.Process()).model
    with pytest.warns(UserWarning, match="the first at sample 333"):
        fit = mh.fit(mh.Dataset(*signals), mh.Process())
    assert fit.findings.spikes == {("u1", "y1")[channel]: (333,)}
    for model in (clean, fit.model):
        assert model.gains().gain.item() == pytest.approx(0.25, rel=0.01)
        assert (model.inputs.low, model.outputs.high) == (STEPS.min(), LEVEL.max())


@pytest.mark.parametrize("plant", [([0, 0, 1.0], [1.0]), ([0, 1.0], [1, -0.8])])
@pytest.mark.parametrize("background", [0.0, 0.01])
def test_a_real_pulse_is_no_spike(plant, background):
    u = background * STEPS[:400] / 20 + 10.0 * (np.arange(400) == 150)
    assert findings(u, lfilter(*plant, u - u[0]) + 1e-3 * RNG.normal(size=400)).spikes == {}


@pytest.mark.parametrize("samples", [16_004, 40_000, 40_016, 80_004])
def test_a_thinned_regression_sees_every_phase_of_a_periodic_input_in_each_part_of_the_log(samples):
    times = whole_times(np.zeros((samples, 1)), np.array([[0, samples]]), 3, 1)
    for part in np.array_split(times, 8):
        assert np.bincount(part % 10, minlength=10) / len(part) == pytest.approx(0.1, abs=0.04)
