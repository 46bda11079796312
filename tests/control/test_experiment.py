import numpy as np
import pandas as pd
import pytest

import mpcc_hybrid as mh
from mpcc_hybrid.cli.main import main

TWO = mh.LinearModel(np.diag([0.95, 0.8]), [[0.05, 0.02], [0, 0.2]], np.eye(2), dt=5, input_names=["a", "=b"])


@pytest.mark.parametrize("seed", range(6))
def test_the_signals_keep_their_limits_use_their_span_and_are_uncorrelated(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 5))
    low, span = rng.normal(size=count), 10 ** rng.uniform(-3, 3, count)
    limit = span * rng.uniform(0.05, 2, count)
    options = {"settling_time": rng.uniform(20, 200), "dt": 2.0, "samples": 3000, "levels": int(rng.integers(2, 5))}
    u = mh.design_experiment(u_bounds=(low, low + span), move_limit=limit, seed=seed, **options).u
    assert u.shape == (3000, count)
    assert (np.abs(np.diff(u, axis=0, prepend=[low + span / 2])) <= limit * (1 + 1e-9)).all()
    np.testing.assert_allclose([u.min(axis=0), u.max(axis=0)], [low, low + span], rtol=1e-12, atol=1e-12)
    assert np.abs(np.corrcoef(u.T) - np.eye(count)).max() < 0.15


def test_the_model_gives_the_settling_time_and_keeps_the_outputs_in_bounds():
    test = mh.design_experiment(TWO, u_bounds=(0, 10), y_bounds={"y2": (4, 6)})
    assert test.settling_time == pytest.approx(-3 * 5 / np.log(0.95), rel=0.1)
    y = TWO.simulate(test.u, x0=[7, 5]).y[:, 1]
    assert 0.9 < np.abs(y - 5).max() <= 1
    np.testing.assert_allclose(test.predicted["y2"], y)


def test_an_unstable_plant_gets_set_points():
    model = mh.LinearModel(1.02, 1, 1, output_names=["T"])
    with pytest.raises(ValueError, match=r"unstable.*feedback=True"):
        mh.design_experiment(model, u_bounds=(-1, 1))
    test = mh.design_experiment(model, feedback=True, y_bounds=(347, 353))
    assert (test.names, set(test.u[:, 0])) == (("T",), {347, 353})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"u_bounds": (0, 1)}, "give settling_time"),
        ({"model": TWO}, "u_bounds must give 'a'"),
        ({"model": TWO, "u_bounds": (0, 1), "samples": 30}, "two settling times"),
        ({"model": TWO, "u_bounds": (0, 1), "samples": 10**9}, "5,000,000"),
        ({"model": TWO, "u_bounds": (0, 1), "y_bounds": (5, 6)}, "leaves y_bounds"),
        ({"settling_time": 9, "u_bounds": (0, 1), "move_limit": 0}, "move_limit"),
        ({"settling_time": 9}, "u_bounds must give"),
    ],
)
def test_what_cannot_be_designed_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        mh.design_experiment(**options)


def test_the_command_writes_a_table_and_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TWO.save("model.json")
    assert (
        main(
            [
                "experiment",
                "model.json",
                "--u-bounds",
                "0:10,2:4",
                "--samples",
                "500",
                "--out",
                "t.csv",
                "--plot",
                "t.png",
            ]
        )
        == 0
    )
    table = pd.read_csv("t.csv")
    assert list(table) == ["time", "a", "'=b"]
    np.testing.assert_array_equal(
        table.iloc[:, 1:], mh.design_experiment(TWO, u_bounds=([0, 2], [10, 4]), samples=500).u
    )
    assert (tmp_path / "t.png").stat().st_size > 1000
    assert (
        main(["experiment", "--settling-time", "60", "--dt", "2", "--u-bounds", "steam=20:40", "--out", "t.csv"]) == 0
    )
    assert list(pd.read_csv("t.csv")) == ["time", "steam"]
