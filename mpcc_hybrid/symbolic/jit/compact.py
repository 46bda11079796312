"""A linear map that is dense in a small part, and otherwise copies entries, as a delay line does."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import Floats, Pointer, Positions, inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot


class Compact(NamedTuple):
    """Result i is entry `source[i]` of a buffer that holds the point, the computed results, and the entries read.

    Attributes:
        size: Of the point.
        computed: The results that are no copies.
        read: The entries of the point that those depend on.
        source: For each result.
    """

    size: int
    computed: Any
    read: Any
    source: Any

    @classmethod
    def of(cls, results: ca.SX, point: ca.SX) -> "Compact":
        places = {entry.element_hash(): k for k, entry in enumerate(point.nonzeros())}
        source = np.array([places.get(entry.element_hash(), -1) for entry in ca.densify(results).nonzeros()])
        computed = np.flatnonzero(source < 0)
        source[computed] = len(places) + np.arange(len(computed))
        read = np.unique(ca.jacobian_sparsity(results[computed.tolist(), 0], point).get_triplet()[1])
        return cls(len(places), computed, read.astype(np.uint32), source.astype(np.uint32))

    @classmethod
    def dense(cls, results: int, size: int) -> "Compact":
        """With every result computed from the whole point."""
        return cls(
            size, np.arange(results), np.arange(size, dtype=np.uint32), np.arange(size, size + results, dtype=np.uint32)
        )

    def buffer(self) -> Any:
        return np.zeros(self.size + len(self.computed) + len(self.read))

    def part(self, matrix: Any) -> Any:
        """The dense part of the whole matrix, flat by rows."""
        return matrix[np.ix_(self.computed, self.read)].ravel()


@inner
def apply(matrix: Pointer, read: Positions, buffer: Floats, size: int) -> None:
    """From the point in the buffer, of this size, work out the computed results."""
    count = len(read)
    end = len(buffer) - count
    for k in range(count):
        buffer[end + k] = buffer[read[k]]
    for row in range(end - size):
        buffer[size + row] = dot(at(matrix, row * count), at(buffer, end), count)


@inner
def apply_transposed(matrix: Pointer, read: Positions, buffer: Floats, size: int) -> None:
    """Add to the point in the buffer the transpose times the computed results. The rest must be zero."""
    count = len(read)
    end = len(buffer) - count
    for row in range(end - size):
        add_multiple(at(buffer, end), at(matrix, row * count), buffer[size + row], count)
    for k in range(count):
        buffer[read[k]] += buffer[end + k]
