"""Reproduce Tables 1 to 3 and Figures 3 and 4 of arXiv 2404.01814, and the tables of Bemporad's slides.

Each fit is one job, whose figures are kept in a file under results/. An interrupted run resumes where it
stopped; delete a method's folder there to run it again.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import cache
from itertools import product
from typing import NamedTuple

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mpcc_hybrid as mh
from mpcc_hybrid import plants
from mpcc_hybrid.signals.writing import write_atomically
from scripts.common import ROOT, show
from scripts.data import records
from scripts.papers import pwa_methods, slides

RESULTS = ROOT / "results"
METHODS = {name: getattr(pwa_methods, name) for name in ("ours", "pyparc", "paper", "paper_light")}
PLANTS = {"B-PWA": plants.b_pwa, "QN": plants.queueing_network, "B-LPV": plants.b_lpv, "Sigma_2": plants.sigma2}
PUBLISHED = {  # the paper's median BFR, of its own method and of PARC
    "clip": (0.952, 0.936),
    "B-PWA": (0.88, 0.852),
    "QN": (0.838, 0.81),
    "two-tank": (0.901, 0.90),
    "B-LPV": (0.696, 0.511),
    "Sigma_2": (0.924, 0.921),
}
OWN_LAGS = "two-tank, own lags"
LAGS = {"two-tank": 3, OWN_LAGS: None}  # of the output; 1 where the state is measured
PIECES = (2, 3, 5, 7, 11, 17)


class Job(NamedTuple):
    """One fit. The seed draws the data and the start, and for "clip" the system too."""

    seed: int
    system: str
    method: str
    pieces: int | None = None
    samples: int = 5000

    @property
    def path(self):
        return RESULTS / self.method / f"{self.system}-{self.samples}-{self.pieces or 'default'}-{self.seed}.json"

    def run(self):
        settings = {"pieces": self.pieces} if self.pieces else {}
        lags = LAGS.get(self.system, 1)
        figures = METHODS[self.method](record_of(self.system, self.seed, self.samples), lags, self.seed, **settings)
        keep(self.path, json.dumps(figures))


@cache
def record_of(system, seed, samples):
    if system in LAGS:
        return pwa_methods.standardised(*records.twotank())
    plant = plants.clip(seed) if system == "clip" else PLANTS[system]()
    return pwa_methods.standardised(*plant.data(seed, train=samples))


def results_of(jobs, options):
    """Run the jobs that have no file yet, seed by seed, and return one row for each job that has."""
    for job in jobs:
        if job.method in options.methods and not job.path.exists():
            print(f"running {job}", file=sys.stderr, flush=True)
            job.run()
    rows = [job._asdict() | json.loads(job.path.read_text()) for job in jobs if job.path.exists()]
    return pd.DataFrame(rows, columns=[*Job._fields, "bfr", "rms", "seconds", "cpu_seconds"])


def summary(results, by):
    """Over the seeds that have been run."""
    figures = {"seeds": ("bfr", "size"), "median BFR": ("bfr", "median"), "best BFR": ("bfr", "max")}
    figures |= {"median RMS": ("rms", "median"), "best RMS": ("rms", "min"), "CPU s": ("cpu_seconds", "median")}
    return results.groupby(by, sort=False).agg(**figures).reset_index()


def tables_1_2(options):
    jobs = [Job(*job, samples=options.samples) for job in product(options.seeds, PUBLISHED, METHODS)]
    jobs += [Job(seed, OWN_LAGS, "ours", samples=options.samples) for seed in options.seeds]
    results = results_of(jobs, options)
    table = summary(results, ["system", "method"])
    published = {(system, "paper"): pair[0] for system, pair in PUBLISHED.items()}
    published |= {(system, "pyparc"): pair[1] for system, pair in PUBLISHED.items()}
    table["published BFR"] = [published.get(key, "") for key in zip(table.system, table.method, strict=True)]
    show(f"Tables 1 and 2: free runs over unseen samples, after training on {options.samples}", table)
    errors = (1 - results.pivot(index=["system", "seed"], columns="method", values="bfr")).reindex(
        columns=list(METHODS)
    )
    paired = errors[["ours", "pyparc"]].dropna().groupby("system")
    table = paired.median().assign(ratio=lambda medians: medians.ours / medians.pyparc, seeds=paired.size())
    show("Median error (1 - BFR) against PyPARC's, on the seeds that both have run", table.reset_index())


def table_3(options):
    grid = product(options.seeds, ("Sigma_2", "B-PWA"), ("ours", "paper"), options.pieces, [options.samples])
    table = summary(results_of([Job(*job) for job in grid], options), ["system", "method", "pieces"])
    show("Table 3: pieces a side (for ours, the most that it may use)", table.drop(columns=["median RMS", "best RMS"]))


def figure_3(options):
    sizes = (options.samples // 25, options.samples // 5, options.samples)
    grid = product(options.seeds, ["B-PWA"], ("ours", "paper"), options.pieces, sizes)
    table = summary(results_of([Job(*job) for job in grid], options), ["method", "pieces", "samples"])
    figure, axis = plt.subplots(figsize=(6.5, 4), layout="constrained")
    for method, rows in table.groupby("method"):
        label = f"{method} (at least {rows.seeds.min()} seeds a point)"
        axis.semilogx(rows.samples / rows.pieces, rows["median BFR"], "o", alpha=0.7, label=label)
    axis.set(xlabel="training samples per piece", ylabel="median BFR", title="B-PWA")
    axis.legend()
    save(figure, "figure-3.png")


def figure_4(options):
    """The controller of the paper's section 6.3, on a fitted model, against the true plant."""
    plant = plants.sigma2()
    model = mh.fit(plant.data(train=options.samples)[0], mh.PWA(7, output_lags=1, input_lags=1)).model
    ocp = mh.OCP(model, horizon=7, output_weight=(0, 1), input_weight=0.01, move_weight=0.001, u_bounds=(0.95, 1.2))
    reference = np.repeat([[0, 0.5], [0, 0.3], [0, 0.42]], 25, axis=0)
    figure, (level, pump) = plt.subplots(2, sharex=True, figsize=(7, 5), layout="constrained")
    level.plot(reference[:, 1], "k", linewidth=1, drawstyle="steps-post", label="reference")
    rows = []
    for name, solver, style in (("SLSQP", mh.SLSQP(), "-"), ("DIRECT-L", mh.DirectL(), "--"), ("sqp", "sqp", ":")):
        loop = mh.closed_loop(mh.MPC(ocp, solver, u_prev=[1.0]), plant, reference=reference, x0=(0.64, 0.284))
        level.plot(loop.y[:, 1], style, label=name)
        pump.plot(loop.u[:, 0], style, drawstyle="steps-post")
        error = np.sqrt(np.mean((loop.y - loop.reference)[:, 1] ** 2))
        rows.append({"solver": name, "cost": loop.cost, "RMS error": error, "median ms": 1e3 * np.median(loop.seconds)})
    level.set(ylabel="x2", title="Sigma_2 in closed loop")
    pump.set(ylabel="u", xlabel="sample")
    level.legend()
    show("Figure 4: Sigma_2 in closed loop", rows)
    save(figure, "figure-4.png")


