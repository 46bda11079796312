"""One suite of everyday cases, over every model family."""

import families
import numpy as np
import pytest

import mpcc_hybrid as mh

every_family = pytest.mark.parametrize("name", families.NAMES)


def settled(model, u):
    """(x, y) after a long time under the inputs u."""
    run = model.simulate(np.tile(u, (400, 1)), x0=model.to_outer("x", model.statistics.state_mean))
    return run.final_state, run.y[-1]


def levels(model):
    """Two held inputs, between which the first output moves one way and as far as it can."""
    grid = np.linspace(1.4, 2.6, 7)
    rises = np.diff([settled(model, [u])[1][0] for u in grid])
    k = np.abs(rises).argmax()
    return grid[k : k + 1], grid[k + 1 : k + 2]


@every_family
@pytest.mark.parametrize(("channels", "feedthrough"), [(1, False), (2, True)])
def test_solvers_agree_with_the_simulator_and_each_other(name, channels, feedthrough):
    model = families.model(name, channels, feedthrough)
    x0, reference = settled(model, np.full(channels, 1.8))[0], settled(model, np.full(channels, 2.2))[1]
    u_prev = np.full(channels, 1.8)
    ocp = mh.OCP(model, 5, output_weight=2.0, move_weight=0.3, input_weight=0.01, u_bounds=(1.5, 2.5), move_limit=0.15)
    fast = ocp.solve(x0, reference=reference, u_prev=u_prev)
    slow = ocp.solve(x0, reference=reference, u_prev=u_prev, guess=fast.u, solver="ipopt")
    assert (fast.solver, slow.solver[:5]) == ("sqp", "ipopt")
    for plan in (fast, slow):
        y = model.simulate(np.vstack([plan.u, plan.u[-1]]), x0=x0).y
        moves = np.diff(plan.u, axis=0, prepend=[u_prev])
        cost = 2 * ((y[0 if model.feedthrough else 1 :] - reference) ** 2).sum() + 0.3 * (moves**2).sum()
        assert plan.success
        assert plan.objective == pytest.approx(cost + 0.01 * (plan.u**2).sum(), rel=1e-9)
        np.testing.assert_allclose(plan.y, y, atol=1e-9)
        assert np.abs(moves).max() <= 0.15 + 1e-12
    assert fast.objective == pytest.approx(slow.objective, rel=1e-5)
    optimal = (mh.Proof.GLOBAL_OPTIMUM, mh.Proof.LOCAL_OPTIMUM)
    assert fast.proof in (optimal if name in families.PIECEWISE_AFFINE else [mh.Proof.STATIONARY])


@every_family
@pytest.mark.parametrize("feedthrough", [False, True])
def test_a_start_at_rest_is_bumpless_even_where_the_model_is_wrong(name, feedthrough):
    model = families.model(name, 1, feedthrough)
    y = settled(model, [2.1])[1] + 0.2
    mpc = mh.MPC(mh.OCP(model, 6, u_bounds=(1, 3)), u_prev=2.1)
    assert [mpc.step(y, reference=y).u[0] for _ in range(5)] == pytest.approx([2.1] * 5, abs=2e-4)
    mpc.reset(history=model.dataset(np.full(30, 2.1), np.full(30, y[0])))
    assert mpc.step(y, reference=y).u == pytest.approx([2.1], abs=2e-4)


@every_family
def test_a_start_from_history_finds_the_state(name):
    model = families.model(name)
    u = families.inputs(81)
    run = model.simulate(u, x0=settled(model, [2.0])[0])
    mpc = mh.MPC(mh.OCP(model, 6), history=model.dataset(u[:80], run.y[:80]))
    mpc.step(run.y[80], reference=run.y[80])
    np.testing.assert_allclose(mpc.state, run.x[80], atol=1e-3)


@every_family
@pytest.mark.parametrize("feedthrough", [False, True])
def test_a_gain_error_and_a_load_step_leave_no_offset(name, feedthrough):
    model = families.model(name, 1, feedthrough)
    low, high = levels(model)
    (x, _), reference = settled(model, low), settled(model, (low + high) / 2)[1]
    mpc, acting = mh.MPC(mh.OCP(model, 12, u_bounds=(1, 3), move_weight=0.1 / 0.5**2), u_prev=low), low
    for k in range(400):
        y = model.simulate([acting], x0=x).y[0]
        acting = low + 1.2 * (mpc.step(y, reference=reference).u - low) + 0.05 * (k > 100)
        x = model.simulate([acting], x0=x).final_state
    assert y == pytest.approx(reference, abs=1e-4)


@every_family
def test_move_limits_hold_across_an_override_and_faults(name):
    model = families.model(name)
    low, high = levels(model)
    x, y = settled(model, low)
    far = settled(model, high)[1]
    mpc = mh.MPC(mh.OCP(model, u_bounds=(1, 3), move_limit=0.01), u_prev=low)
    last = low
    for k in range(9):
        applied = last + 0.1 if k == 3 else None
        last = last if applied is None else applied
        x = model.simulate([last], x0=x).final_state
        y = model.simulate([last], x0=x).y[0]
        step = mpc.step([np.nan] if k in (5, 6) else y, reference=far, applied=applied)
        assert step.success == (k not in (5, 6))
        assert abs(step.u - last) <= 0.01 + 1e-12
        assert k > 2 or step.u - last == pytest.approx(0.01)
        last = step.u


@every_family
def test_every_option_at_once(name):
    model = families.model(name, 2)
    x0, y0 = settled(model, [2.0, 2.0])
    ocp = mh.OCP(
        model,
        8,
        disturbances=["u2"],
        dead_time={"u1": 1},
        output_weight={"y2": 0},
        terminal_weight={"y1": 1},
        input_target=2.0,
        u_bounds=(1.5, 2.5),
        move_limit=0.2,
        blocks=(1, 2, 5),
        y_bounds={"y2": (y0[1] - 0.05, y0[1] + 0.05)},
    )
    given = {"reference": [y0[0] + 0.5, np.nan], "u_prev": 2.0, "disturbance": np.linspace(2, 2.02, 8)}
    fast = ocp.solve(np.append(x0, 2.0), **given)
    slow = ocp.solve(np.append(x0, 2.0), **given, guess=fast.u, solver="ipopt")
    assert fast.success
    assert slow.success
    assert fast.objective == pytest.approx(slow.objective, rel=1e-3)
    assert len(set(fast.u[1:3, 0])) == len(set(fast.u[3:, 0])) == 1
    acting = np.column_stack([[2.0, *fast.u[:, 0]], [*given["disturbance"], 2.02]])
    np.testing.assert_allclose(fast.y, model.simulate(acting, x0=x0).y, atol=1e-9)
