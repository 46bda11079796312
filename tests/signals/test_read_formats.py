"""Excel, Parquet, MAT, DataFrames, several files, and the public records."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from log_writers import save_v73
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

import mpcc_hybrid as mh
from mpcc_hybrid.signals.logs import formats, table

T, U, Y = np.arange(20) * 0.5, np.arange(20) % 3, np.arange(20) * 1.5
FRAME = pd.DataFrame({"time": T, "valve": U, "level (m)": Y})


def assert_clean(data):
    assert data.dt == 0.5
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), np.c_[U, Y])


def test_a_data_frame_and_its_index():
    assert_clean(mh.read(FRAME, "valve", "level"))
    assert_clean(mh.read(FRAME.set_index("time"), 0, 1))
    assert_clean(mh.read(FRAME.drop(columns="time").set_axis(pd.to_datetime(T, unit="s")), 0, 1))
    assert_clean(mh.read(FRAME.convert_dtypes().reset_index(), 1, 2))


def test_the_frame_of_a_dataset_gives_its_runs_back():
    data = mh.Dataset([U, U[:15]], [Y, Y[:15]], 0.5)
    with pytest.warns(UserWarning, match="clock goes back"):
        again = mh.read(data.to_frame(), "u1", "y1")
    pd.testing.assert_frame_equal(again.to_frame(), data.to_frame())


def test_parquet(tmp_path):
    FRAME.set_index("time").to_parquet(tmp_path / "log.parquet")
    assert_clean(mh.read(tmp_path / "log.parquet", "valve", "level"))


def test_a_workbook_with_notes_a_title_and_date_times(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"note": ["pump changed"]}).to_excel(book, sheet_name="Notes", index=False)
        stamped = FRAME.assign(time=pd.to_datetime(1.7e9 + T, unit="s"))
        stamped.to_excel(book, sheet_name="Log", startrow=3, startcol=1, index=False)
        book.sheets["Log"]["A1"] = "Rig 7"
        book.book.create_sheet("Empty")
    assert_clean(mh.read(tmp_path / "log.xlsx", "valve", "level"))
    assert_clean(mh.read(tmp_path / "log.xlsx", 1, 2))


def test_two_sheets_with_the_columns_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        (2 * FRAME).to_excel(book, sheet_name="A")
        FRAME.to_excel(book, sheet_name="B")
    with pytest.raises(ValueError, match=r"\['A', 'B'\].*sheet="):
        mh.read(tmp_path / "log.xlsx", "valve", "level")
    assert_clean(mh.read(tmp_path / "log.xlsx", "valve", "level", sheet="B"))


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_nested_structs_and_matrices(tmp_path, save):
    path = tmp_path / "log.mat"
    save(path, {"log": {"time": T, "signals": {"valve": U, "level": Y, "both": np.array([Y, -Y])}}, "short": T[:5]})
    assert_clean(mh.read(path, "log.signals.valve", "level"))
    assert_clean(mh.read(path, "valve", "both[0]"))
    assert mh.read(path, "valve", "both").output_names == ("both[0]", "both[1]")
    with pytest.raises(ValueError, match=r"'log\.signals\.valve' has 20 samples and 'short' has 5"):
        mh.read(path, "valve", "short")


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_every_version_has_the_same_paths_and_positions(tmp_path, save):
    signals = np.array([(U,), (Y,)], dtype=[("values", object)])
    cells = np.empty(2, dtype=object)
    cells[:] = [U, Y]
    save(tmp_path / "log.mat", {"log": {"time": T, "signals": signals, "other": {"values": cells}}})
    assert_clean(mh.read(tmp_path / "log.mat", "log.signals{0}.values", "log.signals{1}.values"))
    assert_clean(mh.read(tmp_path / "log.mat", "log.other.values{0}", "log.other.values{1}"))
    assert_clean(mh.read(tmp_path / "log.mat", 1, 2))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_structs_and_waveforms_with_times_of_their_own(tmp_path):
    savemat(tmp_path / "log.mat", {"u": {"time": T[::2], "values": U[::2]}, "y": {"time": T, "values": Y}})
    with TdmsWriter(tmp_path / "log.tdms") as file:
        slow, fast = ({"wf_increment": step, "wf_start_offset": 0.0, "unit_string": "V"} for step in (1.0, 0.5))
        file.write_segment([ChannelObject("u", "values", U[::2], slow), ChannelObject("y", "values", Y, fast)])
    for name in ("log.mat", "log.tdms"):
        data = mh.read(tmp_path / name, "u.values", "y.values")
        assert data.dt == 0.5
        np.testing.assert_array_equal(np.hstack([data.u, data.y]), np.c_[U[::2].repeat(2), Y])
    assert data.units == {"u.values": "V", "y.values": "V"}


@pytest.mark.parametrize("style", ["h:mm:ss", "[h]:mm:ss"])
def test_a_spreadsheets_times_go_on_past_24_hours(tmp_path, style):
    book = openpyxl.Workbook()
    book.active.append(["time", "u", "y"])
    for k in range(200):
        book.active.append([k / 72, k % 3, k])
        book.active.cell(k + 2, 1).number_format = style
    book.save(tmp_path / "log.xlsx")
    data = mh.read(tmp_path / "log.xlsx", "u", "y")
    assert (data.dt, data.y[:, 0].tolist(), data.notes) == (1200, list(range(200)), ())


def test_an_archive_of_several_files_needs_a_choice(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("day/a.csv", (2 * FRAME).to_csv())
        archive.writestr("__MACOSX/day/._a.csv", b"\0")
        archive.writestr("day/b.csv", FRAME.to_csv())
    with pytest.raises(ValueError, match=r"\['day/a.csv', 'day/b.csv'\].*sheet="):
        mh.read(tmp_path / "logs.zip", "valve", "level")
    assert_clean(mh.read(tmp_path / "logs.zip", "valve", "level", sheet="day/b.csv"))


@pytest.mark.parametrize("name", ["log.gz", "log.zip", "log.npz", "log.mat", "v73.mat"])
def test_the_limit_counts_unpacked_bytes(tmp_path, monkeypatch, name):
    zeros, text = {"rig": {"u": np.zeros(10**5)}}, b"0,0\n" * 10**5
    (tmp_path / "log.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", text)
    np.savez_compressed(tmp_path / "log.npz", **zeros["rig"])
    savemat(tmp_path / "log.mat", zeros, do_compression=True)
    save_v73(tmp_path / "v73.mat", zeros)
    for module in (formats, table):
        monkeypatch.setattr(module, "MAX_BYTES", 10**5)
    assert (tmp_path / name).stat().st_size < 10**5
    with pytest.raises(ValueError, match="too large"):
        mh.read(tmp_path / name, 0, 1)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("log.feather", FRAME.to_feather, "Feather"),
        ("log.json", FRAME.to_json, "JSON"),
        ("log.xls", FRAME.to_html, "HTML"),
        ("log.tar.gz", FRAME.to_csv, "tar"),
        ("log.pkl", FRAME.to_pickle, r"binary \.pkl"),
        ("log.npz", lambda path: np.savez(path, u=np.array([{}, {}])), "NumPy archive. Object arrays"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        mh.read(tmp_path / name, "valve", "level")


def test_cells_and_a_stated_sample_time(tmp_path):
    cells = np.empty(2, dtype=object)
    cells[:] = [{"values": U.astype(np.uint8)}, {"values": Y}]
    savemat(tmp_path / "log.mat", {"signals": cells, "Ts": 0.5, "label": "rig"})
    assert_clean(mh.read(tmp_path / "log.mat", "signals{0}.values", "signals{1}.values"))


def test_an_opaque_object_says_how_to_export_it(tmp_path):
    def element(kind, payload):
        return np.array([kind, len(payload)], "<u4").tobytes() + payload + bytes(-len(payload) % 8)

    reference = np.array([0xDD000000, 2, 1, 1, 1, 1], "<u4")
    flags, shape = (np.array(pair, "<u4").tobytes() for pair in ([13, 0], [6, 1]))
    inner = element(6, flags) + element(5, shape) + element(1, b"") + element(6, reference.tobytes())
    names = b"".join(element(1, name) for name in (b"out", b"MCOS", b"Simulink.SimulationOutput"))
    opaque = element(14, element(6, np.array([17, 0], "<u4").tobytes()) + names + element(14, inner))
    (tmp_path / "v5.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM" + opaque)
    save_v73(tmp_path / "v73.mat", {"out": reference})
    for name in ("v5.mat", "v73.mat"):
        with pytest.raises(ValueError, match=r"Simulink.*save\('log.mat'"):
            mh.read(tmp_path / name, "u", "y")


@pytest.mark.parametrize("suffix", ["mat", "xlsx", "parquet"])
def test_a_file_that_was_cut_short(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    {"mat": lambda p: savemat(p, {"valve": U, "level": Y}), "xlsx": FRAME.to_excel, "parquet": FRAME.to_parquet}[
        suffix
    ](path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"log.{suffix}: It cannot be read as"):
        mh.read(path, "valve", "level")


def test_several_logs_are_several_runs():
    assert [len(run) for run in mh.read([FRAME, FRAME[:10]], "valve", "level").runs] == [20, 10]
    slow = FRAME.assign(time=2 * T)
    with pytest.raises(ValueError, match=r"0\.5 in DataFrame 0 and 1 in DataFrame 1"):
        mh.read([FRAME, slow], "valve", "level")
    with pytest.raises(ValueError, match="'level' is in 'cm'"):
        mh.read([FRAME, FRAME.rename(columns={"level (m)": "level (cm)"})], "valve", "level")


def test_a_thousand_channels_and_no_more():
    frame = pd.DataFrame(np.arange(3003.0).reshape(3, -1)).add_prefix("Tag ")
    assert mh.read(frame, range(999), "tag_1000", dt=1).y[0, 0] == 1000
    with pytest.raises(ValueError, match="limit is 1,000"):
        mh.read(frame, range(1000), 1000)


def test_runs_side_by_side():
    frame = pd.DataFrame({"u1": pd.Series(U), "y1": pd.Series(Y), "u2": pd.Series(U[:12]), "y2": pd.Series(-Y[:12])})
    data = mh.read(frame, {"valve": ["u1", "u2"]}, {"level": ["y1", "y2"]}, dt=0.5)
    assert_clean(data.runs[0])
    np.testing.assert_array_equal(data.runs[1].y[:, 0], -Y[:12])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("file", "inputs", "outputs", "options", "shape"),
    [
        ("twotank/TwoTanksMatlab.mat", "U", "Y", {"dt": 0.2}, (2000, 0.2)),
        ("mrdamper/Magneto.mat", "U_val", "Y_val", {"dt": 0.005}, (1499, 0.005)),
        ("cascaded_tanks/dataBenchmark.csv", "uEst", "yEst", {}, (1024, 4)),
        ("silverbox/SNLS80mV.mat", "V1", "V2", {"dt": 1 / 610.35}, (131072, 1 / 610.35)),
        ("emps/DATA_EMPS.mat", "vir", "qm", {}, (24841, 0.001)),
        ("ced/DATAUNIF.csv", {"u": ["u11", "u12"]}, {"z": ["z11", "z12"]}, {"dt": 0.02}, (1000, 0.02)),
        ("tclab/data.txt", ["heater 1", "heater 2"], ["temperature 1", "temperature 2"], {}, (599, 1)),
        ("daisy_dryer/dryer.dat", 0, 1, {"dt": 1}, (1000, 1)),
        ("daisy_steamgen/steamgen.dat", range(1, 5), range(5, 9), {"time": 0}, (9600, 3)),
    ],
)
def test_public_records(records, file, inputs, outputs, options, shape):
    data = mh.read(records / file, inputs, outputs, **options)
    assert (len(data), data.dt) == shape
