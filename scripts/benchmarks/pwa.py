"""`fit(data, PWA())`: its accuracy with default settings, and its time beside PyPARC's."""

import time
import warnings

import numpy as np

import mpcc_hybrid as mh
from mpcc_hybrid import plants
from scripts.common import run_sections, show
from scripts.data import records, simulated
from scripts.papers import pwa_methods


def warm_up():
    """Load the compiled kernels, as PyPARC's imports are not timed either."""
    mh.fit(plants.b_pwa().data(train=200)[0], mh.PWA(output_lags=1, input_lags=1))


def over_seeds(name, record_of, seeds):
    """One row: default fits, scored on the test data."""
    scores, seconds = [], []
    for seed in seeds:
        record, begun = record_of(seed), time.perf_counter()
        model = mh.fit(record.train, mh.PWA(), seed=seed).model
        seconds.append(time.perf_counter() - begun)
        scores.append(record.score(model))
    fits = [score.bfr for score in scores]
    return {
        "record": name,
        "seeds": len(fits),
        "median BFR": np.median(fits),
        "worst BFR": min(fits),
        "median RMSE": np.median([score.rmse for score in scores]),
        "median s": np.median(seconds),
    }


def two_tank():
    warm_up()
    row = over_seeds("twotank", lambda _: records.twotank(), range(10))
    show("Two tanks (targets: median BFR 0.94, worst 0.90; the paper has 0.901)", [row])


def clip():
    warm_up()
    rows = []
    for seed in range(5):
        record = pwa_methods.standardised(*plants.clip(seed).data(seed))
        ours, theirs = pwa_methods.ours(record, 1, seed), pwa_methods.pyparc(record, 1, seed)
        row = {"system": seed, "error": 1 - ours["bfr"], "PyPARC error": 1 - theirs["bfr"], "s": ours["seconds"]}
        rows.append(row | {"PyPARC s": theirs["seconds"], "times faster": theirs["seconds"] / ours["seconds"]})
    show("Clip systems, 5,000 samples; the noise alone is an error of 0.01 (targets: no higher, 25 times faster)", rows)


def other_records():
    warm_up()
    rows = [
        over_seeds(name, lambda _, load=load: load(), range(1))
        for name, load in records.RECORDS.items()
        if name != "twotank"
    ]
    show("The other public records", rows)


def simulated_plants():
    warm_up()
    rows = [over_seeds(n, lambda seed, n=n: simulated.record(n, seed), range(1)) for n in simulated.PLANTS]
    show("Simulated plants, against their true outputs", rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Too little excitation")
    run_sections(__doc__, two_tank, clip, other_records, simulated_plants)
