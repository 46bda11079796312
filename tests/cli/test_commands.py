"""The commands, run as a user would, against the library calls that they stand for."""

import csv
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import c_tools
import casadi as ca
import numpy as np
import pandas as pd
import pytest
from exported import InC

import mpcc_hybrid as mh
from mpcc_hybrid.cli.main import main

TRUE = mh.LinearModel(0.8, 0.4, 1, dt=0.5, input_names=["valve"], output_names=["level"])
FIT = ("fit", "rig.csv", "--inputs", "valve", "--outputs", "level", "--family", "linear(states=1)")


def log(samples=600, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.uniform(20, 60, samples).repeat(6)[:samples]
    y = TRUE.simulate(u, x0=[80]).y[:, 0] + 0.05 * rng.normal(size=samples)
    return pd.DataFrame({"time": np.arange(samples) / 2, "Valve (%)": u, "Level (cm)": y})


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    log().to_csv("rig.csv", index=False)
    TRUE.save("true.json")

    def run(*arguments, status=0):
        found = main(arguments)
        out, err = capfd.readouterr()
        assert found == status, err
        facts = json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else None
        return SimpleNamespace(out=out, err=err, json=facts)

    return run


@pytest.mark.parametrize("command", ["fit", "evaluate", "simulate", "control", "report", "export", "demo"])
def test_help_has_examples(run, command):
    assert f"  mpcc-hybrid {command} " in run(command, "--help").out.partition("Example")[2]


def test_help_imports_nothing_heavy():
    code = "import sys; from mpcc_hybrid.cli.main import main; main(['--help']); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_fit_scores_held_out_data_with_the_saved_model(run):
    result = run(*FIT, "--out", "m.json", "--report", "m.html", "--json")
    model = mh.load("m.json")
    train, test = mh.read("rig.csv", "valve", "level").split(0.7)
    assert model.outputs.mean[0] == pytest.approx(train.y.mean())
    assert result.json["bfr"] == pytest.approx(mh.evaluate(model, test).bfr)
    assert result.json["bfr"] > 0.99
    assert result.json["verdict"]["headline"] in Path("m.html").read_text(encoding="utf-8")
    assert not result.err
    assert "--rows 420:" in run("evaluate", "m.json", "rig.csv").err
    assert run("evaluate", "m.json", "rig.csv", "--rows", "420:", "--json").json["bfr"] == result.json["bfr"]
    assert run("report", "m.json", "rig.csv", "--out", "r.html", "--json").json["bfr"] == result.json["bfr"]


def test_other_ways_to_hold_data_out(run):
    log().assign(u2=log(seed=1)["Valve (%)"], y2=log(seed=1)["Level (cm)"]).to_csv("rig.csv", index=False)
    log(300, 2).to_csv("other.csv", index=False)
    cases = {
        ("--test", "other.csv"): (600, 290, True),
        ("--test-inputs", "u2", "--test-outputs", "y2"): (600, 590, True),
        ("--rows", "200:", "--test-rows", ":200"): (400, 190, True),
        ("--test-rows", ":200"): (600, 190, False),
        ("--split", "1"): (600, 590, False),
    }
    for options, expected in cases.items():
        result = run(*FIT, *options, "--warmup", "10", "--json")
        assert tuple(result.json[key] for key in ("training_samples", "samples", "held_out")) == expected
        assert ("flatter" in result.err) != expected[2]
    runs = run("fit", "rig.csv", "-i", "u=valve", "u=u2", "-o", "y=2,y=y2", "--family", "linear", "--json").json
    assert (runs["inputs"], runs["training_samples"]) == (["u"], 840)


def test_simulate_needs_no_outputs(run):
    Path("step.csv").write_text("valve\n10\n20\n20\n20\n")
    table = pd.read_csv(io.StringIO(run("simulate", "true.json", "step.csv").out))
    np.testing.assert_allclose(table[["time", "level"]].T, [[0, 0.5, 1, 1.5], [20, 20, 24, 27.2]])
    assert run("simulate", "true.json", "step.csv", "--x0", "0", "--json").json["signals"]["level"][:2] == [0, 4]
    run("simulate", "true.json", "rig.csv", "--warmup", "20", "--out", "y.csv", "--plot", "y.png")
    np.testing.assert_allclose(pd.read_csv("y.csv"), log()[20:], atol=0.3)
    assert Path("y.png").read_bytes().startswith(b"\x89PNG")


def test_control_keeps_its_limits_and_removes_an_offset(run):
    mh.LinearModel(0.8, 0.5, 1, dt=0.5, input_names=["valve"], output_names=["level"]).save("plant.json")
    limits = ("--u-bounds", "0:45", "--move-limit", "5", "--u-prev", "10")
    result = run(
        "control",
        "true.json",
        "-r",
        "100",
        "-r",
        "level=50",
        *limits,
        "--plant",
        "plant.json",
        "--steps",
        "160",
        "--out",
        "run.csv",
        "--json",
    )
    table = pd.read_csv("run.csv")
    assert table["valve"][:2].tolist() == pytest.approx([15, 20])
    assert table["valve"].max() <= 45
    assert table["level"][[60, 159]].tolist() == pytest.approx([100, 50], abs=0.05)
    assert result.json["flagged"] == 0


def test_control_exports_the_controller_that_it_ran(run):
    options = ("control", "true.json", "--u-bounds", "0:50", "--horizon", "6", "--u-prev", "20")
    result = run(*options, "-r", "60", "--steps", "12", "--out", "loop.csv", "--export", "new/c", "--json")
    assert result.json["exported"] == ["new/c/true.h", "new/c/true.c", "new/c/true_test.c"]
    controller, loop = InC(c_tools.library(Path("new/c/true.c").resolve()), "true", 1, 20), pd.read_csv("loop.csv")
    assert [controller.step(y, 60).u[0] for y in loop["level"]] == pytest.approx(list(loop["valve"]), abs=1e-6)
    assert "tank_test.c" in run(*options, "--export", "new/c", "--name", "tank", "--save", "loop.json").out
    run("export", "loop.json", "--out", "tank.c")
    assert Path("tank.c").read_text() == Path("new/c/tank.c").read_text()
    assert zipfile.is_zipfile(run(*options, "--export", "tank.fmu", "--json").json["exported"][0])
    refused = run(
        *options, "-r", "60", "--steps", "2", "--solver", "slsqp", "--export", "not", "--out", "no.csv", status=1
    )
    assert "'slsqp'" in refused.err
    assert not list(Path().glob("no*"))


def test_control_stays_in_the_training_range_and_follows_a_file(run):
    run(*FIT, "--out", "m.json")
    Path("r.csv").write_text("level\n" + "200\n" * 30)
    result = run("control", "m.json", "--reference-file", "r.csv", "--json").json
    assert result["steps"] == 30
    assert result["inputs"][0]["last"] == pytest.approx(mh.load("m.json").inputs.high[0])


def test_an_output_without_a_set_point_is_not_tracked(run):
    mh.LinearModel(0.5 * np.eye(2), [[1, 1], [2, 0]], np.eye(2)).save("two.json")
    outputs = run("control", "two.json", "-r", "y1=4", "--disturbance", "u2=1", "--json").json["outputs"]
    assert [row["last"] for row in outputs] == pytest.approx([4, 4], abs=1e-3)
    assert outputs[1]["reference"] is None


def test_failed_steps_give_a_status(run):
    result = run(
        "control", "true.json", "-r", "5", "--u-bounds", "10:20", "--y-bounds", ":6", "--hard", "--json", status=3
    )
    assert result.json["flagged"] > 0
    assert "no feasible point" in result.err


def test_export(run):
    run("export", "true.json", "--out", "tank.c", "--name", "tank")
    assert Path("tank.c").read_text() == mh.to_c(TRUE, "tank")
    run("export", "true.json", "--out", "tank.casadi")
    assert float(ca.Function.load("tank.casadi")(10, 5)[0]) == pytest.approx(10)


def test_names_stay_text(run):
    mh.LinearModel(0.5, 1, 1, input_names=["=1+1;=2"], output_names=["[red]y\x1b[2J"]).save("odd.json")
    Path("u.csv").write_text("1,1\n2,2\n3,4\n4,3\n")
    out = run("simulate", "odd.json", "u.csv", "--inputs", "0").out
    assert next(csv.reader(io.StringIO(out))) == ["time", "'=1+1;=2", "[red]y\\x1b[2J"]
    assert "[red]y\\x1b[2J" in run("evaluate", "odd.json", "u.csv", "-i", "0", "-o", "1").out


def test_json_is_strict_when_a_model_diverges(run):
    mh.LinearModel(9, 1, 1, dt=0.5, input_names=["valve"], output_names=["level"]).save("wild.json")
    assert run("evaluate", "wild.json", "rig.csv", "--json").json["rmse"] is None
    assert "diverges" in run("simulate", "wild.json", "rig.csv", "--x0", "1", status=1).err


@pytest.mark.parametrize("spelling", ["rig.csv", "./folder/../rig.csv", "soft", "hard"])
def test_an_input_is_never_overwritten(run, spelling):
    os.mkdir("folder")
    os.symlink("rig.csv", "soft")
    os.link("rig.csv", "hard")
    before = Path("rig.csv").read_bytes()
    commands = [FIT, ("simulate", "true.json", "rig.csv"), ("report", "true.json", "rig.csv"), ("export", "rig.csv")]
    for command in [*commands, ("control", "true.json", "--reference-file", "rig.csv")]:
        assert "is an input" in run(*command, "--out", spelling, status=1).err
    assert Path("rig.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((*FIT, "--out", "no/m.json"), 1, "folder does not exist"),
        ((*FIT, "--out", "."), 1, "not a regular file"),
        ((*FIT, "--out", "a", "--report", "./a"), 1, "another output"),
        ((*FIT, "--family", "pwa(pieces=print(1))"), 1, "Cannot read the family"),
        ((*FIT, "--family", "tree"), 1, "Choose from pwa"),
        ((*FIT, "--family", "pwa(size=1)"), 1, "size"),
        ((*FIT, "--outputs", "flow"), 1, "Found: 'time', 'Valve (%)'"),
        ((*FIT, "--warmup", "500"), 1, "Too few samples"),
        ((*FIT, "--time", "level", "--time-format", "%H"), 1, "--time-format, or --dt in place of --time"),
        ((*FIT, "--rows", "5"), 1, "START:STOP"),
        ((*FIT, "--seed", "x"), 2, "--seed"),
        (("fit", "rig.csv"), 2, "--inputs"),
        (("evaluate", "rig.csv", "rig.csv"), 1, "rig.csv"),
        (("evaluate", "none.json", "rig.csv"), 1, "none.json"),
        (("evaluate", "true.json", "rig.csv", "--dt", "1/4"), 1, "sample time is 0.25"),
        (("evaluate", "true.json", "rig.csv", "--plot", "a.txt"), 1, ".png"),
        (("control", "true.json"), 1, "--reference"),
        (("control", "true.json", "--export", "rig.csv"), 1, "a folder"),
        (("control", "true.json", "--export", "c", "--name", "a b"), 1, "C identifier"),
        (("control", "true.json", "-r", "1", "--u-bounds", "5:1"), 1, "crossed"),
        (("control", "true.json", "-r", "1", "--u-bounds", "5"), 1, "LOW:HIGH"),
        (("export", "true.json", "--out", "a.py"), 1, ".casadi"),
        (("tune",), 2, "tune"),
    ],
)
def test_an_error_is_one_line_and_comes_before_the_fit(run, monkeypatch, arguments, status, cause):
    monkeypatch.setattr(mh, "fit", pytest.fail)
    result = run(*arguments, status=status)
    errors = [line for line in result.err.splitlines() if not line.startswith("warning: ")]
    assert len(errors) == 1
    assert errors[0].startswith("error: ")
    assert cause in errors[0]
    assert not result.out
    assert sorted(os.listdir()) == ["rig.csv", "true.json"]


