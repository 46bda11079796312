"""The time and memory to read a million rows in each form, and a tenth of them."""

import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import savemat

import mpcc_hybrid as mh
from scripts.common import run_sections, show

ROWS = 1_000_000
NAMES = ["u1", "u2", "y1", "y2"]


def clean_log(rows):
    values = np.random.default_rng(0).normal(5000, 1000, (rows, 4)).round(3)
    return pd.DataFrame(values, columns=NAMES).assign(time=np.arange(rows) / 10)


def dirty_log(rows):
    """Words in two columns, a code in a third, quality, lost rows, repeated stamps, a long gap and jitter."""
    rng, log = np.random.default_rng(1), clean_log(rows).astype({"u1": object, "y1": object}).assign(quality="Good")
    log["time"] = (log["time"] + rng.uniform(-0.002, 0.002, rows)).round(3)
    for name, cell in {"u1": "BAD", "y1": "I/O Timeout", "y2": -9999, "quality": "Bad"}.items():
        log.loc[rng.integers(rows, size=rows // 2000), name] = cell
    log = log.drop(rng.integers(rows, size=rows // 2000)).drop(range(5000, 6000), errors="ignore")
    return pd.concat([log, log.sample(rows // 2000, random_state=0)]).sort_index()


def stamped_log(rows, pattern):
    return clean_log(rows).assign(time=pd.date_range("2024-03-01", periods=rows, freq="s").strftime(pattern))


def long_log(rows, pattern):
    """Four tags at four rates, with quality and units."""
    rng, parts = np.random.default_rng(2), []
    for name, step, share in zip(NAMES, (5, 10, 1, 2), (2, 1, 10, 5), strict=True):
        t = np.arange(rows * share // 18) * step
        stamps = pd.Timestamp("2024-03-01") + pd.to_timedelta(t + rng.uniform(0, 0.05, len(t)), unit="s")
        parts.append(pd.DataFrame({"time": stamps, "tag": name, "value": rng.normal(size=len(t)).round(4)}))
    log = pd.concat(parts).sort_values("time").assign(quality="Good", unit="kPa")
    return log.assign(time=log["time"].dt.strftime(pattern))


def csv(make, *given, **dialect):
    return lambda path, rows: make(rows, *given).to_csv(path, index=False, **dialect)


def spelled(form):
    return lambda rows: clean_log(rows).apply(lambda cells: cells if cells.name == "time" else cells.map(form.format))


def arrays(rows):
    return {name: cells.to_numpy() for name, cells in clean_log(rows).items()}


def save_tdms(path, rows):
    from nptdms import ChannelObject, TdmsWriter

    waveform = {"wf_increment": 0.1, "wf_start_offset": 0.0}
    with TdmsWriter(path) as file:
        file.write_segment([ChannelObject("rig", name, arrays(rows)[name], waveform) for name in NAMES])


def save_xlsx(path, rows):
    from openpyxl import Workbook

    log, book = clean_log(rows), Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [list(log), *log.to_numpy().tolist()]:
        sheet.append(row)
    book.save(path)


def measure(path):
    """(CPU seconds, the best of three; the peak of what Python and NumPy allocate, in MB)."""
    times = []
    for _ in range(3):
        start = time.process_time()
        mh.read(path, NAMES[:2], NAMES[2:])
        times.append(time.process_time() - start)
    tracemalloc.start()
    mh.read(path, NAMES[:2], NAMES[2:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak / 1e6


def compare(writers):
    rows = []
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            path, found = Path(folder, "log." + name.partition(",")[0]), []
            for count in (ROWS // 10, ROWS):
                write(path, count)
                found.append(measure(path))
        (seconds, memory), growth = found[1], np.divide(found[1], found[0])
        rows.append({"file": name, "seconds": seconds, "MB": memory, "time x": growth[0], "memory x": growth[1]})
    show("A million rows of five columns, and the growth from 100,000", rows)


def text():
    compare(
        {
            "csv": csv(clean_log),
            "csv, decimal commas": csv(clean_log, sep=";", decimal=","),
            "txt, spaces": csv(clean_log, sep=" "),
            "csv, dirty": csv(dirty_log),
            "csv, thousands and units in each cell": csv(spelled("{:,.3f} kPa")),
        }
    )


def stamps():
    patterns = {"ISO": "%Y-%m-%dT%H:%M:%S+01:00", "day first": "%d.%m.%Y %H:%M:%S", "12 hours": "%m/%d/%y %I:%M:%S %p"}
    compare({f"csv, stamps: {name}": csv(stamped_log, pattern) for name, pattern in patterns.items()})


def long_form():
    patterns = {"ISO": "%Y-%m-%dT%H:%M:%S.%fZ", "day first": "%d-%b-%y %H:%M:%S.%f"}
    compare({f"csv, long form: {name}": csv(long_log, pattern) for name, pattern in patterns.items()})


def containers():
    compare(
        {
            "csv.gz": csv(clean_log, compression={"method": "gzip", "compresslevel": 1}),
            "zip": csv(clean_log, compression={"method": "zip", "compresslevel": 1}),
            "parquet": lambda path, rows: clean_log(rows).to_parquet(path),
            "npz": lambda path, rows: np.savez_compressed(path, **arrays(rows)),
            "mat": lambda path, rows: savemat(path, arrays(rows), do_compression=True),
            "tdms": save_tdms,
        }
    )


def workbook():
    compare({"xlsx": save_xlsx})


if __name__ == "__main__":
    run_sections(__doc__, text, stamps, long_form, containers, workbook)
