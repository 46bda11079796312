import numpy as np
import pytest
from scipy.io import loadmat
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid import plants
from mpcc_hybrid.models.by_hand import pieces_of
from mpcc_hybrid.training.pwa.lineage import Lineage

STATE = mh.PWA(output_lags=1, input_lags=1)


@pytest.fixture(scope="module")
def hinge():
    return plants.b_pwa().data(train=600, test=300)


def steps(samples, hold, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, samples // hold).repeat(hold)


def test_it_finds_the_plants_own_pieces(hinge):
    train, test = hinge
    fit = mh.fit(train, STATE)
    assert fit.model.family.pieces == ((2, 1), (2, 1))
    assert mh.evaluate(fit.model, test).bfr > 0.985
    assert fit.score.rmse == mh.evaluate(fit.model, train).rmse
    alpha, beta = pieces_of(fit.model)
    assert min(alpha[0] - beta[0], key=lambda row: row[-1]) == pytest.approx([-0.83, 0.2, -0.34, 0.45, 0.2], abs=0.02)


@pytest.mark.parametrize(("options", "count"), [({}, 2), ({"starts": 5}, 5), ({"effort": 3}, 6)])
def test_every_start_is_grown_where_the_lags_are_given(hinge, monkeypatch, options, count):
    grown, advanced = set(), Lineage.advanced
    monkeypatch.setattr(Lineage, "advanced", lambda self, *rest: grown.add(self.index) or advanced(self, *rest))
    mh.fit(hinge[0], STATE, workers=1, **options)
    assert grown == set(range(count))


def test_pieces_are_a_limit_and_all_that_are_kept_are_used():
    train, _ = plants.sigma2().data(train=600)
    model = mh.fit(train, mh.PWA((3, 2), output_lags=1, input_lags=1)).model
    z = np.column_stack([train.y, train.u, np.ones(len(train))])
    assert np.max(model.family.pieces, axis=0).tolist() == [3, 2]
    for i, counts in enumerate(model.family.pieces):
        assert tuple(len(set((z @ side[i].T).argmax(axis=1))) for side in pieces_of(model)) == counts


def test_the_workers_do_not_change_the_model(hinge):
    one, three = (mh.fit(hinge[0], STATE, starts=3, seed=4, workers=workers).model for workers in (1, 3))
    assert np.array_equal(one.theta, three.theta)


def test_a_long_dead_time_is_found():
    u = steps(900, 6)
    y = lfilter([0] * 21 + [0.3], [1, -0.7], np.maximum(u, -0.2))
    noisy = y + 0.003 * np.random.default_rng(1).normal(size=900)
    model = mh.fit(mh.Dataset(u[:600], noisy[:600]), mh.PWA(output_lags=1)).model
    assert model.family.delay <= 20 < model.family.delay + model.family.input_lags
    assert mh.evaluate(model, mh.Dataset(u[600:], y[600:])).bfr > 0.98


def test_inputs_with_dead_times_far_apart():
    u = np.random.default_rng(0).normal(size=(1000, 2))
    data = mh.Dataset(u, lfilter([0, 1], [1, -0.5], u[:, 0]) + lfilter([0] * 25 + [1], [1, -0.5], u[:, 1]))
    assert mh.evaluate(mh.fit(data[:800], mh.PWA()).model, data[800:]).bfr > 0.999


def test_a_kink_that_noise_hides_one_step_ahead_is_found():
    u = steps(2400, 60)
    y = lfilter([0, 0.04], [1, -0.96], np.abs(u))
    noisy = y + 0.03 * np.random.default_rng(1).normal(size=len(y))
    model = mh.fit(mh.Dataset(u[:1800], noisy[:1800]), STATE).model
    assert mh.evaluate(model, mh.Dataset(u[1800:], y[1800:])).bfr > 0.95


@pytest.mark.parametrize("kept", [np.arange(600) % 7 > 0, np.arange(600) % 2 == 0])
def test_missing_outputs_are_left_out(hinge, kept):
    u = steps(900, 4)
    y = lfilter([0, 0.3], [1, -0.7], np.maximum(u, 0))
    model = mh.fit(mh.Dataset(u[:600], np.where(kept, y[:600], np.nan), allow_missing=True), STATE).model
    assert mh.evaluate(model, mh.Dataset(u[600:], y[600:])).bfr > 0.99


def test_many_short_runs(hinge):
    train, test = hinge
    order = np.random.default_rng(0).permutation(50)
    shuffled = train.with_runs([train[12 * i : 12 * i + 12] for i in order])
    assert mh.evaluate(mh.fit(shuffled, STATE).model, test).bfr > 0.98


def test_the_papers_weight_shrinks_the_parameters(hinge):
    plain, weighted = (mh.fit(hinge[0], STATE, penalty=penalty).model for penalty in ((), mh.L2(0.01)))
    assert np.linalg.norm(weighted.theta) < 0.9 * np.linalg.norm(plain.theta)
    assert 0.9 < mh.evaluate(weighted, hinge[1]).bfr < mh.evaluate(plain, hinge[1]).bfr


def test_a_robust_loss_ignores_outliers(hinge):
    train, test = hinge
    y = train.y + 5 * (np.arange(600) % 47 == 13)[:, None]
    dirty = mh.Dataset(train.u, y, input_names=train.input_names, output_names=train.output_names)
    assert mh.evaluate(mh.fit(dirty, STATE, loss=mh.Huber(0.05)).model, test).bfr > 0.97


def test_with_nothing_held_out_it_does_not_fit_the_noise(hinge):
    assert np.sum(mh.fit(hinge[0], STATE, holdout=0).model.family.pieces) <= 7


def test_an_unstable_plant_is_learnt():
    x, u = np.zeros(401), np.random.default_rng(0).normal(size=400)
    for k in range(400):
        u[k] -= 0.7 * x[k]
        x[k + 1] = 1.2 * x[k] + 0.3 * max(x[k], 0) + u[k]
    model = mh.fit(mh.Dataset(u, x[:-1]), STATE).model
    assert [model.simulate([0], x0=[x0]).final_state[0] for x0 in (-1, 1)] == pytest.approx([-1.2, 1.5], abs=1e-4)


def test_too_few_samples_for_the_lags_are_refused(hinge):
    with pytest.raises(ValueError, match="Too few samples"):
        mh.fit(hinge[0][:25], mh.PWA(output_lags=6, input_lags=6))


@pytest.mark.parametrize(("family", "least"), [(mh.PWA(), 0.92), (mh.PWA(output_lags=3, input_lags=1), 0.88)])
def test_the_two_tank_record_with_defaults(records, family, least):
    log = loadmat(records / "twotank/TwoTanksMatlab.mat")
    model = mh.fit(mh.Dataset(log["U"], log["Y"]), family).model
    assert mh.evaluate(model, mh.Dataset(log["U_val"], log["Y_val"]), warmup=10).bfr > least
