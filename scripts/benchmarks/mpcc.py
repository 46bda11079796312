"""The MPCC solvers: MacMPEC beside pympcc, problems in any units, reading time, and a constrained training problem."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.core as pyo
from pyomo.mpec import Complementarity, ComplementarityList, complements

import mpcc_hybrid as mh
from mpcc_hybrid import plants
from mpcc_hybrid.mpcc.problem.reading import read_problem
from scripts.common import ROOT, peer_python, records_folder, run_sections, show
from tests.mpcc_units import trial


def collection():
    """The collection's loader, and the names of its small and of its larger problems."""
    sys.path.insert(0, str(records_folder() / "macmpec"))
    loader = import_module("load_macmpec")
    table = loader.table()
    small = [name for name, row in table.items() if row["n_var"] < 300 and not name.startswith("qpec-200")]
    return loader, small, [name for name in table if name not in small]


def verdict(loader, name, success, x):
    """Judged by the collection's own evaluator, whatever the solver says of its point."""
    if not success:
        return "no success"
    objective, violation, _, residual = loader.residuals(loader.read(name), x)
    best = loader.table()[name]["best_min"]
    if not max(violation, residual) <= 1e-6:
        return "false success"
    return "solved" if best is not None and objective <= best + 1e-3 * abs(best) + 1e-5 else "worse optimum"


def ours(loader, name, solver):
    """The verdict, the result, and the CPU seconds of solving and of reading."""
    model, began = loader.load(name), time.process_time()
    prepared, between = mh.prepare(model, solver), time.process_time()
    result = prepared.solve()
    seconds = time.process_time() - between, between - began
    return verdict(loader, name, result.success, [x.value for x in model.x.values()]), result, seconds


def summary(solver, verdicts, seconds, reading):
    counts = Counter(verdicts)
    kinds = ("solved", "worse optimum", "no success", "false success")
    return {"solver": solver, **{kind: counts[kind] for kind in kinds}, "solve s": seconds, "read s": reading}


def macmpec():
    loader, names, _ = collection()
    rows, missed = [], []
    for solver in {solver.name: solver for solver in (mh.Ipopt(), mh.Ipopt(adapter="casadi"))}.values():
        verdicts, _, cpu = zip(*(ours(loader, name, solver) for name in names), strict=True)
        rows.append(summary(solver.name, verdicts, *np.sum(cpu, axis=0)))
        missed.append(
            f"{solver.name} missed: {', '.join(n for n, v in zip(names, verdicts, strict=True) if v != 'solved')}"
        )
    with tempfile.TemporaryDirectory() as folder:
        output, script = Path(folder) / "pympcc.json", ROOT / "scripts" / "peers" / "run_pympcc.py"
        command = [peer_python("pympcc"), script, records_folder() / "macmpec", output, *names]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        peer = json.loads(output.read_text())
    verdicts = [verdict(loader, name, peer[name]["success"], peer[name]["x"]) for name in names]
    rows.append(summary("pympcc", verdicts, sum(entry["time"] for entry in peer.values()), float("nan")))
    for row in rows:
        row["share of pympcc's time"] = row["solve s"] / rows[-1]["solve s"]
    show(f"MacMPEC, the {len(names)} small problems, default settings", rows)
    print(*missed, sep="\n")


def large():
    loader, _, names = collection()
    rows = []
    for name in names:
        judged, result, (solving, read) = ours(loader, name, mh.Ipopt())
        best = loader.table()[name]["best_min"]
        numbers = {"objective": result.objective, "listed": best, "solve s": solving, "read s": read}
        rows.append({"problem": name, "verdict": judged, "status": result.status, **numbers})
    show("MacMPEC, the larger problems (one with nothing listed is infeasible)", rows)


def units(seeds=range(7000, 7504)):
    table = pd.DataFrame([row for seed in seeds for row in trial(seed)])
    rows = []
    for (solver, form), part in table.groupby(["solver", "form"]):
        faults = ("false success", "false claim", "no answer", "other optimum")
        counts = {fault: (part["fault"] == fault).sum() for fault in faults}
        rows.append({"solver": solver, "form": form, "solves": len(part), **counts, "changed": (~part["same"]).sum()})
    show(f"{len(seeds)} random MPCCs against the best of all branches", rows)
    for row in table[table["fault"].notna() | ~table["same"]].itertuples(index=False):
        print(*row)


