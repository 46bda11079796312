"""One table, saved in random combinations of every form, gives one Dataset."""

import bz2
import gzip
import lzma
import random
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from log_writers import save_ods, save_v73
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

import mpcc_hybrid as mh

TEXT, SHEETS, TYPED, ARRAYS = ["csv"] * 6, ["xlsx", "xls", "ods"], ["parquet", "tdms", "npz"], ["v7", "v73"]
QUALITIES = [("Good", "Bad"), ("G", "B"), (192, 24), (0, 0x80310000), ("Good", "Comm Failure")]
PATTERNS = ["%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%d-%b-%y %H:%M:%S.%f"]


def plant(rng):
    """(dt, values, which outputs were lost). The valve moves now and then, and the fan at every sample."""
    n = rng.randint(30, 60)
    valve = np.repeat([rng.randint(0, 400) / 4 + 0.25 * k for k in range(n)], [rng.randint(1, 15) for _ in range(n)])
    values = {"valve": valve[:n], "fan": np.arange(n) % 7 - 2.5, "level": 1200 + np.arange(n) * 1.25}
    return rng.choice([0.25, 1, 5, 600]), values, np.isin(np.arange(n), rng.sample(range(n), rng.randint(0, 4)))


def stamps(rng, t, kind):
    """The title and the cells of a time column."""
    moments = pd.Timestamp("2024-03-04 23:59:55") + pd.to_timedelta(t, unit="s")
    forms = [("time", t), ("uptime_ms", 1000 * t + 52), ("t [min]" if kind in TEXT else "t_min", t / 60)]
    forms += [("timestamp", 1.7e9 + t)]
    if kind not in ARRAYS:
        written = moments.strftime(rng.choice(PATTERNS))
        forms += [("Timestamp", written), ("when", written.str.replace(".000000", "")), ("when", moments)]
    title, cells = rng.choice(forms)
    return title, list(cells)


def columns_of(rng, kind, dt, values, lost):
    """(title, cells) of each column: side by side, each with its own time, or in long form."""
    n = len(lost)
    title, time = stamps(rng, np.arange(n) * dt * 1.0, kind)
    good, bad = rng.choice(QUALITIES[2:4] if kind in ARRAYS else QUALITIES)
    mark = rng.choice([-9999.0, 1e30, None, "quality", *["I/O Timeout"] * (kind in TEXT + SHEETS)])
    cells = {name: column.tolist() for name, column in values.items()}
    cells["level"] = [
        (7.0 if mark == "quality" else mark) if gone else y for y, gone in zip(cells["level"], lost, strict=True)
    ]
    quality = {name: [bad if gone and name == "level" else good for gone in lost] for name in cells}
    layout = rng.choice(["wide", *["long"] * (kind not in ARRAYS), *["pairs"] * (kind in TEXT + SHEETS)])
    if layout == "long":
        on_change = rng.random() < 0.5
        rows = [
            (time[k], name, cells[name][k], quality[name][k])
            for k in range(n)
            for name in cells
            if not (on_change and k and name == "valve" and cells[name][k] == cells[name][k - 1])
        ]
        if rng.random() < 0.5:
            rows.sort(key=lambda row: row[1])
        titles = [title, rng.choice(["Tag", "entity_id", "what"]), rng.choice(["Value", "state", "x"]), "Quality"]
        columns = list(zip(titles, zip(*rows, strict=True), strict=True))[: 3 + (mark == "quality")]
        return rng.sample(columns, len(columns))
    columns = [(title, time)] * (layout == "wide")
    for name in rng.sample(list(cells), 3):
        flag = rng.choice(["Quality", f"{name}_quality"][kind not in TEXT + SHEETS :])
        columns += [(title, time)] * (layout == "pairs") + [(name, cells[name])]
        columns += [(flag, quality[name])] * (mark == "quality")
    return columns


def save_text(rng, path, rows):
    delimiter, point = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|."])
    style, quote = rng.choice(["{!r}", "{!r}", "{:.15E}"]), rng.choice(["", "", '"'])

    def spelled(cell):
        text = style.format(float(cell)).replace(".", point) if isinstance(cell, float) else str(cell)
        return "" if cell is None else quote + text + quote

    end, encoding = rng.choice(["\n", "\r\n"]), rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    path.write_bytes("".join(delimiter.join(map(spelled, row)) + end for row in rows).encode(encoding))


def save_sheet(kind, path, rows):
    if kind == "ods":
        return save_ods(path, rows)
    book = openpyxl.Workbook() if kind == "xlsx" else xlwt.Workbook()
    sheet = book.active if kind == "xlsx" else book.add_sheet("Log")
    dated = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss")
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            if kind == "xlsx":
                sheet.cell(i + 1, j + 1, cell)
            elif hasattr(cell, "year"):
                sheet.write(i, j, (cell - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1), dated)
            else:
                sheet.write(i, j, cell)
    return book.save(path)


def save(rng, kind, path, columns):
    if kind in TEXT + SHEETS:
        rows = [
            *[["Rig 7, 20 °C"], []] * rng.randint(0, 1),
            *zip(*((title, *cells) for title, cells in columns), strict=True),
        ]
        return save_text(rng, path, rows) if kind in TEXT else save_sheet(kind, path, rows)
    frame = pd.DataFrame(dict(columns))
    arrays = {name: cells.to_numpy(dtype=str if cells.dtype.kind == "O" else None) for name, cells in frame.items()}
    if kind == "tdms":
        with TdmsWriter(path) as file:
            return file.write_segment([ChannelObject("rig", name, cells) for name, cells in arrays.items()])
    if kind == "npz":
        return np.savez_compressed(path, **arrays)
    return frame.to_parquet(path) if kind == "parquet" else (savemat if kind == "v7" else save_v73)(path, arrays)


def packed(rng, path):
    how = rng.choice([None, None, gzip, bz2, lzma, zipfile])
    target = path.with_name("packed")
    if how is zipfile:
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, f"export/{path.name}")
    elif how:
        target.write_bytes(how.compress(path.read_bytes()))
    return target if how else path


def check(seed, folder):
    rng = random.Random(seed)
    kind, (dt, values, lost) = rng.choice(TEXT + SHEETS + TYPED + ARRAYS), plant(rng)
    columns = columns_of(rng, kind, dt, values, lost)
    if rng.random() < 0.2:
        columns = [(title, cells[::-1]) for title, cells in columns]
    save(rng, kind, path := folder / f"log.{kind}", columns)
    data = mh.read(packed(rng, path), ["valve", "fan"], ["level"])
    assert data.dt == pytest.approx(dt, rel=1e-9)
    np.testing.assert_allclose(data.u, np.c_[values["valve"], values["fan"]], rtol=1e-12)
    np.testing.assert_allclose(data.y[:, 0], np.where(lost, np.nan, values["level"]), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::mpcc_hybrid.signals.read.ReadWarning")
@pytest.mark.parametrize("seed", range(200))
def test_any_form_gives_the_same_dataset(tmp_path, seed):
    check(seed, tmp_path)
