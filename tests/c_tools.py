"""Compiling exported C as strictly as the docs promise."""

import ctypes
import shutil
import subprocess

import pytest

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def run(program, *arguments, folder):
    """The program's output. The test is skipped if it is not installed."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4000]
    return done.stdout


def library(source, *options, compiler="cc"):
    target = source.with_suffix(".so")
    run(compiler, *STRICT, *options, "-shared", "-fPIC", source, "-o", target, "-lm", folder=source.parent)
    return ctypes.CDLL(str(target))
