"""What `import mpcc_hybrid` does, each in a new process."""

import subprocess
import sys

import pytest


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def test_nothing_heavy_is_loaded():
    heavy = "{'pyomo', 'numba', 'casadi', 'pandas', 'matplotlib'}"
    assert output_of(f"import sys, mpcc_hybrid; print({heavy} & set(sys.modules))") == "set()"


@pytest.mark.parametrize("imports", ["mpcc_hybrid, pyomo.environ as pyo", "pyomo.environ as pyo, mpcc_hybrid"])
def test_the_solver_is_registered_in_either_order(imports):
    assert output_of(f"import {imports}; print('mpcc_hybrid' in pyo.SolverFactory)") == "True"
