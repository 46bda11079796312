"""Models whose equations jump: their plans, their binaries, their observer and their fit."""

import itertools
import warnings

import c_tools
import casadi as ca
import numpy as np
import pyomo.environ as pyo
import pytest
from exported import InC

import mpcc_hybrid as mh
from mpcc_hybrid.symbolic.jumps import choice_operation, with_choices
from mpcc_hybrid.symbolic.ranges import Range, range_of
from mpcc_hybrid.symbolic.tape import Tape
from scripts.benchmarks.switches import enumerated, relay_box

RELAY = relay_box().model()


def by_hand(function, states=1, **more):
    return mh.GreyBox(lambda x, u, p: (function(x, u[0]), [x[0]]), states, 1, {}, **more).model()


def gearbox(x, u, p):
    return [p.drag * x[0] + u[0] / np.where(x[0] > p.shift, 2.0, 1.0)], [x[0]]


def stiction(x, u):
    free = 0.95 * x[0] + 0.2 * u
    return [np.where((abs(x[0]) < 1e-3) & (abs(u) < 0.45), 0.0, free - np.clip(free, -0.06, 0.06))]


MODELS = {
    "gears": mh.GreyBox(gearbox, 1, 1, {"drag": 0.9, "shift": 0.6}).model(),
    "stiction": by_hand(stiction),
    "friction": by_hand(lambda x, u: [0.9 * x[0] + 0.5 * u - np.sign(x[0]) * (0.1 + 0.05 * u)]),
}


