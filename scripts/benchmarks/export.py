"""The exported controller: its agreement with Python, its memory on a Cortex-M7, and its speed.

`speed` needs acados, as `control_acados` does. SEED draws other noise, set-points and, for `speed`, models.
"""

import ctypes
import os
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import mpcc_hybrid as mh
from scripts.benchmarks import control_acados as peer
from scripts.common import ROOT, clocked, run_sections, show

sys.path.insert(0, str(ROOT / "tests"))
import c_tools
import families
from exported import InC, agreement, bounded_ocp, pointer, rough_loop

SEED = int(os.environ.get("SEED", "1"))
NATIVE = ("-O2", "-march=native", "-ffp-contract=fast")
REPLAY = """
#define _POSIX_C_SOURCE 199309L
#include <time.h>
#include "tank.c"
static double now(clockid_t kind)
{
    struct timespec time;
    clock_gettime(kind, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
void replay(int steps, const double *u_prev, const double *y, const double *reference, const double *u, double *seconds)
{
    static tank_controller c;
    double found[TANK_INPUTS];
    tank_init(&c, u_prev);
    for (int k = 0; k < steps; k++) {
        const double cpu = now(CLOCK_THREAD_CPUTIME_ID), wall = now(CLOCK_MONOTONIC);
        tank_step(&c, y + k * TANK_OUTPUTS, reference + k * TANK_OUTPUTS, NULL, found);
        seconds[k] = now(CLOCK_MONOTONIC) - wall;
        seconds[k] = fmin(seconds[k], now(CLOCK_THREAD_CPUTIME_ID) - cpu);
        tank_set(&c, "applied", u + k * TANK_INPUTS, TANK_INPUTS);
    }
}
"""


def exported(mpc):
    folder = Path(tempfile.mkdtemp(dir=HOME.name))
    mpc.export(folder, "tank")
    return folder


def compared(name, channels):
    model = families.model(name, channels)
    ocp, band = bounded_ocp(model, 10)
    mpc = mh.MPC(ocp, u_prev=model.inputs.mean)
    library = c_tools.library(exported(mpc) / "tank.c", "-O2")
    shadow, alone = (InC(library, "tank", channels, mpc.u_prev) for _ in range(2))
    python, c = rough_loop(mpc, model, band, 1000, SEED, shadow), rough_loop(alone, model, band, 1000, SEED)
    apart, control = agreement(python.steps, c.steps), np.nan
    if apart < 0.99:  # Is that the problem's own doing? Python against itself, with other rounding in the measurements.
        mpc.reset(u_prev=model.inputs.mean)
        nudged = SimpleNamespace(step=lambda y, reference: mpc.step(y * (1 + 1e-15), reference))
        control = agreement(python.steps, rough_loop(nudged, model, band, 1000, SEED).steps)
    return {
        "family": name,
        "inputs": channels,
        "infeasible steps": sum(step.plan is not None and not step.plan.feasible for step in python.steps),
        "faulty steps": sum(bool(step.fault) for step in python.steps),
        "agree, on one plant": agreement(python.steps, python.shadow),
        "agree, each on its own": apart,
        "Python with itself": control,
        "change of cost": c.cost / python.cost - 1,
    }


def agreement_with_python():
    show("Closed loops of 1,000 steps", [compared(name, channels) for channels in (1, 2) for name in families.NAMES])


def compilers():
    """Each call raises at a warning, at a finding of a sanitizer, or if the self-test fails."""
    sanitized = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    for name in families.NAMES:
        model = families.model(name, 2)
        folder = exported(mh.MPC(bounded_ocp(model, 10)[0], u_prev=model.inputs.mean))
        for compiler in ("gcc", "clang"):
            for options in (NATIVE, sanitized):
                c_tools.self_test(folder, "tank", *options, compiler=compiler)
        print(name, "on a Cortex-M7:", *c_tools.on_cortex_m7(folder, "tank")[0].splitlines(), flush=True)


def memory():
    rows = []
    for name, channels, horizon in [("pwa-states", 1, 10), ("pwa-states", 2, 10), ("linear", 1, 20), ("rnn", 2, 20)]:
        model = families.model(name, channels)
        folder = exported(mh.MPC(bounded_ocp(model, horizon, soft=True)[0], u_prev=model.inputs.mean))
        stated = re.search(r"about (\d+) kB of stack", (folder / "tank.h").read_text())[1]
        used = c_tools.on_cortex_m7(folder, "tank")[1]
        rows.append({"family": name, "inputs": channels, "horizon": horizon, **used, "stack stated, kB": stated})
    show("Bytes on a Cortex-M7, with the self-test and the C library", rows)


def replayed(case, with_acados):
    """A closed loop on the outputs, replayed. Each step counts with the least of three times, capped by CPU time."""
    model, u_prev = case.model, np.zeros(len(case.model.inputs))
    mpc, record = mh.MPC(peer.problem(case), u_prev=u_prev, adaptation=0.15), []
    folder = exported(mpc)

    def control(x, reference):
        y = model.graph(x, u_prev)[1].full().ravel()
        record.append((y, reference, (step := mpc.step(y, reference)).u))
        return step.u, 0.0, step.success

    cost = peer._run(case, control, peer.STEPS)[2]
    y, references, u = map(np.array, zip(*record, strict=True))
    seconds = np.empty((3, len(y)))
    for row in seconds:
        mpc.reset(u_prev=u_prev)
        for k in range(len(y)):
            row[k] = min(clocked(mpc.step, y[k], references[k])[1:])
    python, times = np.median(seconds.min(axis=0)), []
    for k, flags in enumerate((NATIVE, ("-O2",))):
        (folder / f"replay{k}.c").write_text(REPLAY)
        replay = c_tools.library(folder / f"replay{k}.c", *flags).replay
        for row in seconds:
            replay(ctypes.c_int(len(y)), *map(pointer, (u_prev, y, references, u, row)))
        times.append(np.percentile(seconds.min(axis=0), [50, 95]))
    (median, tail), (portable, _) = times
    row = {"problem": case.name, "median us": 1e6 * median, "95 % us": 1e6 * tail, "Python / C": python / median}
    row["Python / C, -O2 alone"] = python / portable
    if with_acados:
        runs = [peer.closed_loop(case, peer.theirs(case, *setting)) for setting in peer.settings(case).items()]
        best = np.min(runs, axis=0)
        row |= {"acados / C": best[0] / median, "at 95 %": best[1] / tail, "acados / C, -O2 alone": best[0] / portable}
        row["cost / that of acados"] = cost / best[3]
    return row


def speed():
    small = [peer.linear(4, 2, 20), peer.linear(4, 2, 20, 0.4), peer.linear(10, 3, 20, 0.4), peer.network(4, 2, 8, 20)]
    small.append(peer.cart_pole())
    larger = [peer.linear(24, 6, 30, 0.4), peer.linear(60, 12, 30, 0.4), peer.network(12, 4, 32, 30)]
    show("A whole step in C", [replayed(case, k < len(small)) for k, case in enumerate(small + larger)])


if __name__ == "__main__":
    with (HOME := tempfile.TemporaryDirectory()):
        run_sections(__doc__, agreement_with_python, compilers, memory, speed)
