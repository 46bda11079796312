"""Quality, codes for missing samples, and long form."""

import numpy as np
import pandas as pd
import pytest

import mpcc_hybrid as mh

pytestmark = pytest.mark.filterwarnings("ignore::mpcc_hybrid.signals.read.ReadWarning")

K = np.arange(100.0)
BAD = (K >= 40) & (K < 43)
MASKED, HELD = np.where(BAD, np.nan, K), np.where(BAD, 39, K)


def wide(*columns, **options):
    frame = pd.concat([pd.Series(cells, name=title) for title, cells in [("time", K), *columns]], axis=1)
    return mh.read(frame, "u", "y", **options)


def long(**tags):
    rows = [pd.DataFrame({"time": t, "tag": name, "value": values}) for name, (t, values) in tags.items()]
    return pd.concat(rows).sort_values("time", kind="stable")


def assert_holds(data, u, y, dt=1):
    assert data.dt == dt
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), np.c_[u, y])


@pytest.mark.parametrize(
    ("title", "good", "bad"),
    [
        ("Quality", "G", "B"),
        ("Status", "Good", "Uncertain_LastUsableValue"),
        ("Status", "OK", "Invalid"),
        ("OPC Quality", 192, 0),
        ("quality", "0xC0", "0x18"),
        ("StatusCode", 0, 0x80000000),
        ("Questionable", False, True),
        ("Validity", 1, 0),
    ],
)
def test_a_column_of_quality_belongs_to_the_channel_before_it_or_to_the_row(title, good, bad):
    fine, flagged = np.full(100, good), np.where(BAD, bad, good)
    data = wide(("u", K), (title, fine), ("y", K), (title, flagged))
    assert_holds(data, K, MASKED)
    assert "'y' is of bad quality in 3 row(s)" in data.notes[0]
    assert_holds(wide(("u", K), (title, flagged), ("y", K), (title, fine)), HELD, K)
    assert_holds(wide(("u", K), ("y", K), (title, flagged)), HELD, MASKED)
    assert_holds(wide(("u", K), ("y", K), (f"u.{title}", flagged), (f"y.{title}", fine)), HELD, K)


@pytest.mark.parametrize(
    ("title", "cells"),
    [("Status", np.where(BAD, "RUN", "STOP")), ("Status", 1 * BAD), ("quality", 0.9 + K / 1e3), ("Q", 192.0 - BAD)],
)
def test_other_columns_mask_nothing(title, cells):
    data = wide(("u", K), ("y", K), (title, cells))
    assert_holds(data, K, K)
    assert not data.notes


@pytest.mark.parametrize(("title", "applies"), [("rig.Quality", True), ("Quality.1", True), ("Air quality", False)])
def test_quality_of_the_row_or_of_something_else(title, applies):
    assert np.isnan(wide(("u", K), ("y", K), (title, np.where(BAD, "Bad", "Good"))).y).any() == applies


def test_unknown_codes_of_quality_are_noted():
    assert "are not known" in wide(("u", K), ("y", K), ("Quality", 1 * BAD)).notes[0]


def test_codes_for_missing():
    coded = np.where(BAD, -9999, K)
    data = wide(("u", coded), ("y", coded))
    assert_holds(data, HELD, MASKED)
    assert "holds a code for missing in 3 row(s) (first: '-9999.0' in row 40)" in data.notes[0]
    assert_holds(wide(("u", K), ("y", coded), missing=False), K, coded)
    assert_holds(wide(("u", K), ("y", np.where(BAD, -1.1, K).astype(np.float32)), missing=[-1.1, 500]), K, MASKED)
    assert_holds(wide(("u", K + 1), ("y", K), missing=0), K + 1, np.where(K, K, np.nan))


def test_a_slow_output_is_masked_between_its_measurements():
    data = mh.read(long(u=(K, K), y=(K[::5] + 0.2, K[::5])), "u", "y")
    assert_holds(data, K, np.where(K % 5, np.nan, K))


def test_an_input_logged_on_change_is_held_for_any_time():
    data = mh.read(long(u=([-1e6, 29.8, 30.1, 80], [1, 7, 2, 3]), y=(K, K), other=(K / 7, K)), "u", "y")
    assert_holds(data, np.repeat([1, 2, 3], [30, 50, 20]), K)


def test_an_output_logged_on_change_is_not_filled_in():
    logged = np.isin(K, np.cumsum(np.random.default_rng(0).integers(1, 5, 100)) - 4) | (K % 99 == 0)
    assert_holds(
        mh.read(long(u=([0], [5]), y=(K[logged], K[logged])), "u", "y"), 5 + 0 * K, np.where(logged, K, np.nan)
    )


