"""Problems, solvers and controllers as Python objects: copies, threads, edits, and the code that they share."""

import copy
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import families
import numpy as np
import pyomo.environ as pyo
import pytest

import mpcc_hybrid as mh
from mpcc_hybrid.symbolic.jit.machine import Compiled

LAG = mh.LinearModel(0.9, 0.1, 1)
DEAD_ZONE = mh.PWAModel([[[0.5, 0, 0], [0.5, 1, -1]]], [[[0, 0, 0]]])
every_copy = pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))], ids=["copy", "deepcopy", "pickle"]
)


@every_copy
@pytest.mark.parametrize("solver", ["sqp", "ipopt"])
def test_a_copied_problem_and_solver_are_their_own(copied, solver):
    ocp = mh.OCP(DEAD_ZONE, 4, u_bounds=(0, 10), y_bounds=(None, 9), move_limit=8, blocks=3)
    ocp.pyomo.cap = pyo.Constraint(expr=ocp.pyomo.u[1, 0] <= 3)
    fast, given = ocp.prepare(solver), {"reference": 4, "u_prev": 2}
    before = ocp.solve([1], **given, solver=solver)
    twin, fast_twin = copied(ocp), copied(fast)
    twin.update(u_bounds=(0, 2))
    assert twin.solve([1], **given, solver=solver).u == pytest.approx(np.full((4, 1), 2))
    assert fast.solve([1], **given).u == pytest.approx(before.u)
    ocp.update(u_bounds=(0, 1.5))
    del ocp, fast
    gc.collect()
    assert fast_twin.solve([1], **given, refresh=False).u == pytest.approx(before.u)
    assert copied(before).u.tolist() == before.u.tolist()


@every_copy
@pytest.mark.parametrize("name", ["linear", "pwa"])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_copied_controller_goes_on_as_the_original_would(copied, name, steps):
    first, plain = (mh.MPC(mh.OCP(families.model(name), 6, u_bounds=(1, 3)), u_prev=2) for _ in range(2))
    for k in range(steps):
        first.step(10 + 0.1 * k, reference=10.5), plain.step(10 + 0.1 * k, reference=10.5)
    twin = copied(first)
    first.step(9, reference=8)
    del first
    gc.collect()
    for y in (10.3, 10.1, 10.4):
        assert twin.step(y, reference=10.2).u.tolist() == plain.step(y, reference=10.2).u.tolist()


@pytest.mark.parametrize(("solver", "count"), [("sqp", 1000), ("highs", 10)])
def test_threads_do_not_mix_their_plans(solver, count):
    ocp, references = mh.OCP(LAG, 10, u_bounds=(-1, 1)), np.linspace(-1, 1, count)
    solvers = [ocp.prepare(solver) for _ in range(2)]

    def last(k):
        return solvers[k // 2 % 2].solve([0], reference=references[k]).y[-1, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(last, range(count))) == pytest.approx(list(map(last, range(count))), abs=1e-6)


EDITS = {
    "constraint": lambda m: m.dynamics.step[0].add_component("cap", pyo.Constraint(expr=m.y[1, 0] <= 1)),
    "bound": lambda m: m.dynamics.step[0].z[0].setub(1),
    "fixed": lambda m: m.find_component("dynamics.step[0].z[0]").fix(1),
    "found": lambda m: next(v for v in m.component_data_objects(pyo.Var) if "z[" in v.name).setub(1),
    "used outside": lambda m: m.add_component("cap", pyo.Constraint(expr=m.dynamics.step[0].z[0] <= 1)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_inside_the_dynamics_is_kept_or_refused(edit):
    ocp = mh.OCP(DEAD_ZONE, 2, u_bounds=(0, 10), move_weight=0.01)
    named, automatic, given = ocp.prepare("sqp"), ocp.prepare(), {"reference": 5, "u_prev": 3}
    assert automatic.solve([0], **given).y[1] > 4
    EDITS[edit](ocp.pyomo)
    assert automatic.solve([0], **given).y[1] == pytest.approx([1])
    for refusing in (named, copy.deepcopy(named)):
        with pytest.raises(ValueError, match="inside the block"):
            refusing.solve([0], **given)


def test_an_equation_that_is_replaced_is_noticed():
    ocp = mh.OCP(LAG, 2)
    fast, m = ocp.prepare("sqp"), ocp.pyomo
    m.dynamics.step[0].state[0].set_value(m.x[1, 0] == 2 * m.u[0, 0])
    with pytest.raises(ValueError, match="inside the block"):
        fast.solve([0], reference=1)
    assert "not those of a simulation" in ocp.solve([0], reference=1).message


def test_the_model_holds_a_plan_that_was_found_before_it_was_asked_for():
    ocp = mh.OCP(DEAD_ZONE, 3, u_bounds=(0, 10))
    plan = ocp.solve([0], reference=2)
    assert pyo.value(ocp.pyomo.cost) == pytest.approx(plan.objective, abs=1e-12)
    for row in ocp.pyomo.component_data_objects(pyo.Constraint):
        assert pyo.value(row.body) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", ["linear", "pwa", "rnn-relu", "by hand"])
def test_a_model_of_the_same_structure_compiles_nothing(name, monkeypatch):
    model = LAG if name == "by hand" else families.model(name)
    other = replace(model, theta=0.97 * model.theta)
    if name != "by hand":
        other = replace(other, outputs=replace(model.outputs, scale=1.1 * model.outputs.scale))

    def planned(model, bound):
        mpc = mh.MPC(mh.OCP(model, 5, u_bounds=(1, bound), y_bounds=(None, 20 * bound)), u_prev=2)
        return mpc.step(10, reference=10.5).plan

    planned(model, 3)
    made, make = [], Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda *given, **named: made.append(make(*given, **named)))
    plan = planned(other, 4)
    assert not made
    assert plan.success
    alone = mh.OCP(other, 5).solve(plan.x[0], reference=10.5)
    np.testing.assert_allclose(alone.y[:-1], other.simulate(alone.u, x0=plan.x[0]).y, rtol=1e-9)
    mh.OCP(replace(other, theta=other.theta * (np.arange(len(other.theta)) > 0)), 5).prepare()  # one more zero
    assert made


def test_a_controller_runs_in_another_process():
    mpc = mh.MPC(mh.OCP(LAG, 5, u_bounds=(0, 10)), u_prev=1)
    mpc.step(1, reference=1.2)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).step(1.1).u[0])"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(mpc), capture_output=True, check=True)
    assert float(done.stdout) == pytest.approx(mpc.step(1.1).u[0])


def test_the_solvers_of_control_are_solvers():
    ocp = mh.OCP(LAG, 3)
    assert ocp.solve([0], reference=1, solver=mh.SQP(time_limit=1e-9)).status is mh.Status.TIME_LIMIT
    with pytest.raises(ValueError, match="takes an OCP only"):
        mh.solve(ocp.pyomo, mh.SQP())
