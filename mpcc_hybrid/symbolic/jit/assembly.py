"""A tape as the text of one LLVM function."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from mpcc_hybrid.symbolic.jit import tanh_atan
from mpcc_hybrid.symbolic.jit.lanes import LANES, Pack, packs_of
from mpcc_hybrid.symbolic.jit.tanh_atan import literal
from mpcc_hybrid.symbolic.tape import BINARY, LEAVES, Tape

# The last line of each template is the value. {0} and {1} are the operands, {v} is a prefix for temporaries.
_TRUTH = "select i1 {v}t, double 1.0, double 0.0"
_BOTH = ("{v}a = fcmp une double {0}, 0.0", "{v}b = fcmp une double {1}, 0.0")
_TEMPLATES = {
    **tanh_atan.TEMPLATES,
    "add": ("fadd contract double {0}, {1}",),
    "sub": ("fsub contract double {0}, {1}",),
    "mul": ("fmul contract double {0}, {1}",),
    "div": ("fdiv double {0}, {1}",),
    "neg": ("fneg double {0}",),
    "sq": ("fmul contract double {0}, {0}",),
    "twice": ("fadd double {0}, {0}",),
    "inv": ("fdiv double 1.0, {0}",),
    "lt": ("{v}t = fcmp olt double {0}, {1}", _TRUTH),
    "le": ("{v}t = fcmp ole double {0}, {1}", _TRUTH),
    "eq": ("{v}t = fcmp oeq double {0}, {1}", _TRUTH),
    "ne": ("{v}t = fcmp une double {0}, {1}", _TRUTH),
    "not": ("{v}t = fcmp oeq double {0}, 0.0", _TRUTH),
    "and": (*_BOTH, "{v}t = and i1 {v}a, {v}b", _TRUTH),
    "or": (*_BOTH, "{v}t = or i1 {v}a, {v}b", _TRUTH),
    "if_else_zero": ("{v}t = fcmp une double {0}, 0.0", "select i1 {v}t, double {1}, double 0.0"),
    "sign": (
        "{v}a = fcmp ogt double {0}, 0.0",
        "{v}b = fcmp olt double {0}, 0.0",
        "{v}c = select i1 {v}a, double 1.0, double {0}",
        "select i1 {v}b, double -1.0, double {v}c",
    ),
    # Unlike C's fmax, llvm.maximum passes NaN on, so that a simulation that diverged cannot look finite.
    "fmax": ("call nsz double @llvm.maximum.f64(double {0}, double {1})",),
    "fmin": ("call nsz double @llvm.minimum.f64(double {0}, double {1})",),
    "copysign": ("call double @llvm.copysign.f64(double {0}, double {1})",),
    **{op: (f"call double @llvm.{op}.f64(double {{0}})",) for op in ("sqrt", "fabs", "floor", "ceil")},
}
_ONE_LINE = {op: _TEMPLATES[op][0].format for op in ("add", "sub", "mul", "neg", "sq", "twice")}
_VECTOR = f"<{LANES} x double>"
_PACKED_FROM = 200  # nodes. In a smaller graph, moving numbers between lanes costs what the lanes gain.
_COPIED_FROM = 64  # constants in one result, which are then copied from a table and not stored one by one


class Assembly:
    """`void @f(ptr input, ..., ptr result, ...)` for inputs of these sizes; see `Compiled`.

    Attributes:
        text: The module.
        order: The entries of the steady input, as the function expects them.
    """

    def __init__(self, tape: Tape, sizes: Sequence[int], steady: int | None) -> None:
        self._nodes, self._steady = tape.nodes, steady
        self.order = [] if steady is None else list(range(sizes[steady]))
        self._packs = packs_of(tape, _TEMPLATES) if steady is not None and len(tape.nodes) > _PACKED_FROM else {}
        self._lines: list[str] = []
        self._globals: set[str] = set()
        self._values: dict[Pack, str] = {}
        self._places = defaultdict(list)
        for argument, result in enumerate(tape.outputs, start=len(sizes)):
            copied = self._copy_constants(argument, result)
            for entry, node in enumerate(result):
                if not (copied and tape.nodes[node][0] == "const"):
                    self._places[node].append((argument, entry))
        for node, (op, *operands) in enumerate(tape.nodes):
            if op in LEAVES:
                self._store(node)
            elif not self._packs and op in _ONE_LINE:  # most nodes, so they take a short cut
                self._values[node,] = self._define(_ONE_LINE[op](*[self._value((i,)) for i in operands]))
                self._store(node)
            elif not self._packs:
                self._emit((node,))
            elif node in self._places:
                self._work_out(node)
        parameters = ", ".join(f"ptr noalias %a{i}" for i in range(len(sizes) + len(tape.outputs)))
        head = f"define void @f({parameters}) nounwind {{"
        self.text = "\n".join([*sorted(self._globals), head, *self._lines, "ret void", "}"])

    def _work_out(self, root: int) -> None:
        """Emit the node's pack, after the packs of its operands. A node without a pack counts as a pack of one."""
        nodes, stack = self._nodes, [root]
        while stack:
            pack = self._pack_of(stack[-1])
            operands = (i for node in pack for i in nodes[node][1:] if nodes[i][0] not in LEAVES)
            if pack in self._values:
                stack.pop()
            elif unknown := [i for i in operands if self._pack_of(i) not in self._values]:
                stack += reversed(unknown)
            else:
                self._emit(pack)

    def _emit(self, pack: Pack) -> None:
        ops, *columns = zip(*(self._nodes[node] for node in pack), strict=True)
        operands = list(map(self._value, columns))
        (*temporaries, last), declarations = _template(ops[0], len(pack) > 1)
        self._globals.update(declarations)
        prefix = f"%t{len(self._lines)}."
        self._lines += [line.format(*operands, v=prefix) for line in temporaries]
        self._values[pack] = self._define(last.format(*operands, v=prefix))
        for node in dict.fromkeys(pack):
            self._store(node)

    def _pack_of(self, node: int) -> Pack:
        return self._packs.get(node) or (node,)

    def _define(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _value(self, lanes: Pack) -> str:
        """The LLVM value of one node, or the vector of several. They must have been emitted."""
        if lanes not in self._values:
            self._values[lanes] = self._scalar(lanes[0]) if len(lanes) == 1 else self._vector(lanes)
        return self._values[lanes]

    def _scalar(self, node: int) -> str:
        op, *operands = self._nodes[node]
        if op == "const":
            return literal(operands[0])
        if op == "input":
            return self._define(f"load double, ptr {self._address(*operands)}")
        pack = self._packs[node]
        return self._define(f"extractelement {_VECTOR} {self._values[pack]}, i32 {pack.index(node)}")

    def _vector(self, lanes: Pack) -> str:
        nodes = [self._nodes[node] for node in lanes]
        if len(set(lanes)) > 1 and all(node[:2] == ("input", self._steady) for node in nodes):
            self.order += [entry for _, _, entry in nodes]
            return self._define(f"load {_VECTOR}, ptr {self._address(nodes[0][1], len(self.order) - LANES)}, align 8")
        vector = "poison"
        for lane, node in enumerate(lanes):
            vector = self._define(f"insertelement {_VECTOR} {vector}, double {self._value((node,))}, i32 {lane}")
        return vector

    def _address(self, argument: int, entry: int) -> str:
        return self._define(f"getelementptr double, ptr %a{argument}, i64 {entry}")

    def _store(self, node: int) -> None:
        for place in self._places.get(node, ()):
            self._lines.append(f"store double {self._value((node,))}, ptr {self._address(*place)}")

    def _copy_constants(self, argument: int, result: Sequence[int]) -> bool:
        """Whether the result has so many constants that it was filled from a table first."""
        nodes = [self._nodes[node] for node in result]
        if sum(node[0] == "const" for node in nodes) < _COPIED_FROM:
            return False
        entries = ", ".join(f"double {literal(node[1] if node[0] == 'const' else 0.0)}" for node in nodes)
        self._globals.add(f"@table{argument} = private constant [{len(nodes)} x double] [{entries}]")
        self._globals.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self._lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr %a{argument}, ptr @table{argument}, i64 {8 * len(nodes)}, i1 false)"
        )
        return True


