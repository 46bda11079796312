"""Many arrays and integers handed to Numba loops through one pointer.

A tuple of arrays is unpacked at every call from Python, and reference-counted at every call between loops. With
dozens of arrays and loops that take microseconds, that costs more than the work.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_type_hints
from weakref import WeakValueDictionary

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from mpcc_hybrid.symbolic.jit.linking import Deferred
from mpcc_hybrid.symbolic.jit.spans import Span

Function = TypeVar("Function", bound=Callable[..., Any])

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Integers = Annotated[NDArray[np.int64], types.int64[::1]]
Positions = Annotated[NDArray[np.uint32], types.uint32[::1]]  # unsigned, so indexing needs no test for a negative
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Pointer = Any  # a result of `at`

SEALED: "WeakValueDictionary[int, Shared]" = WeakValueDictionary()
"""The sealed objects that are alive, by address."""

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def inner(function: Function) -> Function:
    """Compile a loop that allocates nothing and that only other loops call. It is cached as a part of them."""
    return numba.njit(pipeline_class=Deferred, **_OPTIONS)(function)


class Shared:
    """A subclass annotates its fields with `int` or an annotated array type, such as those above.

    Once every field is set, `seal` gives an address, which `opener(cls)` turns back into the object inside a loop.
    There the fields can be read, and the arrays' entries written; see `spans`.
    """

    def seal(self) -> int:
        """The address holds while this object lives. After a field is set anew, seal it again."""
        words: list[int] = []
        for name, kind in _fields(cast(Any, type(self))):
            value = getattr(self, name)
            if isinstance(kind, types.Array):
                if numba.typeof(value) != kind:
                    raise TypeError(f"{name} must be {kind}, not {numba.typeof(value)}.")
                words += [value.ctypes.data, *value.shape]
            else:
                words.append(value)
        self._words = np.array(words, dtype=np.int64)
        SEALED[self._words.ctypes.data] = self
        return self._words.ctypes.data


def opener(cls: type[Shared]) -> Any:
    """The Numba function from a sealed object's address to the object."""
    kind = _SharedType(cls.__name__, _fields(cast(Any, cls)))

    @intrinsic
    def opened(typing_context: Any, address: Any) -> Any:
        return kind(types.intp), lambda context, builder, _, values: builder.inttoptr(
            values[0], context.get_value_type(kind)
        )

    opened.shared = cls
    return opened


@cache
def _fields(cls: Any) -> tuple[tuple[str, Any], ...]:
    hints = get_type_hints(cls, include_extras=True)
    return tuple((name, types.int64 if hint is int else hint.__metadata__[0]) for name, hint in hints.items())


class _SharedType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.kinds = dict(fields)
        ends = np.cumsum([1 + getattr(kind, "ndim", 0) for _, kind in fields]).tolist()
        self.words = dict(zip(self.kinds, [0, *ends], strict=False))
        super().__init__(name)


register_model(_SharedType)(models.OpaqueModel)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _SharedType

    def generic_resolve(self, shared: _SharedType, name: str) -> Any:
        kind = shared.kinds.get(name)
        return Span(kind.dtype, kind.ndim) if isinstance(kind, types.Array) else kind


@lower_getattr_generic(_SharedType)
def _load_field(context: Any, builder: Any, shared: _SharedType, pointer: Any, name: str) -> Any:
    kind, word = shared.kinds[name], ir.IntType(64)

    def load(offset: int) -> Any:
        value = builder.load(
            builder.gep(builder.bitcast(pointer, word.as_pointer()), [word(shared.words[name] + offset)])
        )
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM move it out of loops
        return value

    if not isinstance(kind, types.Array):
        return load(0)
    return Span(kind.dtype, kind.ndim).packed(context, builder, load(0), [load(1 + k) for k in range(kind.ndim)])
