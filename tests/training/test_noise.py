"""Noise models and uncertainty, against closed forms and repeated experiments."""

from dataclasses import replace

import families
import numpy as np
import pytest
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid.training.arguments import task_of
from mpcc_hybrid.training.validation import DIVERGES, judged

U = np.random.default_rng(0).normal(size=200).repeat(10)


def box_jenkins(seed, samples=2000):
    """A lag of gain 2, and the disturbance (1 - 0.5 q) / (1 - 0.95 q) e with e of size 0.1."""
    e = 0.1 * np.random.default_rng(seed).normal(size=samples)
    return mh.Dataset(U[:samples], 5 + lfilter([0, 0.4], [1, -0.8], U[:samples]) + lfilter([1, -0.5], [1, -0.95], e)), e


def test_the_noise_model_gives_back_the_innovations():
    fit = mh.fit(box_jenkins(1)[0], mh.Process())
    noise, (test, e) = fit.model.noise, box_jenkins(2)
    assert [*noise.deviation, *noise.pole, *noise.disturbance_gain] == pytest.approx([0.1, 0.95, 0.45 / 0.95], rel=0.1)
    errors = test.y[100:] - mh.predict(fit.model, test, warmup=50).predicted[50:]
    assert np.corrcoef(errors[:, 0], e[100:])[0, 1] > 0.99
    assert (fit.findings.drift, fit.criterion) == (False, "prediction")


@pytest.mark.parametrize("steps", [1, 4])
def test_predictions_follow_the_stated_equations(steps):
    noise = mh.Noise([[0.3]], [0.2], [0.9], [1.0])
    model, data = replace(mh.LinearModel(0.8, 0.4, 2.0), noise=noise), box_jenkins(3, 60)[0]
    expected = []
    for origin in range(9, 60 - steps):
        x, d = model.state_from(data[:10]).item(), 0.0
        for k in range(10, origin + steps):
            e = (data.y[k, 0] - 2 * x - d) * (k <= origin)
            x, d = 0.8 * (x + 0.3 * e) + 0.4 * data.u[k, 0], 0.9 * (d + 0.2 * e)
        expected.append(2 * x + d)
    np.testing.assert_allclose(mh.predict(model, data, steps, warmup=10).predicted[:, 0], expected)


@pytest.mark.parametrize("name", families.NAMES)
def test_every_family_gets_a_noise_model_and_variants_that_are_saved(name, tmp_path):
    plant = families.model(name)
    clean = families.data(plant, 400)
    drift = 0.03 * clean.y.std() * lfilter([1], [1, -0.95], np.random.default_rng(1).normal(size=(400, 1)), axis=0)
    data = plant.dataset(clean.u, clean.y + drift)
    model = mh.fit(data, plant, effort=0.1, feedback=True).model
    assert mh.predict(model, data).rmse < 0.6 * mh.evaluate(model, data).rmse
    model.save(tmp_path / "model.json")
    loaded = mh.load(tmp_path / "model.json")
    np.testing.assert_array_equal(mh.predict(loaded, data).predicted, mh.predict(model, data).predicted)
    assert loaded.gains().equals(model.gains())
    for variant in loaded.variants:
        assert variant.parametric is model.parametric
        assert not np.array_equal(variant.theta, model.theta)
        assert mh.predict(variant, data).rmse < 1.5 * mh.predict(model, data).rmse


def test_without_noise_there_is_none():
    fit = mh.fit(box_jenkins(1)[0], mh.Linear(1), noise=False)
    assert (fit.model.noise, fit.model.variants, fit.criterion) == (None, (), "simulation")
    assert np.isnan(fit.model.gains().standard_error.item())


@pytest.mark.parametrize("family", [mh.Process(), mh.Linear(1)])
def test_standard_errors_are_the_spread_over_repeated_experiments(family):
    tables = [mh.fit(box_jenkins(seed, 600)[0], family, starts=1, workers=1).model.gains() for seed in range(25)]
    gains, errors = np.array([table.iloc[0, :2] for table in tables], dtype=float).T
    assert 0.6 < np.sqrt(np.mean(((gains - 2) / errors) ** 2)) < 1.5


def test_a_parameter_that_the_data_do_not_determine_is_named():
    box = mh.GreyBox(
        lambda x, u, p: (p.pole * x + p.valve * p.pump * u, x + p.level),
        1,
        1,
        {"pole": 0.7, "valve": 1, "pump": 1, "level": 4},
    )
    with pytest.warns(UserWarning, match="do not determine 'valve', 'pump'"):
        fit = mh.fit(box_jenkins(1)[0], box, starts=1)
    assert fit.findings.undetermined == ("valve", "pump")
    assert fit.model.estimates().standard_error["pole"] < 0.02
    assert fit.model.gains().standard_error.item() < 0.1


def test_linearize_and_gains_at_an_operating_point():
    box = mh.GreyBox(lambda x, u, p: (x + 0.1 * (u - np.sqrt(x)), 3 * x), 1, 1, {}, x0=[1])
    model = box.model(2.0, input_names=["inflow"])
    linear = model.linearize([2.0])  # at rest the level is 4
    assert [linear.parameters[name].item() for name in "ABC"] == pytest.approx([0.975, 0.1, 3])
    assert (linear.dt, linear.input_names) == (2.0, ("inflow",))
    assert model.gains([2.0]).gain.item() == pytest.approx(12)
    with pytest.raises(TypeError, match="no physical meaning"):
        linear.estimates()


def test_a_predictor_that_diverges_is_a_status_and_no_error():
    task = task_of(box_jenkins(0)[0], None)
    equations = task.predictor(task.equations(mh.Linear(1)))
    samples, theta = task.samples_for(equations), np.append(np.full(equations.parameters - 1, 3.0), 0.5)
    seen = samples.statistics(equations, theta, samples.runs, np.ones((1, equations.states)))
    assert judged(task, samples, equations, theta, seen).fault == DIVERGES
