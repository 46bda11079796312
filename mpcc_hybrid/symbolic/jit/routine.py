"""Machine code that takes a model's numbers as data, and is as fast as if they were written into it."""

import casadi as ca
import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.machine import Compiled
from mpcc_hybrid.symbolic.tape import column_of, take


class Routine:
    """The machine code of a graph, with one more input in front: all that depends on the model's numbers alone."""

    def __init__(self, numbers: ca.SX, inputs: list[ca.SX], outputs: list[ca.SX], *, packed: bool = False) -> None:
        """`packed` puts like operations on vector instructions, which pays for the layers of a network."""
        parts = [take(output, range(output.nnz())) for output in outputs]
        whole, symbols, values = ca.extract_parametric(ca.cse(column_of(parts)), numbers, {"extract_trivial": True})
        results = ca.vertsplit(whole, np.cumsum([0, *(part.numel() for part in parts)]).tolist())
        self.code = Compiled([column_of(symbols), *inputs], results, 0 if packed else None)
        self._order = self.code.order if packed else slice(None)
        self._constants = ca.Function("constants", [numbers], [column_of(values)])

    def constants(self, numbers: Array) -> Array:
        """The code's first input, for a model with these numbers."""
        return self._constants(numbers).full().ravel()[self._order]
