"""However a table is written, it gives the Dataset of the clean file, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcc_hybrid as mh
from mpcc_hybrid.signals.read import ReadWarning

T = np.arange(30) * 0.5
U = (np.arange(30) * 37 % 11) * 150.5 - 300
Y = 1 + np.arange(30) * 0.125
HEADER = ("Time (s)", "Valve (%)", "Temp [°C]")


def table(delimiter=",", header=HEADER, number=str, end="\n"):
    rows = [[number(value) for value in row] for row in zip(T, U, Y, strict=True)]
    return "".join(delimiter.join(row) + end for row in [header] * bool(header) + rows)


def comma(value):
    return str(value).replace(".", ",")


def with_line(text, index, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:index], line + "\n", *lines[index:]])


@pytest.fixture
def read(tmp_path):
    def read(text, inputs="valve", outputs="temp", saved_as="utf-8", **options):
        path = tmp_path / "log.csv"
        path.write_bytes(text.encode(saved_as))
        return mh.read(path, inputs, outputs, **options)

    return read


def assert_clean(data):
    assert data.dt == 0.5
    np.testing.assert_allclose(data.u[:, 0], U)
    np.testing.assert_allclose(data.y[:, 0], Y)


FRAME = pd.DataFrame(dict(zip(HEADER, (T, U, Y), strict=True)))
SPELLINGS = {
    "clean": table(),
    "semicolons and decimal commas": table(";", number=comma),
    "tabs and decimal commas": table("\t", number=comma),
    "quoted decimal commas": table(number=lambda v: f'"{comma(v)}"'),
    "thousands points": table(";", number=lambda v: f"{v:,.3f}".translate(str.maketrans(".,", ",."))),
    "thousands commas": table(number=lambda v: f'"{v:,.3f}"'),
    "bars": table("|"),
    "spaces": table(" "),
    "aligned": table("  ", number=lambda v: f"{v:12.4f}"),
    "space after the comma": table(", "),
    "CRLF": table(end="\r\n"),
    "CR": table(end="\r"),
    "doubled CR": table(end="\r\r\n"),
    "trailing separator": table(end=",\n"),
    "trailing separator below the header": table(end=",\n").replace(",\n", "\n", 1),
    "empty rows": with_line(with_line(with_line(table(), 9, ""), 5, ",,"), 1, "  ") + "\n,,\n",
    "title lines": "Rig 7; test 3, morning\n\nOperator,none\nRate,2,Hz\nStart,2024-01-02\n" + table(),
    "Excel's first line": "sep=;\n" + table(";"),
    "group names": ",Inputs,Outputs\n" + table(),
    "row of units": with_line(table(header=("Time", "Valve", "Temp")), 1, "s,%,°C"),
    "units in brackets and a rule": with_line(table(header=("Time", "Valve", "Temp")), 1, "[s],[%],[°C]\n---,---,---"),
    "comment header": "# " + table(" "),
    "index column": FRAME.to_csv(),
    "two index columns": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "index column without a heading": FRAME.to_csv(index_label=False),
    "comment between rows": with_line(table(), 9, "# pump changed"),
    "long comment between rows": with_line(table(" "), 9, "# the pump was changed here"),
    "footer": table() + "\nEnd of log, 30 rows, no faults, saved\n",
    "Fortran exponents": table(" ", number=lambda v: f"{v:.6E}".replace("E", "D")),
    "plus signs and bare marks": table(number=lambda v: f"{v:+.3f}".rstrip("0").replace("+0.5", "+.5")),
    "quoted plus signs": table(";", number=lambda v: f"{v:+.3f}\u00a0".replace(".000", ".")),
    "typographic minus": table().replace("-", "\u2212"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("columns", [("valve", "temp"), (1, 2)])
def test_spellings_of_one_table(read, spelling, columns):
    data = read(SPELLINGS[spelling], *columns)
    assert_clean(data)
    assert list(data.units.values()) == ["%", "°C"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    data = read(table(), time="time", saved_as=encoding)
    assert_clean(data)
    assert data.units["temp"] == "°C"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_special_character_may_come_late(read, encoding):
    rows = "".join(f"{k},{k % 7},{k % 5},\n" for k in range(9000))
    assert len(read(f"t,valve,temp,note\n{rows}9000,1,1,5 °C\n", saved_as=encoding)) == 9001


def test_another_encoding_is_an_option(read):
    assert_clean(read(table(header=("t", "Клапан", "Уровень")), "клапан", "уровень", "cp1251", encoding="cp1251"))


@pytest.mark.parametrize("top", ["", "Dryer, run 3\n"])
@pytest.mark.parametrize("delimiter", ",;\t ")
def test_no_header(read, top, delimiter):
    data = read(top + table(delimiter, header=None), 1, 2, time=0)
    assert_clean(data)
    assert (data.input_names, data.output_names) == (("u1",), ("y1",))


@pytest.mark.parametrize("header", [("0", "1", "2"), ("time", "101", "102")])
def test_numbers_as_names(read, header):
    assert_clean(read(table(header=header), header[1], header[2], time=0))


def test_settings_that_look_like_data(read):
    assert_clean(read("Channels,2,2\nSamples,30,30\nX0,0,0\nDelta,0.5,0.5\n" + table()))


def test_an_instruments_settings_are_no_samples(read):
    settings = '"Points =",30,\nChannel,CH 1,CH 2\nProbe =,10,1\nOffset =,0.5,-4\nRange =,0.2,2\n'
    for more in ("", "Invert =,NO,NO\n"):
        assert_clean(read(settings + more + table(header=("Time (s)", "Voltage (V)", "Voltage (V)")), 1, 2))


@pytest.mark.parametrize("stamps", [True, False])
@pytest.mark.parametrize("number", [str, comma])
def test_labview_states_its_sample_time_and_units(read, stamps, number):
    top = "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n\t\nChannels\t2\t\t\nSamples\t30\t30\t\n"
    top += f"Y_Unit_Label\tV\tmm\t\nX0\t0\t0\t\nDelta_X\t{number(0.5)}\t{number(0.5)}\t\n***End_of_Header***\t\t\t\n"
    rows = "".join(f"{number(t) * stamps}\t{number(u)}\t{number(y)}\n" for t, u, y in zip(T, U, Y, strict=True))
    data = read(top + "X_Value\tvalve\ttemp\tComment\n" + rows)
    assert_clean(data)
    assert data.units == {"valve": "V", "temp": "mm"}


@pytest.mark.parametrize("header", ["u,y\n", ""])
def test_a_lost_sample_near_the_top_is_no_header(read, header):
    with pytest.warns(ReadWarning):
        data = read(header + "7,7\nBAD,BAD\n1,1\n2,2\n3,3\n", 0, 1, dt=1)
    np.testing.assert_array_equal(data.y[:, 0], [7, np.nan, 1, 2, 3])


def test_a_row_of_totals_is_no_sample(read):
    with pytest.warns(ReadWarning, match="summary in line 32"):
        assert_clean(read(table(header=("n", "valve", "temp")) + "Total,9,9\n", dt=0.5))


def test_the_closest_spelling_wins(read):
    data = read(table(header=("t", "T", "T set")), "tset", "T")
    np.testing.assert_allclose(data.y[:, 0], U)
    assert data.dt == 0.5


def test_brackets_that_tell_columns_apart(read):
    text = table(header=("t", "T (in)", "T (out)"))
    assert read(text, "T (in)", 2).output_names == ("T (out)",)
    with pytest.raises(ValueError, match=r"matches several columns.*'T \(in\)' \(position 1\)"):
        read(text, "T (in)", "T")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("word", ["BAD", "I/O Timeout", "#N/A", "NaN", "", "Error 502", "1.2.3"])
@pytest.mark.parametrize("row", [0, 7])
def test_a_word_masks_an_output(read, delimiter, word, row):
    lines = table(delimiter, number=str if delimiter == "," else comma).splitlines()
    lines[row + 1] = lines[row + 1].rpartition(delimiter)[0] + delimiter + word
    with pytest.warns(ReadWarning, match=f"'temp' has no number in 1 row.*line {row + 2}"):
        data = read("\n".join(lines))
    np.testing.assert_allclose(data.y[:, 0], np.where(np.arange(30) == row, np.nan, Y))


def test_a_row_of_words_without_stamps_is_a_lost_sample(read):
    with pytest.warns(ReadWarning):
        data = read("u,y\n1,5\n2,6\n3,7\nNaN,NaN\n\n4,8\n", "u", "y", dt=1)
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), [[1, 5], [2, 6], [3, 7], [3, np.nan], [4, 8]])


@pytest.mark.parametrize("unit", ["kPa", "m3/h", "in", "%"])
def test_plain_and_unusual_cells_in_one_column_with_a_unit(read, unit):
    cells = {"1,200.5 #": 1200.5, "-3.25#": -3.25, "7": 7, "BAD #": np.nan, "+2e3 #": 2000, " .5 # ": 0.5, "4.0 #": 4}
    text = "".join(f"{k};{k};{cell.replace('#', unit)}\n" for k, cell in enumerate(cells))
    with pytest.warns(mh.ReadWarning, match="BAD"):
        data = read("time;u;y\n" + text, "u", "y")
    np.testing.assert_array_equal(data.y[:, 0], list(cells.values()))
    assert data.units == {"y": unit}


def test_switch_states_and_units_in_cells(read):
    data = read("t,pump,p\n0,ON,1.5 bar\n1,off,2 bar\n2,On,2.5 bar\n", "pump", "p")
    np.testing.assert_array_equal(np.hstack([data.u, data.y]), [[1, 1.5], [0, 2], [1, 2.5]])
    assert data.units == {"p": "bar"}


def test_an_ambiguous_mark_needs_the_option(read):
    text = "u\ty\n1\t1,250\n2\t2,500\n3\t3,750\n"
    with pytest.raises(ValueError, match=r"'1,250' in line 2.*decimal="):
        read(text, "u", "y", dt=1)
    assert read(text, "u", "y", dt=1, decimal=",").y[0, 0] == 1.25
    with pytest.warns(ReadWarning, match="read as 1250"):
        assert read(text, "u", "y", dt=1, decimal=".").y[0, 0] == 1250


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (",".join(HEADER), "no row of numbers"),
        (table(header=("t", "valve", "level")), r"log\.csv: There is no column 'temp'\. Found: 't', 'valve', 'level'"),
        (table(header=None), "No header was found"),
        (table(header=("temp", "valve", "temp")), "matches several columns"),
        (table().replace("1.375", "inf"), "'Temp .*infinity.*in line 5"),
        (with_line(table(), 9, "4.2,1,200,3"), "Line 10 has 4 cells"),
        (with_line(table(), 1, "-1,1,200,3"), "Line 2 has 4 cells"),
        (with_line(table(" "), 9, "4.2 3"), "Line 10 has 2 cells"),
        (with_line(table(" "), 9, "4.2 I/O Timeout 3"), "Line 10 has 4 cells"),
        ("t,valve,temp\n0,5,1,9\n1,3,2,9\n2,4,2,9\n", "header has 3 name"),
        (table(number=comma), "header has 3 name"),
        (table(" ", header=("main valve", "temp", "flow")), "header has 4 name"),
        (table(number=lambda v: f"({-v})" if v < 0 else str(v)), r"'\(300\.0\)' in line 2.*cannot be read"),
        ("t,valve,temp\n0,1,2\n", "Too few samples"),
        ("t,valve,temp\n0,1,2 K\n1,2,3 °C\n2,2,3 °C\n", "mixes the units"),
        ("1," * 20_000 + "\n", "limit is 10,000"),
        ("1" * 2**21, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_only_local_regular_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="Only local files"):
        mh.read("https://example.invalid/log.csv", 0, 1)
    with pytest.raises(FileNotFoundError, match="not a regular file"):
        mh.read(tmp_path, 0, 1)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(ValueError, match="limit is 2 GiB"):
        mh.read(tmp_path / "huge.csv", 0, 1)


@given(
    values=st.lists(st.tuples(*[st.floats(-1e9, 1e9, width=32)] * 2), min_size=2, max_size=12),
    style=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), (" ", ".")]),
    header=st.booleans(),
)
def test_what_pandas_writes_is_read_back(tmp_path, values, style, header):
    frame = pd.DataFrame([(0.5, 0.25), *values], columns=["a", "b"])
    frame.to_csv(tmp_path / "log.txt", sep=style[0], decimal=style[1], header=header, index=False)
    data = mh.read(tmp_path / "log.txt", 0, 1, dt=1, missing=False)
    np.testing.assert_allclose(np.hstack([data.u, data.y]), frame, rtol=1e-11)
