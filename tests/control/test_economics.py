"""Prices, bounds that vary over the horizon, bounds on states, and full weight matrices."""

import pickle
from copy import deepcopy

import c_tools
import families
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from exported import InC
from scipy import optimize

import mpcc_hybrid as mh

A, B = np.array([[0.8, 0.15], [0.05, 0.9]]), np.array([[1.0, 0.2], [0.0, 0.4]])
NAMES = {"input_names": ["pump", "rod"], "output_names": ["room", "floor"]}
HOUSE, LAG, T = mh.LinearModel(A, B, np.eye(2), **NAMES), mh.LinearModel(0.9, 0.5, 1), 8


def responses(x0):
    """y[1..T], flat, is the first plus the second times the flat inputs."""
    powers = [np.linalg.matrix_power(A, t) for t in range(T + 1)]
    forced = np.block([[powers[t - s] @ B if s <= t else 0 * B for s in range(T)] for t in range(T)])
    return np.concatenate([power @ x0 for power in powers[1:]]), forced


def day(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, 1.2, (T, 2))
    return {"price": rng.uniform(-0.2, 1, (T, 2)), "u_bounds": (0, rng.uniform(2, 3, (T, 2))), "y_bounds": (low, 4)}


def cheapest(x0, price, u_bounds, y_bounds):
    free, forced = responses(x0)
    limits = np.append(y_bounds[1] - free, free - y_bounds[0].ravel())
    bounds = [(0, high) for high in u_bounds[1].ravel()]
    return optimize.linprog(price.ravel(), np.vstack([forced, -forced]), limits, bounds=bounds).fun


@pytest.mark.parametrize(("solver", "norm"), [("sqp", 2), ("sqp", 1), ("ipopt", 2), ("highs", 1)])
def test_prices_and_bounds_per_step_give_the_linear_program(solver, norm):
    x0, later = np.array([1.0, 1.0]), mh.OCP(HOUSE, T, norm=norm)
    own = mh.OCP(HOUSE, T, norm=norm, **day(0))
    for ocp, given, seed in [(own, {}, 0), (own, day(1), 1), (own, {}, 0), (later, day(2), 2)]:
        plan = ocp.solve(x0, u_prev=[0, 0], solver=solver, **given)
        assert plan.success
        assert plan.objective == pytest.approx(cheapest(x0, **day(seed)), abs=1e-4)
        assert plan.excess == pytest.approx(0, abs=1e-6)


def test_bounds_on_states_are_soft_and_act_as_those_on_outputs():
    band, hidden = (day(0)["y_bounds"][0][:, 1], 3), mh.LinearModel(A, B, [[1, 0]])
    shared = {"price": [0.3, 1], "u_bounds": (0, 0.3)}
    for weight in (None, 2.0):
        by_output = mh.OCP(HOUSE, T, y_bounds={"floor": band}, excess_weight=weight, **shared).solve([0, 0])
        by_state = mh.OCP(hidden, T, x_bounds={"x2": band}, x_excess_weight=weight, **shared).solve([0, 0])
        at_solve = mh.OCP(hidden, T, x_excess_weight=weight, **shared).solve([0, 0], x_bounds={"x2": band})
        assert (by_state.success, by_state.solver, by_output.excess[1] > 0.1) == (True, "sqp", True)
        assert by_state.u == pytest.approx(by_output.u, abs=1e-5)
        assert at_solve.u == pytest.approx(by_output.u, abs=1e-5)


@pytest.mark.parametrize("solver", ["sqp", "ipopt"])
def test_full_weight_matrices(solver):
    Q, P, R, S = (root @ root.T for root in np.random.default_rng(0).normal(size=(4, 2, 2)))
    matrices = {"output_weight": Q, "terminal_weight": P, "input_weight": R, "move_weight": S}
    (free, forced), moves = responses(np.array([1.0, -1.0])), np.eye(2 * T) - np.eye(2 * T, k=-2)
    outputs = np.kron(np.eye(T), Q) + np.kron(np.diag(np.arange(T) == T - 1), P)
    hessian = forced.T @ outputs @ forced + np.kron(np.eye(T), R) + moves.T @ np.kron(np.eye(T), S) @ moves
    best = np.linalg.solve(hessian, forced.T @ outputs @ (2 - free))
    updated = mh.OCP(HOUSE, T)
    updated.update(**matrices)
    for ocp in (mh.OCP(HOUSE, T, **matrices), updated):
        plan = ocp.solve([1, -1], reference=[2, 2], u_prev=[0, 0], solver=solver)
        assert plan.u.ravel() == pytest.approx(best, abs=1e-5)
    with pytest.raises(ValueError, match="positive semidefinite"):
        updated.update(output_weight={"room": 0})


