"""The co-simulation unit, validated and run by FMPy."""

import shutil
import zipfile
from dataclasses import replace

import c_tools
import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import mpcc_hybrid as mh

OUTPUT = 'level <&"\n°>'
LEVEL = OUTPUT.replace("\n", "\\n")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def controller():
    names = {"input_names": ["valve", "feed"], "output_names": [OUTPUT]}
    model = replace(mh.LinearModel(0.8, [[0.4, -0.2]], 1, dt=0.1, **names), units={"valve": "%", OUTPUT: "m³"})
    ocp = mh.OCP(model, 4, output_weight=1, move_weight=0.5, u_bounds=(0, 5), move_limit=np.inf, disturbances=["feed"])
    return mh.MPC(ocp, u_prev=1.0)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return controller().to_fmu(tmp_path_factory.mktemp("fmu") / "2 tanks.fmu", preview=True)


@pytest.fixture
def unit(path, tmp_path):
    description = fmpy.read_model_description(path)
    fmu = fmpy.instantiate_fmu(fmpy.extract(path, tmp_path), description)
    fmu.setupExperiment(startTime=3.0)
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()

    def references(prefix):
        return [each.valueReference for each in description.modelVariables if each.name.startswith(prefix)]

    yield fmu, references
    fmu.freeInstance()


def test_it_is_valid_and_names_stay_text(path):
    assert validate_fmu(str(path)) == []
    units = {each.name: each.unit for each in fmpy.read_model_description(path).modelVariables}
    assert (units[f"y[{LEVEL}]"], units["u[valve]"], units["disturbance[3,feed]"]) == ("m³", "%", None)
    result = fmpy.simulate_fmu(path, stop_time=0.3, start_values={f"reference[4,{LEVEL}]": 99, "u_max[valve]": 1.5})
    assert list(result["u[valve]"]) == pytest.approx([1.0, 1.5, 1.5, 1.5])


@pytest.mark.parametrize("parts", [1, 3])
def test_a_closed_loop_equals_that_in_python(unit, parts):
    (fmu, named), mpc, rng, level = unit, controller(), np.random.default_rng(0), 2.0
    for k in range(40):
        reference, feed, y = rng.uniform(1, 9, 4), rng.uniform(0, 1, 4), np.nan if k == 9 else level
        applied = 0.7 if 12 <= k < 15 else None
        if k == 20:  # The new lower bound is above the old upper one, and the other way round.
            mpc.ocp.update(u_bounds=(6, 7), move_weight=2)
            fmu.setReal(named("u_m") + named("move_weight"), [7, 6, 2])
        if k == 25:
            mpc.ocp.update(u_bounds=(0, 4))
            fmu.setReal(named("u_m"), [4, 0])
        fmu.setReal(
            named("y[") + named("reference") + named("disturbance") + named("applied"), [y, *reference, *feed, 0.7]
        )
        fmu.setBoolean(named("use_applied"), [applied is not None])
        saved = fmu.getFMUstate()
        for _ in range(2):  # The second time as after a step that the master has rejected.
            fmu.setFMUstate(saved)
            for part in range(parts):
                fmu.doStep(3.0 + 0.1 * (k + part / parts), 0.1 / parts)
        fmu.freeFMUstate(saved)
        step = mpc.step(y, reference, disturbance=feed, applied=applied)
        assert fmu.getReal(named("u[")) == pytest.approx(step.u, abs=1e-6)
        assert (fmu.getInteger(named("status")) == [0]) == step.success == (k != 9)
        level = 0.8 * level + 0.4 * step.u[0] - 0.2 * feed[0]


def test_a_step_that_skips_samples_and_a_bad_parameter_are_errors(unit, capsys):
    fmu, named = unit
    with pytest.raises(FMICallException):
        fmu.doStep(3.0, 0.25)
    fmu.setReal(named("move_weight"), [-1.0])
    with pytest.raises(FMICallException):
        fmu.doStep(3.0, 0.1)
    said = capsys.readouterr().out
    assert "longer than the sample time, 0.1" in said
    assert "move_weight" in said


def test_an_economic_controller_follows_its_price_and_no_reference(tmp_path):
    ocp = mh.OCP(mh.LinearModel(0.8, 0.4, 1), 4, price=1.0, u_bounds=(0, 5), y_bounds=(2, 6))
    mpc = mh.MPC(ocp, u_prev=2.0)
    path = mpc.to_fmu(tmp_path / "house.fmu")
    assert validate_fmu(str(path)) == []
    for price, reference in ((1.0, None), (-1.0, None), (0.01, 5.0)):
        given = {"y[y1]": 4.0, "price[u1]": price, "reference[y1]": 5.0, "use_reference": reference is not None}
        mpc.reset(u_prev=2.0)
        expected = [mpc.step(4.0, reference, price=price).u[0] for _ in range(3)]
        found = fmpy.simulate_fmu(path, stop_time=3, start_values=given)["u[u1]"][1:]
        assert list(found) == pytest.approx(expected, abs=1e-6)


def test_without_a_compiler_it_has_sources_that_build_without_a_warning(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="only its sources"):  # noqa: PT031
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("CC", raising=False)
        path = controller().to_fmu(tmp_path / "tank.fmu")
    assert validate_fmu(str(path)) == []
    assert fmpy.supported_platforms(path) == ["c-code"]
    zipfile.ZipFile(path).extractall(tmp_path)
    for compiler in ("gcc", "clang"):
        c_tools.run(compiler, *c_tools.STRICT, "-fsyntax-only", "tank.c", "tank_fmu.c", folder=tmp_path / "sources")
