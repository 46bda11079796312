"""Inner loops of dense linear algebra on vector instructions, for any length and with no padding.

Each is written twice: as a plain loop, which says what it does and serves the C export, and as LLVM code. Vectors and
matrices are results of `at`.
"""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import Pointer, inner

WIDTH = 8 if llvm.get_host_cpu_features().get("avx512f") else 4
_VECTOR, _MASK, _LANE = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(1), WIDTH), ir.IntType(32)
_KINDS = {Pointer: types.CPointer(types.float64), int: types.intp, float: types.float64, None: types.void}


class _Vectors:
    """Emits vector instructions. A mask of None is every lane."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def spread(self, number: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, _LANE(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_LANE, WIDTH)(None))

    def mask(self, count: Any, skipped: int = 0) -> Any:
        lanes = ir.VectorType(_LANE, WIDTH)(list(range(skipped, skipped + WIDTH)))
        return self.builder.icmp_signed("<", lanes, self.spread(self.builder.trunc(count, _LANE)))

    def load(self, first: Any, offset: Any, mask: Any) -> Any:
        place = self.builder.bitcast(self.builder.gep(first, [offset]), _VECTOR.as_pointer())
        if mask is None:
            return self.builder.load(place, align=8)
        return self._masked("load", _VECTOR, place, _LANE(8), mask, _VECTOR(None))

    def store(self, value: Any, first: Any, offset: Any, mask: Any) -> None:
        place = self.builder.bitcast(self.builder.gep(first, [offset]), _VECTOR.as_pointer())
        if mask is None:
            self.builder.store(value, place, align=8)
        else:
            self._masked("store", ir.VoidType(), value, place, _LANE(8), mask)

    def times(self, a: Any, b: Any, plus: Any = None) -> Any:
        product = self.builder.fmul(a, b, flags=["contract"])
        return product if plus is None else self.builder.fadd(plus, product, flags=["contract"])

    def along(self, count: Any, body: Callable[[Any, Any], None]) -> None:
        """body(offset, mask) for each whole vector, and then for the rest."""
        whole = self.builder.and_(count, count.type(-WIDTH))
        with cgutils.for_range_slice(self.builder, count.type(0), whole, count.type(WIDTH)) as (offset, _):
            body(offset, None)
        with self.builder.if_then(self.builder.icmp_signed("<", whole, count)):
            body(whole, self.mask(self.builder.sub(count, whole)))

    def _masked(self, what: str, result: Any, *arguments: Any) -> Any:
        kind, name = ir.FunctionType(result, [a.type for a in arguments]), f"llvm.masked.{what}.v{WIDTH}f64.p0"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)


def _in_place_of(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic with the signature of `plain` from `emit(vectors, *arguments)`."""
    *given, result = (_KINDS[kind] for kind in plain.__annotations__.values())

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(_Vectors(builder), *values) or context.get_dummy_value()

        def typer(typing_context: Any, *arguments: Any) -> Any:
            return result(*given), generate

        first = Parameter("typing_context", Parameter.POSITIONAL_OR_KEYWORD)
        vars(typer)["__signature__"] = Signature([first, *signature(plain).parameters.values()])
        typer.__name__, typer.__doc__ = emit.__name__, plain.__doc__
        made = intrinsic(typer)
        made.plain = plain
        return made

    return decorate


def _dot(a: Pointer, b: Pointer, count: int) -> float:
    """The inner product."""
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@_in_place_of(_dot)
def dot(v: _Vectors, a: Any, b: Any, count: Any) -> Any:
    builder = v.builder
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(2)]

    def body(offset: Any, mask: Any) -> None:  # The two sums take turns, so that neither waits for the other.
        first, second = map(builder.load, sums)
        builder.store(second, sums[0])
        builder.store(v.times(v.load(a, offset, mask), v.load(b, offset, mask), first), sums[1])

    v.along(count, body)
    terms = builder.fadd(*map(builder.load, sums))
    while half := terms.type.count // 2:
        halves = (ir.VectorType(_LANE, half)(list(range(start, start + half))) for start in (0, half))
        terms = builder.fadd(*(builder.shuffle_vector(terms, terms, lanes) for lanes in halves))
    return builder.extract_element(terms, _LANE(0))


def _add_multiple(target: Pointer, source: Pointer, factor: float, count: int) -> None:
    """target += factor * source."""
    for k in range(count):
        target[k] += factor * source[k]


@_in_place_of(_add_multiple)
def add_multiple(v: _Vectors, target: Any, source: Any, factor: Any, count: Any) -> None:
    spread = v.spread(factor)
    v.along(count, lambda k, m: v.store(v.times(spread, v.load(source, k, m), v.load(target, k, m)), target, k, m))


def _put_multiple(target: Pointer, source: Pointer, factor: float, count: int) -> None:
    """target = factor * source. The target may overlap the source if it does not start after it."""
    for k in range(count):
        target[k] = factor * source[k]


@_in_place_of(_put_multiple)
def put_multiple(v: _Vectors, target: Any, source: Any, factor: Any, count: Any) -> None:
    spread = v.spread(factor)
    v.along(count, lambda k, mask: v.store(v.times(spread, v.load(source, k, mask)), target, k, mask))