def test_the_tuning_reads_a_full_matrix():
    """The same loop, with its outputs turned so that the matrix is diagonal."""
    from mpcc_hybrid.control.tuning.feedback import Law
    from mpcc_hybrid.control.tuning.settings import loop_weights

    root = np.array([[1.0, 0.8], [0.0, 0.3]])
    full = mh.OCP(HOUSE, T, output_weight=root.T @ root, move_weight=0.5)
    turned = mh.OCP(mh.LinearModel(A, B, root), T, output_weight=1, move_weight=0.5)
    poles = [
        np.poly(Law.of(ocp.tuner.points[0].linear, loop_weights(ocp.tuner, ocp.statement, ocp.moves)).closed)
        for ocp in (full, turned)
    ]
    assert poles[0] == pytest.approx(poles[1])


@pytest.mark.parametrize("model", [LAG, families.model("linear", 1)], ids=["by hand", "fitted"])
def test_beside_prices_only_a_reference_brings_in_the_default_weights(model):
    x, given = model.typical_state, {"u_prev": 2, "reference": model.outputs.mean + 5}
    priced = mh.OCP(model, T, price=1e-6, u_bounds=(1, 3))
    assert priced.solve(x, **given).u == pytest.approx(mh.OCP(model, T, u_bounds=(1, 3)).solve(x, **given).u, abs=1e-3)
    assert priced.solve(x, u_prev=2).objective == pytest.approx(T * 1e-6)
    assert mh.MPC(priced, u_prev=2).step(model.outputs.mean).u == pytest.approx([1])
    priced.update(move_weight=1e3)
    assert priced.solve(x, u_prev=2).u == pytest.approx(np.full((T, 1), 2), abs=1e-4)


def test_weights_that_one_update_gives_all_count_without_a_reference():
    weights = {"output_weight": {0: 2.0}, "terminal_weight": {1: 3.0}}
    model = mh.LinearModel(0.9 * np.eye(2), np.eye(2), np.eye(2))
    given, updated = (mh.OCP(model, T, u_bounds=(-1, 1), price=0.1, **options) for options in (weights, {}))
    updated.update(**weights)
    assert updated.solve([1, 1]).objective == pytest.approx(given.solve([1, 1]).objective)


def test_a_preview_moves_on_with_time_and_survives_all_else(tmp_path):
    upper = np.arange(1.0, T + 1)
    mpc = mh.MPC(mh.OCP(LAG, T, price=-1, u_bounds=(0, 20)), u_prev=0)
    assert mpc.step(0, u_bounds=(0, upper)).u == pytest.approx([1])
    with pytest.raises(ValueError, match="y must have shape"):
        mpc.step([0, 0], u_bounds=(0, 9))
    with pytest.raises(ValueError, match="reference holds NaN"):
        mpc.step(0, np.nan, u_bounds=(0, 9))
    assert mpc.step(0.5, y_bounds=(None, 99)).u == pytest.approx([2])
    mpc.update(model=mh.LinearModel(0.8, 0.5, 1))
    assert mpc.ocp.pyomo is not None
    mpc.save(tmp_path / "loop.json")
    for each in (deepcopy(mpc), pickle.loads(pickle.dumps(mpc)), mh.load(tmp_path / "loop.json"), mpc):
        assert [each.step(1).u[0] for _ in range(8)] == pytest.approx([3, 4, 5, 6, 7, 8, 8, 8])
    assert mpc.ocp.solve([0]).u == pytest.approx(np.full((T, 1), 20))
    mpc.update(u_bounds=(0, 5))
    assert mpc.step(1).u == pytest.approx([5])
    mpc.step(1, u_bounds=(0, 1))
    mpc.reset()
    assert mpc.step(1).u == pytest.approx([5])


