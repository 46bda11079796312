import json

import numpy as np
import pandas as pd
import pytest

from mpcc_hybrid.cli.main import main

K = np.arange(60.0)
WIDE = pd.DataFrame(
    {
        "Time (ms)": 500 * np.where(K < 40, K, K + 100),
        "Valve (%)": K // 20,
        "Level [cm]": np.where(K == 7, -9999, K),
        "mode": "auto",
        "state": 1,
    }
)


@pytest.fixture
def inspect(tmp_path, capsys):
    def inspect(frame, *options):
        frame.to_csv(tmp_path / "log.csv", index=False)
        assert main(["inspect", str(tmp_path / "log.csv"), *map(str, options)]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in options else out

    return inspect


def test_columns_with_their_ranges_gaps_and_notes(inspect):
    facts = inspect(WIDE, "--json")
    assert (facts["long_form"], facts["dt"], facts["runs"]) == (False, 0.5, [40, 20])
    assert [row["holds"] for row in facts["channels"]] == ["time", "numbers", "numbers", "text", "numbers"]
    level = {"position": 2, "name": "Level", "holds": "numbers", "unit": "cm", "samples": 59, "missing": 1}
    assert facts["channels"][2] == level | {"low": 0, "high": 59, "step": 0.5, "longest_gap": 50.5}
    assert "'Level' holds a code for missing in 1 row(s) (first: '-9999.0' in line 9)" in facts["notes"][0]


def test_the_text_and_the_plot(inspect, tmp_path):
    out = inspect(WIDE, "--plot", tmp_path / "log.svg")
    for part in ("3 channel(s)", "mode (text)", "Sample time 0.5 s", "Note: Split the record at 1 gap(s)"):
        assert part in out
    assert "Level [cm]" in (tmp_path / "log.svg").read_text()


def test_tags(inspect):
    rows = [(t, "flow", t, "l/s") for t in K] + [(t, "valve", t, "%") for t in (0, 10, 20, 55)]
    facts = inspect(pd.DataFrame(rows, columns=["time", "tag", "value", "unit"]), "--json")
    assert (facts["long_form"], facts["dt"]) == (True, 1)
    found = [(row["name"], row["unit"], row["step"], row["longest_gap"]) for row in facts["channels"]]
    assert found == [("flow", "l/s", 1, 1), ("valve", "%", 10, 35)]


@pytest.mark.parametrize(("codes", "missing"), [("none", 0), ("3,4", 3), ("-1", 1)])
def test_codes_are_an_option(inspect, codes, missing):
    assert inspect(WIDE, "--missing", codes, "--json")["channels"][2]["missing"] == missing


def test_what_cannot_be_read_is_a_note(inspect):
    frame = pd.DataFrame({"time": [f"08:{k:02}" for k in range(60)], "u": K, "y": np.where(K == 3, np.inf, K)})
    out = inspect(frame)
    assert "form is not certain" in out
    assert "holds infinity" in out
    assert "Sample time 60 s" in inspect(frame, "--time-format", "%H:%M")
