"""Each kind of linear algebra, on the problems that it is chosen for, against independent optima."""

import os
import signal
import threading
import time
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest
from random_ocps import Stated, draw_case, draw_start, verdicts
from scipy.optimize import minimize

import mpcc_hybrid as mh


def sized_case(seed, states, horizon, **changes):
    rng = np.random.default_rng(seed)
    return rng, replace(draw_case(rng, horizon, (states, 3, 3)), **changes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("states", "norm"), [(14, 2), (14, 1), (30, 2), (30, np.inf)])
def test_larger_linear_problems_from_one_start_after_another(seed, states, norm):
    rng, case = sized_case(seed, states, 12, norm=norm)
    statements = [Stated(case, rng)]
    for _ in range(4):
        assert verdicts(case, draw_start(rng, case), statements, "sqp")[0][0] in ("right", "ill-posed")


@pytest.mark.parametrize(("seed", "start"), [(9, 1), (39, 2), (41, 2), (78, 1)])
def test_linear_programs_on_which_active_sets_jam(seed, start):
    rng = np.random.default_rng([9, seed])
    horizon = int(rng.choice([5, 10, 20, 40, 80], p=[0.2, 0.3, 0.25, 0.15, 0.1]))
    case = draw_case(rng, horizon, (rng.integers(6, 32), rng.integers(1, 5), rng.integers(1, 5)))
    statements, starts = [Stated(case, rng)], [draw_start(rng, case) for _ in range(3)]
    (verdict,), (plan,) = verdicts(case, starts[start], statements, "sqp")
    assert (case.norm != 2, verdict, plan.proof) == (True, "right", mh.Proof.GLOBAL_OPTIMUM)


def test_a_linear_program_whose_inputs_double_at_every_step():
    """Nothing weighs or bounds the input, so it cancels the zero at 2 and the error is nil."""
    model = mh.LinearModel([[0, 0], [1, 0]], [[1], [0]], [[1, -2]])
    plan = mh.OCP(model, 17, norm=1, output_weight=1, move_weight=0).solve([0, 0], reference=1, solver=mh.SQP(60))
    assert (plan.success, plan.objective) == (True, pytest.approx(0, abs=1e-5))
    assert plan.u[-1] == pytest.approx([2**17 - 1], rel=1e-5)


def crowded(horizon=25, states=12, inputs=3):
    rng = np.random.default_rng(0)
    A, B, C = (
        rng.normal(size=(states, states)),
        rng.normal(size=(states, inputs)),
        rng.normal(size=(inputs + 2, states)),
    )
    model = mh.LinearModel(0.95 * A / np.abs(np.linalg.eigvals(A)).max(), B / states**0.5, C / states**0.5)
    limits = {"u_bounds": (-1, 1), "move_limit": 0.2, "y_bounds": (-0.5, 0.5)}
    return mh.OCP(model, horizon, output_weight=1, move_weight=0.01, **limits), rng


def test_a_linear_problem_takes_one_iteration_whatever_was_solved_before():
    ocp, rng = crowded()
    used = ocp.prepare("sqp")
    for k in range(12):
        if k % 3 == 2:
            ocp.update(move_weight=10 ** rng.uniform(-3, 0), u_bounds=(-1, 1 if k % 2 else None))
        given = {"x0": rng.normal(0, 0.3, 12), "reference": rng.normal(size=5), "u_prev": None if k == 4 else [0, 0, 0]}
        warm, fresh = used.solve(**given), ocp.prepare("sqp").solve(**given)
        assert (warm.proof, warm.iterations) == (mh.Proof.GLOBAL_OPTIMUM, 1)
        np.testing.assert_allclose(warm.u, fresh.u, atol=1e-6)


def network(activation, states, hidden):
    rng = np.random.default_rng(1)
    A, W, V = (rng.normal(size=s) / s[1] ** 0.5 for s in ((states, states + 2), (hidden, states + 2), (states, hidden)))

    def step(x, u, p):
        z = np.concatenate([x, u])
        return 0.5 * A @ z + 0.4 * V @ activation(W @ z), x[:2] * (1 + 0.1 * np.tanh(x[2]))

    return mh.GreyBox(step, states, 2, {}).model(1.0)


