"""Bilevel problems: a sweep of a small QPCC, and strategic bidding in a day's power market."""

import time

import numpy as np

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from tests.mpcc_models import bidding, qpcc


def sweep():
    rows = []
    for seed in range(10, 15):
        m = qpcc(seed)
        prepared, seconds, resumed, excess = mh.prepare(m), [], 0, []
        prepared.solve()
        for step, m.p in enumerate(np.linspace(0, 3, 101)[1:].tolist()):
            began = time.process_time()
            result = prepared.solve()
            seconds.append(1e3 * (time.process_time() - began))
            resumed += result.success and result.method == "last branch"
            if step % 10 == 9:
                excess.append(result.objective / mh.solve(m, load=False).objective - 1)
        rows.append({"seed": seed, "median ms": np.median(seconds), "most ms": max(seconds), "last branch": resumed})
        rows[-1]["most above a fresh solve"] = max(excess)
    show("100 re-solves of a QPCC with 20 pairs", rows)


def market():
    rows = []
    for seed, solver in ((0, "ipopt"), (0, "highs")):
        m = bidding(30, 24, seed)
        result = mh.solve(m, solver, time_limit=60)
        row = {"seed": seed, "solver": solver, "pairs": len(m.market.kkt.pairs), "status": result.status}
        rows.append(row | {"proof": result.proof, "profit": result.objective, "gap": result.gap, "s": result.time})
    show("30 buses and 24 hours, with a limit of 60 s", rows)


if __name__ == "__main__":
    run_sections(__doc__, sweep, market)
