"""Square problems on `Newton`: large ones beside a plain Newton method, and small ones from anywhere."""

import gc
import time

import numpy as np

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from tests import mpcc_square as square


def timed(function, *arguments):
    """The result, and the CPU seconds."""
    gc.collect()
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def solved(name, m, build):
    prepared, reading = timed(mh.prepare, m)
    result, solving = timed(prepared.solve)
    row = {"problem": name, "unknowns": len(result.values), "method": result.method, "iterations": result.iterations}
    return row | {"build s": build, "read s": reading, "solve s": solving, "over build": (reading + solving) / build}


def linear():
    mh.solve(square.lcp_model(*square.obstacle(3)))  # the imports
    problems = [("obstacle", square.obstacle(k)) for k in (32, 100, 200)]
    problems += [("option", square.american_put(*size)) for size in ((50, 20), (200, 50), (400, 100))]
    rows = []
    for name, data in problems:
        (m, build), (u, plain) = timed(square.lcp_model, *data), timed(square.plain_newton, *data)
        row = solved(name, m, build)
        error = abs(u - [x.value for x in m.u.values()]).max()
        rows.append(row | {"plain s": plain, "over plain": row["solve s"] / plain, "error": error})
    show("Linear problems", rows)


def nonlinear():
    mh.solve(square.traffic(2, 1)[0])
    problems = [("traffic", square.traffic, size) for size in ((5, 10), (8, 32), (12, 60))]
    problems += [("market", square.market, (size,)) for size in (30, 100, 198)]
    rows = []
    for name, make, size in problems:
        (m, error), build = timed(make, *size)
        rows.append(solved(name, m, build) | {"error": error()})
    show("Nonlinear problems", rows)


def classics(starts=100):
    rows, rng = [], np.random.default_rng(1)
    for force, known in square.CLASSICS.items():
        hits, seconds = 0, []
        for _ in range(starts):
            m = square.ncp_model(force, 10 ** rng.uniform(-1, 2) * rng.random(len(known[0])))
            result = mh.solve(m)
            hits += result.success and any(np.allclose([x.value for x in m.x.values()], x, atol=1e-3) for x in known)
            seconds.append(result.time)
        rows.append({"problem": force.__name__, "solved": hits, "of": starts, "median ms": 1e3 * np.median(seconds)})
    show("From random starts", rows)


if __name__ == "__main__":
    run_sections(__doc__, linear, nonlinear, classics)
