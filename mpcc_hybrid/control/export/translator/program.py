"""The translator's entry point: C that is written by hand asks for the calls and arrays that it needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from mpcc_hybrid.control.export.translator.functions import source_of, translated
from mpcc_hybrid.control.export.translator.memory import Memory
from mpcc_hybrid.control.export.translator.unit import Unit, names_in
from mpcc_hybrid.control.export.translator.values import Kind, Scalar, Value, scalar
from mpcc_hybrid.symbolic.jit.shared import Shared

_FRAMES = 2000  # bytes of stack for the loops, which have no arrays of their own
_KINDS: dict[Any, Kind] = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT}


@dataclass(frozen=True)
class Translation:
    """The parts of a C file.

    Attributes:
        members: The lines of the struct that `w` points to.
        size: Its size in bytes.
        constants: That of the tables.
        stack: An estimate of the bytes of stack that a call takes.
        definitions: Constants, tables and functions, all static. `initialise(w)` gives the struct its first values.
        interface: The code that was written by hand, to follow them.
    """

    members: list[str]
    size: int
    constants: int
    stack: int
    definitions: str
    interface: str


class Program:
    """Loops on these workspaces, each under the prefix of its names. In C they are one struct, of type `structure`.

    No name in `taken` is used. A definition in `by_hand` takes the place of the translation of the same name.
    """

    def __init__(
        self, roots: dict[str, Shared], structure: str, taken: Iterable[str] = (), by_hand: dict[str, str] | None = None
    ) -> None:
        self._unit = Unit(structure, ["initialise", *taken], by_hand or {})
        self._memory = Memory(self._unit, roots)

    def call(self, function: Any, *arguments: Any) -> str:
        """The call of a loop. An argument is a workspace, a number, or C as a string."""
        source = source_of(function)
        hints = [get_type_hints(source.function).get(argument.arg) for argument in source.tree.args.args]
        given: list[Value] = [
            Scalar(_KINDS[hint], value) if isinstance(value, str) else self._memory.value(value, "given")
            for value, hint in zip(arguments, hints, strict=True)
        ]
        callee, values = translated(self._unit, self._memory, source, given, {})
        return scalar(callee.called(values)).code

    def place(self, values: Any) -> str:
        """A pointer to an array of the workspace, or the struct of a record. Either may be written."""
        return self._memory.writable(values)

    def translate(self, interface: Callable[[], str], integers: Sequence[str] = ()) -> Translation:
        """`interface` writes the C that uses `call` and `place`, once for each pass. The struct gets its `integers`."""
        unit, memory, facts = self._unit, self._memory, None
        while facts != (facts := (dict(unit.kinds), dict(unit.spans), set(unit.written), set(unit.taken))):
            unit.functions.clear()
            code = interface()
        blocks = memory.used(unit.needed(code) + code)
        lines = "".join(f"    {line}\n" for line in ["memset(w, 0, sizeof *w);", *memory.initialisation(blocks)])
        unit.define("initialise", f"static void initialise({unit.structure} *w)\n{{\n{lines}}}")
        members = list(memory.declarations(blocks))
        narrow = sum(block.alignment == 1 for block in blocks)
        members[len(members) - narrow : len(members) - narrow] = [f"int {name};" for name in integers]
        size = -(-(sum(block.size for block in blocks) + 4 * len(integers)) // 8) * 8
        definitions = unit.needed(code)
        names = names_in(definitions)
        constants = sum(size for name, size in unit.tables.items() if name in names)
        stack = _FRAMES + max((size for name, size in unit.stacks.items() if name in names), default=0)
        return Translation(members, size, constants, stack, definitions, code)
