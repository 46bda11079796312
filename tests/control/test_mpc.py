"""The controller on plants whose right behaviour can be worked out by hand."""

import numpy as np
import pytest

import mpcc_hybrid as mh

LAG = mh.LinearModel(0.9, 0.1375, 1)  # at rest at u = 40, y = 55
INTEGRATOR = mh.LinearModel(1, 1, 1)
PWA_INTEGRATOR = mh.PWAModel([[[1, 1, 0]]], [[[0, 0, 0]]])
both_solvers = pytest.mark.parametrize("solver", ["sqp", "ipopt"])
integrators = pytest.mark.parametrize("model", [INTEGRATOR, PWA_INTEGRATOR], ids=["linear", "pwa"])


@both_solvers
@pytest.mark.parametrize("u_prev", [40, None])
def test_a_plant_at_rest_stays_there(solver, u_prev):
    mpc = mh.MPC(mh.OCP(LAG, 10, u_bounds=(0, 100)), solver, u_prev=u_prev)
    assert mpc.step(55, reference=55).u == pytest.approx([40], abs=1e-5)


@both_solvers
def test_move_limit_and_override(solver):
    mpc = mh.MPC(mh.OCP(LAG, 10, move_limit=0.1), solver, u_prev=0)
    assert mh.closed_loop(mpc, reference=100, steps=3).u[:, 0] == pytest.approx([0.1, 0.2, 0.3])
    assert mpc.step(0.1, applied=0.7).u == pytest.approx([0.8])


@integrators
@both_solvers
@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("soft", [True, False])
@pytest.mark.parametrize("target", [2, 2e4])
def test_every_predicted_output_keeps_its_bound(model, solver, horizon, soft, target):
    plan = mh.OCP(model, horizon, y_bounds=(None, 1), soft=soft, move_weight=0.01).solve(
        [0], reference=target, solver=solver
    )
    assert plan.success
    assert plan.y[1:, 0] == pytest.approx(np.ones(horizon), abs=1e-6)


@integrators
@both_solvers
def test_a_start_past_a_bound(model, solver):
    options = {"u_bounds": (-0.3, 0.3), "y_bounds": (None, 1)}
    soft = mh.MPC(mh.OCP(model, 5, **options), solver, u_prev=0).step(2, reference=2)
    assert soft.success
    assert (soft.u, soft.plan.excess) == (pytest.approx([-0.3]), pytest.approx([0.7]))
    assert "'y1' exceeds its bounds by 0.7" in soft.message
    mpc = mh.MPC(mh.OCP(model, 5, **options, soft=False), solver, u_prev=0)
    hard = mpc.step(2, reference=2)
    assert (hard.success, hard.status) == (False, mh.Status.LOCALLY_INFEASIBLE)
    assert "upper y_bounds of 'y1' at step 1" in hard.message
    run = mh.closed_loop(mpc, x0=[1.7], reference=2, steps=8)
    assert run.success.tolist() == [False, False] + [True] * 6
    assert run.y[:, 0] == pytest.approx([1.7, 1.4, 1.1, 1, 1, 1, 1, 1], abs=1e-5)


@pytest.mark.parametrize("model", [LAG, INTEGRATOR, PWA_INTEGRATOR], ids=["lag", "integrator", "pwa"])
@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_no_offset_and_no_windup(model, gain):
    a, b = (0.9, 0.1375) if model is LAG else (1, 1)
    mpc, y, seen = mh.MPC(mh.OCP(model, u_bounds=(-1, 1)), u_prev=0), 0.0, []
    for k in range(700):
        load = -3 if 200 <= k < 230 else 0.3 * (k > 100)  # more than the input can answer, for a while
        y = a * y + b * (gain * mpc.step(y, reference=0.5).u[0] + load)
        seen.append(y)
    assert seen[199] == pytest.approx(0.5, abs=1e-5)
    assert seen[-1] == pytest.approx(0.5, abs=1e-5)
    assert max(seen[230:]) < max(seen[100:200])  # Saturation leaves less overshoot than the small load step did.


def test_without_offset_free_a_load_leaves_an_error():
    run = mh.closed_loop(
        mh.MPC(mh.OCP(PWA_INTEGRATOR, 5, move_weight=0.01), offset_free=False),
        lambda x, u: x + u + 0.1,
        x0=0,
        reference=1,
        steps=50,
    )
    assert run.y[-1] == pytest.approx([1.1], abs=0.01)


@pytest.mark.parametrize(
    ("model", "dead_time"),
    [(mh.LinearModel(np.eye(3, k=-1), np.eye(3, 1), np.eye(1, 3, 2)), 0), (mh.LinearModel(0, 1, 1), 2)],
)
def test_dead_time_acts_on_the_right_sample(model, dead_time):
    """y[k] = u[k-3]."""
    reference = (np.arange(20) >= 10).astype(float)
    ocp = mh.OCP(model, 6, move_weight=1e-8, dead_time=dead_time)
    run = mh.closed_loop(mh.MPC(ocp, u_prev=0), reference=reference)
    np.testing.assert_allclose(run.u[:, 0], np.arange(20) >= 7, atol=1e-6)
    np.testing.assert_allclose(run.y[:, 0], reference, atol=1e-6)
    with pytest.raises(ValueError, match="after 3 samples, but the horizon is 2"):
        mh.MPC(mh.OCP(model, 2, dead_time=dead_time))


