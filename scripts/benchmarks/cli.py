"""The time and the peak memory of each command, as a user runs it: in a new process."""

import os
import subprocess
import sys
import tempfile

from mpcc_hybrid import plants
from scripts.common import run_sections, show

COMMAND = [sys.executable, "-m", "mpcc_hybrid.cli"]
# A child's peak memory starts at its parent's, so a small process starts each command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def measured(name, command, folder, repeats=1, **environment):
    """The fastest of some runs."""
    launch = [sys.executable, "-c", LAUNCHER, *command]
    outputs = [subprocess.check_output(launch, cwd=folder, env=os.environ | environment) for _ in range(repeats)]
    runs = [list(map(float, output.split())) for output in outputs]
    return dict(zip(("what", "seconds", "CPU seconds", "peak MB"), (name, *min(runs)), strict=True))


def imports():
    rows = [
        measured("--help", [*COMMAND, "--help"], ".", 3),
        measured("fit --help", [*COMMAND, "fit", "--help"], ".", 3),
    ]
    for name in ("__version__", "read", "load", "fit", "OCP", "write_report"):
        rows.append(measured(f"mh.{name}", [sys.executable, "-c", f"import mpcc_hybrid as mh; mh.{name}"], ".", 2))
    show("Start-up", rows)


def commands():
    log = str(plants.SIGMA2_LOG)
    arguments = {
        "fit": [log, "-i", "u", "-o", "x1,x2", "--family", "pwa(3, 1, 1)", "--out", "m.json"],
        "evaluate": ["m.json", log, "--rows", "4200:"],
        "simulate": ["m.json", log],
        "report": ["m.json", log, "--out", "m.html"],
        "control": ["m.json", "-r", "x2=1", "--steps", "200"],
        "export": ["m.json", "--out", "m.c"],
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = [measured(name, [*COMMAND, name, *rest], folder, 2) for name, rest in arguments.items()]
    show("Commands, on 6,000 samples of Sigma_2", rows)


def demo():
    with tempfile.TemporaryDirectory() as folder:
        cache = {"NUMBA_CACHE_DIR": os.path.join(folder, "numba"), "MPLCONFIGDIR": os.path.join(folder, "matplotlib")}
        show("The demo", [measured(name, [*COMMAND, "demo"], folder, **cache) for name in ("first run", "second run")])


if __name__ == "__main__":
    run_sections(__doc__, imports, commands, demo)