def slide_tables(options):
    """Each section of slides.py is one job, and what it prints is kept."""
    for section in slides.SECTIONS:
        name = section.__name__.replace("_", "-")
        path = RESULTS / "ours" / f"slides-{name}{'-quick' * options.quick}.txt"
        if not path.exists() and "ours" in options.methods:
            command, environment = (
                [sys.executable, "-m", slides.__name__, name],
                os.environ | {"QUICK": "1" * options.quick},
            )
            keep(path, subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout)
        print(path.read_text() if path.exists() else f"{name} has not been run", end="", flush=True)


def robot(options):
    """The slides' linear model and residual network. They report a mean test R2 of 0.572 for the network."""
    if options.robot is None:
        print("\nThe robot is left out: give its MAT file with --robot.")
        return
    record, rows = records.robot(options.robot), []
    network = mh.RNN(12, 36, output_hidden=24, activation="swish", freeze_linear=True)
    for name, family in (("linear", mh.Linear(12)), ("network", network)):
        path = RESULTS / "ours" / f"robot-{name}{'-quick' * options.quick}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            mh.fit(record.train, family, effort=0.05 if options.quick else 1.0).model.save(path)
        rows.append({"model": str(family), "mean test R2": record.score(mh.load(path)).to_frame().r2.mean()})
    show("Industrial robot", rows)


def keep(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)


def save(figure, name):
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / name, dpi=130)
    print(f"\nWrote {RESULTS / name}")


def main():
    sections = {f.__name__.replace("_", "-"): f for f in (tables_1_2, table_3, figure_3, figure_4, slide_tables, robot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--quick", action="store_true", help="one seed, 1,000 samples and three numbers of pieces")
    parser.add_argument("--seeds", type=int, help="how many (default: 10)")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS, help="those to run (default: all)")
    parser.add_argument("--robot", metavar="FILE", help="the MAT file of the industrial robot")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"unknown section {sorted(unknown)}; choose from {list(sections)}")
    options.seeds = range(options.seeds or (1 if options.quick else 10))
    options.samples, options.pieces = (1000, PIECES[::2]) if options.quick else (5000, PIECES)
    matplotlib.use("Agg")
    for name in options.sections or sections:
        sections[name](options)


if __name__ == "__main__":
    main()