@pytest.mark.parametrize(("solver", "count"), [(None, 20), ("scip", 2)])
def test_the_relay_against_enumeration(solver, count):
    rng, ratios = np.random.default_rng(0), []
    prepared = mh.OCP(RELAY, 5, u_bounds=(15, 25), output_weight=1, move_weight=0.01).prepare(solver)
    for _ in range(count):
        x0 = [rng.uniform(17, 23), rng.integers(2)]
        given = {"reference": x0[0] + rng.uniform(-1, 1), "u_prev": x0[0] + rng.uniform(-2, 2)}
        plan = prepared.solve(x0, **given)
        assert plan.success
        assert plan.proof is (mh.Proof.GLOBAL_OPTIMUM if solver else mh.Proof.FEASIBLE)
        ratios.append(plan.objective / enumerated(x0, *given.values(), 5, 0.01))
    assert ratios == pytest.approx(np.ones(count), abs=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_highs_is_never_beaten_by_a_grid(name):
    model, grid = MODELS[name], np.array(list(itertools.product(np.linspace(-1, 1, 21), repeat=3)))
    ocp = mh.OCP(model, 3, u_bounds=(-1, 1), norm=1, output_weight=1, move_weight=0.3)
    for x0, reference in [(0.0, 0.05), (0.5, 1.5), (0.1, -0.3)]:
        x, costs = np.full((1, len(grid)), x0), 0.3 * np.abs(np.diff(grid, prepend=0)).sum(axis=1)
        for u in grid.T:
            x = model.graph.map(len(grid))(x, u[None])[0].full()
            costs += np.abs(x[0] - reference)
        best, plan = (ocp.solve([x0], reference=reference, u_prev=0, solver=solver) for solver in ("highs", None))
        assert (best.success, best.proof, plan.solver) == (True, mh.Proof.GLOBAL_OPTIMUM, "search")
        assert best.objective <= costs.min() + 1e-4
        assert best.objective - 1e-3 <= plan.objective <= 1.02 * best.objective


def test_one_ocp_serves_local_and_global_solvers_in_turn():
    ocp = mh.OCP(MODELS["gears"], 3, u_bounds=(-1, 1), output_weight=1, move_weight=0.1)
    solvers = [ocp.prepare(name) for name in ("ipopt", "scip", "sqp")]
    costs = [solver.solve([0], reference=0.3, u_prev=0).objective for solver in solvers * 2]
    assert costs == pytest.approx([costs[0]] * 6, rel=1e-4)


def test_a_jump_that_cannot_be_bounded_is_named():
    with pytest.raises(ValueError, match=r"jump dynamics.step\[0\].jump.* Give finite u_bounds for 'u1'"):
        mh.OCP(RELAY, 4, norm=1).prepare("highs")
    assert mh.OCP(RELAY, 4, norm=1, move_limit=2).solve([20, 0], reference=21, u_prev=20, solver="highs").success


def test_a_block_with_bounds_has_binaries():
    m = pyo.ConcreteModel()
    m.room = mh.to_pyomo(RELAY, 4, x0_bounds=([20, 0], [20, 0]), u_bounds=(15, 25))
    m.warm = pyo.Objective(expr=m.room.x[4, 0], sense=pyo.maximize)
    assert mh.solve(m, "highs").objective == pytest.approx(RELAY.simulate([25] * 4, x0=[20, 0]).final_state[0])
    with pytest.raises(ValueError, match="Give finite x0_bounds"):
        mh.to_pyomo(RELAY, 4, u_bounds=(15, 25))


def test_choices_keep_the_values_and_ranges_hold_them():
    a, b = symbols = ca.SX.sym("a", 2).nonzeros()
    gear = ca.if_else(ca.logic_or(a >= 1, ca.logic_not(b < a)), 2, ca.if_else(a == b, 3, -1))
    results = [
        gear * b,
        a / gear,
        ca.exp(gear) + ca.sign(a - b),
        ca.copysign(b, a),
        ca.if_else(a, b**3, ca.fabs(b) ** 1.5),
    ]
    results += [ca.logic_and(a != 0, b) * ca.sin(a) - ca.fmax(a, b * b), (a < b) + (a <= 0) - 0.3 * (a + b) + a]
    function = ca.Function("f", [ca.vertcat(*symbols)], [ca.vertcat(*results)])
    tape = with_choices(Tape.of(function))
    again = ca.Function("f", function.sx_in(), tape.graph(function.sx_in(), choice_operation))
    for low, high in itertools.combinations([-2.0, 0.0, 0.5, 1.0, 2.0], 2):
        box = [Range.of(low, high), Range.of(-1.0, high)]
        [ranges] = tape.replay([box], lambda _, *rest: range_of(*rest), lambda number: Range.of(number, number))
        for point in itertools.product(*(np.linspace(*each[:2], 5) for each in box)):
            values = function(point).full().ravel()
            assert again(point).full().ravel() == pytest.approx(values)
            assert all(each.low - 1e-12 <= v <= each.high + 1e-12 for v, each in zip(values, ranges, strict=True))


def test_which_states_are_discrete():
    def shifting(x, u):
        gear = np.where((u > 1) & (x[1] < 3), x[1] + 1, np.where((u < 0) & (x[1] > 1), x[1] - 1, x[1]))
        return [0.9 * x[0] + gear, gear, np.where(abs(u) > 1, np.copysign(1, u), x[2]), x[3], x[4] + (u > 0)]

    assert by_hand(shifting, 5, x0=[0, 1, 0, 7, 0]).discrete_states == {1: [1, 2, 3], 2: [-1, 1]}
    assert RELAY.discrete_states == {1: [0, 1]}


def test_the_relay_in_closed_loop_under_noise():
    mpc, rng = mh.MPC(mh.OCP(RELAY, u_bounds=(15, 25)), u_prev=20), np.random.default_rng(0)
    x, errors, modes = np.array([20.0, 0.0]), [], []
    for k in range(80):
        step = mpc.step(x[0] + 0.03 * rng.normal(), 20.5)
        modes.append((mpc.state[1], x[1]))
        x = RELAY.simulate([step.u], x0=x).final_state
        x[1] = 1 - x[1] if k == 40 else x[1]  # It switches by itself.
        errors.append(abs(x[0] - 20.5))
    estimated, true = np.transpose(modes)
    assert set(estimated) == {0, 1}
    assert np.mean(estimated == true) > 0.9
    assert np.mean(errors[10:]) < 0.14  # Each sample moves it by 0.2, so the least is 0.1.


def test_the_exported_observer_keeps_the_relay_discrete(tmp_path):
    mpc = mh.MPC(mh.OCP(RELAY, 2, u_bounds=(15, 25)), "sqp", u_prev=20)
    mpc.export(tmp_path, "room")
    c, u = InC(c_tools.library(tmp_path / "room.c"), "room", 1, 20.0), np.repeat([22.0, 20.0], 15)
    run = RELAY.simulate(u, x0=[20, 0])
    for k in range(1, 30):
        c.set("applied", u[k - 1])
        c.step(run.y[k], [20.0]), mpc.step(run.y[k], 20, applied=u[k - 1])
        assert c.get("state", 2) == pytest.approx(mpc.state)
        assert k < 3 or mpc.state[1] == run.x[k, 1]


@pytest.mark.parametrize("name", ["relay", "gears"])
def test_a_threshold_is_learned(name):
    rng = np.random.default_rng(5)
    if name == "relay":
        plant, box, u = RELAY, relay_box((0.3, 0, 2), 0.3, 0.015), np.repeat(rng.uniform(17, 23, 12), 60)
    else:
        plant, u = MODELS["gears"], np.repeat(rng.uniform(0, 0.3, 30), 20)
        box = mh.GreyBox(gearbox, 1, 1, {"drag": 0.8, "shift": 1.0})
    y = plant.simulate(u, x0=plant.typical_state).y[:, 0] + 0.02 * rng.normal(size=len(u))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = mh.fit(mh.Dataset(u, y, dt=1), box, workers=1).model
    assert model.theta == pytest.approx(plant.theta, rel=0.05)
    assert model.estimates().determined.all()
    assert name != "relay" or model.state_from(model.dataset(u, y))[1] in (0, 1)