@pytest.mark.parametrize(
    ("activation", "states", "options"),
    [
        (np.tanh, 14, {}),
        (np.tanh, 14, {"blocks": (1, 2, 9)}),
        (lambda a: np.maximum(a, 0), 14, {}),
        (np.tanh, 3, {"dead_time": [9, 4]}),
        (lambda a: np.maximum(a, 0), 3, {"dead_time": 25, "horizon": 32}),
    ],
    ids=["smooth", "blocks", "kinks", "dead times", "kinks and dead time"],
)
def test_slsqp_cannot_better_the_plan_of_a_large_model(activation, states, options):
    options = {"horizon": 12, "output_weight": 1, "move_weight": 0.1, "u_bounds": (-1, 1)} | options
    ocp = mh.OCP(network(activation, states, 24), **options)
    x0, reference = np.random.default_rng(0).normal(0, 0.3, ocp.dynamics.n), np.array([0.3, -0.2])
    plan = ocp.solve(x0, reference=reference, u_prev=[0, 0], guess=[0, 0], solver="sqp")
    lengths = options.get("blocks", [1] * ocp.horizon)

    def cost(flat):
        u = np.repeat(flat.reshape(-1, 2), lengths, axis=0)
        y = ocp.model.simulate(np.vstack([u, u[-1]]), x0=x0).y[1:]
        return ((y - reference) ** 2).sum() + 0.1 * (np.diff(u, axis=0, prepend=0) ** 2).sum()

    start = plan.u[np.cumsum(lengths) - 1].ravel()
    assert (plan.success, plan.objective) == (True, pytest.approx(cost(start)))
    assert minimize(cost, start, method="SLSQP", bounds=[(-1, 1)] * len(start)).fun > plan.objective * (1 - 1e-5)


def test_the_filter_of_a_large_network_has_its_slopes():
    model = network(np.tanh, 14, 24)
    mpc = mh.MPC(mh.OCP(model), x0=np.linspace(-1, 1, 14), u_prev=[0.2, -0.1])
    mpc.step([np.nan, np.nan], reference=[0, 0])
    x, u = ca.SX.sym("x", 14), ca.SX.sym("u", 2)
    exact = ca.Function("slopes", [x, u], [ca.jacobian(ca.vertcat(*model.graph(x, u)), ca.vertcat(x, u))])
    assert mpc.observer.arrays.wanted.size
    np.testing.assert_allclose(mpc.observer.arrays.slopes, exact(mpc.state, [0.2, -0.1]), atol=1e-12)


def test_dead_time_adds_no_slopes_and_no_covariance():
    model = mh.LinearModel([[1.6, -0.64], [1, 0]], [[1], [0]], [[0.02, 0.02]])
    plain, late = (
        mh.MPC(mh.OCP(model, delay + 20, dead_time=delay, move_weight=0.01), u_prev=0, adaptation=0.1)
        for delay in (0, 60)
    )
    np.testing.assert_allclose(late.step(0, 0.5).plan.u[:20], plain.step(0, 0.5).plan.u, atol=1e-8)
    assert late.observer.arrays.P.shape == (2, 2)
    assert late.session.engine.arrays.slopes.size == plain.session.engine.arrays.slopes.size


@pytest.mark.parametrize("norm", [2, 1])
def test_a_solve_that_is_cut_short_anywhere_keeps_its_limits_and_spoils_nothing(norm):
    model = crowded(states=30, inputs=6)[0].model
    ocp = mh.OCP(model, 20, norm=norm, move_weight=0.01, u_bounds=(-1, 1), move_limit=0.2, y_bounds=(-0.5, 0.5))
    given = {"x0": np.zeros(30), "reference": np.linspace(-1, 1, 8), "u_prev": np.zeros(6)}
    fast, best = ocp.prepare("sqp"), ocp.prepare("sqp").solve(**given)
    held = fast.solve(**given, time_limit=1e-9)
    assert held.status is mh.Status.TIME_LIMIT
    for k, seconds in enumerate(np.geomspace(2e-5, 1e-2, 40)):
        ocp.update(move_weight=0.01 * (1 + 1e-12 * (k // 4)))  # The factorisation is cut short too.
        plan = fast.solve(**given, time_limit=seconds)
        assert np.abs(np.diff(plan.u, axis=0, prepend=0)).max() <= 0.2 + 1e-9
        assert best.objective * (1 - 1e-6) <= plan.objective <= held.objective * (1 + 1e-9)
        assert not plan.success or plan.objective == pytest.approx(best.objective, rel=1e-6)
    assert fast.solve(**given).objective == pytest.approx(best.objective, rel=1e-6)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_a_long_solve():
    """Without an answer, the solve would go on to its time limit and return."""
    ocp = mh.OCP(network(np.tanh, 14, 24), 200, move_weight=0.1, u_bounds=(-1, 1))
    slow, given = ocp.prepare(mh.SQP(starts=5000)), {"x0": np.zeros(14), "reference": [3, -3]}
    start, timer = time.process_time(), threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        slow.solve(**given, time_limit=20)
    assert time.process_time() - start < 2
    assert slow.solve(**given, explore=False).feasible
