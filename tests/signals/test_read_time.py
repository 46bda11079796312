"""Stamps, gaps and resampling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcc_hybrid as mh
from mpcc_hybrid.signals.read import ReadWarning

pytestmark = pytest.mark.filterwarnings("ignore::mpcc_hybrid.signals.read.ReadWarning")

K = np.arange(100.0)


def read(t, u=None, y=None, title="time", **options):
    k = np.arange(float(len(t)))
    return mh.read(
        pd.DataFrame({title: t, "u": k if u is None else u, "y": -k if y is None else y}), "u", "y", **options
    )


def assert_whole(data, dt):
    assert data.dt == pytest.approx(dt, rel=1e-12)
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), np.c_[K, -K])


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y %H:%M:%S",
        "%Y/%m/%d %H:%M:%S",
        "%d-%b-%Y %H:%M:%S",
        "%d-%b-%y %H:%M:%S.%f",
        "%Y%m%d%H%M%S",
        "%Y-%m-%d %H:%M:%S UTC",
        "%H:%M:%S:000",
        "%H:%M:%S",
        "%I:%M:%S %p",
        "%M:%S.%f",
    ],
)
@pytest.mark.parametrize("start", ["2024-03-04 23:59", "2024-01-31 23:59", "2024-03-04 11:59"])
def test_date_times_past_noon_and_midnight(tmp_path, pattern, start):
    stamps = pd.date_range(start, periods=100, freq="2s").strftime(pattern)
    pd.DataFrame({"Timestamp": stamps, "u": K, "y": -K}).to_csv(tmp_path / "log.csv", index=False)
    assert_whole(mh.read(tmp_path / "log.csv", "u", "y"), 2)


@pytest.mark.parametrize("time", [None, "clock", ["Date", "clock"]])
def test_date_and_time_of_day_in_two_columns(time):
    stamps = pd.date_range("2024-03-04 22:00", periods=100, freq="h")
    frame = pd.DataFrame({"Date": stamps.strftime("%d.%m.%Y"), "clock": stamps.strftime("%H:%M:%S"), "u": K, "y": -K})
    assert_whole(mh.read(frame, "u", "y", time=time), 3600)


def test_fractions_of_zero_may_be_left_out():
    stamps = pd.date_range("2024-03-24", periods=100, freq="500ms").strftime("%d/%m/%Y %H:%M:%S.%f")
    assert_whole(read(stamps.str.removesuffix(".000000")), 0.5)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%Y %I:%M:%S.%f %p"])
@pytest.mark.parametrize("odd", [None, "BAD", "stripped"])
def test_long_columns_of_stamps(pattern, odd):
    stamps = pd.Series(pd.date_range("2024-03-24 11:55", periods=3000, freq="250ms").strftime(pattern))
    if odd == "stripped":
        stamps = stamps.str.replace(r"(\.\d+?)0+", r"\1", regex=True)
    else:
        stamps[7] = odd
    data = read(stamps)
    assert data.dt == 0.25
    np.testing.assert_array_equal(data.y[8:, 0], -np.arange(8, 3000))


@pytest.mark.parametrize("zone", ["", "Z", "+02:00"])
@pytest.mark.parametrize("step", ["50ms", "250ms"])
def test_iso_stamps_without_their_zero_fractions(zone, step):
    stamps = pd.date_range("2024-03-05 12:00", periods=2000, freq=step).strftime("%Y-%m-%dT%H:%M:%S.%f")
    data = read(stamps.str[:-3].str.removesuffix(".000") + zone)
    assert (data.dt, data.notes) == (pd.Timedelta(step).total_seconds(), ())
    np.testing.assert_array_equal(data.y[:, 0], -np.arange(2000))


@pytest.mark.parametrize(
    ("title", "dt"),
    [("uptime_ms", 0.01), ("tick.us", 1e-5), ("TimeUS", 1e-5), ("runMin", 600), ("tempo h", 36000), ("items", 10)],
)
def test_a_unit_at_the_end_of_any_name(title, dt):
    assert_whole(read(10 * K, title=title, time=title), dt)


def test_offsets_carry_a_record_over_a_change_of_daylight_saving():
    assert_whole(read(pd.date_range("2024-10-27", periods=100, freq="5min", tz="Europe/Rome").astype(str)), 300)


@pytest.mark.parametrize(
    ("title", "stamps", "dt"),
    [
        ("Time (ms)", K * 20, 0.02),
        ("time_ms", K * 20, 0.02),
        ("t [min]", K, 60),
        ("timestamp", 1.7e9 + K / 10, 0.1),
        ("timestamp", 1.7e12 + K * 100, 0.1),
        ("t", np.round(K / 60, 3), 1 / 60),
        ("t", K * 0.0123456, 0.0123456),
        ("when", pd.to_timedelta(K, unit="s"), 1),
    ],
)
def test_units_of_time(title, stamps, dt):
    assert_whole(read(stamps, title=title), dt)


def test_ambiguous_stamps_need_a_format():
    days = 45000 + K / 1440
    with pytest.raises(ValueError, match="time_format='d'"):
        read(days)
    assert_whole(read(days, time_format="d"), 60)
    clock = pd.date_range("2024-01-01 23:00", periods=100, freq="min").strftime("%H:%M")
    with pytest.raises(ValueError, match=r"'23:00'.*time_format="):
        read(clock)
    assert_whole(read(clock, time_format="%H:%M"), 60)


@given(seed=st.integers(0, 999), dt=st.sampled_from([0.001, 0.2, 1, 3, 60]), drifts=st.booleans())
def test_jitter_changes_nothing(seed, dt, drifts):
    noise = np.random.default_rng(seed).uniform(-0.04, 0.04, 100)
    data = read(dt * (K + (noise.cumsum() if drifts else noise)))
    assert_whole(data, dt)
    assert not data.notes


@pytest.mark.parametrize("reverse", [False, True])
def test_the_later_of_two_rows_at_one_stamp_is_kept(reverse):
    order = slice(None, None, -1 if reverse else 1)
    t, u = np.insert(K, 40, 40), np.insert(K, 40, 999)
    assert_whole(read(t[order], u[order], -u[order]), 1)


@given(order=st.permutations(range(100)))
def test_rows_in_any_order_keep_their_neighbours(order):
    data = read(K[order], K[order], -K[order])
    assert all((np.diff(run.u[:, 0]) == 1).all() for run in data.runs)


def test_shuffled_rows_are_sorted():
    t = np.random.default_rng(0).permutation(K)
    assert_whole(read(t, t, -t), 1)


def test_a_clock_that_starts_again_starts_a_run():
    assert [len(run) for run in read(np.r_[K[:60], K[:40]]).runs] == [60, 40]


def test_short_clocks_that_start_again_are_not_merged():
    assert [len(run) for run in read(np.tile(K[:8], 2)).runs] == [8, 8]


def test_a_dropout_holds_inputs_and_masks_outputs():
    t = np.delete(K, [20, 21, 22])
    with pytest.warns(ReadWarning, match="3 row.*missing"):
        data = read(t, t, -t)
    np.testing.assert_array_equal(data.u[18:24, 0], [18, 19, 19, 19, 19, 23])
    np.testing.assert_array_equal(data.y[18:24, 0], [-18, -19, np.nan, np.nan, np.nan, -23])


def test_a_late_stamp_does_not_shift_the_rows_after_it():
    data = read(np.where(K == 30, 30.8, K))
    np.testing.assert_array_equal(data.y[:, 0], np.where(K == 30, np.nan, -K))


def test_a_long_gap_splits_the_record():
    data = read(np.r_[K[:60], 1e9 + K[:40]])
    assert ([len(run) for run in data.runs], data.dt) == ([60, 40], 1)


def test_an_input_that_is_long_unknown_splits_the_record_and_an_output_does_not():
    holed = np.where((K >= 30) & (K < 50), np.nan, K)
    assert [len(run) for run in read(K, u=holed).runs] == [30, 50]
    np.testing.assert_array_equal(read(K, y=holed).y[:, 0], holed)


def test_an_input_logged_only_on_change():
    sparse = np.where(K % 25 == 0, K, np.nan)
    with pytest.raises(ValueError, match=r"'u' is missing.*max_gap"):
        read(K, u=sparse)
    np.testing.assert_array_equal(read(K, u=sparse, max_gap=100).u[:, 0], K // 25 * 25)


def test_uneven_stamps_are_resampled():
    t = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.7, 300))
    data = read(t - t[0], t - t[0], 2 * (t - t[0]))
    grid, seen = np.arange(len(data)) * data.dt, ~np.isnan(data.y[:, 0])
    np.testing.assert_allclose(data.y[seen, 0], 2 * grid[seen])
    assert seen.mean() > 0.9
    assert (data.u[:, 0] <= grid + 1e-6).all()
    assert np.isin(data.u, t - t[0]).all()


@pytest.mark.parametrize("dt", [1, 0.25])
def test_a_lower_rate_filters_outputs_without_delay(dt):
    t = np.arange(2000) / 10
    data = read(t, t // 7 % 2, t + np.sin(2 * np.pi * 0.9 / dt * t), time="time", dt=dt)
    grid = np.arange(len(data)) * dt
    np.testing.assert_allclose(data.y[5:-5, 0], grid[5:-5], atol=0.01)
    np.testing.assert_array_equal(data.u[:, 0], grid // 7 % 2)


def test_a_higher_rate_invents_no_output():
    data = read(K, time="time", dt=0.5)
    np.testing.assert_array_equal(data.u[:4, 0], [0, 0, 1, 1])
    np.testing.assert_array_equal(data.y[:4, 0], [0, np.nan, -1, np.nan])
    with pytest.raises(ValueError, match="limit"):
        read(K, time="time", dt=1e-9)


def test_no_sample_time_is_assumed_silently():
    with pytest.warns(ReadWarning, match="time counts samples"):
        assert_whole(read(20 + K / 10, title="T"), 1)
    with pytest.warns(ReadWarning, match="'time' advances by 2"):
        assert_whole(read(2 * K, dt=0.5), 0.5)


def test_dt_alone_still_sees_gaps_and_never_drops_rows_for_coarse_stamps():
    assert len(read(np.r_[K[:60], 500 + K[:40]], dt=1).runs) == 2
    for rows_per_stamp in (1.25, 2, 10):
        assert_whole(read(K // rows_per_stamp, dt=1 / rows_per_stamp), 1 / rows_per_stamp)
    with pytest.raises(ValueError, match=r"only 10 different stamp.*dt="):
        read((K // 10) ** 2)


@pytest.mark.parametrize("dt", [0.1, 0.5, 1.5])
def test_stamps_in_whole_seconds_give_the_mean_sample_time(dt):
    with pytest.warns(ReadWarning, match="too coarse"):
        assert_whole(read(np.floor(K * dt + 1e-9)), dt)


@pytest.mark.parametrize(("title", "values"), [("t", 20 + np.sin(K)), ("t (°C)", 20 + K / 10)])
def test_a_temperature_is_not_taken_for_time(title, values):
    with pytest.warns(ReadWarning, match="time counts samples"):
        assert_whole(read(values, title=title), 1)


@pytest.mark.parametrize("options", [{}, {"dt": "Ts"}, {"time": "Ts"}])
def test_a_sample_time_in_the_first_row(options):
    assert_whole(read(np.r_[4, np.full(99, np.nan)], title="Ts", **options), 4)
