"""Cholesky's factor U of a matrix U'U, in the upper triangle of rows that lie `pitch` apart."""

import numpy as np

from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import Pointer, inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot, multiply, put_multiple, put_zeros, rotate

PANEL = 8
"""The rows that are factorised at a time."""


@inner
def factorise(matrix: Pointer, pitch: int, top: int, bottom: int, first: int, columns: int, least: Pointer) -> None:
    """Work out the rows top..bottom of the factor, in the columns from `first` on. Those before are there already.

    A pivot that is not above its entry of `least` is raised to that. If that entry is negative, its size counts, and
    the row is dropped instead: it is zero but for a 1 on the diagonal, and the entry becomes zero to say so.
    """
    for panel in range(top, bottom, PANEL):
        end, start = min(panel + PANEL, bottom), max(panel, first)
        corner, above = at(matrix, panel * pitch + start), at(matrix, start)
        multiply(corner, pitch, at(matrix, panel), 1, pitch, above, pitch, end - panel, columns - start, panel, -1.0)
        for i in range(panel, end):
            start = max(i, first)
            row, pivot = at(matrix, i * pitch + start), matrix[i * pitch + i]
            if i >= first:
                if not pivot > abs(least[i]):
                    row[0] = pivot = least[i]
                    if pivot <= 0.0:
                        put_zeros(row, columns - start)
                        row[0], least[i], pivot = 1.0, 0.0, 1.0
                pivot = np.sqrt(pivot)
            put_multiple(row, row, 1.0 / pivot, columns - start)
            for j in range(i + 1, end):
                start = max(j, first)
                below, own = at(matrix, j * pitch + start), at(matrix, i * pitch + start)
                add_multiple(below, own, -matrix[i * pitch + j], columns - start)


@inner
def solve_lower(factor: Pointer, pitch: int, first: int, size: int, vector: Pointer) -> None:
    """Forward substitution with U', in place. The entries before `first` must be zero."""
    for panel in range(first // PANEL * PANEL, size, PANEL):  # By panels, so that few steps wait for the one before.
        end = min(panel + PANEL, size)
        for i in range(panel, end):
            total, inverse = vector[i], 1.0 / factor[i * pitch + i]
            for k in range(panel, i):
                total -= factor[k * pitch + i] * vector[k]
            vector[i] = total * inverse
        for i in range(panel, end):
            add_multiple(at(vector, end), at(factor, i * pitch + end), -vector[i], size - end)


@inner
def solve_upper(factor: Pointer, pitch: int, size: int, vector: Pointer) -> None:
    """Back substitution with U, in place."""
    for count in range((size + PANEL - 1) // PANEL, 0, -1):
        panel, end = (count - 1) * PANEL, min(count * PANEL, size)
        for i in range(panel, end):
            vector[i] -= dot(at(factor, i * pitch + end), at(vector, end), size - end)
        for i in range(end - 1, panel - 1, -1):
            total, inverse = vector[i], 1.0 / factor[i * pitch + i]
            for k in range(end - 1, i, -1):
                total -= factor[i * pitch + k] * vector[k]
            vector[i] = total * inverse


@inner
def delete(factor: Pointer, pitch: int, size: int, position: int, spare: Pointer) -> None:
    """Make it the factor of the matrix without this row and column, by Givens rotations."""
    after = size - position - 1
    put_multiple(at(spare, position + 1), at(factor, position * pitch + position + 1), 1.0, after)
    for i in range(position):
        put_multiple(at(factor, i * pitch + position), at(factor, i * pitch + position + 1), 1.0, after)
    for i in range(position + 1, size):
        row = at(factor, i * pitch + i)
        inverse = 1.0 / np.sqrt(row[0] ** 2 + spare[i] ** 2)
        rotate(at(factor, (i - 1) * pitch + i - 1), row, at(spare, i), row[0] * inverse, spare[i] * inverse, size - i)
