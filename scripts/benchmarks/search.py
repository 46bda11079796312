"""`fit(data)` with no family and the same defaults on every record, against the linear model and chosen families.

SEEDS in the environment sets how many seeds each record gets; 5 by default.
"""

import os
import sys
import time
import warnings

import numpy as np

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from scripts.data import records, simulated

SEEDS = range(int(os.environ.get("SEEDS", 5)))
CHOSEN = {  # what someone who knows the plant would try
    "twotank": (mh.PWA(), mh.RNN(2, 6), mh.LPV(2)),
    "damper": (mh.PWA(feedthrough=True), mh.RNN(4, 6, feedthrough=True)),
    "cascaded_tanks": (mh.PWA(), mh.RNN(2, 6), mh.PWA(states=2)),
    "ced": (mh.PWA(), mh.RNN(3, 6), mh.RNN(4, 6)),
    "tclab": (mh.PWA(), mh.Linear(3), mh.Linear(4)),
    "dryer": (mh.PWA(), mh.Linear(4), mh.RNN(4, 6)),
    "emps": (mh.PWA(), mh.RNN(2, 4)),
    "steamgen": (mh.PWA(), mh.Linear(8), mh.RNN(6, 8)),
    "silverbox": (
        mh.Polynomial(2, feedthrough=True),
        mh.RNN(3, output_hidden=(), activation="swish", feedthrough=True),
    ),
}


def fits(record, family, seeds):
    """The test RMSE, the time and the family found, for each seed."""
    for seed in seeds:
        begun = time.perf_counter()
        model = mh.fit(record.train, family, seed=seed).model
        seconds = time.perf_counter() - begun
        yield record.score(model).rmse, seconds, model.family


def compared(name, record, families, seeds):
    """One row. The best of the chosen families is picked on the test data, which the search never sees."""
    errors, seconds, found = zip(*fits(record, None, seeds), strict=True)
    linear, *chosen = (np.median([fit[0] for fit in fits(record, f, seeds[:3])]) for f in (mh.Linear(), *families))
    print(f"{name}: {np.round(errors, 6)} against {np.round([linear, *chosen], 6)}", file=sys.stderr, flush=True)
    return {
        "record": name,
        "seeds": len(seeds),
        "median RMSE": np.median(errors),
        "worst": max(errors),
        "worst / linear": max(errors) / linear,
        "median / best chosen": np.median(errors) / min(linear, *chosen),
        "longest s": max(seconds),
        "seed 0 picks": str(found[0]),
    }


def on_records(title, names):
    rows = [compared(name, records.RECORDS[name](), CHOSEN[name], SEEDS) for name in names]
    show(f"{title} (targets: 1.05 of the linear model's test RMSE, 1.25 of the best chosen family's)", rows)


def defaults():
    """The search alone."""
    rows = []
    for name in CHOSEN:
        errors, seconds, _ = zip(*fits(records.RECORDS[name](), None, SEEDS), strict=True)
        rows.append({"record": name, "median RMSE": np.median(errors), "worst": max(errors), "s": np.median(seconds)})
    show("Test RMSE of the search over the seeds, and its median time", rows)


def short_records():
    on_records("Records of up to 2,000 samples, to be searched in 30 s", list(CHOSEN)[:6])


def long_records():
    on_records("Records of 6,720 to 65,062 samples", list(CHOSEN)[6:])


def simulated_plants():
    """The defaults were set on these plants, but on other draws of their inputs and noise."""
    rows = [compared(name, simulated.record(name, seed=7), [mh.PWA()], SEEDS[:1]) for name in simulated.PLANTS]
    show("Simulated plants, against their true outputs", rows)


def large():
    record = simulated.record("pendulum", samples=100_000)
    [(error, seconds, family)] = fits(record, None, [0])
    show("100,000 samples of a pendulum (target: 300 s)", [{"RMSE": error, "s": seconds, "picks": str(family)}])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Too little excitation")
    run_sections(__doc__, defaults, short_records, long_records, simulated_plants, large)
