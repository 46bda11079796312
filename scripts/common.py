"""What the benchmarks share: the public records, the peers' environments, tables and the command line."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent


def records_folder():
    """The folder of public records; see data/README.md."""
    folder = os.environ.get("MPCC_HYBRID_DATA")
    if not folder:
        sys.exit("Set MPCC_HYBRID_DATA to the folder of public records; see data/README.md.")
    return Path(folder)


def peer_python(name):
    """The interpreter of a peer's own environment, made from scripts/peers/<name>.txt on first use."""
    home = Path(os.environ.get("MPCC_HYBRID_PEERS", ROOT / ".venv-peers")) / name
    python, ready = home / "bin" / "python", home / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        requirements = ROOT / "scripts" / "peers" / f"{name}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        ready.touch()
    return python


def clocked(function, *arguments, **named):
    """(result, seconds, CPU seconds). The lesser of the two leaves out both other processes and the slower clock."""
    cpu, wall = time.thread_time(), time.perf_counter()
    result = function(*arguments, **named)
    return result, time.perf_counter() - wall, time.thread_time() - cpu


def show(title, rows):
    """Print a DataFrame, or a list of dictionaries, as a table."""
    table = pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:.4g}")
    print(f"\n{title}\n{table}", flush=True)


def run_sections(description, *sections):
    """Run the functions that the command line names, or all of them."""
    by_name = {section.__name__.replace("_", "-"): section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of: {', '.join(by_name)}")
    chosen = parser.parse_args().sections or list(by_name)
    if unknown := set(chosen) - set(by_name):
        parser.error(f"unknown section {sorted(unknown)}; choose from {list(by_name)}")
    for name in chosen:
        by_name[name]()
