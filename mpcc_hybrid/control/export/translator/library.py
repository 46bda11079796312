"""The functions of Python, `math` and NumPy that the subset has, on numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from mpcc_hybrid.control.export.translator.values import (
    Kind,
    OutsideSubsetError,
    Scalar,
    applied,
    arithmetic,
    cast,
    folded,
)

_IN_C = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh hypot copysign fabs"
_CASTS: dict[Any, Kind] = {
    **dict.fromkeys((bool, np.bool_), Kind.BOOL),
    **dict.fromkeys((int, np.int64, np.int32, np.uint32), Kind.INT),
    **dict.fromkeys((float, np.float64), Kind.FLOAT),
    np.uint64: Kind.BITS,
}


def _extreme(function: Any, name: str, *operands: Scalar) -> Scalar:
    def of_two(a: Scalar, b: Scalar) -> Scalar:
        kind = max(a.kind, b.kind)
        if kind is Kind.BITS:
            raise OutsideSubsetError("min or max of an np.uint64")
        return applied(name if kind is Kind.FLOAT else f"{name}_int", kind, a, b, value=folded(function, a, b))

    return reduce(of_two, operands)


def _absolute(x: Scalar) -> Scalar:
    return applied("fabs" if x.kind is Kind.FLOAT else "abs_int", x.kind, x, value=folded(abs, x))


def _of_floats(name: str, kind: Kind, *operands: Scalar) -> Scalar:
    return applied(name, kind, *(cast(x, Kind.FLOAT) for x in operands))


def _rounded(name: str, x: Scalar) -> Scalar:
    return cast(_of_floats(name, Kind.FLOAT, x), Kind.INT)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.kind is Kind.FLOAT and exponent.value == 2:
        return applied("squared", Kind.FLOAT, base, value=folded(operator.pow, base, exponent))
    if Kind.FLOAT in (base.kind, exponent.kind):
        return _of_floats("pow", Kind.FLOAT, base, exponent)
    if exponent.value not in (2, 3) or base.writes:
        raise OutsideSubsetError("a power of an integer, other than its square or cube")
    return reduce(partial(arithmetic, "*"), [base] * exponent.value)


def floored(function: Any, name: str, a: Scalar, b: Scalar) -> Scalar:
    """// or %."""
    if max(a.kind, b.kind) > Kind.INT:
        raise OutsideSubsetError("// or % on anything but integers")
    return applied(name, Kind.INT, a, b, value=folded(function, a, b))


FUNCTIONS: dict[Any, Callable[..., Scalar]] = {
    max: partial(_extreme, max, "larger"),
    min: partial(_extreme, min, "smaller"),
    abs: _absolute,
    np.abs: _absolute,
    **{function: partial(cast, kind=kind) for function, kind in _CASTS.items()},
    **{getattr(np, name): partial(_of_floats, name, Kind.FLOAT) for name in [*_IN_C.split(), "floor", "ceil"]},
    **{getattr(math, name): partial(_of_floats, name, Kind.FLOAT) for name in _IN_C.split()},
    **{getattr(math, name): partial(_rounded, name) for name in ("floor", "ceil")},
    **{
        getattr(module, f"is{name}"): partial(_of_floats, f"is_{name}", Kind.BOOL)
        for module in (math, np)
        for name in ("finite", "nan", "inf")
    },
}
