"""Settings that follow from the model, judged in closed loop with the real controller."""

import control
import numpy as np
import pytest

import mpcc_hybrid as mh
from scripts.data import plant_logs


def sampled(above, below, dt=1.0):
    return mh.from_control(control.c2d(control.tf(above, below), dt))


INVERSE = sampled([-8, 1], np.polymul([25, 1], [6, 1]))
LAGS = sampled([2], np.polymul([40, 1], [8, 1]), 2.0)
KINDS = plant_logs.LINEAR + plant_logs.NONLINEAR


def test_an_inverse_response_settles_with_every_default():
    run = mh.closed_loop(mh.MPC(mh.OCP(INVERSE, u_bounds=(-5, 5)), u_prev=0), reference=np.ones(300))
    assert (run.y[-1], run.u[-1]) == (pytest.approx([1], abs=1e-4), pytest.approx([1], abs=1e-4))


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_the_default_loop_beats_a_pi_controller_and_holds_a_wrong_plant(seed):
    plant = plant_logs.Plant.drawn(np.random.default_rng(900 + seed), KINDS[seed])
    ours, pi = (lambda: plant_logs.controller(plant, plant.model, tuned=False)), lambda: plant_logs.pi_controller(plant)
    assert plant_logs.in_loop(plant, ours()).error < 1.1 * plant_logs.in_loop(plant, pi()).error
    assert plant_logs.in_loop(plant, ours(), gain=1.3, late=True).held


@pytest.mark.parametrize("model", [LAGS, INVERSE, sampled([0.1], [5, 1, 0]), sampled([1], [30, -1])])
@pytest.mark.parametrize("wanted", [40, 150])
def test_response_time_is_the_time_to_ninety_percent(model, wanted):
    ocp = mh.OCP(model, response_time=wanted, dead_time=3)
    run = mh.closed_loop(mh.MPC(ocp, u_prev=0), reference=np.ones(400), preview=False)
    reached = model.dt * (run.y[:, 0] >= 0.9).argmax()
    assert reached == pytest.approx(wanted, rel=0.1)
    assert ocp.tuning.response_time == pytest.approx(reached, abs=model.dt)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"response_time": 5, "dead_time": 20}, "too short.*at least 4"),
        ({"response_time": 50, "move_weight": 1}, "needs move_weight to be left out"),
        ({"response_time": -1}, "response_time"),
    ],
)
def test_a_response_time_that_cannot_be_had_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        mh.OCP(LAGS, **options)


def test_given_settings_stay_and_the_chosen_ones_can_be_given_again():
    given = mh.OCP(LAGS, 25, move_weight=0.3).tuning
    assert (given.horizon, given.blocks, given.move_weight, given.terminal_weight) == (
        25,
        None,
        {"u[0]": 0.3},
        {"y[0]": 0},
    )
    assert mh.OCP(LAGS, blocks=(100, 100)).horizon == 200
    mpc = mh.MPC(mh.OCP(LAGS), u_prev=0)
    found = mpc.tuning
    names = ("horizon", "blocks", "output_weight", "terminal_weight", "move_weight")
    ocp = mh.OCP(LAGS, **{name: getattr(found, name) for name in names})
    again = mh.MPC(ocp, u_prev=0, adaptation=found.adaptation, kalman=found.kalman)
    first, second = (mh.closed_loop(each, reference=1, steps=40, noise=0.01).u for each in (mpc, again))
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert f"horizon: {found.horizon} samples" in str(found)


def test_a_chosen_terminal_weight_follows_the_output_weight():
    ocp = mh.OCP(mh.LinearModel(0.9 * np.eye(2), np.eye(2), np.eye(2)))
    ocp.update(output_weight={"y2": 0})
    assert ocp.tracked.tolist() == [True, False]


@pytest.mark.parametrize("seed", range(5))
def test_the_tuning_is_the_same_in_any_units(seed):
    rng = np.random.default_rng(seed)
    A, B, C = np.diag(rng.uniform(0.6, 0.98, 4)), rng.normal(size=(4, 2)), rng.normal(size=(2, 4))
    x, u = 10 ** rng.uniform(-6, 6, 4), 10 ** rng.uniform(-6, 6, 2)
    plain = mh.MPC(mh.OCP(mh.LinearModel(A, B, C))).tuning
    scaled = mh.MPC(mh.OCP(mh.LinearModel(A, x[:, None] * B / u, C / x))).tuning
    assert (scaled.horizon, scaled.adaptation) == (plain.horizon, plain.adaptation)
    assert list(scaled.move_weight.values()) * u**2 == pytest.approx(list(plain.move_weight.values()), rel=1e-6)


@pytest.mark.parametrize("horizon", [2, 5, 10, 20, 60])
@pytest.mark.parametrize("move_weight", [1e-3, 1.0, 100.0])
@pytest.mark.parametrize("model", [INVERSE, sampled([1], [10, 9, -1])], ids=["inverse", "unstable"])
def test_exactly_the_settings_whose_plans_diverge_are_refused(model, horizon, move_weight):
    ocp = mh.OCP(model, horizon, move_weight=move_weight)
    solver = ocp.prepare()

    def following(state):
        plan = solver.solve(state[:2], u_prev=state[2:], reference=0)
        return [*plan.x[1], *plan.u[0]]

    if np.abs(np.linalg.eigvals([following(state) for state in np.eye(3)])).max() < 1:
        assert mh.MPC(ocp).tuning.horizon == horizon
    else:
        with pytest.raises(ValueError, match=r"unstable on the model itself.*[Ll]eave out horizon"):
            mh.MPC(ocp)


def test_a_constraint_of_the_user_may_be_what_holds_the_loop():
    import pyomo.environ as pyo

    ocp = mh.OCP(INVERSE, 10, move_weight=0.01)
    ocp.pyomo.end = pyo.Constraint(range(2), rule=lambda m, i: m.x[10, i] == 0)
    run = mh.closed_loop(mh.MPC(ocp, x0=[1, 1], u_prev=0), reference=0, steps=100, x0=[1, 1])
    assert run.y[-1] == pytest.approx([0], abs=1e-3)


def test_noise_in_the_log_makes_the_input_calmer():
    def moves(noise):
        rng = np.random.default_rng(0)
        u = rng.choice([-1.0, 1.0], 60).repeat(25)
        y = LAGS.simulate(u, x0=[0, 0]).y[:, 0] + noise * rng.normal(size=len(u))
        mpc = mh.MPC(mh.OCP(mh.fit(mh.Dataset(u, y, 2.0), mh.Process()).model), u_prev=0)
        return np.diff(mh.closed_loop(mpc, LAGS, reference=0, steps=600, noise=noise).u[100:, 0]).std()

    quiet, noisy = moves(0.002), moves(0.3)
    assert noisy < 0.25
    assert noisy / 0.3 < 0.5 * quiet / 0.002
