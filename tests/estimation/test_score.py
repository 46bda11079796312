import numpy as np
import pytest

import mpcc_hybrid as mh

DELAY = mh.PWAModel([[[0, 1, 0]]], [[[0, 0, 0]]], dt=0.5)  # y[k+1] = u[k]


def test_scores_by_hand():
    score = mh.evaluate(DELAY, mh.Dataset([1, 2, 3, 4, 0], [9, 1, 2, 3, 6], 0.5), warmup=1)
    assert score.predicted[:, 0].tolist() == [1, 2, 3, 4]
    assert (score.rmse, score.r2, score.bfr) == pytest.approx((1, 1 - 4 / 14, 1 - 2 / 14**0.5))
    assert score.to_frame().loc["y1", "rmse"] == 1
    assert len(score.plot()) == 1


def test_runs_start_afresh_and_missing_samples_are_left_out():
    u, y = [np.array([1, 2, 3]), np.array([7, 8, 9])], [np.array([0, 1, np.nan]), np.array([0, 7, 8])]
    assert mh.evaluate(DELAY, mh.Dataset(u, y, 0.5, allow_missing=True), warmup=1).rmse == 0


def test_divergence_does_not_hide_behind_a_max():
    model = mh.PWAModel([[[1e200, 0, 0], [0, 0, 0]]], [[[-1e200, 0, 0], [1e199, 0, 0]]])
    assert mh.evaluate(model, mh.Dataset(np.zeros(20), np.arange(1, 21)), warmup=1).rmse == np.inf


def test_channels_go_by_name():
    model = mh.LinearModel(0.5, [[1, -2]], 1, input_names=["a", "b"])
    u = np.random.default_rng(0).normal(size=(60, 2))
    swapped = mh.Dataset(u[:, ::-1], model.simulate(u, x0=[1]).y, input_names=["b", "a"])
    assert mh.evaluate(model, swapped).bfr == pytest.approx(1)


@pytest.mark.parametrize(
    ("data", "warmup", "message"),
    [
        (mh.Dataset(range(9), range(9), dt=1), 1, "sample time is 1, but the model's is 0.5"),
        (mh.Dataset(range(9), range(9), dt=0.5), 9, "Too few samples"),
        (mh.Dataset(range(9), range(9), dt=0.5), 0, "warmup must be"),
        (mh.Dataset(np.ones((9, 2)), range(9), dt=0.5), 1, "the data's are"),
    ],
)
def test_bad_input(data, warmup, message):
    with pytest.raises(ValueError, match=message):
        mh.evaluate(DELAY, data, warmup)
