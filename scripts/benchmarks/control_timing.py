"""How long a controller takes: to compile, to be set up, under a deadline, and with dead time. All in CPU time."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import mpcc_hybrid as mh
from scripts.benchmarks.control_acados import SEED, cart_pole, linear, network, problem, vehicle
from scripts.common import run_sections, show

_FIRST_STEP = """
import time, mpcc_hybrid as mh
mh.MPC, mh.OCP, mh.LinearModel
start = time.process_time()
mh.MPC(mh.OCP(mh.LinearModel(0.9, 0.1, 1), 10, move_weight=0.01, u_bounds=(-1, 1)), adaptation=0.15).step(0, 1)
print(time.process_time() - start)
"""


def crowded(n, m, p, horizon):
    """(OCP, references): more outputs than inputs, each with soft bounds that its reference mostly lies beyond."""
    rng = np.random.default_rng([SEED, n])
    A, B, C = rng.normal(size=(n, n)), rng.normal(size=(n, m)) / n**0.5, rng.normal(size=(p, n)) / n**0.5
    model = mh.LinearModel(A * 0.95 / max(abs(np.linalg.eigvals(A))), B, C)
    limits = {"u_bounds": (-1, 1), "move_limit": 0.2, "y_bounds": (-0.5, 0.5)}
    return mh.OCP(model, horizon, output_weight=1, move_weight=0.01, **limits), rng.normal(size=(4, p))


def run(ocp, references, deadline, x0=None):
    """(the CPU time of each step, the share that converged, the squared error), with each reference held for 15."""
    mpc = mh.MPC(ocp, u_prev=np.zeros(len(ocp.input_names)), x0=x0, adaptation=0.15, deadline=deadline)
    x, seconds, converged, error = np.zeros(ocp.dynamics.n) if x0 is None else np.array(x0, float), [], [], 0.0
    for reference in np.repeat(references, 15, axis=0):
        y = ocp.model.graph(x, mpc.u_prev)[1].full().ravel()
        start = time.thread_time()
        step = mpc.step(y, reference)
        seconds.append(time.thread_time() - start)
        converged.append(step.success)
        x, error = ocp.model.graph(x, step.u)[0].full().ravel(), error + ((y - reference) ** 2).sum()
    return np.array(seconds), np.mean(converged), error


def deadlines():
    cases = [linear(n, m, 30, 0.4) for n, m in ((10, 3), (24, 6), (60, 12), (100, 20))]
    cases += [network(4, 2, 8, 20), network(12, 4, 32, 30), network(24, 6, 48, 30), cart_pole(), vehicle()]
    rng, rows = np.random.default_rng(SEED), []
    problems = {case.name: (problem(case), [case.reference(rng) for _ in range(4)], case.start) for case in cases}
    for sizes in (50, 10, 15, 40), (100, 20, 30, 60):
        problems["{}x{}, {} soft bounds, horizon {}".format(*sizes)] = (*crowded(*sizes), None)
    for name, (ocp, references, x0) in problems.items():
        seconds, _, least = run(ocp, references, None, x0)
        row = {"problem": name, "no deadline: median ms": 1e3 * np.median(seconds), "longest": 1e3 * seconds.max()}
        for ms in (1, 10, 100):
            if ms < 2 or 1e3 * seconds.max() > ms:
                limited, converged, error = run(ocp, references, ms / 1e3, x0)
                row |= {
                    f"{ms} ms: longest": 1e3 * limited.max(),
                    f"converged {ms}": converged,
                    f"error {ms}": error / least,
                }
        rows.append(row)
    show("60 steps of MPC.step, the first included. The error is relative to that without a deadline", rows)


def set_up():
    with tempfile.TemporaryDirectory() as folder:
        command, cold = [sys.executable, "-c", _FIRST_STEP], os.environ | {"NUMBA_CACHE_DIR": folder}
        first, second = (float(subprocess.check_output(command, env=cold)) for _ in range(2))
    rows = [{"what": "first step ever", "seconds": first}, {"what": "in the next process", "seconds": second}]
    mh.MPC(crowded(2, 1, 1, 5)[0])
    for sizes in (100, 20, 20, 30), (100, 20, 30, 60):
        start = time.process_time()
        mh.MPC(crowded(*sizes)[0], adaptation=0.15)
        rows.append(
            {
                "what": "OCP and MPC, {}x{}, {} outputs, horizon {}".format(*sizes),
                "seconds": time.process_time() - start,
            }
        )
    show("Set-up", rows)


def dead_time():
    def saturating(x, u, p):
        return [1.6 * x[0] - 0.64 * x[1] + np.tanh(u[0]), x[0]], [0.02 * (x[0] + x[1])]

    plain = mh.LinearModel([[1.6, -0.64], [1, 0]], [[1], [0]], [[0.02, 0.02]])
    rows = []
    for name, model in {"linear": plain, "nonlinear": mh.GreyBox(saturating, 2, 1, {}).model(1.0)}.items():
        for samples in (30, 100, 300):
            ocp = mh.OCP(model, samples + 30, dead_time=samples, u_bounds=(-1, 1), move_weight=0.01)
            seconds, converged, _ = run(ocp, [[0.5], [-0.3]], None)
            times = {"first step ms": 1e3 * seconds[0], "median ms": 1e3 * np.median(seconds)}
            rows.append({"model": name, "dead time": samples, **times, "converged": converged})
    show("Two states and a dead time, at a horizon of 30 more", rows)


if __name__ == "__main__":
    run_sections(__doc__, deadlines, set_up, dead_time)
