"""NOSBENCH beside a plain Scholtes homotopy on IPOPT, with 20 s for each problem."""

import sys
import time
from importlib import import_module

import numpy as np
import pandas as pd

import mpcc_hybrid as mh
from scripts.common import records_folder, run_sections, show

SECONDS = 20.0


def limit():
    """Both solvers count on the wall clock. On a busy machine this stretches their limit to about SECONDS of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    while time.perf_counter() < wall + 0.3:
        pass
    return SECONDS * (time.perf_counter() - wall) / (time.process_time() - cpu)


def nosbench():
    """A solution has a violation of at most 1e-6 and products of at most 1e-7. Ours must be a success too."""
    sys.path.insert(0, str(records_folder() / "nosbench"))
    loader, rows = import_module("load_nosbench"), []
    for k, name in enumerate([loader.names()[0], *loader.names()]):
        functions, data = loader.read(name)
        m, seconds, began = loader.model(functions, data), limit(), time.process_time()
        result = mh.solve(m, time_limit=seconds)
        between = time.process_time()
        point, _ = loader.homotopy(functions, data, seconds)
        row = {"problem": name, "status": result.status, "method": result.method, "success": result.success}
        row |= {"ours s": between - began, "plain s": time.process_time() - between}
        for solver, w in (("ours", [x.value for x in m.w.values()]), ("plain", point)):
            cost, violation, _, product = loader.residuals(functions, data, w)
            row |= {solver: violation <= 1e-6 and product <= 1e-7, f"{solver} cost": cost}
        if k:  # The first round pays for the imports.
            rows.append(row)
            print(*row.values(), file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    show("NOSBENCH, in CPU seconds with reading and setting up", table)
    solved = table["success"] & table["ours"]
    both = table[solved & table["plain"]]
    summary = {"solved": solved.sum(), "plain": table["plain"].sum(), "of": len(table)}
    summary["false successes"] = (table["success"] & ~table["ours"]).sum()
    summary["times faster"] = np.exp(np.log(both["plain s"] / both["ours s"]).mean())
    for solver, other in (("ours", "plain"), ("plain", "ours")):
        summary[f"{solver} costs twice"] = (both[f"{solver} cost"] > 2 * both[f"{other} cost"] + 1e-8).sum()
    show("In all. The speed and the costs are of the problems that both solve", [summary])


if __name__ == "__main__":
    run_sections(__doc__, nosbench)
