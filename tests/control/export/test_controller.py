"""The exported C against the controller that it came from."""

import ctypes
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import c_tools
import families
import numpy as np
import pyomo.environ as pyo
import pytest
from exported import InC, agreement, bounded_ocp, rough_loop

import mpcc_hybrid as mh

UNKNOWN_NAME, WRONG_COUNT, BAD_VALUE = -1, -2, -3
SANITIZED = ("-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
WEIGHTS = {"output_weight": 0.1, "move_weight": 0.1}


def in_c(mpc, folder, *options):
    mpc.export(folder, "tank")
    return InC(c_tools.library(folder / "tank.c", *options), "tank", len(mpc.ocp.input_names), mpc.u_prev)


@pytest.mark.parametrize("name", families.NAMES)
def test_c_and_python_run_the_same_closed_loop(name, tmp_path):
    model = families.model(name, 1 + families.NAMES.index(name) % 2)
    ocp, band = bounded_ocp(model, 5)
    mpc = mh.MPC(ocp, u_prev=model.inputs.mean, adaptation=0.15)
    loop = rough_loop(mpc, model, band, 60, 0, shadow=in_c(mpc, tmp_path))
    assert {"converged", "invalid number"} < {step.status for step in loop.steps}
    assert agreement(loop.steps, loop.shadow) >= 0.95  # Rounding may tip a choice between two plans.


def own_constraints():
    """Most of what an OCP can have, on a model with two outputs, an input and a measured disturbance."""
    ocp = mh.OCP(
        families.model("pwa", 2),
        5,
        **WEIGHTS,
        u_bounds=(1, 3),
        move_limit=0.4,
        y_bounds=(-30, 40),
        terminal_bounds=(-90, 90),
        disturbances=["u2"],
    )
    m = ocp.pyomo
    m.budget, m.peak = pyo.Param(initialize=14.0, mutable=True, within=pyo.NonNegativeReals), pyo.Var()
    m.tariff = pyo.Param(range(5), initialize=0.01, mutable=True, within=pyo.Reals)
    m.within_budget = pyo.Constraint(expr=sum(m.u[t, 0] for t in range(5)) <= m.budget)
    m.under = pyo.Constraint(range(5), rule=lambda m, t: m.u[t, 0] <= m.peak)
    ocp.add_cost(0.01 * m.peak**2 + sum(m.tariff[t] * m.u[t, 0] for t in range(5)))
    return ocp


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rich")
    mh.MPC(own_constraints(), u_prev=2.0).export(folder, "tank")
    return folder, c_tools.library(folder / "tank.c")


def test_what_is_set_by_name_acts_as_in_python(rich):
    ocp, rng = own_constraints(), np.random.default_rng(0)
    mpc, c, untouched = mh.MPC(ocp, u_prev=2.0), *(InC(rich[1], "tank", 1, 2.0) for _ in range(2))
    tariff = [3.0, -2.0, 1.0, 0.0, 2.0]
    changes = [
        ("u_max", 1.9, lambda: ocp.update(u_bounds=(1, 1.9))),
        ("u_max", 1e20, lambda: ocp.update(u_bounds=(1, None))),
        ("output_weight", [0.0, 2.0], lambda: ocp.update(output_weight=[0, 2])),
        ("move_weight", 5.0, lambda: ocp.update(move_weight=5)),
        ("y_max", 9.0, lambda: ocp.update(y_bounds=(-30, 9))),
        ("excess_weight", 0.3, lambda: ocp.update(excess_weight=0.3)),
        ("excess_weight", np.inf, lambda: ocp.update(excess_weight=np.inf)),
        ("y_max", 40.0, lambda: ocp.update(y_bounds=(-30, 40))),
        ("tariff", tariff, lambda: ocp.pyomo.tariff.store_values(dict(enumerate(tariff)))),
        ("budget", 8.0, lambda: ocp.pyomo.budget.set_value(8)),
        ("move_limit", 0.05, lambda: ocp.update(move_limit=0.05)),
    ]
    x, apart = ocp.model.to_outer("x", ocp.model.statistics.state_mean), 0.0
    for name, values, change in changes:
        change()
        assert c.set(name, values) == 0
        assert (
            c.get(name, 2 if name[0] in "oye" else np.size(values))[-1]
            == np.where(values == 1e20, np.inf, values).flat[-1]
        )
        for k in range(4):
            reference, disturbance = rng.uniform(7, 13, (5, 2)), rng.uniform(1.8, 2.2, (5, 1))
            y, applied = ocp.model.graph(x, [2, 2])[1].full().ravel(), mpc.u_prev + 0.01 if k == 1 else None
            if k == 0:  # previews
                assert c.set("reference", reference) == c.set("disturbance", disturbance) == 0
                found, step = c.step(y), mpc.step(y, reference, disturbance=disturbance)
            else:  # the preview goes on, and then one row
                assert applied is None or c.set("applied", applied) == 0
                given = {"reference": reference[0] if k == 3 else None, "disturbance": disturbance[0]}
                found, step = c.step(y, **given), mpc.step(y, **given, applied=applied)
            assert (found.status, found.u) == (step.status, pytest.approx(step.u, abs=2e-6)), name
            apart = max(apart, abs(untouched.step(y, reference[0], disturbance=disturbance[0]).u - step.u)[0])
            x = ocp.model.graph(x, [step.u[0], disturbance[0, 0]])[0]
    assert apart > 0.1
    assert c.get("state", len(mpc.state)) == pytest.approx(mpc.state)
    assert c.get("plan_u", 5) == pytest.approx(step.plan.u.ravel())
    assert c.get("plan_y", 10) == pytest.approx(step.plan.y[1:].ravel())


def test_bad_calls_are_refused_and_change_nothing(rich):
    c, other = (InC(rich[1], "tank", 1, 2.0) for _ in range(2))
    for name, values, answer in [
        ("u_maximum", 2.0, UNKNOWN_NAME),
        ("tariff", [1.0, 2.0], WRONG_COUNT),
        ("reference", [1.0] * 3, WRONG_COUNT),
        ("output_weight", [], WRONG_COUNT),
        ("output_weight", [5.0, -1.0], BAD_VALUE),
        ("move_weight", np.inf, BAD_VALUE),
        ("u_max", 0.5, BAD_VALUE),
        ("y_min", [0.0, 41.0], BAD_VALUE),
        ("y_min", np.nan, BAD_VALUE),
        ("budget", -1.0, BAD_VALUE),
        ("max_iterations", 0.0, BAD_VALUE),
        ("state", [np.nan], BAD_VALUE),
    ]:
        assert c.set(name, values) == answer, name
    for missing in ({"disturbance": 2.0}, {"reference": [np.nan, 9], "disturbance": 2.0}):
        held = c.step([10, 10], **missing)
        assert (held.status, held.u) == ("invalid number", 2.0)
    assert c.step([10, 10], [9, 12], disturbance=2.0).u == other.step([10, 10], [9, 12], disturbance=2.0).u != 2.0
    bad, going_on = c.step([10, 10], [np.inf, 9], disturbance=2.0), other.step([10, 10], disturbance=2.0)
    assert (bad.status, bad.u) == ("invalid number", going_on.u)
    assert c.step([10, 10]).status == "invalid number"  # Its disturbance is missing.
    assert c.init(np.nan) == BAD_VALUE
    assert 1 <= c.step([np.inf, 1e300], [9, 12], disturbance=2.0).u <= 3


def test_the_iteration_limit_holds_over_all_starts(rich):
    c = InC(rich[1], "tank", 1, 2.0)
    c.step([10, 10], [30, -20], disturbance=2.0)
    assert c.get("iterations", 1) > 3
    c.init(2.0)
    assert c.set("max_iterations", 3) == 0
    assert 1.6 <= c.step([10, 10], [30, -20], disturbance=2.0).u <= 2.4
    assert c.get("iterations", 1) <= 3


def test_an_export_starts_afresh_or_from_a_state_and_leaves_the_controller_alone(tmp_path):
    model = mh.LinearModel([[1.1, 0.1], [0, 0.9]], [[0], [1]], [[1, 0]])
    ocp = mh.OCP(model, 8, **WEIGHTS, u_bounds=(-4, 4), blocks=3, norm=1, dead_time=1)
    used, twin = (mh.MPC(ocp, deadline=10.0) for _ in range(2))
    assert used.step(0.1, 0.5).u == twin.step(0.1, 0.5).u
    c = in_c(used, tmp_path)
    assert used.step(0.2).u == twin.step(0.2).u
    for state in (None, [0.1, -0.2, 0.3]):
        twin.reset(x0=state)
        assert c.init(None) == 0
        assert state is None or c.set("state", state) == 0
        for y in (0.1, 0.15, 0.3):
            assert c.step(y, 0.2).u == pytest.approx(twin.step(y, 0.2).u, abs=1e-6)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_self_test_and_wild_numbers_are_clean_under_the_sanitizers(rich, compiler):
    folder, options = rich[0], (*c_tools.STRICT, *SANITIZED)
    c_tools.run(compiler, *options, "-c", "tank.c", folder=folder)
    for main in ("tank_test.c", Path(__file__).with_name("bad_input.c")):
        c_tools.run(compiler, *options, "-I.", main, "tank.o", "-lm", folder=folder)
        c_tools.run(str(folder / "a.out"), folder=folder)


def test_the_self_test_fails_for_another_controller(rich, tmp_path):
    ocp = own_constraints()
    ocp.update(move_weight=0.11)
    mh.MPC(ocp, u_prev=2.0).export(tmp_path, "tank")
    c_tools.run("cc", "tank_test.c", rich[0] / "tank.so", "-lm", folder=tmp_path)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:6]) == (1, "FAILED")


