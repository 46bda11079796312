"""One suite over every family."""

import pickle

import families
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.signal import lfilter
from scipy.special import expit

import mpcc_hybrid as mh
from mpcc_hybrid.models.export.python_control import from_control, to_control
from mpcc_hybrid.models.families.linear import within_radius

every_family = pytest.mark.parametrize("name", families.NAMES)
both_shapes = pytest.mark.parametrize(("channels", "feedthrough"), [(1, False), (2, True)])
ACTIVATIONS = {
    "tanh": np.tanh,
    "atan": np.arctan,
    "sigmoid": expit,
    "swish": lambda a: a * expit(a),
    "relu": lambda a: np.maximum(a, 0),
}


def net(p, name, z, activation="tanh"):
    z, layer = p[f"{name}_W1"] @ z + p[f"{name}_b1"], 2
    while f"{name}_W{layer}" in p:
        z, layer = p[f"{name}_W{layer}"] @ ACTIVATIONS[activation](z) + p[f"{name}_b{layer}"], layer + 1
    return z


def by_the_book(model, x, u):
    """(x+, y) of a family with a hidden state, as its docstring states them."""
    p, family = model.parameters, model.family
    both = np.append(x, u)
    seen = both if family.feedthrough else x
    if isinstance(family, mh.LSTM):
        c, m = np.split(x, 2)
        forget, take, show, cell = (net(p, gate, np.append(m, u)) for gate in ("forget", "input", "output", "cell"))
        c = expit(forget) * c + expit(take) * np.tanh(cell)
        return np.append(c, expit(show) * np.tanh(c)), net(p, "h", seen[len(c) :])
    if isinstance(family, mh.PWA):
        points = [np.append(z, 1) for z in [both] * len(x) + [seen] * len(model.outputs)]
        return np.split([max(p[f"alpha{i}"] @ z) - max(p[f"beta{i}"] @ z) for i, z in enumerate(points)], [len(x)])
    following = y = 0
    if "A" in p:
        following = p["A"] @ x + p["B"] @ u + p.get("b", 0)
        y = p["C"] @ x + p.get("d", 0) + (p["D"] @ u if family.feedthrough else 0)
    if isinstance(family, mh.RNN):
        y = y + (net(p, "h", seen, family.activation) if "h_W1" in p else 0)
        following = following + net(p, "f", both, family.activation)
    if isinstance(family, mh.LPV):
        following = following + net(p, "p", both, family.activation) * (p["A1"] @ x + p["B1"] @ u)
    if isinstance(family, mh.Polynomial):
        following = following + p["E"] @ np.outer(both, both)[np.triu_indices(len(both))]
        y = y + p["F"] @ np.outer(seen, seen)[np.triu_indices(len(seen))]
    return following, y


@both_shapes
@pytest.mark.parametrize("name", sorted(set(families.NAMES) - {"linear-delay", "narx", "pwa", "greybox", "process"}))
def test_hidden_state_families_follow_their_equations(name, channels, feedthrough):
    model, u = families.model(name, channels, feedthrough), families.inputs(20, channels)
    x = np.linspace(-0.5, 0.5, len(model.state_names))
    for row, found in zip(u, model.simulate(u, x0=x).y, strict=True):
        x, y = by_the_book(model, x, (row - 2) / 0.5)
        np.testing.assert_allclose(found, 10 + 3 * y, rtol=1e-12)


@both_shapes
def test_narx_follows_its_equation(channels, feedthrough):
    model = families.model("narx", channels, feedthrough)
    data, p = families.data(model, 20), model.parameters
    u, y = (data.u - 2) / 0.5, (data.y - 10) / 3
    for k in range(3, 20):
        newest = k if feedthrough else k - 1
        z = np.concatenate([y[k - 1], y[k - 2], u[newest], u[newest - 1]])
        np.testing.assert_allclose(y[k], p["W"] @ z + net(p, "f", z, "sigmoid"), atol=1e-12)


@both_shapes
@every_family
def test_a_warm_up_gives_the_state(name, channels, feedthrough):
    model = families.model(name, channels, feedthrough)
    assert model.feedthrough == (feedthrough and name != "process")
    assert mh.evaluate(model, families.data(model, 60), warmup=20).bfr > 0.9999


@every_family
def test_a_model_can_be_pickled(name):
    model = families.model(name)
    data = families.data(model, 40)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(mh.evaluate(again, data).predicted, mh.evaluate(model, data).predicted)


def test_delay_holds_the_input_back():
    model = mh.Model.by_hand(mh.Linear(1, delay=3, offset=False), {"A": [[0]], "B": [[1, 10]], "C": [[1]]}, 2, 1)
    u = np.random.default_rng(0).normal(size=(12, 2))
    np.testing.assert_allclose(model.simulate(u, x0=np.zeros(7)).y[4:, 0], u[:-4] @ [1, 10])
    assert model.state_names == ("x1", "u1[k-1]", "u2[k-1]", "u1[k-2]", "u2[k-2]", "u1[k-3]", "u2[k-3]")