def test_a_closed_loop_heats_ahead_of_the_band_and_of_the_price():
    low, price = np.repeat([1.0, 3.0, 1.0], 10), np.repeat([0.1, 1.0], 15)
    run = mh.closed_loop(mh.MPC(mh.OCP(LAG, T, u_bounds=(0, 2)), u_prev=0.2), price=price, y_bounds=(low, 5))
    assert run.success.all()
    assert (run.y[:, 0] >= low - 1e-6).all()
    assert run.y[[9, 10, 15], 0] == pytest.approx([2 / 0.9, 3, 3 / 0.9**4], abs=0.2)
    assert run.cost == pytest.approx(price @ run.u[:, 0])
    assert len(run.plot()) == 3


def test_tables_and_a_users_own_bound():
    frame = pd.DataFrame(day(0)["price"][:, ::-1], columns=["rod", "pump"])
    assert mh.OCP(HOUSE, T, price=frame).statement.schedules["price"] == pytest.approx(day(0)["price"])
    ocp = mh.OCP(LAG, T, price=-1, u_bounds=(0, 9))
    ocp.pyomo.u[1, 0].setub(0.5)
    ocp.pyomo.price = pyo.Param(initialize=3)
    plan = ocp.solve([0], u_bounds=np.column_stack([np.zeros(T), np.arange(T) + 1]))
    assert plan.u[:3, 0] == pytest.approx([1, 0.5, 3])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y_bounds": {"floor": (np.arange(T), 5)}}, "y_bounds of 'floor' are crossed in row 6"),
        ({"y_bounds": (np.zeros((T + 1, 2)), None)}, r"y_bounds must .* each of the 8 steps; not of shape \(9, 2\)"),
        ({"price": {"rod": np.ones(3)}}, r"price of 'rod' must .* not of shape \(3,\)"),
        ({"price": np.inf}, "price must be finite"),
        ({"u_bounds": (0, np.full((T, 2), np.nan))}, "u_bounds holds NaN"),
        ({"x_bounds": {"wall": (0, 1)}}, "'wall', which is not one of"),
    ],
)
def test_bad_schedules_are_named(given, message):
    ocp = mh.OCP(HOUSE, T, move_weight=1)
    for call in (
        lambda: mh.OCP(HOUSE, T, move_weight=1, **given),
        lambda: ocp.update(**given),
        lambda: ocp.solve([0, 0], **given),
        lambda: mh.MPC(ocp, adaptation=0.2).step([0, 0], **given),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert not ocp.statement.schedules


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_weight": [[1, 2], [2, 1]]}, "output_weight must be positive semidefinite"),
        ({"move_weight": [[1, 0.5], [0, 1]]}, "move_weight must be symmetric"),
        ({"output_weight": [[1, 0.5], [0.5, 1]], "norm": 1}, "needs norm=2"),
        ({"u_bounds": (0, np.ones((5, 2)))}, "needs the horizon"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mh.OCP(HOUSE, **options)


def test_the_exported_controller_takes_them_all(tmp_path):
    ocp = mh.OCP(HOUSE, T, x_bounds={"x2": (None, 1.5)}, input_weight=[[0.2, 0.1], [0.1, 0.3]], **day(0))
    mpc, x = mh.MPC(ocp, u_prev=[0, 0]), np.ones(2)
    mpc.export(tmp_path, "house")
    c = InC(c_tools.library(tmp_path / "house.c"), "house", 2, mpc.u_prev)
    for k in range(12):
        given, reference = day(k) if k % 4 == 1 else {}, [2.0, 1.0] if k == 10 else None
        if given:
            arrays = {"price": given["price"], "y_min": given["y_bounds"][0], "u_max": given["u_bounds"][1]}
            assert [c.set(name, values) for name, values in arrays.items()] == [0] * 3
        if k == 3:
            ocp.update(move_weight=0.3, x_bounds={"x2": (None, 1.2)})
            assert c.set("move_weight", 0.3) == c.set("x_max", [1e20, 1.2]) == 0
        step, found = mpc.step(x, reference, **given), c.step(x, reference)
        assert (found.status, found.u) == (step.status, pytest.approx(step.u, abs=1e-6))
        x = A @ x + B @ step.u
    assert c.set("y_min", 5.0) == -3
