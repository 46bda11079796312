"""The cache of compiled loops, on a copy of the package and in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mpcc_hybrid

LOOP = """
from mpcc_hybrid.signals import (
    middle,
)
from mpcc_hybrid.symbolic.jit.cache import kernel

FACTOR = middle.FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(mpcc_hybrid.__file__).parent, tmp_path / "mpcc_hybrid", ignore=ignored)
    (package / "loop.py").write_text(LOOP)
    (package / "signals" / "middle.py").write_text("from mpcc_hybrid.signals.far import FACTOR\n")
    (package / "signals" / "far.py").write_text("FACTOR = 2\n")
    return package


def value_and_hits(package, **variables):
    code = "from mpcc_hybrid.loop import scaled; print(scaled(10), len(scaled.stats.cache_hits))"
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    output = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=package.parent, env=environment)
    return tuple(map(int, output.split()))


def test_a_loop_is_compiled_again_when_a_file_behind_it_changes(package):
    assert [value_and_hits(package) for _ in range(2)] == [(20, 0), (20, 1)]
    (package / "signals" / "far.py").write_text("FACTOR = 3\n")
    assert value_and_hits(package) == (30, 0)


def test_with_no_writable_folder_loops_compile_in_memory(package):
    blocked = package / "__pycache__"
    blocked.write_text("")  # a file in place of the folder stops root too
    assert value_and_hits(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (20, 0)
