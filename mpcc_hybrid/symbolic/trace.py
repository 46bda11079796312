"""A user's NumPy function as a CasADi graph.

CasADi's own symbols turn into NaN when something takes them for a float. These raise instead, and the graph is
checked against the function on numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.symbolic.tape import column_of

_OPERATIONS: dict[str, Callable[..., ca.SX]] = {
    **{name: getattr(ca, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "log10", "hypot", "sign")},
    **{name: getattr(ca, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "fmod")},
    **{f"arc{name}": getattr(ca, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **dict.fromkeys(("maximum", "fmax"), ca.fmax),
    **dict.fromkeys(("minimum", "fmin"), ca.fmin),
    **dict.fromkeys(("absolute", "fabs"), ca.fabs),
    **dict.fromkeys(("power", "float_power"), ca.power),
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("logical_and", "bitwise_and"), ca.logic_and),
    **dict.fromkeys(("logical_or", "bitwise_or"), ca.logic_or),
    **dict.fromkeys(("logical_not", "invert"), ca.logic_not),
    "add": ca.plus,
    "subtract": ca.minus,
    "multiply": ca.times,
    "divide": ca.rdivide,
    "copysign": ca.copysign,
    "less": ca.lt,
    "less_equal": ca.le,
    "greater": ca.gt,
    "greater_equal": ca.ge,
    "equal": ca.eq,
    "not_equal": ca.ne,
    "erf": ca.erf,
    "negative": lambda a: -a,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "log2": lambda a: ca.log(a) / np.log(2),
    "deg2rad": lambda a: a * (np.pi / 180),
    "rad2deg": lambda a: a * (180 / np.pi),
    "expit": lambda a: 0.5 + 0.5 * ca.tanh(0.5 * a),
    "clip": lambda a, low, high: ca.fmin(ca.fmax(a, low), high),
}


class _Symbolic:
    """Hands NumPy's functions over to CasADi, entry by entry."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        plain = [_plain(operand) for operand in operands]
        if ufunc is np.matmul:
            result = np.matmul(*plain)
        elif ufunc.__name__ in _OPERATIONS:
            options.pop("dtype", None)
            if method == "reduce" and options.get("axis", 0) is None:
                plain, options["axis"] = [plain[0].ravel()], 0
            result = getattr(_entrywise(_OPERATIONS[ufunc.__name__], ufunc.nin), method)(*plain, **options)
        else:
            raise TypeError(f"np.{ufunc.__name__} cannot be traced.")
        if out is not None:
            out[0][...] = result
            return out[0]
        return _viewed(result)


class Symbol(_Symbolic, np.lib.mixins.NDArrayOperatorsMixin):
    """One number of a function that is being traced."""

    def __init__(self, value: ca.SX) -> None:
        self.value = value

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _viewed(_entrywise(ca.if_else, 3)(*map(_plain, arguments)))
        return function(*_as_arrays(arguments), **options)

    def __float__(self) -> float:
        raise TypeError(
            "A traced value is not a float. Use NumPy's functions and not those of math, and build results with "
            "a list or np.array([...]) and not by filling an array of floats."
        )

    def __bool__(self) -> bool:
        raise TypeError(
            "A traced value cannot decide a branch. Use np.maximum, np.minimum, np.clip, abs or np.where in place of "
            "if, max and min, on single entries or on the arrays that were passed in."
        )

    # An in-place operator must not change a value that something else still refers to.
    __iadd__, __isub__ = np.lib.mixins.NDArrayOperatorsMixin.__add__, np.lib.mixins.NDArrayOperatorsMixin.__sub__
    __imul__, __ipow__ = np.lib.mixins.NDArrayOperatorsMixin.__mul__, np.lib.mixins.NDArrayOperatorsMixin.__pow__
    __itruediv__ = np.lib.mixins.NDArrayOperatorsMixin.__truediv__

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        """On a plain array of objects, np.sin(a) calls a[i].sin()."""
        if name not in _OPERATIONS:
            raise AttributeError(name)
        return lambda *others: Symbol(_OPERATIONS[name](self.value, *map(_value, others)))


class Symbols(_Symbolic, np.ndarray):
    """An array of `Symbol`."""

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _viewed(_entrywise(ca.if_else, 3)(*map(_plain, arguments)))
        return _viewed(super().__array_function__(function, types, arguments, options))


def trace(function: Callable[..., Any], shapes: Sequence[Any], points: Sequence[Sequence[Any]]) -> ca.Function:
    """The graph of a function of arrays, which returns a list of results. Inputs and results are flattened by rows.

    Args:
        function: Takes one argument for each entry of `shapes`.
        shapes: The shape of each argument, or a mapping of names to shapes for one that is a mapping of arrays.
        points: Flat values of the arguments, at each of which the graph must agree with the function.
    """
    sizes = [sum(int(np.prod(part)) for part in (s.values() if isinstance(s, Mapping) else [s])) for s in shapes]
    columns = [ca.SX.sym("a", size) for size in sizes]
    symbols = [np.array([Symbol(entry) for entry in column.nonzeros()], dtype=object) for column in columns]
    try:
        results = function(*map(_shaped, (flat.view(Symbols) for flat in symbols), shapes))
    except ValueError as error:  # NumPy hides why a symbol does not go into an array of floats
        raise error.__cause__ or error from None
    graph = ca.Function("traced", columns, [column_of([_value(e) for e in _plain(r).ravel()]) for r in results])
    for point in points:
        with np.errstate(all="ignore"):
            expected = function(*(_shaped(np.array(flat, float), s) for flat, s in zip(point, shapes, strict=True)))
        for wanted, found in zip(expected, graph.call(list(point)), strict=True):
            wanted, found = np.ravel(np.array(wanted, float)), found.full().ravel()
            known = np.isfinite(wanted)
            if wanted.shape != found.shape or not np.allclose(found[known], wanted[known], rtol=1e-7, atol=1e-10):
                raise ValueError(
                    f"The function gives {wanted} on numbers, but {found} when it is traced. It must depend on its "
                    "arguments alone, with no random numbers, memory or test of their type."
                )
    return graph


def _shaped(flat: Any, shape: Any) -> Any:
    if not isinstance(shape, Mapping):
        return flat.reshape(shape) if shape else flat[0]
    ends = np.cumsum([0, *(int(np.prod(part)) for part in shape.values())])
    return {name: _shaped(flat[ends[i] : ends[i + 1]], part) for i, (name, part) in enumerate(shape.items())}


def _entrywise(operation: Callable[..., ca.SX], operands: int) -> np.ufunc:
    return np.frompyfunc(lambda *entries: Symbol(operation(*map(_value, entries))), operands, 1)


def _value(entry: Any) -> ca.SX:
    if isinstance(entry, np.ndarray):
        if entry.size != 1:
            raise ValueError(f"Expected a number in each entry of a result, found an array of shape {entry.shape}.")
        entry = entry.item()
    return entry.value if isinstance(entry, Symbol) else ca.SX(float(entry))


def _as_arrays(operand: Any) -> Any:
    """With an array of no axes for each `Symbol`, also inside lists."""
    if isinstance(operand, list | tuple):
        return type(operand)(map(_as_arrays, operand))
    return _plain(operand).view(Symbols) if isinstance(operand, Symbol) else operand


def _plain(operand: Any) -> Any:
    return np.asarray(operand, dtype=object)


def _viewed(result: Any) -> Any:
    return result.view(Symbols) if isinstance(result, np.ndarray) and result.dtype == object else result
