"""Excel, Parquet, MAT, DataFrames, several files, and the public records."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import mpcc_hybrid as mh

T, U, Y = np.arange(20) * 0.5, np.arange(20) % 3, np.arange(20) * 1.5
FRAME = pd.DataFrame({"time": T, "valve": U, "level (m)": Y})


def assert_clean(data):
    assert data.dt == 0.5
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), np.c_[U, Y])


def save_v73(path, variables):
    """A MAT file of version 7.3: HDF5 behind a 512-byte header, with transposed arrays."""

    def fill(group, values):
        for name, value in values.items():
            if isinstance(value, dict):
                fill(group.create_group(name), value)
                group[name].attrs["MATLAB_class"] = np.bytes_("struct")
            else:
                group[name] = np.atleast_2d(value.T)
                opaque = value.dtype == np.uint32
                group[name].attrs["MATLAB_class"] = np.bytes_("Simulink.SimulationOutput" if opaque else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file, variables)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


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
