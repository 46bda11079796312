import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import mpcc_hybrid as mh
from mpcc_hybrid.models.layout import Lags
from mpcc_hybrid.symbolic.jit.algebra import POSV
from mpcc_hybrid.training.pwa.growth import affine, grown, grown_white
from mpcc_hybrid.training.pwa.kernels import descend
from mpcc_hybrid.training.pwa.pieces import Pieces, regression_table
from mpcc_hybrid.training.task import Task


def table_of(z, target):
    return np.vstack([z, np.ones(z.shape[1]), target])


def values(theta, alphas, table):
    heights = theta @ table[:-1]
    return heights[:alphas].max(axis=0) - heights[alphas:].max(axis=0)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 700), st.integers(0, 99))
def test_the_residual_and_the_highest_pieces_are_numpys(alphas, betas, count, seed):
    rng = np.random.default_rng(seed)
    table, theta = table_of(rng.normal(size=(3, count)), rng.normal(size=count)), rng.normal(size=(alphas + betas, 4))
    active, residual = Pieces(theta, alphas).on(table)
    assert residual == pytest.approx(table[-1] - values(theta, alphas, table))
    assert np.array_equal(active[1], alphas + (theta[alphas:] @ table[:-1]).argmax(axis=0))


@pytest.mark.parametrize(("shrink", "weight"), [(0.0, 0.0), (2.0, 0.0), (0.0, 3.0)])
def test_descent_ends_where_scipy_does(shrink, weight):
    rng = np.random.default_rng(0)
    true, table = rng.normal(size=(5, 3)), table_of(rng.normal(size=(2, 600)), np.zeros(600))
    table[-1] = values(true, 3, table) + 0.01 * rng.normal(size=600)

    def residuals(flat):
        theta = flat.reshape(5, 3)
        apart = np.vstack([side - side.mean(axis=0) for side in (theta[:3], theta[3:])]).ravel()
        return np.concatenate([values(theta, 3, table) - table[-1], shrink**0.5 * apart, weight**0.5 * flat])

    theta = true + 0.1 * rng.normal(size=true.shape)
    expected = 2 * least_squares(residuals, theta.ravel()).cost
    descend(POSV, table, theta, 3, shrink, weight, 300, 1e-12)
    assert np.square(residuals(theta.ravel())).sum() == pytest.approx(expected, rel=2e-3)


def test_collinear_regressors_give_the_least_squares_fit():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = table_of(np.array([a, b, a + b, 0 * a]), a - 2 * b + noise)
    expected = np.linalg.lstsq(table[:-1].T, table[-1])[0]
    assert np.subtract(*affine(table).theta) == pytest.approx(expected, abs=1e-3)


def test_growth_recovers_a_saturation_exactly():
    z = np.random.default_rng(0).normal(size=(3, 1000))
    table = table_of(z, z[2] + (z[0] - z[1]).clip(-0.5, 1))
    assert min(f.error(table) for f in grown(table, (4, 4), 0.0, np.random.default_rng(0))) < 1e-12


def test_whitening_finds_a_kink_in_a_tiny_difference():
    position, speed = np.random.default_rng(0).normal(size=(2, 1000))
    table = table_of(np.array([position, position - 1e-4 * speed]), position + 1e-5 * np.abs(speed))
    assert min(f.error(table) for f in grown_white(table, (2, 2), np.random.default_rng(0))) < 0.01 * 1e-10


def test_no_regressor_crosses_a_join_or_a_gap():
    first, second = np.arange(6.0), 10 + np.arange(8.0)
    gappy = np.where(second == 13, np.nan, second)
    samples = Task(mh.Dataset([first, second], [first, gappy], allow_missing=True)).samples
    y = np.concatenate([first, gappy])[:, None]
    table = regression_table(samples, Lags(2, 1), y, y[:, 0], 100)
    assert table[-1].tolist() == [2, 3, 4, 5, 12, 16, 17]
    assert np.array_equal(table[:2], table[-1] - [[1], [2]])