def test_a_previewed_disturbance_is_cancelled_before_it_shows():
    model = mh.LinearModel(0.8, [[0.5, 1.0]], 1, input_names=["load", "valve"])
    load = (np.arange(20) >= 8).astype(float)
    mpc = mh.MPC(mh.OCP(model, 5, disturbances="load", move_weight=1e-8), u_prev=0)
    run = mh.closed_loop(mpc, reference=0, disturbance=load)
    np.testing.assert_allclose(run.u[:, 0], -0.5 * load, atol=1e-6)
    assert list(run.to_frame())[:4] == ["valve", "load", "y1", "y1 reference"]
    assert len(run.plot()) == 3
    step = mpc.step(0, disturbance=np.nan)
    assert (step.success, step.u) == (False, pytest.approx([-0.5], abs=1e-6))
    with pytest.raises(ValueError, match="Give the measured disturbances"):
        mpc.step(0)


def test_a_dead_zone_does_not_trap_the_controller():
    model = mh.PWAModel([[[0.5, 0, 0], [0.5, 1, -1]]], [[[0, 0, 0]]])  # x+ = x / 2 + max(0, u - 1)
    run = mh.closed_loop(mh.MPC(mh.OCP(model, 4, u_bounds=(0, 3)), u_prev=0), reference=[0] * 10 + [1] * 30, x0=[0])
    assert run.y[-1] == pytest.approx([1], abs=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_measurement_yet(bad):
    mpc = mh.MPC(mh.OCP(LAG, 5, u_bounds=(5, 60)))
    first = mpc.step(bad, reference=55)
    assert (first.u, first.plan, first.status) == ([5], None, mh.Status.INVALID_NUMBER)
    assert "'y1' is not finite" in first.message
    assert mpc.step(55).success


def test_the_estimate_recovers_from_an_absurd_measurement():
    mpc = mh.MPC(mh.OCP(LAG, 5, u_bounds=(5, 60), move_limit=1), u_prev=40)
    steps = [mpc.step(y, reference=55) for y in (55, 1e300, 55)]
    assert [step.success for step in steps] == [True, False, True]
    assert [step.u[0] for step in steps] == pytest.approx([40] * 3, abs=1e-5)


@both_solvers
def test_a_deadline_gives_a_flagged_and_admissible_input(solver):
    mpc = mh.MPC(mh.OCP(LAG, 20, u_bounds=(0, 100), move_limit=1), solver, u_prev=40, deadline=1e-9)
    step = mpc.step(55, reference=70)
    assert (step.success, step.status) == (False, mh.Status.TIME_LIMIT)
    assert 39 <= step.u[0] <= 41
    mpc.deadline = 60
    assert mpc.step(55).success


def test_a_refused_call_changes_nothing():
    mpcs = [mh.MPC(mh.OCP(LAG, 5), u_prev=40) for _ in range(2)]
    for mpc in mpcs:
        mpc.step(55, reference=60)
    for y, reference, message in [([1, 2], 60, "y must have shape"), (56, np.nan, "reference holds NaN")]:
        with pytest.raises(ValueError, match=message):
            mpcs[0].step(y, reference=reference)
    assert mpcs[0].step(56).u == mpcs[1].step(56).u


def test_leaving_the_training_range_is_reported():
    import families

    mpc = mh.MPC(mh.OCP(families.model("linear"), 5, u_bounds=(1.5, 2.5)), u_prev=2)
    with pytest.raises(ValueError, match="Give a reference"):
        mpc.step(10)
    assert mpc.step(10, reference=10).outside_training == ()
    assert mpc.step(30).outside_training == ("y1",)


def test_weights_and_bounds_change_between_steps_without_a_rebuild():
    ocp = mh.OCP(LAG, 10, u_bounds=(0, 100), y_bounds=(None, 100))
    mpc = mh.MPC(ocp, u_prev=40)
    engine = mpc.session.refresh()
    ocp.update(u_bounds=(0, 42))
    assert mpc.step(55, reference=70).u == [42]
    ocp.update(u_bounds=(0, 100), y_bounds=(None, 56), move_weight=1e-6)
    assert mpc.step(55.275).plan.y.max() == pytest.approx(56)
    assert mpc.session.refresh() is engine


def test_noise_on_several_fitted_lags_is_filtered():
    rng = np.random.default_rng(0)
    plant = mh.LinearModel([[0.95, 0.05], [0, 0.9]], [[0], [0.1]], [[1, 0]])
    u = np.repeat(rng.uniform(-1, 1, 40), 25)
    data = mh.Dataset(u, plant.simulate(u, x0=[0, 0]).y + 0.01 * rng.standard_normal((1000, 1)))
    model = mh.fit(data, mh.PWA(1, 2, 2)).model
    run = mh.closed_loop(mh.MPC(mh.OCP(model, 20), u_prev=0), plant, reference=0.5, steps=300, noise=0.01)
    assert run.u[100:].std() < 0.2
    assert run.y[100:].mean() == pytest.approx(0.5, abs=0.005)


@both_solvers
def test_a_tank_that_starts_empty(solver):
    def tank(x, u, p):
        return [x[0] + p.rate * (u[0] - np.sqrt(np.maximum(x[0], 0)))], x

    ocp = mh.OCP(mh.GreyBox(tank, 1, 1, {"rate": 0.2}).model(1.0), 5, u_bounds=(0, 3), move_weight=1e-3)
    run = mh.closed_loop(mh.MPC(ocp, solver, u_prev=0), reference=1, steps=10, x0=[0])
    assert run.success.all()
    assert run.y[-1] == pytest.approx([1], abs=1e-3)
