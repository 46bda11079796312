"""Where the arrays of a workspace go: those that change into one struct, and the others into constant tables."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.control.export.translator.unit import RESERVED, WORKSPACE, Unit, names_in, wrapped
from mpcc_hybrid.control.export.translator.values import (
    MEMORY,
    UNKNOWN,
    Array,
    Kind,
    OutsideSubsetError,
    Scalar,
    Static,
    Value,
    literal,
)
from mpcc_hybrid.symbolic.jit.machine import BY_ADDRESS
from mpcc_hybrid.symbolic.jit.shared import SEALED, Shared
from mpcc_hybrid.symbolic.to_c import comment

_REMARK = re.compile(r"""^\s*(?:\("(\w+)", .*|(\w+)(?::| =) [^#\n]*)  # (.*)$""", re.MULTILINE)
_BYTES = {"unsigned char": 1, "int": 4, "unsigned long long": 8, "double": 8}


def remarks_of(thing: Any) -> dict[str, str]:
    """The comment behind each field and constant in the module of a class or function."""
    found = _REMARK.findall(inspect.getsource(inspect.getmodule(thing) or thing))
    return {entry or field: comment(text) for entry, field, text in found}


@dataclass
class Block:
    """Memory that one array has to itself, or shares with views of it."""

    name: str
    values: Any
    remarks: dict[str, str]
    field: str

    def holds(self, part: Any) -> bool:
        start = part.ctypes.data - self.values.ctypes.data
        return part is self.values or (part.size > 0 and 0 <= start <= self.values.nbytes - part.nbytes)

    @property
    def members(self) -> list[tuple[str, Kind]]:
        """Those of a record, the widest first."""
        members = [(name, Kind.of(self.values.dtype[name])) for name in self.values.dtype.names or ()]
        return sorted(members, key=lambda member: -member[1])

    @property
    def alignment(self) -> int:
        return max(_BYTES[kind.entry] for _, kind in self.members or [("", Kind.of(self.values.dtype))])

    @property
    def size(self) -> int:
        """In bytes."""
        entries = -(-sum(_BYTES[kind.entry] for _, kind in self.members) // self.alignment) or self.values.size
        return self.alignment * max(entries, 1)


class Memory:
    """The arrays that can be reached from the workspaces, with their present values."""

    def __init__(self, unit: Unit, roots: dict[str, Shared]) -> None:
        self._unit, self._blocks = unit, list[Block]()
        self._homes: dict[int, tuple[Block, Any]] = {}  # with the array itself, so that its id stays its own
        self._prefixes: dict[int, str] = {}
        self._remarks: dict[int, dict[str, str]] = {}
        arrays = [found for prefix, root in roots.items() for found in self._arrays(root, prefix)]
        for holder, field, values in sorted(arrays, key=lambda found: -found[2].nbytes):
            self._block(values, self._prefixes[id(holder)] + field, self._remarks[id(holder)], field)

    def field(self, holder: Any, name: str) -> Value:
        if isinstance(holder, Block):
            member = f"{holder.name}.{_member(name)}"
            kind = Kind.of(holder.values.dtype[name])
            return Scalar(kind, f"{WORKSPACE}->{member}", reads=frozenset([MEMORY + member]))
        remark = self._remarks.get(id(holder), {}).get(name, "")
        return self.value(getattr(holder, name), self._prefixes.get(id(holder), "") + name, remark)

    def value(self, thing: Any, name: str, remark: str = "") -> Value:
        """What an object of Python's is in C. An address stands for what it points to."""
        if isinstance(thing, np.ndarray):
            return self._array(thing, name)
        if isinstance(thing, tuple) and not hasattr(thing, "_fields"):
            return tuple(self.value(part, f"{name}_{k}") for k, part in enumerate(thing))
        if isinstance(thing, int) and (target := SEALED.get(thing) or BY_ADDRESS.get(thing)):
            return Static(target, name)
        if isinstance(thing, int | float | np.number | np.bool_):
            return self._unit.constant(name, thing, remark)
        return Static(thing, name)

    def table(self, values: tuple[Any, ...], name: str) -> Array:
        """Known numbers as an array, to be indexed at run time."""
        entries = np.array(values)
        return self._table(self._unit.name((name, values), name), entries, (literal(len(values)),), name)

    def writable(self, values: Any) -> str:
        """A pointer to an array or record of the workspace, for code that was written in C and may store there."""
        found = self.value(values, "part")
        if isinstance(found, Static):
            return f"{WORKSPACE}->{found.thing.name}"
        assert isinstance(found, Array)
        self._unit.written |= found.owners
        return self._array(values, "part").pointer.code  # type: ignore[union-attr]

    def used(self, code: str) -> list[Block]:
        """The members of the struct that this code needs, in an order that leaves no gap."""
        names = names_in(code)
        blocks = [block for block in self._blocks if f"{WORKSPACE}->{block.name}" in names]
        return sorted(blocks, key=lambda block: (-block.alignment, block.size))

    def declarations(self, blocks: list[Block]) -> Iterator[str]:
        for block in blocks:
            if block.members:
                yield "struct {"
                for name, kind in block.members:
                    yield f"    {kind.entry} {_member(name)}; {block.remarks.get(name, '')}".rstrip()
                yield f"}} {block.name};"
            else:
                entry, remark = Kind.of(block.values.dtype).entry, block.remarks.get(block.field, "")
                yield f"{entry} {block.name}[{max(block.values.size, 1)}]; {remark}".rstrip()

    def initialisation(self, blocks: list[Block]) -> Iterator[str]:
        """Statements that give a struct of zeros the present values."""
        for block in blocks:
            place = f"{WORKSPACE}->{block.name}"
            for name, _ in block.members:
                if value := block.values[name].item():
                    yield f"{place}.{_member(name)} = {literal(value).code};"
            if not block.members and (count := len(np.trim_zeros(block.values.ravel(), "b"))):
                name = self._unit.name(("first", block.name), f"first_{block.name}")
                self._table(name, block.values.ravel()[:count], (), name)
                # Not by memcpy, which gcc 12.2 gets wrong for AVX-512 where a short table repeats a number.
                yield f"copy_bytes({place}, {name}, sizeof {name});"

    def _arrays(self, holder: Any, prefix: str) -> Iterator[tuple[Any, str, Any]]:
        self._prefixes[id(holder)], self._remarks[id(holder)] = prefix, remarks_of(type(holder))
        declared = (name for cls in type(holder).__mro__ for name in inspect.get_annotations(cls))
        for field in declared:
            thing = getattr(holder, field)
            thing = SEALED.get(thing) if isinstance(thing, int) else thing
            if isinstance(thing, np.ndarray):
                yield holder, field, thing
            elif (isinstance(thing, Shared) or hasattr(thing, "_fields")) and id(thing) not in self._prefixes:
                yield from self._arrays(thing, f"{prefix}{field}_")

    def _block(self, values: Any, name: str, remarks: dict[str, str], field: str) -> Block:
        if not values.flags.c_contiguous or values.ndim > 2 or (values.dtype.names and values.size != 1):
            raise OutsideSubsetError(f"the layout of the array {name}")
        for block in self._blocks:
            if block.holds(values) and block.values.dtype == values.dtype:
                return block
            if np.may_share_memory(block.values, values):
                raise OutsideSubsetError(f"the arrays {name} and {block.name}, which overlap in part")
        name = _member(name)
        while any(block.name == name for block in self._blocks):
            name += "_"
        self._blocks.append(Block(name, values, remarks, field))
        return self._blocks[-1]

    def _array(self, values: Any, name: str) -> Array | Static:
        if id(values) not in self._homes:
            self._homes[id(values)] = self._block(values, name, {}, name), values
        unit, block = self._unit, self._homes[id(values)][0]
        if block.members:
            return Static(block, name)
        axes = ("length",) if values.ndim == 1 else ("rows", "columns")
        shape = tuple(unit.constant(f"{name}_{axis}", length) for axis, length in zip(axes, values.shape, strict=True))
        start = (values.ctypes.data - block.values.ctypes.data) // values.itemsize
        offset = unit.constant(f"{name}_at", start) if start else literal(0)
        span = UNKNOWN
        if block.name in unit.written:
            base = Scalar(Kind.of(values.dtype), f"{WORKSPACE}->{block.name}")
        else:
            if values.size and values.dtype.kind in "iu":
                span = int(values.min()), int(values.max())
            table = unit.name(("table", block.name), f"{WORKSPACE}_{block.name}")
            base = self._table(table, block.values, (), block.name, block.remarks.get(block.field, "")).base
        return Array(base, offset, shape, frozenset([block.name]), MEMORY + block.name, span)

    def _table(self, name: str, values: Any, shape: tuple[Scalar, ...], owner: str, remark: str = "") -> Array:
        kind = Kind.of(values.dtype)
        if name not in self._unit.definitions:
            if kind is Kind.INT and np.abs(values).max(initial=0) >= 2**31:
                raise OutsideSubsetError(f"the array {owner}, whose integers need more than 32 bits")
            entries = np.trim_zeros(values.ravel(), "b").tolist() or [0]
            listed = ", ".join(f"{entry}ULL" if kind is Kind.BITS else literal(entry).code for entry in entries)
            text = wrapped(f"static const {kind.entry} {name}[{max(values.size, 1)}] = {{{listed}}};")
            self._unit.tables[name] = values.size * _BYTES[kind.entry]
            self._unit.define(name, f"{remark}\n{text}".strip())
        return Array(Scalar(kind, name), literal(0), shape, frozenset([owner]), MEMORY + owner)


def _member(name: str) -> str:
    return f"{name}_" if name in RESERVED else name