@cache
def _template(op: str, on_vectors: bool) -> tuple[tuple[str, ...], list[str]]:
    """The lines of an operation, and the declarations of what they call. One with no template is the C library's."""
    arguments = "double {0}, double {1}" if op in BINARY else "double {0}"
    lines = _TEMPLATES.get(op) or (f"call nsz double @{op.removeprefix('const')}({arguments})",)
    if on_vectors:
        lines = tuple(map(_widened, lines))
    kind = _VECTOR if on_vectors else "double"
    calls = re.findall(r"(@[\w.]+)\((.*)\)", "\n".join(lines))
    return lines, [f"declare {kind} {name}({', '.join([kind] * given.count('{'))}) readnone" for name, given in calls]


def _widened(line: str) -> str:
    """A line of a template, on vectors."""
    line = re.sub(r"\b(double|i64|i1)\b", rf"<{LANES} x \1>", line).replace(".f64", f".v{LANES}f64")

    def in_each_lane(number: re.Match[str]) -> str:
        return "<" + ", ".join([f"{'i64' if number[0].isdecimal() else 'double'} {number[0]}"] * LANES) + ">"

    return re.sub(r"(?<= )(0x[0-9a-f]+|-?\d+(\.\d+)?)(?=,|\)|$)", in_each_lane, line)