def test_a_plant_at_rest_is_no_outage():
    t = np.concatenate([100 * step + K[:20] for step in range(10)])
    data = mh.read(long(u=(t[::20], K[:10]), y=(t, t)), "u", "y")
    assert_holds(data, np.arange(920) // 100, np.where(np.arange(920) % 100 < 20, np.arange(920), np.nan))


@pytest.mark.parametrize("lag", [0.03, 0.3, 0.5])
def test_tags_that_are_polled_in_turn_share_a_row(lag):
    k = np.arange(2000)
    t, jitter = 1.002 * k, np.random.default_rng(0).uniform(-0.02, 0.02, (2, 2000))
    data = mh.read(long(u=(t + lag + jitter[0], k), y=(t + jitter[1], k)), "u", "y")
    assert data.dt == 1
    assert set((data.y - data.u)[:1999, 0]) in ([{0}, {1}] if lag == 0.5 else [{0}])


def test_an_outage_splits_the_record_and_a_polled_input_is_not_held_through_its_own():
    t = np.r_[K[:60], 1e7 + K[:40]]
    assert [len(run) for run in mh.read(long(u=([0], [1]), y=(t, K)), "u", "y").runs] == [60, 40]
    polled = np.r_[K[:30], K[60:]]
    assert [len(run) for run in mh.read(long(u=(polled, polled // 9), y=(K, K)), "u", "y").runs] == [30, 40]


def test_the_hour_that_a_local_clock_repeats_is_not_interleaved():
    k = np.arange(600.0)
    t = np.where(k < 300, k, k - 60)
    frame = pd.DataFrame({"time": t.repeat(2), "tag": ["u", "y"] * 600, "value": k.repeat(2)})
    data = mh.read(frame, "u", "y")
    assert [(run.y[0, 0], run.y[-1, 0]) for run in data.runs] == [(0, 239), (360, 599)]


def test_entries_that_cannot_be_told_apart_are_refused():
    with pytest.raises(ValueError, match=r"several values at each time.*dt="):
        mh.read(long(u=(K, K), y=(K // 2, K)), "u", "y")
    with pytest.raises(ValueError, match="'u' starts again"):
        mh.read(pd.concat([long(u=(K, K), y=(K, K)), long(u=(K + 0.3, K), y=(K + 0.3, K))]), "u", "y")


@pytest.mark.parametrize("other", ["utc time", "timestamp"])
def test_a_second_clock_or_a_count_of_rows_changes_nothing(other):
    frame = pd.DataFrame({"id": K.astype(int), "local time": pd.to_datetime(K, unit="s"), "u": K, "y": -K})
    frame.insert(3, other, pd.to_datetime(K + 3600, unit="s"))
    assert_holds(mh.read(frame, "2", "4"), K, -K)


def test_a_sample_time_may_be_given():
    data = mh.read(long(u=(K, K), y=(K, K)), "u", "y", dt=5)
    np.testing.assert_allclose(np.hstack([data.u, data.y]), np.c_[K, K][::5], atol=1e-9)


def test_home_assistant(tmp_path):
    stamps = (pd.Timestamp("2024-01-01") + pd.to_timedelta(K, unit="min")).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    rows = [f"switch.heater,{state},{stamps[k]}" for k, state in [(0, "off"), (50, "on")]]
    rows += [f"sensor.room,{'unavailable' if BAD[k] else k},{stamps[k]}" for k in range(100)]
    (tmp_path / "history.csv").write_text("\n".join(["entity_id,state,last_changed", *rows]))
    assert_holds(mh.read(tmp_path / "history.csv", "heater", "sensor.room"), K >= 50, MASKED, 60)
    with pytest.raises(ValueError, match=r"'hall'\. Found: 'switch.heater', 'sensor.room'.*tags in column 'entity_id'"):
        mh.read(tmp_path / "history.csv", "heater", "hall")


def test_an_obd_logger(tmp_path):
    rows = [f'"{k}";"Throttle position";"{k}";"%"\n"{k + 0.1}";"Engine RPM";"{k}";"rpm"\n' for k in K]
    (tmp_path / "trip.csv").write_text('"SECONDS";"PID";"VALUE";"UNITS"\n' + "".join(rows))
    data = mh.read(tmp_path / "trip.csv", "throttle position", "engine rpm")
    assert_holds(data, K, K)
    assert data.units == {"throttle position": "%", "engine rpm": "rpm"}


def test_no_header_and_numbered_tags(tmp_path):
    frame = long(u=(K, K), y=(K, -K))
    frame.to_csv(tmp_path / "log.csv", header=False, index=False)
    assert_holds(mh.read(tmp_path / "log.csv", "u", "y", time=0), K, -K)
    numbered = frame.assign(tag=frame.tag.map({"u": 2, "y": 1}))
    assert_holds(mh.read(numbered, {"u": "2"}, {"y": "1"}), K, -K)


def test_several_columns_of_values_need_a_choice():
    frame = long(u=(K, K), y=(K, K)).rename(columns={"value": "mean"}).assign(peak=500)
    with pytest.raises(ValueError, match=r"\['mean', 'peak'\].*value="):
        mh.read(frame, "u", "y")
    assert_holds(mh.read(frame, "u", "y", value="mean"), K, K)


def test_channels_side_by_side_with_their_own_stamps(tmp_path):
    stamps = (pd.Timestamp("2024-01-20") + pd.to_timedelta(K, unit="s")).strftime("%d.%m.%Y %H:%M:%S")
    columns = {"u Time": stamps[::4], "u": K[::4], "y Time": stamps, "y": K}
    pd.DataFrame({title: pd.Series(cells) for title, cells in columns.items()}).to_csv(
        tmp_path / "log.csv", index=False
    )
    assert_holds(mh.read(tmp_path / "log.csv", "u", "y"), K // 4 * 4, K)


@pytest.mark.parametrize("order", [1, -1])
def test_a_step_at_a_repeated_stamp_is_kept_where_it_opens_a_run(order):
    rows = [(0, 0, 21), (0, 50, 21), *((t, 50, 21 + t) for t in range(1, 10)), (9, 70, 30), (10, 70, 31)]
    rows += [(500, 10, 5), *((t, 20, 5) for t in range(500, 505))]
    data = mh.read(pd.DataFrame(rows[::order], columns=["time", "u", "y"]), inputs=["u"], outputs=["y"])
    assert [run.u[:, 0].tolist() for run in data.runs] == [[0, *[50] * 9, 70, 70], [10, *[20] * 5]]
    assert data.runs[0].y[:3, 0].tolist() == [21, 21, 22]
