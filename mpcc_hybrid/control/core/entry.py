"""The calls from Python into the compiled solver. Each takes the address of a sealed `Workspace`."""

import numpy as np

from mpcc_hybrid.control.core.iteration import iterate
from mpcc_hybrid.control.core.start import begin, evaluate, load_data
from mpcc_hybrid.control.core.trajectory import run_costate
from mpcc_hybrid.control.core.workspace import RUNNING, opened
from mpcc_hybrid.symbolic.jit.cache import kernel


@kernel
def solve(address: int, restart: bool, iterations: int, tolerance: float, check_only: bool) -> int:
    """Iterate at most so often, from the guess or from where the last call ended. Returns why it stopped."""
    w = opened(address)
    stop = begin(w, tolerance, check_only) if restart else RUNNING
    return iterate(w, iterations) if stop == RUNNING else stop


@kernel
def read_data(address: int) -> None:
    """Fill the quadratic, the static rows and their caps."""
    load_data(opened(address))


@kernel
def simulated_cost(address: int, with_gradient: bool) -> float:
    """The objective of the guess, infinite if it diverges. The gradient is left in `input_gradient`."""
    w = opened(address)
    if not evaluate(w):
        return np.inf
    if with_gradient:
        run_costate(w)
    return w.state[0].objective
