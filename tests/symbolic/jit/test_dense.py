"""The vector kernels against their plain twins and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpcc_hybrid.symbolic.jit import cholesky, vectors
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at

sizes = st.integers(0, 40)


@kernel
def product(target, left, transposed, right, columns, factor):
    rows, depth = len(target), len(right)
    down, across = (1, rows) if transposed else (depth, 1)
    arguments = (at(target, 0), target.shape[1], at(left, 0), down, across, at(right, 0), right.shape[1])
    vectors.multiply(*arguments, rows, columns, depth, factor)


@kernel
def solve_without(matrix, first, position, vector, least):
    """Factorise in two parts, delete a row, and solve."""
    size, factor = len(matrix), at(matrix, 0)
    cholesky.factorise(factor, size, 0, first, 0, first, at(least, 0))
    cholesky.factorise(factor, size, 0, size, first, size, at(least, 0))
    cholesky.delete(factor, size, size, position, at(least, 0))
    cholesky.solve_lower(factor, size, 0, size - 1, at(vector, 0))
    cholesky.solve_upper(factor, size, size - 1, at(vector, 0))


@given(sizes, st.integers(0, 70), st.integers(0, 300), st.booleans())
def test_a_product_of_any_shape_touches_nothing_else(rows, columns, depth, transposed):
    rng = np.random.default_rng(0)
    target, left, right = (rng.normal(size=s) for s in ((rows, columns + 3), (rows, depth), (depth, columns + 1)))
    expected, plain = target.copy(), target.copy()
    expected[:, :columns] -= 2 * left @ right[:, :columns]
    product(target, left.T.copy() if transposed else left, transposed, right, columns, -2.0)
    np.testing.assert_allclose(target, expected, atol=1e-11)
    if rows * columns * depth < 5000:
        arrays = plain.ravel(), columns + 3, left.ravel(), depth, 1, right.ravel(), columns + 1
        vectors.multiply.plain(*arrays, rows, columns, depth, -2.0)
        np.testing.assert_allclose(plain, expected, atol=1e-11)


@given(sizes, sizes, sizes)
def test_a_factor_that_grows_and_shrinks(size, first, position):
    size, rng = size + 1, np.random.default_rng(size)
    first, position, root = first % size, position % size, rng.normal(size=(size, size + 2))
    matrix, vector = root @ root.T, rng.normal(size=size - 1)
    expected = np.linalg.solve(np.delete(np.delete(matrix, position, 0), position, 1), vector)
    solve_without(matrix, first, position, vector, np.full(size, 1e-12))
    assert vector == pytest.approx(expected, rel=1e-7, abs=1e-9)
