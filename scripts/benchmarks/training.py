"""The speed of training beside jax-sysid, and how its time and memory grow with the samples.

Both tools get the same model, objective (one initial state, mean squared error and an L2 term) and start. jax-sysid
runs for a fixed budget. mpcc_hybrid is timed through `fit`, for as many iterations as it needs to get as low.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.signals.channels import channels_of
from scripts.common import ROOT, peer_python, run_sections, show
from scripts.data import records

ROBOT = mh.RNN(12, 36, output_hidden=24, activation="swish", freeze_linear=True)
_FRESH_FIT = """
import time
begun = time.perf_counter()
import pickle, sys
import mpcc_hybrid as mh
arguments, options = pickle.load(open(sys.argv[1], "rb"))
mh.fit(*arguments, **options)
status = dict(line.split(":") for line in open("/proc/self/status")) if sys.platform == "linux" else {}
print(time.perf_counter() - begun, int(status.get("VmHWM", "0").split()[0]) / 1024)
"""


class Case(NamedTuple):
    """`adam` and `lbfgs` are jax-sysid's budget. `trainer` is the class that `fit` takes by default at this size."""

    name: str
    data: mh.Dataset
    family: object
    ridge: float
    adam: int
    lbfgs: int
    trainer: type = mh.LevenbergMarquardt
    frozen: dict | None = None


def standardised(data):
    inputs, outputs = channels_of(data)
    return mh.Dataset((data.u - inputs.mean) / inputs.scale, (data.y - outputs.mean) / outputs.scale)


def random_model(family, channels, seed, given=None, last=0.1):
    """The start that jax-sysid's own linear models take, A = I / 2 and the rest random, with Glorot-sized networks."""
    rng, named = np.random.default_rng(seed), {}
    for name, shape in equations_of(family, channels, channels).shapes.items():
        size = (last if name.endswith("W2") else 1) / np.sqrt(shape[1]) if "_W" in name else 0.1
        named[name] = 0.5 * np.eye(shape[0]) if name == "A" else rng.normal(0, size, shape)
    return mh.Model.by_hand(family, named | (given or {}), channels, channels)


