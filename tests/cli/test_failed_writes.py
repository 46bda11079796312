"""A write that fails leaves the old file. A limit on the size of files stands in for a full disk."""

import subprocess
import sys

import pytest

import mpcc_hybrid as mh

pytest.importorskip("resource")

WITH_A_FULL_DISK = """
import resource, sys
import matplotlib.pyplot
import mpcc_hybrid as mh
from mpcc_hybrid.cli.main import main

mh.closed_loop(mh.MPC(mh.OCP(mh.load("m.json"))), reference=[1, 1])  # so that no cache is left to write
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
sys.exit(main(["export", "m.json", "--out", "m.casadi"]) + main(["control", "m.json", "-r", "1", "--plot", "m.png"]))
"""


def test_an_export_and_a_plot_that_fail_keep_the_old_files(tmp_path):
    mh.LinearModel(0.9, 0.1, 1).save(tmp_path / "m.json")
    for name in ("m.casadi", "m.png"):
        (tmp_path / name).write_text("old")
    done = subprocess.run([sys.executable, "-c", WITH_A_FULL_DISK], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("File too large")) == (2, 2)
    assert {path.name: path.read_text() for path in tmp_path.glob("m.[cp]*")} == {"m.casadi": "old", "m.png": "old"}
    assert len(list(tmp_path.iterdir())) == 3
