"""The arrays of a `Shared` object inside a loop: a pointer and a shape, indexed as in C.

Numba's own arrays test every index for a negative, which keeps loops from being vectorised, and take several times as
long to compile. A span has `a[i]`, `a[i, j]`, `len`, `shape`, `size` and `fill`, and nothing else.
"""

import operator
from typing import Any

from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, bound_function, infer_getattr, infer_global
from numba.extending import models, register_model


class Span(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"span{ndim}({dtype})")

    def packed(self, context: Any, builder: Any, address: Any, shape: list[Any]) -> Any:
        """The span at this address, which is an integer."""
        value = context.get_value_type(self)(None)
        for position, part in enumerate([builder.inttoptr(address, value.type.elements[0]), *shape]):
            value = builder.insert_value(value, part, position)
        return value


@register_model(Span)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Span) -> None:
        shape = [(f"length{axis}", types.intp) for axis in range(kind.ndim)]
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), *shape])


def first_entry(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The pointer to the first entry of a span, of a contiguous array, or of a pointer."""
    if isinstance(kind, Span):
        return builder.extract_value(value, 0)
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


def _indexes(span: Any, index: Any) -> bool:
    parts = index.types if isinstance(index, types.BaseTuple) else [index]
    return isinstance(span, Span) and len(parts) == span.ndim and all(isinstance(i, types.Integer) for i in parts)


@infer_global(operator.getitem)
class _Get(AbstractTemplate):
    def generic(self, given: Any, named: Any) -> Any:
        return given[0].dtype(*given) if _indexes(*given) else None


@infer_global(operator.setitem)
class _Set(AbstractTemplate):
    def generic(self, given: Any, named: Any) -> Any:
        return types.none(*given[:2], given[0].dtype) if _indexes(*given[:2]) else None


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, given: Any, named: Any) -> Any:
        return types.intp(*given) if isinstance(given[0], Span) else None


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Span

    def resolve_shape(self, span: Span) -> Any:
        return types.UniTuple(types.intp, span.ndim)

    def resolve_size(self, span: Span) -> Any:
        return types.intp

    @bound_function("span.fill")
    def resolve_fill(self, span: Span, given: Any, named: Any) -> Any:
        return types.none(span.dtype)


def _entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (span, index, *_), kind = values, signature.args[1]
    if isinstance(kind, types.BaseTuple):
        row, column = (context.cast(builder, builder.extract_value(index, k), kind[k], types.intp) for k in (0, 1))
        flat = builder.add(builder.mul(row, builder.extract_value(span, 2)), column)
    else:
        flat = context.cast(builder, index, kind, types.intp)
    return builder.gep(builder.extract_value(span, 0), [flat], inbounds=True)


@lower_builtin(operator.getitem, Span, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.unpack_value(builder, signature.return_type, _entry(context, builder, signature, values))


@lower_builtin(operator.setitem, Span, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    context.pack_value(builder, signature.args[2], values[2], _entry(context, builder, signature, values))
    return context.get_dummy_value()


@lower_builtin(len, Span)
def _length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@lower_getattr(Span, "shape")
def _shape(context: Any, builder: Any, span: Span, value: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_value(value, 1 + axis) for axis in range(span.ndim)])


@lower_getattr(Span, "size")
def _size(context: Any, builder: Any, span: Span, value: Any) -> Any:
    rows = builder.extract_value(value, 1)
    return rows if span.ndim == 1 else builder.mul(rows, builder.extract_value(value, 2))


@lower_builtin("span.fill", Span, types.Any)
def _fill(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, first = signature.args[0], builder.extract_value(values[0], 0)
    with cgutils.for_range(builder, _size(context, builder, span, values[0])) as loop:
        context.pack_value(builder, span.dtype, values[1], builder.gep(first, [loop.index]))
    return context.get_dummy_value()