def simulated(family, channels, samples):
    """A noisy log of a random stable plant of the family under smooth inputs, and that plant's linear part."""
    rng, n = np.random.default_rng(100), family.states
    rotation = np.linalg.qr(rng.normal(size=(n, n)))[0]
    linear = {"A": rotation * np.linspace(0.5, 0.9, n) @ rotation.T, "B": rng.normal(0, 0.15, (n, channels))}
    linear["C"] = rng.normal(0, 1 / np.sqrt(n), (channels, n))
    u = np.repeat(rng.normal(size=(samples // 5, channels)), 5, axis=0)
    y = random_model(family, channels, 100, linear, last=0.3).simulate(u, x0=np.zeros(n)).y
    return mh.Dataset(u, y + 0.02 * rng.normal(size=y.shape)), linear


def in_fresh_process(arguments, options, *, cached=True):
    """Seconds from before the imports to the end of a fit, and the peak memory in MB (on Linux)."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit").write_bytes(pickle.dumps((arguments, options)))
        environment = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": folder})
        command = [sys.executable, "-c", _FRESH_FIT, Path(folder, "fit")]
        return [float(word) for word in subprocess.check_output(command, env=environment, text=True).split()]


def with_peer(case, starts):
    """The peer's first fit in its process, and then one fit from each start."""
    family = case.family
    problem = {"states": family.states, "activation": getattr(family, "activation", None), "held": family.held()}
    problem |= {"feedthrough": family.feedthrough, "ridge": case.ridge, "adam": case.adam, "lbfgs": case.lbfgs}
    problem |= {"u": case.data.u, "y": case.data.y, "starts": [start.parameters for start in starts]}
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "problem.json"), Path(folder, "result.json")
        given.write_text(json.dumps(problem, default=np.ndarray.tolist))
        script = ROOT / "scripts" / "peers" / "jax_sysid_fit.py"
        subprocess.run([peer_python("jax-sysid"), script, given, result], check=True, stdout=subprocess.DEVNULL)
        return json.loads(result.read_text())


def objective_of(case, start, peer):
    """The objective at the peer's result. Both tools must find the same loss there."""
    channels = case.data.u.shape[1]
    model = mh.Model.by_hand(case.family, start.parameters | peer["parameters"], channels, channels)
    loss = np.sum((model.simulate(case.data.u, x0=peer["x0"]).y - case.data.y) ** 2) / len(case.data)
    assert np.isclose(loss, peer["loss"], rtol=1e-6), "the two tools do not simulate the same model"
    return loss + case.ridge * sum(np.sum(np.square(part)) for part in (*peer["parameters"].values(), peer["x0"]))


def timed(function, *arguments, **options):
    """Seconds on the clock and of the processor."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments, **options)
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(case, seeds):
    """One row for each start. A start that never gets as low as the peer has a speed-up of 0."""
    starts = [random_model(case.family, case.data.u.shape[1], seed, case.frozen) for seed in seeds]
    (peer_first, *peers), rows = with_peer(case, starts), []
    options = {"penalty": mh.L2(case.ridge, states=case.ridge), "window": len(case.data), "holdout": 0, "workers": 1}
    options["noise"] = False  # the peer has no noise model
    for start, peer in zip(starts, peers, strict=True):
        target = objective_of(case, start, peer)
        for budget in (30, 100, 400):
            history = mh.fit(case.data, start, **options | {"trainer": case.trainer(budget)}).history
            if (low := history <= target * (1 + 1e-6)).any():
                break
        options["trainer"] = case.trainer(int(low.argmax()) + 1 if low.any() else len(history))
        wall, cpu = timed(mh.fit, case.data, start, **options)
        row = {"peer's objective": target, "ours, going on": history[-1], "iterations": options["trainer"].iterations}
        row |= {"peer s": peer["wall"], "ours s": wall, "speed-up": peer["wall"] / wall * low.any()}
        rows.append(row | {"in CPU time": peer["cpu"] / cpu * low.any()})
    budget = f"jax-sysid has {case.adam} Adam steps and {case.lbfgs} L-BFGS-B evaluations"
    show(f"{case.name}: {case.family}, {len(case.data)} samples; {budget}", rows)
    fresh, first_ever = (in_fresh_process((case.data, start), options, cached=cached)[0] for cached in (True, False))
    print(
        f"Median speed-up {np.median([row['speed-up'] for row in rows]):.1f}. With imports, in a fresh process: peer "
        f"{peer_first['since import']:.1f} s, ours {fresh:.1f} s, and {first_ever:.1f} s the first time ever.",
        flush=True,
    )


def linear():
    data = standardised(records.cascaded_tanks().train)
    compare(Case("Cascaded Tanks", data, mh.Linear(2, offset=False), 1e-3, 0, 1000), range(3))


def damper():
    family = mh.RNN(4, 6, feedthrough=True, activation="atan")
    compare(Case("Damper", standardised(records.damper().train), family, 1e-4, 1000, 2000), range(3))


def silverbox():
    data = standardised(records.silverbox().train[:8700])
    compare(Case("Silverbox, one multisine", data, mh.RNN(4, 8, activation="swish"), 1e-6, 500, 1500), range(3))


def robot():
    """Of the industrial robot's size: 1,590 trained parameters around a frozen linear model."""
    data, frozen = simulated(ROBOT, 6, 40_000)
    for evaluations in (30, 150):
        compare(Case("Simulated robot", data, ROBOT, 1e-5, 0, evaluations, mh.LBFGS, frozen), range(1))


def scaling():
    """Default fits, and 10 iterations of one start over all samples, which is the part that must grow."""
    family, rows = mh.RNN(2, 4), []
    data, _ = simulated(family, 1, 1_000_000)
    fixed = {"starts": 1, "window": 4000, "holdout": 0, "trainer": mh.LevenbergMarquardt(10), "workers": 1}
    mh.fit(data[:1000], family, effort=0.1)
    for samples in (10_000, 100_000, 1_000_000):
        seconds, megabytes = in_fresh_process((data[:samples], family), {})
        ten = timed(mh.fit, data[:samples], family, **fixed)[0]
        rows.append({"samples": samples, "default fit s": seconds, "peak MB": megabytes, "10 iterations s": ten})
    show(f"Scaling of {family}; the default fit is in a fresh process", rows)
    begun = time.perf_counter()
    try:
        mh.fit(data[:1000], mh.RNN(20, (500, 500)))
    except ValueError as error:
        print(f"Refused after {time.perf_counter() - begun:.3f} s: {error}")


if __name__ == "__main__":
    run_sections(__doc__, linear, damper, silverbox, robot, scaling)
