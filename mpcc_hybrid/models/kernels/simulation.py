"""Free-run simulation of any family, in the units of its equations."""

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call


def run(equations: Equations, theta: Array, x0: Array, u: Array) -> tuple[Array, Array]:
    """The states (len(u) + 1, states) and the outputs (len(u), outputs) from x0 under the inputs u."""
    x, y = np.empty((len(u) + 1, equations.states)), np.empty((len(u), equations.outputs))
    x[0] = x0
    # A copy where needed: Numba would compile the loop again for each mix of read-only and strided arrays.
    simulate_into(equations.step.address, theta[equations.step.order], np.require(u, float, ["C", "W"]), x, y)
    return x, y


@kernel
def simulate_into(step: int, theta: Array, u: Array, x: Array, y: Array) -> None:
    """Fill x[1:] and y from x[0]."""
    n, m, p = x.shape[1], u.shape[1], y.shape[1]
    for k in range(len(u)):
        call(step, (at(x, k * n), at(u, k * m), theta, at(x, (k + 1) * n), at(y, k * p)))