def test_demo(run):
    result = run("demo", "--json").json
    sqp, ipopt = result["control"]
    assert result["bfr"] > 0.85
    assert sqp["cost"] == pytest.approx(ipopt["cost"], rel=0.01)
    assert max(sqp["offset"], ipopt["offset"]) < 1e-3  # under 1 % of the smallest set-point step
    assert Path(result["plot"]).stat().st_size > 10_000


def test_a_controller_is_saved_without_a_set_point(run):
    run("control", "true.json", "--u-bounds", "0:100", "--u-prev", "40", "--save", "loop.json")
    assert mh.load("loop.json").step(80.0, reference=80.0).u == pytest.approx([40], abs=1e-3)


def test_an_exported_model_comes_with_a_steady_state(run):
    run(*FIT, "--out", "m.json")
    steady = run("export", "m.json", "--out", "m.c", "--json").json["steady_state"]
    y = mh.load("m.json").simulate(steady["u"] * 20, x0=steady["x"]).y
    np.testing.assert_allclose(y, 2 * steady["u"][0], rtol=1e-3)


def test_an_lc_model_is_scored_and_simulated_and_otherwise_refused(run):
    names = {"input_names": ["valve"], "output_names": ["level"]}
    mh.to_lc(mh.PWAModel([[[0.8, 0.4, 0]]], [[[0, 0, 0]]], 0.5, **names)).save("lc.json")
    assert run("evaluate", "lc.json", "rig.csv", "--json").json["bfr"] > 0.99
    assert run("simulate", "lc.json", "rig.csv", "--x0", "80", "--json").json["samples"] == 600
    for command in (("simulate", "lc.json", "rig.csv"), ("control", "lc.json", "-r", "1")):
        assert "holds an LC model" in run(*command, status=1).err
    assert "not LCModel" in run("export", "lc.json", "--out", "lc.c", status=1).err
