"""The time to read a million rows, beside pandas.read_csv on the same file."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mpcc_hybrid as mh
from scripts.common import run_sections, show

ROWS = 1_000_000
COMMAS = {"sep": ";", "decimal": ","}


def clean_log():
    values = np.random.default_rng(0).normal(50, 10, (ROWS, 4)).round(4)
    return pd.DataFrame(values, columns=["u1", "u2", "y1", "y2"]).assign(time=np.arange(ROWS) / 10)


def dirty_log():
    """Words in two columns, lost rows, repeated stamps, a long gap and jitter."""
    rng, log = np.random.default_rng(1), clean_log().astype({"u1": object, "y1": object})
    log["time"] = (log["time"] + rng.uniform(-0.002, 0.002, ROWS)).round(3)
    log.loc[rng.integers(ROWS, size=500), "u1"] = "BAD"
    log.loc[rng.integers(ROWS, size=500), "y1"] = "I/O Timeout"
    log = log.drop(rng.integers(ROWS, size=500)).drop(range(5000, 6000), errors="ignore")
    return pd.concat([log, log.sample(500, random_state=0)]).sort_index()


def stamped_log(pattern):
    return clean_log().assign(time=pd.date_range("2024-03-01", periods=ROWS, freq="s").strftime(pattern))


def as_numbers(frame, dialect, pattern):
    """What a user of pandas does next with the stamps and the words that read_csv leaves as text."""
    for name in frame.select_dtypes(exclude="number"):
        if pattern:
            frame[name] = pd.to_datetime(frame[name], format=pattern)
        else:
            cells = frame[name].astype(str).str.replace(",", ".") if "decimal" in dialect else frame[name]
            frame[name] = pd.to_numeric(cells, errors="coerce")


def compare(cases):
    """Each case is (name, the log, how pandas writes and reads it, its stamps' pattern). Best of five, wall time."""
    rows = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "log.csv")
        for name, log, dialect, pattern in cases:
            log.to_csv(path, index=False, **dialect)
            readers = {
                "pandas": lambda dialect=dialect: pd.read_csv(path, **dialect),
                "pandas to numbers": lambda d=dialect, p=pattern: as_numbers(pd.read_csv(path, **d), d, p),
                "read": lambda: mh.read(path, ["u1", "u2"], ["y1", "y2"], time="time"),
            }
            best = dict.fromkeys(readers, np.inf)
            for _ in range(5):
                for key, reader in readers.items():
                    start = time.perf_counter()
                    reader()
                    best[key] = min(best[key], time.perf_counter() - start)
            rows.append({"file": name, "MB": path.stat().st_size / 1e6, **best, "ratio": best["read"] / best["pandas"]})
    show("A million rows of five columns, seconds; the ratio is to pandas.read_csv alone", rows)


def clean():
    log = clean_log()
    dialects = {"commas": {}, "decimal commas": COMMAS, "spaces": {"sep": " "}}
    compare((name, log, dialect, None) for name, dialect in dialects.items())


def stamps():
    patterns = {"ISO stamps": "%Y-%m-%d %H:%M:%S", "day first": "%d.%m.%Y %H:%M:%S"}
    compare((name, stamped_log(pattern), {}, pattern) for name, pattern in patterns.items())


def dirty():
    log = dirty_log()
    commas = log.astype(str).apply(lambda column: column.str.replace(".", ","))
    compare([("dirty", log, {}, None), ("dirty, decimal commas", commas, COMMAS, None)])


if __name__ == "__main__":
    run_sections(__doc__, clean, stamps, dirty)