def _put_zeros(target: Pointer, count: int) -> None:
    """target = 0."""
    for k in range(count):
        target[k] = 0.0


@_in_place_of(_put_zeros)
def put_zeros(v: _Vectors, target: Any, count: Any) -> None:
    v.along(count, lambda k, mask: v.store(_VECTOR(None), target, k, mask))


def _rotate(target: Pointer, a: Pointer, b: Pointer, cosine: float, sine: float, count: int) -> None:
    """(target, b) = (cosine a + sine b, cosine b - sine a)."""
    for k in range(count):
        target[k], b[k] = cosine * a[k] + sine * b[k], cosine * b[k] - sine * a[k]


@_in_place_of(_rotate)
def rotate(v: _Vectors, target: Any, a: Any, b: Any, cosine: Any, sine: Any, count: Any) -> None:
    c, s, minus = v.spread(cosine), v.spread(sine), v.spread(v.builder.fneg(sine))

    def body(k: Any, mask: Any) -> None:
        first, second = v.load(a, k, mask), v.load(b, k, mask)
        v.store(v.times(c, first, v.times(s, second)), target, k, mask)
        v.store(v.times(c, second, v.times(minus, first)), b, k, mask)

    v.along(count, body)


def _multiply(
    target: Pointer,
    pitch: int,
    left: Pointer,
    down: int,
    across: int,
    right: Pointer,
    step: int,
    rows: int,
    columns: int,
    depth: int,
    factor: float,
) -> None:
    """target += factor * left @ right, of shape (rows, columns), with `depth` terms in each sum.

    Rows of the target lie `pitch` apart, and those of `right` `step`. left[i, k] is at i * down + k * across, so it
    may be a transpose.
    """
    for i in range(rows):
        for k in range(depth):
            entry = factor * left[i * down + k * across]
            for j in range(columns):
                target[i * pitch + j] += entry * right[k * step + j]


def _tile(height: int, vectors: int) -> Any:
    """`_multiply` for at most so many rows, and columns that end in the last vector. The sums stay in registers."""

    def tile(v: _Vectors, *arguments: Any) -> None:
        target, pitch, left, down, across, right, step, rows, columns, depth, factor = arguments
        builder, word = v.builder, rows.type
        last = builder.sub(rows, word(1))  # Spare rows repeat the last one.
        picked = [builder.select(builder.icmp_signed("<", word(i), last), word(i), last) for i in range(height)]
        lefts, targets = (
            [builder.gep(a, [builder.mul(i, d)]) for i in picked] for a, d in ((left, down), (target, pitch))
        )
        parts = [(word(j * WIDTH), None if j < vectors - 1 else v.mask(columns, j * WIDTH)) for j in range(vectors)]
        sums = [[cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in parts] for _ in picked]
        with cgutils.for_range(builder, depth) as loop:
            row = builder.gep(right, [builder.mul(loop.index, step)])
            entries, along = [v.load(row, *part) for part in parts], builder.mul(loop.index, across)
            for first, own in zip(lefts, sums, strict=True):
                spread = v.spread(builder.load(builder.gep(first, [along])))
                for total, entry in zip(own, entries, strict=True):
                    builder.store(v.times(spread, entry, builder.load(total)), total)
        places = [(first, *part) for first in targets for part in parts]
        totals, spread = (total for own in sums for total in own), v.spread(factor)
        results = [v.times(spread, builder.load(t), v.load(*place)) for t, place in zip(totals, places, strict=True)]
        for result, place in zip(results, places, strict=True):
            v.store(result, *place)

    return _in_place_of(_multiply)(tile)


_WIDE, _MIDDLE, _NARROW = _tile(4, 3), _tile(4, 2), _tile(8, 1)
_DEPTH = 128  # terms at a time, so that the part of `right` in use stays in the first cache


@inner
def multiply(
    target: Pointer,
    pitch: int,
    left: Pointer,
    down: int,
    across: int,
    right: Pointer,
    step: int,
    rows: int,
    columns: int,
    depth: int,
    factor: float,
) -> None:
    for k in range(0, depth, _DEPTH):
        terms, j = min(depth - k, _DEPTH), 0
        while j < columns:
            rest = columns - j
            width = min(rest, 2 * WIDTH if 3 * WIDTH < rest <= 4 * WIDTH else 3 * WIDTH)
            part = at(right, k * step + j)
            for i in range(0, rows, 4 if width > WIDTH else 8):
                corner, factors = at(target, i * pitch + j), at(left, i * down + k * across)
                if width > 2 * WIDTH:
                    _WIDE(corner, pitch, factors, down, across, part, step, rows - i, width, terms, factor)
                elif width > WIDTH:
                    _MIDDLE(corner, pitch, factors, down, across, part, step, rows - i, width, terms, factor)
                else:
                    _NARROW(corner, pitch, factors, down, across, part, step, rows - i, width, terms, factor)
            j += width


multiply.plain = _multiply  # type: ignore[attr-defined]
