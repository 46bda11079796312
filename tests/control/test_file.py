"""Saving a running controller, and giving it a new model."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest

import mpcc_hybrid as mh
from tests import families

LAG = mh.LinearModel(0.9, 0.2, 1)
SLOWER = mh.LinearModel([[0.92, 0.1], [0, 0.5]], [[0], [1.1]], [[1, 0]])
SAMPLE = Path(__file__).parent / "files" / "version-1.json"
EVERYTHING = {
    "disturbances": ["u2"],
    "dead_time": {"u1": 2},
    "u_bounds": (1, None),
    "move_limit": 0.3,
    "y_bounds": (None, 50),
    "input_target": 2.1,
}


def inputs_after(mpc, measured, **given):
    return np.array([mpc.step(y, **given).u for y in measured])


@pytest.mark.parametrize("name", families.NAMES)
@pytest.mark.parametrize("steps", [0, 7])
def test_a_loaded_controller_goes_on_as_the_saved_one(name, steps, tmp_path):
    model = families.model(name, 2)
    y = model.simulate(families.inputs(20, 2), x0=model.typical_state).y
    mpc = mh.MPC(mh.OCP(model, 9, **EVERYTHING), u_prev=2)
    inputs_after(mpc, y[:steps], reference=y[-1], disturbance=2)
    mpc.save(tmp_path / "loop.json")
    given = {"disturbance": 2.2} | ({} if steps else {"reference": y[-1]})
    loaded = mh.load(tmp_path / "loop.json")
    np.testing.assert_allclose(
        inputs_after(loaded, y[steps:], **given), inputs_after(mpc, y[steps:], **given), atol=1e-4
    )
    assert str(loaded.tuning) == str(mpc.tuning)


@pytest.mark.parametrize(
    ("options", "solver"),
    [
        ({}, mh.SQP(max_iterations=50)),
        ({"horizon": 4, "norm": np.inf, "on_off": [0], "excess_weight": 3, "y_bounds": (0, 1)}, "highs"),
        ({"terminal_constraint": True, "terminal_bounds": (0, 9), "y_bounds": (-1, 2), "soft": False}, None),
    ],
)
def test_every_option_is_saved(options, solver, tmp_path):
    mpc = mh.MPC(mh.OCP(LAG, **options), solver, u_prev=0, offset_free=False, deadline=30, kalman=mh.Kalman(0.1, 2))
    mpc.update(output_weight=3)
    inputs_after(mpc, [0, 0.1], reference=1.5)
    assert mpc.ocp.pyomo is not None  # looking at it changes nothing
    mpc.save(tmp_path / "loop.json")
    loaded = mh.load(tmp_path / "loop.json")
    np.testing.assert_allclose(inputs_after(loaded, [0.4, 0.9, 1.2]), inputs_after(mpc, [0.4, 0.9, 1.2]), atol=1e-6)
    assert (loaded.deadline, loaded.offset_free, loaded.given.solver) == (30, False, solver)


def test_a_file_of_version_1_goes_on_to_its_set_point_without_a_bump():
    """It was saved at rest at the set-point 1, on a plant with the gain 2.5 where the model has 2."""
    mpc = mh.load(SAMPLE)
    assert inputs_after(mpc, [1.0] * 5, disturbance=0.0) == pytest.approx(0.4, abs=1e-6)
    assert (mpc.ocp.horizon, mpc.ocp.dead_time, mpc.ocp.output_names) == (15, [2, 0], ("level",))


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda ocp: ocp.pyomo.add_component("budget", pyo.Constraint(expr=ocp.pyomo.u[0, 0] <= 1)), "budget"),
        (lambda ocp: ocp.add_cost(ocp.pyomo.u[0, 0]), "added_cost"),
        (lambda ocp: ocp.pyomo.u[1, 0].fix(0), r"u\[1,0\]"),
        (lambda ocp: ocp.pyomo.x[2, 0].setub(3), r"x\[2,0\]"),
        (lambda ocp: ocp.pyomo.move_bound[2, 0].deactivate(), "move_bound"),
    ],
)
def test_what_the_file_cannot_hold_is_refused_by_name(edit, name, tmp_path):
    mpc = mh.MPC(mh.OCP(LAG, 5, move_limit=1))
    edit(mpc.ocp)
    with pytest.raises(ValueError, match=f"cannot hold '{name}"):
        mpc.save(tmp_path / "loop.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "newer mpcc_hybrid"),
        ({"solver": "/bin/sh"}, "damaged.*solver"),
        ({"running": {}}, "controller file.*lacks 'state'"),
        ({"ocp": {"horizon": 10**9}}, "limit"),
    ],
)
def test_a_bad_file_is_refused(change, words, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(ValueError, match=words):
        mh.load(tmp_path / "bad.json")


def run(mpc, x, references):
    rows = []
    for reference in references:
        u = mpc.step(x, reference).u[0]
        x = 0.9 * x + 0.25 * u + 0.05
        rows.append(u)
    return x, np.array(rows)


@pytest.mark.parametrize("saved", [False, True])
def test_another_model_takes_over_without_a_bump(saved, tmp_path):
    mpc = mh.MPC(mh.OCP(LAG, u_bounds=(-3, 3), y_bounds=(None, 5), dead_time=1), u_prev=0)
    x, u = run(mpc, 0.0, [1.0] * 400)
    if saved:
        mpc.save(tmp_path / "loop.json")
        mpc = mh.load(tmp_path / "loop.json")
    mpc.update(model=SLOWER)
    x, after = run(mpc, x, [1.0] * 30)
    assert after == pytest.approx(u[-1], abs=1e-4)
    assert (mpc.ocp.given_model, len(mpc.state)) == (SLOWER, 3)
    assert run(mpc, x, [2.0] * 300)[0] == pytest.approx(2, abs=1e-3)


def test_the_same_dynamics_in_other_states_take_over_in_the_middle_of_a_step():
    mpc = mh.MPC(mh.OCP(LAG, 15, move_weight=1, dead_time=3), u_prev=0, adaptation=0.1)
    x, _ = run(mpc, 0.0, [0.0] * 50 + [1.0] * 4)
    kept = deepcopy(mpc)
    mpc.update(model=mh.LinearModel(0.9, 20, 0.01))
    np.testing.assert_allclose(run(mpc, x, [1.0] * 20)[1], run(kept, x, [1.0] * 20)[1], atol=1e-6)


@pytest.mark.parametrize("name", ["move_weight", "terminal_weight"])
def test_a_weight_that_is_set_to_its_tuned_value_stays(name):
    left, pinned = mh.OCP(LAG), mh.OCP(LAG)
    chosen = getattr(pinned.tuning, name)
    pinned.update(**{name: chosen})
    for ocp in (left, pinned):
        ocp.update(model=SLOWER, output_weight=5)
    assert getattr(pinned.tuning, name) == chosen != getattr(left.tuning, name)


def test_the_users_constraints_and_params_outlive_a_model():
    ocp = mh.OCP(LAG, 10)
    m, mpc, solver = ocp.pyomo, mh.MPC(ocp, u_prev=0), ocp.prepare("ipopt")
    m.most = pyo.Param(initialize=0.2, mutable=True)
    m.cap = pyo.Constraint(expr=m.u[0, 0] <= m.most)
    mpc.update(model=SLOWER)
    m.most = 0.1
    assert mpc.step(0, 50).u == pytest.approx([0.1])
    plan = solver.solve([0, 0], reference=50, u_prev=0)
    np.testing.assert_allclose(plan.y[:-1], SLOWER.simulate(plan.u, x0=[0, 0]).y, atol=1e-6)
    m.level = pyo.Constraint(expr=m.x[3, 1] <= 9)
    with pytest.raises(ValueError, match="cannot take over level"):
        mpc.update(model=LAG)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (mh.LinearModel(0.9, 0.2, 1, dt=2), "dt=1"),
        (mh.LinearModel(0.9, [[0.2, 1]], 1), "inputs and outputs"),
        (mh.LinearModel(np.eye(9, k=-1), np.eye(9, 1), np.eye(1, 9, 8)), "after 9 samples"),
        (mh.LinearModel([[1.8, 1], [-0.81, 0]], [[-1], [1.05]], [[1, 0]]), "unstable"),
    ],
)
def test_a_model_that_does_not_suit_changes_nothing(model, words):
    mpc = mh.MPC(mh.OCP(LAG, 5, move_weight=0.1), u_prev=0)
    kept = deepcopy(mpc)
    with pytest.raises(ValueError, match=words):
        mpc.update(model=model, output_weight=2)
    np.testing.assert_array_equal(run(mpc, 0.0, [1.0] * 5)[1], run(kept, 0.0, [1.0] * 5)[1])
