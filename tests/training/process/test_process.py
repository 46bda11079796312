"""`Process`, against transfer functions that SciPy samples."""

import numpy as np
import pytest
from scipy.signal import cont2discrete, lfilter

import mpcc_hybrid as mh
from scripts.data import plant_logs

DT = 0.5
U = np.random.default_rng(0).uniform(-1, 1, 40).repeat(25)


def response(above, below, dead, u=U):
    """Sampled ten times as finely, so that the dead time need be no whole sample."""
    b, a, _ = cont2discrete((above, below), DT / 10)
    return lfilter(np.append(np.zeros(round(10 * dead / DT)), b), a, u.repeat(10))[::10]


@pytest.mark.parametrize(
    ("above", "below", "dead", "expected"),
    [
        ([3], [4, 1], 1.2, {"gain": 3, "lag": 4}),
        ([-2], [12, 8, 1], 3.0, {"gain": -2, "lag": 6, "second lag": 2}),
        ([-6, 2], [12, 8, 1], 1.0, {"gain": 2, "lag": 6, "second lag": 2, "zero": -3}),
        ([1], [4, 1.2, 1], 0.5, {"gain": 1, "natural lag": 2, "damping": 0.3}),
        ([0.1], [1, 0], 2.0, {"slope": 0.1}),
        ([0.1], [3, 1, 0], 1.5, {"slope": 0.1, "lag": 3}),
    ],
)
def test_it_finds_each_form_in_the_units_of_the_log(above, below, dead, expected):
    y = response(above, below, dead)
    y += 3e-3 * y.std() * np.random.default_rng(1).normal(size=len(y))
    model = mh.fit(mh.Dataset(40 + U, 7 + y, DT), mh.Process()).model
    found = {name.partition(": ")[2]: value for name, value in model.estimates().value.items()}
    assert found.pop("dead time") == pytest.approx(dead, abs=0.1)
    assert found == pytest.approx(expected, rel=0.04)
    assert model.gains().integrates.item() == ("slope" in expected)
    assert model.gains().gain.item() == pytest.approx(next(iter(expected.values())), rel=0.01)


def test_each_pair_has_its_own_dead_time_and_idle_pairs_are_dropped():
    rng = np.random.default_rng(2)
    u = np.column_stack([U, np.roll(U[::-1], 11)])
    top = response([12.8], [8, 1], 0.5, u[:, 0]) + response([-18.9], [10, 1], 6.0, u[:, 1])
    y = np.column_stack([top, response([-19.4], [7, 1], 1.5, u[:, 1])]) + 0.05 * rng.normal(size=(1000, 2))
    model = mh.fit(
        mh.Dataset(u, y, DT, input_names=["reflux", "steam"], output_names=["top", "bottom"]), mh.Process()
    ).model
    assert [pair[:2] for pair in model.family.pairs] == [(0, 0), (0, 1), (1, 1)]
    assert model.estimates().value.filter(like="dead time").tolist() == pytest.approx([0.5, 6, 1.5], abs=0.05)
    assert model.gains().gain.tolist() == pytest.approx([12.8, -18.9, 0, -19.4], rel=0.01)
    assert "top / steam = -18.9 exp(-6 s) / (10 s + 1)" in str(model)


def test_settings_that_are_given_are_kept():
    data = mh.Dataset(U, response([-6, 2], [12, 8, 1], 1.0), DT)
    for family, form in {
        mh.Process(1): (1, False, False),
        mh.Process(zero=True): (2, True, False),
        mh.Process(1, integrator=True, zero=True): (1, True, True),
    }.items():
        (pair,) = mh.fit(data, family).model.family.pairs
        assert (pair.lags, pair.zero, pair.integrates) == form
    assert not mh.fit(data, mh.Process(zero=False)).model.family.pairs[0].zero
    assert mh.fit(data, mh.Process(delay=7)).model.family.pairs[0].delay == 7


@pytest.mark.parametrize(
    "settings", [{"order": 3}, {"zero": "no"}, {"delay": -1}, {"pairs": [(0, 0, 1, True)]}, {"unstable": [0]}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"order|zero|delay|pair"):
        mh.Process(**settings)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 8])
def test_its_controller_does_as_well_on_the_plant_as_that_of_the_true_model(seed):
    plant, _, log = plant_logs.case(seed)
    models = mh.fit(log, mh.Process()).model, plant.model
    fitted, true = (plant_logs.in_loop(plant, plant_logs.controller(plant, model)).error for model in models)
    assert fitted < 1.25 * true


def test_a_few_steps_under_drift_give_the_lags_and_their_level_and_no_model_of_the_drift():
    rng, u = np.random.default_rng(0), np.zeros((630, 2))
    for k, (time, size) in enumerate(zip(range(30, 600, 70), [1, -2, 1, 1, -2, 1, 1, 1, -1], strict=True)):
        u[time:, k // 3 % 2] += size
    gains, drift = np.array([[0.8, -0.8], [0.4, -0.8]]), lfilter([0.02], [1, -0.99], rng.normal(size=630))
    y = 5 + lfilter([0, 0, 0.06], [1, -0.94], u @ gains.T + drift[:, None], axis=0) + 0.04 * rng.normal(size=(630, 2))
    fit = mh.fit(mh.Dataset(u, y), effort=0.3)
    assert fit.model.gains().gain.to_numpy() == pytest.approx(gains.ravel(), abs=0.2)
    assert fit.score.bfr > 0.6
    assert min(mh.evaluate(variant, fit.data).bfr for variant in fit.model.variants) > 0


def test_a_dead_time_that_sluggish_feedback_hides_is_not_set_to_zero():
    found = []
    for seed in range(8):
        rng, (x, drift, total), u, y = np.random.default_rng(seed), np.zeros(3), [0.0] * 9, []
        for wanted in np.repeat([0, 0.6, -0.6, 0.6, -0.6], 200):
            y.append(x + drift + 0.03 * rng.normal())
            total += 0.012 * (wanted - y[-1])
            u.append(total + 0.2 * (wanted - y[-1]))
            x, drift = 0.95 * x + 0.05 * u[-9], 0.98 * drift + 0.04 * rng.normal()
        model = mh.fit(mh.Dataset(u[9:], y), mh.Process(1, zero=False, integrator=False), feedback=True).model
        found.append(model.estimates().value["y1 / u1: dead time"])
    assert min(found) > 2
    assert np.median(found) == pytest.approx(8, abs=3)


def test_a_long_log_may_get_other_windows_for_its_last_training():
    rng = np.random.default_rng(0)
    u = rng.normal(size=1_250).repeat(20)
    y = lfilter([0, 0, 0.2], [1, -0.9], u) + 0.05 * rng.normal(size=len(u))
    assert mh.fit(mh.Dataset(u[:24_841], y[:24_841]), mh.Process()).model.gains().gain.item() == pytest.approx(
        2, rel=0.01
    )
