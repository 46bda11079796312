"""How well the default fit of a plant's log, and the default controller, control that plant.

SEEDS in the environment is FIRST:STOP. Defaults were developed on seeds below 10,000.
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

SEEDS = range(*map(int, os.environ.get("SEEDS", "10010:10166").split(":")))
STABLE_LINEAR = sorted(set(plant_logs.LINEAR) - {"integrating", "unstable"})


def run_with(plant, model, *, tuned=True, **wrong):
    """One that is lost, if the model gives no controller."""
    try:
        return plant_logs.in_loop(plant, plant_logs.controller(plant, model, tuned=tuned), **wrong)
    except ValueError:
        return plant_logs.Run(np.inf, np.inf, False)


def baseline_error(plant, baseline, data):
    """Infinite if its model is too large to compile."""
    try:
        return run_with(plant, baseline(data)).error
    except ValueError:
        return np.inf


def gain_errors(plant, model):
    """Of each true gain that is not zero: the error as a share of it, and in standard errors."""
    gains, wanted = model.gains(), plant.true_gains().ravel()
    off = np.where(gains.integrates, np.inf, np.abs(gains.gain - wanted))[wanted != 0]
    return off / np.abs(wanted[wanted != 0]), off / gains.standard_error[wanted != 0]


def scored(seed, baselines=(arx, box_jenkins)):
    plant, log, data = plant_logs.case(seed)
    begun = time.process_time()
    fit = mh.fit(data, workers=1)
    row = {"seed": seed, "plant": plant.kind, "log": log, "CPU s": time.process_time() - begun}
    true = run_with(plant, plant.model).error
    row |= {"fit": run_with(plant, fit.model).error / true, "linear": fit.model.family.linear}
    row |= {baseline.__name__: baseline_error(plant, baseline, fit.data) / true for baseline in baselines}
    row |= {"identifiable": fit.findings.identifiable, "model": str(fit.model.family), "by": fit.criterion}
    if plant.kind in STABLE_LINEAR:
        shares, errors = gain_errors(plant, fit.model)
        row |= {"gains": len(shares), "covered": (errors <= 1.96).sum(), "gain error": shares.max()}
    default, pi = run_with(plant, fit.model, tuned=False), plant_logs.in_loop(plant, plant_logs.pi_controller(plant))
    verdict = mh.assess(fit, plant_logs.kept_log(np.random.default_rng([seed, 1]), plant, log)).verdict
    row |= {"default / PI": default.error / pi.error, "lost": not default.held, "grade": str(verdict.grade)}
    row["because"] = verdict.findings[0].claim
    print({name: np.array(value).item() for name, value in row.items()}, file=sys.stderr, flush=True)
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
    print(f"With every default, better than PI: {(table['default / PI'] < 1).mean():.0%} (target: 85 %)")
    rows = [
        {
            "grade": grade,
            "logs": len(part),
            "lost": part.lost.sum(),
            "within 1.25": (part.fit <= 1.25).sum(),
            "worst": part.fit.max(),
        }
        for grade, part in table.groupby("grade")
    ]
    show("The verdict on a second log (targets: only poor ones lost, good ones within 2, few poor within 1.25)", rows)


def closed_loops():
    report(pd.DataFrame(map(scored, SEEDS)))


def default_tuning():
    """On the exact model, against a PI controller that is tuned on the true plant."""
    rows, kinds = [], plant_logs.LINEAR + plant_logs.NONLINEAR
    for seed in SEEDS:
        plant = plant_logs.Plant.drawn(np.random.default_rng(seed), kinds[seed % len(kinds)])
        cases = ({}, {"gain": 1.3, "late": True})
        ours, wrong = (run_with(plant, plant.model, tuned=False, **case) for case in cases)
        pi, pi_wrong = (plant_logs.in_loop(plant, plant_logs.pi_controller(plant), **case) for case in cases)
        row = {"error": ours.error / pi.error, "travel": ours.travel / pi.travel}
        rows.append({"plant": plant.kind, **row, "lost": not wrong.held, "PI lost": not pi_wrong.held})
    table = pd.DataFrame(rows).eval("only_ours = lost & ~`PI lost`")
    columns = {
        "error": ["median", "max"],
        "travel": ["median"],
        "lost": ["sum"],
        "PI lost": ["sum"],
        "only_ours": ["sum"],
    }
    found = pd.concat([table, table.assign(plant="all")]).groupby("plant").agg(columns)
    found.columns = [" ".join(name) for name in found.columns]
    show(
        "Over the PI's (targets: error 0.8, at worst 1.3; travel 4). Lost with more gain and delay", found.reset_index()
    )
    rng = np.random.default_rng(0)
    model = mh.LinearModel(np.diag(rng.uniform(0.7, 0.98, 10)), rng.normal(size=(10, 3)), rng.normal(size=(3, 10)))
    begun = time.process_time()
    mh.OCP(model, u_bounds=(-1, 1))
    print(f"Tuning 10 states, 3 inputs and 3 outputs: {time.process_time() - begun:.2f} CPU s (target: 1)")


def experiments():
    """A few manual steps, and then a test that is designed from their model, of the same length and size."""
    rows = []
    for seed in SEEDS[: len(SEEDS) // 4]:
        plant = plant_logs.Plant.drawn(
            np.random.default_rng(seed), ("lags", "inverse response", "ringing", "2 x 2")[seed % 4]
        )
        manual = plant_logs.logged(np.random.default_rng([seed, 2]), plant, "manual steps")
        rough = mh.fit(manual, mh.Process(), workers=1).model
        test = mh.design_experiment(rough, samples=len(manual), seed=seed)
        inner = (test.u - plant.units[0]) / plant.units[1]
        designed = plant_logs.logged(np.random.default_rng([seed, 2]), plant, "manual steps", inner)
        models = {"manual": rough, "designed": mh.fit(designed, mh.Process(), workers=1).model}
        rows.append({name: np.sqrt(np.mean(gain_errors(plant, model)[0] ** 2)) for name, model in models.items()})
    table = pd.DataFrame(rows)
    found = {"plants": len(table), **table.median(), "median ratio": (table.designed / table.manual).median()}
    show("The median RMS error of the gains, as a share (target: half that after manual steps)", [found])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, closed_loops, default_tuning, experiments)
