"""The variables of one function, and the lines of its body."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from mpcc_hybrid.control.export.translator.unit import Unit, names_in, wrapped
from mpcc_hybrid.control.export.translator.values import (
    UNARY,
    Array,
    Kind,
    OutsideSubsetError,
    Scalar,
    Static,
    Value,
    literal,
)


@dataclass
class Line:
    """If it `sets` a variable that is never read, it is replaced by `otherwise`."""

    depth: int
    text: str
    sets: str = ""
    otherwise: str = ""


def scalars(value: Value) -> Iterator[Scalar]:
    """The C values that make up a value."""
    if isinstance(value, tuple):
        for part in value:
            yield from scalars(part)
    elif isinstance(value, Array):
        yield from (value.pointer, *value.shape)
    elif isinstance(value, Scalar):
        yield value


def form(value: Value) -> Hashable:
    """What two values have in common if one C function serves both."""
    if isinstance(value, tuple):
        return tuple(map(form, value))
    if isinstance(value, Array):
        return value.base.kind, len(value.shape)
    return id(value.thing) if isinstance(value, Static) else value.kind


class Variables:
    """A Python name has one type throughout: the widest that it is given.

    Attributes:
        values: What each name stands for.
        types: The C type of each C variable.
    """

    def __init__(self, unit: Unit, function: str) -> None:
        self._unit, self._function = unit, function
        self.values: dict[str, Value] = {}
        self.types: dict[str, str] = {}
        self.lines: list[Line] = []
        self.depth = 1
        self._names: dict[str, str] = {}

    def name(self, wanted: str) -> str:
        """That of a Python variable in C. A part of one, or a temporary, has a dot in its name."""
        if wanted not in self._names:
            name = wanted.replace(".", "_").lstrip("_") or "turn"
            while name in self._unit.taken or name in self._names.values():
                name += "_"
            self._names[wanted] = name
        return self._names[wanted]

    def fresh(self, stem: str) -> str:
        return f"{stem}.{sum(name.startswith(f'{stem}.') for name in self._names) + 1}"

    def add(self, text: str, sets: str = "", otherwise: str = "") -> None:
        self.lines.append(Line(self.depth, text, sets, otherwise))

    def declare(self, name: str, value: Value, constant: bool = False) -> Value:
        """Variables that can hold the value. If they are `constant`, what is known of it is known of them."""
        if isinstance(value, Static):
            return value
        if isinstance(value, tuple):
            return tuple(self.declare(f"{name}.{k}", part, constant) for k, part in enumerate(value))
        own, unit = self.name(name), self._unit
        if isinstance(value, Scalar):
            key = self._function, name
            kind = unit.kinds[key] = max(value.kind, unit.kinds.get(key, Kind.BOOL))
            self.types[own] = f"{kind.variable} "
            known = {"value": value.value, "span": value.span} if constant else {}
            return Scalar(kind, own, reads=frozenset([own]), **known)
        owner, kind = f"{self._function}.{own}", value.base.kind
        if owner in unit.written:
            unit.written |= value.owners
        self.types[own] = f"{'' if owner in unit.written else 'const '}{kind.entry} *"
        axes = ("length",) if len(value.shape) == 1 else ("rows", "columns")
        shape = [self.declare(f"{name}.{axis}", n, constant) for axis, n in zip(axes, value.shape, strict=False)]
        base = Scalar(kind, own, reads=frozenset([own]))
        return Array(base, literal(0), tuple(scalars(tuple(shape))), frozenset([owner]))

    def store(self, name: str, value: Value, constant: bool = False) -> Value:
        """Assign, and return the variable."""
        before, variable = self.values.get(name), self.declare(name, value, constant)
        if before is not None and not _same_type(before, variable):
            raise OutsideSubsetError(f"the name {name} for values of different types")
        for target, source in zip(scalars(variable), scalars(value), strict=True):
            if target.code != source.code:
                unread = f"(void){source.within(UNARY)};" * source.writes
                self.add(f"{target.code} = {source.code};", target.code, unread)
        self.values[name] = variable
        return variable

    def body(self, parameters: list[str]) -> tuple[str, set[str]]:
        """The text between the braces, without variables that are never read, and the names that it uses."""
        lines = [(line, names_in(line.text)) for line in self.lines]
        while True:
            read = Counter(name for line, names in lines for name in names - {line.sets})
            unread = [k for k, (line, _) in enumerate(lines) if line.sets and not read[line.sets]]
            if not unread:
                break
            for k in unread:
                line = replace(lines[k][0], text=lines[k][0].otherwise, sets="")
                lines[k] = line, names_in(line.text)
        by_type = defaultdict(list)
        for name, kind in self.types.items():
            if read[name] and name not in parameters:
                start = "{0}" if kind.startswith("struct") else "0"
                by_type[kind.rstrip(" *")].append(f"{'*' * kind.endswith('*')}{name} = {start}")
        head = [wrapped(f"{kind} {', '.join(names)};", "    ") for kind, names in by_type.items()]
        return "\n".join(head + [wrapped(line.text, "    " * line.depth) for line, _ in lines if line.text]), set(read)


def _same_type(a: Value, b: Value) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same_type, a, b))
    return (isinstance(a, Scalar) and isinstance(b, Scalar)) or form(a) == form(b)
