import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import mpcc_hybrid as mh


def tank(x, u, p):
    return [p.pump * u[0] - p["leak"] * np.sqrt(np.maximum(x[0], 0))], x


def tank_box(pump, leak, **options):
    return mh.GreyBox(tank, ["level"], 1, {"pump": pump, "leak": leak}, continuous=True, **options)


def test_continuous_time_matches_an_ode_solver():
    u = np.random.default_rng(0).uniform(1, 2, 10)
    found = tank_box(1.0, 0.7, substeps=8).model(dt=0.5).simulate(u, x0=[2.0]).y[:, 0]
    level = 2.0
    for k in range(10):
        assert found[k] == pytest.approx(level, abs=1e-7)
        level = solve_ivp(lambda _, h, k=k: u[k] - 0.7 * np.sqrt(h), (0, 0.5), [level], rtol=1e-11, atol=1e-11).y[0, -1]


def test_parameters_are_found_in_the_users_units_though_the_tank_runs_empty():
    u = np.repeat(np.random.default_rng(0).uniform(-300, 1000, 30).clip(0), 20)
    data = mh.Dataset(u, tank_box(2e-3, 0.7).model(dt=0.5).simulate(u, x0=[2.0]).y, 0.5)
    assert data.y.min() < 1e-3
    model = mh.fit(data, tank_box((5e-3, 0, None), (0.2, 0.01, 5), x0=[1.0]), starts=3).model
    assert model.parameters == pytest.approx({"pump": 2e-3, "leak": 0.7}, rel=1e-4)
    assert model.state_names == ("level",)


def test_bounds_hold_and_equal_ones_fix_a_parameter():
    u = np.repeat(np.random.default_rng(0).uniform(0.5, 2, 20), 10)
    data = mh.Dataset(u, tank_box(1.0, 0.7).model().simulate(u, x0=[2.0]).y)
    model = mh.fit(data, tank_box((1.1, 1.1, 1.1), (0.3, 0.1, 0.6), x0=[1.0]), starts=2).model
    assert model.parameters == {"pump": 1.1, "leak": 0.6}


def accumulating(x, u, p):
    total = x[0]
    total += u[0]
    following = 0.5 * x
    following[1] -= total
    return following, [x[0], total]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, u, p: (np.array([[0.5, p.a], [0, 0.2]]) @ x + np.array([1, 2]) * u, x[0]),
        lambda x, u, p: (np.clip(x + u, -1, 1), np.clip(x[0], 0, None)),
        lambda x, u, p: (np.where(x > 0, x, -p.a * x), np.where(u[0] < 0, 1, x[1])),
        lambda x, u, p: (np.tanh(np.array([x[1], u[0]])), [np.max(x) + np.sum(x**2), x.min(), np.dot(x, x)]),
        lambda x, u, p: (np.concatenate([abs(u), [np.arctan2(x[0], 2) / 2]]), np.linalg.norm(x) + np.mean(x)),
        lambda x, u, p: (np.maximum(np.hstack([u, x[0]]), 0) * np.sign(x), 2 ** x[0] * np.exp(-p.a)),
        accumulating,
    ],
)
def test_numpy_code_is_traced_faithfully(function):
    model = mh.GreyBox(function, 2, 1, {"a": 0.3}).model()
    rng = np.random.default_rng(5)
    for _ in range(5):
        x, u = rng.normal(0, 2, 2), rng.normal(0, 2, 1)
        run = model.simulate([u.tolist()], x0=x)
        following, y = function(x, u, type("P", (), {"a": 0.3}))
        np.testing.assert_allclose(np.append(run.final_state, run.y), np.append(following, y), rtol=1e-12)


def filling(x, u, p):
    following = np.zeros(1)
    following[0] = x[0] + u[0]
    return following, x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, u, p: ([math.sqrt(x[0])], x), "not those of math"),
        (lambda x, u, p: ([float(x[0])], x), "not a float"),
        (filling, "array of floats"),
        (lambda x, u, p: ([max(x[0], 0)], x), "np.maximum"),
        (lambda x, u, p: ([x[0] if u[0] > 0 else 0], x), "np.where"),
        (lambda x, u, p: (x + np.random.default_rng().normal(), x), "no random numbers"),
        (lambda x, u, p: x + u, "tuple of two"),
        (lambda x, u, p: ([x[0], x[0]], x), r"2 state\(s\)"),
        (lambda x, u, p: (p.gian * x, x), "no parameter 'gian', only gain"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        mh.GreyBox(function, 1, 1, {"gain": 1.0})


def test_a_parameter_may_have_the_name_of_a_dictionary_method():
    model = mh.GreyBox(lambda x, u, p: (p.values * u, x), 1, 1, {"values": 3.0}).model()
    assert model.simulate([2.0], x0=[0]).final_state == [6.0]


def test_bad_guesses_and_channels_are_refused():
    with pytest.raises(ValueError, match="between its bounds"):
        tank_box(1.0, (0.5, 1, 0))
    with pytest.raises(ValueError, match="a guess or"):
        tank_box(1.0, (0, 1))
    with pytest.raises(ValueError, match="the data have 2 and 1"):
        mh.fit(mh.Dataset(np.random.default_rng(0).random((30, 2)), np.arange(30)), tank_box(1.0, 1.0))


@pytest.mark.parametrize("rate", [0.1, 2.0, 15.0])
def test_the_default_substeps_follow_a_time_constant_shorter_than_the_sample_time(rate, tmp_path):
    box = mh.GreyBox(lambda x, u, p: ([p.rate * (u[0] - x[0])], x), 1, 1, {"rate": rate}, continuous=True)
    box.model(dt=1.0).save(tmp_path / "m.json")
    y = mh.load(tmp_path / "m.json").simulate(np.ones(5), x0=[0]).y[:, 0]
    np.testing.assert_allclose(y, 1 - np.exp(-rate * np.arange(5)), atol=1e-3)
