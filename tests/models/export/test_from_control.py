"""Matrices of transfer functions, dead times and static gains."""

import numpy as np
import pytest
from scipy import signal

import mpcc_hybrid as mh

control = pytest.importorskip("control")
s = control.tf("s")

COLUMN = [[12.8 / (16.7 * s + 1), -18.9 / (21 * s + 1)], [6.6 / (10.9 * s + 1), -19.4 / (14.4 * s + 1)]]


def matrices(model):
    return [model.parameters[name] for name in "ABC"]


def simulated(model, u):
    return model.simulate(u, x0=np.zeros(len(model.state_names))).y


def sampled_finely(rows, dead_time, u, dt):
    """Each pair by itself at a tenth of the step, where its dead time is a whole number of steps."""
    y, fine = np.zeros((len(u), len(rows))), u.repeat(10, axis=0)
    for (i, j), delay in np.ndenumerate(dead_time):
        late = np.r_[np.zeros(round(10 * delay / dt)), fine[:, j]][: len(fine)]
        pair = rows[i][j].num[0][0], rows[i][j].den[0][0]
        y[:, i] += signal.lsim(pair, late, np.arange(len(late)) * dt / 10, interp=False)[1][::10]
    return y


def random_pair(rng):
    lag = 10 ** rng.uniform(0, 2) * s + 1
    forms = [1 / lag, (1 - 3 * s) / lag**2, 1 / (9 * s**2 + s + 1), 1 / s / lag, 1 / s, (2 * s + 1) / lag, s**0]
    return 10 ** rng.uniform(-2, 2) * forms[rng.integers(len(forms))]


def check_random(seed):
    rng = np.random.default_rng(seed)
    shape, dt = rng.integers(1, 4, 2), rng.choice([0.1, 1, 4])
    rows = [[random_pair(rng) for _ in range(shape[1])] for _ in range(shape[0])]
    dead_time, u = rng.integers(0, 100, shape) * dt / 10 * (seed % 3 > 0), rng.normal(size=(60, shape[1]))
    model = mh.from_control(rows, dt, dead_time)
    expected = sampled_finely(rows, dead_time, u, dt)
    np.testing.assert_allclose(simulated(model, u) / expected.std(axis=0), expected / expected.std(axis=0), atol=1e-6)
    residues = [[(s * pair).minreal().dcgain() for pair in row] for row in rows]
    integrators = np.sum(np.abs(np.linalg.eigvals(matrices(model)[0]) - 1) < 1e-7)
    assert integrators == np.linalg.matrix_rank(residues)


@pytest.mark.parametrize("seed", [*range(9), 115, 122, 140])
def test_any_matrix_with_dead_times_is_exact_and_has_no_spare_integrator(seed):
    check_random(seed)


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_the_units_of_time_and_of_channels_do_not_matter(unit):
    def rows(s, gains):
        shapes = [[1 / (5 * s + 1) ** 3, 1 / s / (s + 1)], [1 / (9 * s**2 + s + 1), 2 / s]]
        return [[gains[i] / gains[j] * shapes[i][j] for j in range(2)] for i in range(2)]

    u, gains, dead_time = (
        np.random.default_rng(0).normal(size=(50, 2)),
        np.array([1e-4, 1e4]),
        np.array([[1.5, 0], [2, 3]]),
    )
    expected = simulated(mh.from_control(rows(s, [1, 1]), 1, dead_time), u)
    model = mh.from_control(rows(unit * s, gains), unit, unit * dead_time)
    np.testing.assert_allclose(simulated(model, u * gains) / gains, expected, atol=1e-6)


def test_a_transfer_matrix_keeps_its_gains_and_names():
    numerators, lags = [[[12.8], [-18.9]], [[6.6], [-19.4]]], [[[16.7, 1], [21, 1]], [[10.9, 1], [14.4, 1]]]
    system = control.tf(numerators, lags, inputs=["reflux", "steam"], outputs=["top", "bottom"])
    model = mh.from_control(system, 1, [[1, 3], [7, 3]])
    np.testing.assert_allclose(mh.to_control(model).dcgain(), [[12.8, -18.9], [6.6, -19.4]])
    assert (model.input_names, model.output_names) == (("reflux", "steam"), ("top", "bottom"))


def test_a_common_denominator_is_realised_once():
    system = control.ss([[-1, 2, 0], [0, -3, 1], [0, 0, 0.2]], [[1, 0], [0, 1], [1, 1]], [[1, 0, 0], [1, 1, 1]], 0)
    model, u = mh.from_control(control.tf(system), 0.5), np.random.default_rng(0).normal(size=(20, 2))
    assert len(model.state_names) == 3
    np.testing.assert_allclose(simulated(model, u), simulated(mh.from_control(system, 0.5), u), atol=1e-8)


@pytest.mark.parametrize("gain", [control.tf(2, 1), 2, [[2]], np.array([[2.0]]), control.ss([], [], [], 2)])
def test_a_static_gain(gain):
    u = np.arange(5.0)
    np.testing.assert_allclose(simulated(mh.from_control(gain, 0.5), u)[:, 0], 2 * u)
    np.testing.assert_allclose(simulated(mh.from_control(gain, 0.5, 1), u)[:, 0], [0, 0, 0, 2, 4])


def test_dead_time_in_discrete_time():
    system = control.tf([1], [1, -0.5], 0.1)
    np.testing.assert_allclose(
        simulated(mh.from_control(system, dead_time=0.3), np.ones(6))[:, 0], [0, 0, 0, 0, 1, 1.5]
    )
    with pytest.raises(ValueError, match="whole multiple"):
        mh.from_control(system, dead_time=0.25)


@pytest.mark.parametrize(("dead_time", "message"), [(-1, "at least 0"), ([1, 2, 3], r"\(2, 2\)"), (1e9, "limit")])
def test_dead_times_that_are_refused(dead_time, message):
    with pytest.raises(ValueError, match=message):
        mh.from_control(COLUMN, 1, dead_time)