def in_other_units(loader, name, rng, far):
    """A problem with a random unit for each variable, row and side, and the variables' units. `far` is for no bound."""

    def unit():
        return 10 ** rng.uniform(-6, 6)

    def times(factor, *values):
        return [None if value is None else factor * value for value in values]

    data, m = loader.read(name), pyo.ConcreteModel()
    sizes = [unit() for _ in data["x0"]]
    m.x, m.rows, m.pairs = pyo.Var(range(len(sizes))), pyo.ConstraintList(), ComplementarityList()
    for x, size, start, low, high in zip(m.x.values(), sizes, data["x0"], data["lbx"], data["ubx"], strict=True):
        x.value = size * start
        x.bounds = times(size, -far if low is None else low, far if high is None else high)
    f, g, G, H = loader.evaluate(data, [x / size for x, size in zip(m.x.values(), sizes, strict=True)])
    m.cost = pyo.Objective(expr=unit() * f)
    for row in zip(data["lbg"], g, data["ubg"], strict=True):
        m.rows.add(tuple(times(unit(), *row)))
    for force, *box in zip(G, data["lbH"], H, data["ubH"], strict=True):
        low, body, high = times(unit(), *box)
        box = pyo.inequality(-np.inf if low is None else low, body, np.inf if high is None else high)
        m.pairs.add(complements(box, unit() * force))
    return m, sizes


def macmpec_units():
    loader, names, _ = collection()
    rows = []
    for form, far in (("rescaled", np.inf), ("rescaled, with 1e9 for no bound", 1e9)):
        verdicts, seconds, rng = [], np.zeros(2), np.random.default_rng(0)
        for name in names:
            m, sizes = in_other_units(loader, name, rng, far)
            result = mh.solve(m, mh.Ipopt(adapter="casadi"))
            verdicts.append(verdict(loader, name, result.success, np.array([x.value for x in m.x.values()]) / sizes))
            seconds += result.time, result.read_time
        rows.append(summary(form, verdicts, *seconds))
        print(f"{form}:", *(f"{n} ({v})" for n, v in zip(names, verdicts, strict=True) if v != "solved"))
    show("MacMPEC in random units from 1e-6 to 1e6, judged in its own", rows)


def reading():
    rows = []
    for pairs in (10_000, 100_000):
        m = pyo.ConcreteModel()
        m.x, m.y = pyo.Var(range(pairs)), pyo.Var(range(pairs), bounds=(0, 9))
        m.cost = pyo.Objective(expr=sum((x - 1) ** 2 for x in m.x.values()))
        m.pair = Complementarity(
            range(pairs), rule=lambda m, i: complements(m.x[i] >= 0, m.y[i] - 2 * m.x[i] + m.x[i // 2] >= 1)
        )
        seconds = []
        for _ in range(3):
            began = time.process_time()
            read_problem(m)
            seconds.append(time.process_time() - began)
        rows.append({"pairs": pairs, "CPU s": min(seconds)})
        rows[-1]["ratio"] = min(seconds) / rows[0]["CPU s"]
    show("Reading a model, best of three", rows)


def training():
    rows = []
    for samples, seed in ((500, 0), (2000, 1), (2000, 2)):
        train, test = plants.b_pwa().data(seed, train=samples)
        began = time.perf_counter()
        problem = mh.training_problem(train, mh.PWA(pieces=3, output_lags=1, input_lags=1))
        m, built = problem.pyomo, time.perf_counter() - began
        gains = [m.alpha[0, i, 2] - m.beta[0, j, 2] for i in range(3) for j in range(3)]
        limit = max(map(pyo.value, gains)) - 0.1
        m.gain = pyo.Constraint(range(9), rule={k: gain <= limit for k, gain in enumerate(gains)})
        result = problem.solve("ipopt", time_limit=60)
        row = {"samples": samples, "seed": seed, "status": result.status, "proof": result.proof, "build s": built}
        row |= {"solve s": result.time + result.read_time, "slack of the limit": limit - max(map(pyo.value, gains))}
        rows.append(row | {"test BFR": mh.evaluate(problem.model(), test).bfr if result.success else np.nan})
    show("Problem (15): 2 states, 3 pieces, with a limit on an input's gain", rows)


if __name__ == "__main__":
    run_sections(__doc__, macmpec, large, units, macmpec_units, reading, training)