def test_a_small_pwa_controller_runs_on_a_cortex_m7_within_its_memory(tmp_path):
    ocp, _ = bounded_ocp(families.model("pwa-states"), 10, soft=True)
    mh.MPC(ocp, u_prev=2.0).export(tmp_path, "tank")
    output, used = c_tools.on_cortex_m7(tmp_path, "tank", flash=128_000, ram=64_000, stack=8_000)
    assert output.startswith("Passed")
    stated = re.search(r"about (\d+) kB of stack", (tmp_path / "tank.h").read_text())
    assert used["stack"] <= 1000 * int(stated[1])


def test_it_is_plain_c_with_no_variables_and_names_stay_text(tmp_path):
    names = {"input_names": ['"; */ ??/\\\n#error'], "output_names": ["°C %s /*"]}
    model = replace(mh.LinearModel(0.8, 0.4, 1, **names), units={"°C %s /*": "*/ m³\\"})
    ocp = mh.OCP(model, 4, **WEIGHTS)
    ocp.pyomo.add_component('a*/"b', weight := pyo.Param(initialize=1.0, mutable=True))
    ocp.add_cost(weight * ocp.pyomo.u[0, 0])
    assert [path.name for path in mh.MPC(ocp).export(tmp_path, "qp")] == ["qp.h", "qp.c", "qp_test.c"]
    source = (tmp_path / "qp.c").read_text(encoding="ascii")
    assert re.findall("#include (.*)", source) == ["<math.h>", "<string.h>", '"qp.h"']
    c_tools.run("cc", *c_tools.STRICT, "-O1", "-c", "qp.c", folder=tmp_path)
    if sys.platform == "linux":  # Other object formats name and class their symbols otherwise.
        symbols = [line.split()[-2:] for line in c_tools.run("nm", "qp.o", folder=tmp_path).splitlines()]
        assert {kind for kind, _ in symbols} <= set("TtRrU")
        assert all(name.startswith("qp_") for kind, name in symbols if kind in "TR")
        assert not {"malloc", "calloc", "printf"} & {name for _, name in symbols}

    size = re.search(r"([\d,]+) bytes for each", (tmp_path / "qp.h").read_text())[1].replace(",", "")
    user = f'#include "qp.h"\nstatic_assert(sizeof(qp_controller) == {size}, "");\n'
    (tmp_path / "user.cpp").write_text(user + "int main() { return !*qp_message(0); }\n")
    c_tools.run("c++", "-Wall", "-Wextra", "-pedantic", "-Werror", "user.cpp", "qp.o", folder=tmp_path)
    library = c_tools.library(tmp_path / "qp.c")
    for symbol, (text,) in (names | {"output_units": ["*/ m³\\"]}).items():
        assert ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, f"qp_{symbol}"))).decode() == text
    assert InC(library, "qp", 1).set(weight.name, 2.0) == 0


def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path):
    model = families.model("linear")
    plain, switched = mh.OCP(model, 3, **WEIGHTS), mh.OCP(model, 3, **WEIGHTS, norm=1)
    switched.pyomo.gear = pyo.Var(within=pyo.Integers, bounds=(0, 9))
    switched.pyomo.geared = pyo.Constraint(expr=switched.pyomo.u[0, 0] == switched.pyomo.gear)
    for mpc, name, words in [
        (mh.MPC(switched), "tank", "the integer variable gear"),
        (mh.MPC(plain, "slsqp"), "tank", "the solver 'slsqp'"),
        (mh.MPC(plain), "../tank", "C identifier"),
        (mh.MPC(plain), "math", "header of the C library"),
    ]:
        with pytest.raises(ValueError, match=words):
            mpc.export(tmp_path / "new", name)
    with pytest.raises(ValueError, match="gear"):
        mh.MPC(switched).to_fmu(tmp_path / "tank.fmu")
    assert not list(tmp_path.iterdir())
    (tmp_path / "tank_test.c").mkdir()
    with pytest.raises(PermissionError, match=r"tank_test\.c"):
        mh.MPC(plain).export(tmp_path, "tank")
    assert len(list(tmp_path.iterdir())) == 1
