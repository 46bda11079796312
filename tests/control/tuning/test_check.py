"""The margins against simulations of the real controller at the limits that they state."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import mpcc_hybrid as mh
from tests import families

MODELS = {
    "lag": mh.LinearModel([[0.9, 0.2], [0, 0.7]], [[0], [3]], [[1, 0]], dt=2.0),
    "unstable": mh.LinearModel(1.05, 0.5, 1),
    "feedthrough": mh.LinearModel(0.8, 1, 1, 0.5),
    "lags as measured": mh.PWAModel([[[0.9, 0.2, 0]]], [[[0, 0, 0]]]),
}


def controller(name):
    return mh.MPC(mh.OCP(MODELS[name], dead_time=2 * (name != "feedthrough")), u_prev=0)


def respond(name, gain=1.0, delay=0, load=None, noise=0.0, steps=1500):
    """The inputs, and those with the load that reach the plant."""
    mpc, graph = controller(name), MODELS[name].graph
    load = 1e-3 * (np.arange(steps) == 1) if load is None else load
    x, line, rows = np.zeros(len(MODELS[name].state_names)), [0.0] * (1 + mpc.ocp.dead_time[0] + delay), []
    for k, error in enumerate(noise * np.random.default_rng(0).normal(size=len(load))):
        u = mpc.step(float(graph(x, line[0])[1]) + error * (k > 0), 0.0).u[0]
        line = [*line[1:], gain * (u + load[k])]
        x = graph(x, line[0])[0]
        rows.append((u, u + load[k]))
        if abs(u) > 0.05 and not noise:
            break
    return np.array(rows).T


def grows(name, **plant):
    u = np.abs(respond(name, **plant)[0])
    return len(u) < 1500 or u[-200:].max() > u[200:400].max() + 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_the_loop_turns_unstable_at_its_gain_and_delay_margins(name):
    found = mh.check_loop(controller(name)).margins.iloc[0]
    assert (grows(name, gain=0.96 * found.gain_margin), grows(name, gain=1.04 * found.gain_margin)) == (False, True)
    samples = found.delay_margin / MODELS[name].dt
    assert samples > 1
    assert (grows(name, delay=int(samples - 0.05)), grows(name, delay=int(samples + 1.05))) == (False, True)
    assert (found.gain_margin_down > 0.01) == (name == "unstable")
    if name == "unstable":
        assert [grows(name, gain=share * found.gain_margin_down) for share in (1.05, 0.95)] == [False, True]


@pytest.mark.parametrize("name", MODELS)
def test_peak_sensitivity_and_noise_are_those_of_the_running_controller(name):
    found = mh.check_loop(controller(name)).margins.iloc[0]
    total = respond(name, load=1e-3 * (np.arange(2000) == 500))[1]
    assert np.abs(np.fft.rfft(total / 1e-3)).max() == pytest.approx(found.peak_sensitivity, rel=0.01)
    moves = np.diff(respond(name, load=np.zeros(4000), noise=0.005)[0][500:]).std()
    assert moves == pytest.approx(found.noise_moves, rel=0.07)


def test_a_brittle_loop_is_shown_to_lose_its_wrong_plants_and_the_controller_is_left_alone():
    mpc = mh.MPC(mh.OCP(MODELS["lag"], 10, move_weight=1e-4), u_prev=0, adaptation=1.0)
    mpc.step(0.3, 1.0)
    state, check = mpc.state, mh.check_loop(mpc)
    assert "gain x 1.3, dead time + 2" in check.lost
    assert "the model" not in check.lost
    assert "does not settle on" in str(check)
    np.testing.assert_array_equal(mpc.state, state)
    assert len(check.plot()) == 2
    plt.close("all")


def test_a_fitted_model_is_checked_on_its_variants():
    u = families.inputs(600, 2)
    y = np.convolve(u @ [1, 0.4], 0.1 * 0.9 ** np.arange(80))[:599]
    data = mh.Dataset(u[1:], y + 0.01 * np.random.default_rng(0).normal(size=y.shape))[80:]
    model = mh.fit(data, mh.Process()).model
    check = mh.check_loop(mh.MPC(mh.OCP(model, disturbances=["u2"], u_bounds=(1, 3))), disturbance=2.2)
    assert (len(check.to_frame()), check.lost) == (5 + len(model.variants), [])
    assert check.plants.error.filter(like="variant").between(0.8, 1.25).all()


def test_the_ripple_of_an_on_off_input_is_no_lost_loop():
    check = mh.check_loop(mh.MPC(mh.OCP(mh.LinearModel(0.95, 0.1, 1), 10, on_off=[0], move_weight=0.01)))
    assert (check.lost, check.margins.isna().all(axis=None)) == ([], True)
