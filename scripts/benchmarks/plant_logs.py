"""How well the default fit of a plant's log controls that plant: its closed-loop error over that of the true model.

SEEDS in the environment is FIRST:STOP. Defaults were developed on seeds below 1,000.
"""

import os
import sys
import time
import warnings

import numpy as np
import pandas as pd

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from scripts.data import plant_logs
from scripts.peers.polynomial_models import arx, box_jenkins

SEEDS = range(*map(int, os.environ.get("SEEDS", "5000:5156").split(":")))
STABLE_LINEAR = sorted(set(plant_logs.LINEAR) - {"integrating", "unstable"})


def error_with(plant, model):
    """Infinite if the model gives no controller."""
    try:
        return plant_logs.loop_error(plant, plant_logs.controller(plant, model))
    except (ValueError, np.linalg.LinAlgError):
        return np.inf


def scored(seed, baselines=(arx, box_jenkins)):
    plant, log, data = plant_logs.case(seed)
    begun = time.process_time()
    fit = mh.fit(data, workers=1)
    row = {"seed": seed, "plant": plant.kind, "log": log, "CPU s": time.process_time() - begun}
    true = error_with(plant, plant.model)
    row |= {"fit": error_with(plant, fit.model) / true, "linear": fit.model.family.linear}
    row |= {baseline.__name__: error_with(plant, baseline(fit.data)) / true for baseline in baselines}
    row |= {"identifiable": fit.findings.identifiable, "model": str(fit.model.family), "by": fit.criterion}
    if plant.kind in STABLE_LINEAR:
        gains, wanted = fit.model.gains(), plant.true_gains().ravel()
        off = np.where(gains.integrates, np.inf, np.abs(gains.gain - wanted))[wanted != 0]
        row |= {"gains": len(off), "covered": (off <= 1.96 * gains.standard_error[wanted != 0]).sum()}
        row["gain error"] = (off / np.abs(wanted[wanted != 0])).max()
    print(row, file=sys.stderr, flush=True)
    return row


def summary(rows):
    methods = {name: rows[name] for name in ("fit", "arx", "box_jenkins") if name in rows}
    figures = {"logs": len(rows)}
    for name, ratios in methods.items():
        figures |= {f"{name}: median": ratios.median(), f"{name}: over 1.5": (ratios > 1.5).sum()}
        figures[f"{name}: worst"] = ratios.max()
    return figures


def report(table):
    for key in ("plant", "log"):
        rows = [{key: name, **summary(group)} for name, group in table.groupby(key)]
        show(
            "Error over the true model's (targets: median 1.1, nine in ten 1.5, all 3)",
            [*rows, {key: "all", **summary(table)}],
        )
    linear, steps = table[table.plant.isin(plant_logs.LINEAR)], table[table.log == "one step"]["gain error"].dropna()
    print(f"Linear plants with a linear model: {linear.linear.sum()} of {len(linear)} (target: nine in ten)")
    print(f"Gains from one step within 15 %: {(steps <= 0.15).sum()} of {len(steps)}; worst {steps.max():.0%}")
    print(
        f"95 % intervals that cover the gain: {table.covered.sum():.0f} of {table.gains.sum():.0f} (target: 88 to 99 %)"
    )
    print(f"Said not to identify the plant: {(~table.identifiable).sum()}. Median CPU {table['CPU s'].median():.1f} s")


def closed_loops():
    report(pd.DataFrame(map(scored, SEEDS)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, closed_loops)
