"""Dense linear algebra for Numba loops, which needs neither the GIL nor a long compilation."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from mpcc_hybrid.symbolic.jit.shared import Floats, Matrix, Pointer, inner

SYRK = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
"""For `call`: BLAS's update of a symmetric matrix."""
POSV = get_cython_function_address("scipy.linalg.cython_lapack", "dposv")
"""For `call`: LAPACK's solution by Cholesky."""
LAPACK = (
    SYRK,
    POSV,
    get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"),
    get_cython_function_address("scipy.linalg.cython_blas", "dtrsm"),
)
"""The addresses of dsyrk, dposv, dpotrf (Cholesky factorisation) and dtrsm (triangular solve)."""
BLOCK = 16
"""How many entries `combine` makes at once."""
LENGTH = 64
"""The length of the vectors of `dot`."""


@intrinsic
def combine(typing_context: Any, target: Any, source: Any, stride: Any, weights: Any, rows: Any, count: Any) -> Any:
    """In a Numba function: target[j] = sum over e < count of weights[e] * source[rows[e] * stride + j], for j < BLOCK.

    `target`, `source`, `weights` and `rows` are results of `at`. The sum stays in vector registers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source, stride, weights, rows, count = values
        block, lane = ir.VectorType(ir.DoubleType(), BLOCK), ir.IntType(32)
        total = cgutils.alloca_once(builder, block)
        builder.store(block(None), total)
        with cgutils.for_range(builder, count) as loop:
            weight, row = (builder.load(builder.gep(array, [loop.index])) for array in (weights, rows))
            first = builder.insert_element(block(None), weight, lane(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(lane, BLOCK)(None))
            entries = builder.bitcast(builder.gep(source, [builder.mul(row, stride)]), block.as_pointer())
            term = builder.fmul(spread, builder.load(entries, align=8), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), builder.bitcast(target, block.as_pointer()), align=8)
        return context.get_dummy_value()

    floats = types.CPointer(types.float64)
    return types.void(floats, floats, types.intp, floats, types.CPointer(types.int64), types.intp), generate


def _combine(target: Pointer, source: Pointer, stride: int, weights: Pointer, rows: Pointer, count: int) -> None:
    for j in range(BLOCK):
        target[j] = 0.0
    for e in range(count):
        for j in range(BLOCK):
            target[j] += weights[e] * source[rows[e] * stride + j]


combine.plain = _combine


@intrinsic
def dot(typing_context: Any, first: Any, second: Any) -> Any:
    """In a Numba function: the inner product of two vectors of `LENGTH`, which are results of `at`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LENGTH)
        a, b = (builder.load(builder.bitcast(value, vector.as_pointer()), align=8) for value in values)
        terms, lane = builder.fmul(a, b, flags=["contract"]), ir.IntType(32)
        while (half := terms.type.count // 2) > 0:
            halves = (ir.VectorType(lane, half)(list(range(start, start + half))) for start in (0, half))
            terms = builder.fadd(*(builder.shuffle_vector(terms, terms, h) for h in halves), flags=["contract"])
        return builder.extract_element(terms, lane(0))

    floats = types.CPointer(types.float64)
    return types.float64(floats, floats), generate


@inner
def solve_positive(matrix: Matrix, vector: Floats) -> None:
    """Solve a positive definite system in place, from its upper triangle. Unlike LAPACK, it floors a tiny pivot."""
    n = len(vector)
    for i in range(n):
        before = matrix[i, i]
        for j in range(i):
            factor = matrix[j, i] / matrix[j, j]
            vector[i] -= factor * vector[j]
            for k in range(n - i):
                matrix[i, i + k] -= factor * matrix[j, i + k]
        matrix[i, i] = max(matrix[i, i], 1e-15 * before)
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            vector[i] -= matrix[i, k] * vector[k]
        vector[i] /= matrix[i, i]


@inner
def next_damping(damping: float, achieved: float) -> float:
    """Nielsen's update of the Levenberg-Marquardt damping. `achieved` is the actual over the predicted reduction."""
    if not achieved > 0:
        return 8 * damping
    return max(damping * max(0.2, 1 - (2 * min(achieved, 1.0) - 1) ** 3), 1e-15)