@given(seed=st.integers(0, 10_000), states=st.integers(1, 4), size=st.sampled_from([1e-3, 1, 1e4]))
def test_the_state_of_a_linear_model_is_exact_without_noise(seed, states, size):
    rng = np.random.default_rng(seed)
    A = np.linalg.qr(rng.normal(size=(states, states)))[0] * rng.uniform(0.9, 1.02)
    model = mh.LinearModel(A, size * rng.normal(size=(states, 1)), rng.normal(size=(2, states)))
    run = model.simulate(rng.normal(size=15), x0=size * rng.normal(size=states))
    y = run.y.copy()
    y[3:6, 0] = np.nan
    after = model.simulate(np.zeros(5), history=model.dataset(run.u, y)).y
    np.testing.assert_allclose(after, model.simulate(np.zeros(5), x0=run.final_state).y, atol=1e-7 * size)


@pytest.mark.parametrize("pole", [1.1, 1.4, 3.0])
def test_the_state_of_an_unstable_plant_comes_from_a_long_history_under_feedback(pole):
    kicks = np.random.default_rng(0).normal(size=300)
    x = lfilter([0, 1], [1, -0.5], kicks)
    history = mh.Dataset(kicks - (pole - 0.5) * x, x)[:-1]
    assert mh.LinearModel(pole, 1, 1).state_from(history) == pytest.approx(x[-1:], abs=1e-6)


def test_only_the_end_of_a_long_history_counts():
    model = families.model("rnn")
    data = families.data(model, 5000, noise=0.1)
    np.testing.assert_array_equal(model.state_from(data), model.state_from(data[-200:]))


def test_a_history_that_cannot_give_the_state_is_refused():
    model = mh.LinearModel(np.diag([0.5, 0.6, 0.7]), np.ones((3, 1)), np.ones((1, 3)))
    with pytest.raises(ValueError, match="at least 3 samples"):
        model.state_from(mh.Dataset([1, 2], [1, 2]))
    with pytest.raises(ValueError, match="no measured output"):
        model.state_from(model.dataset(np.ones(9), np.full(9, np.nan)))


@given(seed=st.integers(0, 10_000), states=st.integers(1, 6))
def test_stabilising_moves_only_the_unstable_poles(seed, states):
    A = np.random.default_rng(seed).normal(0, 0.7, (states, states))
    before, after = (np.sort(np.abs(np.linalg.eigvals(matrix))) for matrix in (A, within_radius(A, 0.9)))
    np.testing.assert_allclose(after, np.minimum(before, 0.9), atol=1e-6)


def test_python_control_sees_the_same_deviations():
    control = pytest.importorskip("control")
    model, u = families.model("linear-delay", 2), families.inputs(30, 2)
    x0, system = np.ones(len(model.state_names)), to_control(model)
    deviation = model.simulate(u, x0=x0).y - model.simulate(0 * u, x0=x0).y
    np.testing.assert_allclose(control.forced_response(system, U=u.T).outputs.T, deviation, atol=1e-10)
    assert (system.dt, system.input_labels) == (model.dt, ["u1", "u2"])
    np.testing.assert_allclose(from_control(system).simulate(u, x0=0 * x0).y, deviation, atol=1e-10)
    with pytest.raises(TypeError, match="Only a Linear"):
        to_control(families.model("rnn"))


def test_a_continuous_system_is_sampled():
    control = pytest.importorskip("control")
    A = np.array([[0, 1], [-2, -0.5]])
    system = control.ss(A, [[0], [1]], [[1, 0]], 0)
    np.testing.assert_allclose(from_control(system, 0.1).parameters["A"], expm(0.1 * A))
    with pytest.raises(ValueError, match="continuous time"):
        from_control(system)
    with pytest.raises(ValueError, match=r"sample time is 0\.1"):
        from_control(system.sample(0.1), 0.2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mh.Linear(0), "states must be a whole number"),
        (lambda: mh.Linear(None), "states must be a whole number"),
        (lambda: mh.Linear(2, feedthrough="no"), "True or False"),
        (lambda: mh.Linear(10**9), "the limit is 2,000"),
        (lambda: mh.RNN(2, (4, 0)), "each layer of hidden"),
        (lambda: mh.RNN(2, activation="elu"), "tanh, atan"),
        (lambda: mh.RNN(2, residual=False, freeze_linear=True), "no linear part"),
        (lambda: mh.Polynomial(2, 1), "degree"),
        (lambda: mh.PWA(states=2, output_lags=1), "either a hidden state"),
        (lambda: mh.PWA(encoder=3), "needs states"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("family", [mh.RNN(20, (500, 500)), mh.Polynomial(100, 15), mh.PWA(states=3, pieces=10**9)])
def test_a_model_too_large_to_compile_is_refused_with_the_limit(family):
    with pytest.raises(ValueError, match="the limit is 20,000"):
        mh.fit(families.data(families.model("linear")), family)
