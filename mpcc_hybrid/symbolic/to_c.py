"""A graph as C statements that need only <math.h>."""

import math
import re
import struct
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import casadi as ca

from mpcc_hybrid.symbolic.jit.tanh_atan import TEMPLATES
from mpcc_hybrid.symbolic.tape import JUMPS, LEAVES, Tape

# Any other operation is the function of its name in <math.h>. C's fmax and fmin would drop a NaN.
_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "sq": "{0} * {0}",
    "twice": "2.0 * {0}",
    "inv": "1.0 / {0}",
    "constpow": "pow({0}, {1})",
    "fmax": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "fmin": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "sign": "{0} > 0.0 ? 1.0 : {0} < 0.0 ? -1.0 : {0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "not": "{0} == 0.0",
    "and": "{0} != 0.0 && {1} != 0.0",
    "or": "{0} != 0.0 || {1} != 0.0",
    "if_else_zero": "{0} != 0.0 ? {1} : 0.0",
}
_LONGEST = 90  # characters of an expression that is still written into the one that uses it
_TABLED = 64  # With this many repeated entries in a result, they are copied in a loop over a table.
_STEPS = {"fadd": "{} + {}", "fsub": "{} - {}", "fmul": "{} * {}", "fdiv": "{} / {}", "shl": "{} << {}"}
_STEPS |= {"fcmp": "{} > {}", "select": "{} ? {} : {}", "fabs": "fabs({})", "copysign": "copysign({}, {})"}


def statements(tape: Tape, inputs: Sequence[tuple[str, int]], outputs: Sequence[str]) -> list[str]:
    """Statements that read the arrays `inputs`, each (name, size), and only then write the arrays `outputs`."""
    lines, values = [], {}
    results = {node for result in tape.outputs for node in result}
    for needed, node, value in _evaluation(tape, inputs):
        copied = node in results and tape.nodes[node][0] == "input"
        lines += [f"const double t{node} = {value};"] if copied else needed
        values[node] = f"t{node}" if copied else value
    for name, result in zip(outputs, tape.outputs, strict=True):
        lines += [f"{name}[{i}] = {values[node]};" for i, node in enumerate(result)]
    return lines


def function(name: str, graph: ca.Function) -> str:
    """`static void name(inputs..., results...)`, without those that have no entries. No result may overlap another.

    It may call the `FAST_FUNCTIONS`.
    """
    tape, inputs = Tape.of(graph), [(f"in{i}", graph.nnz_in(i)) for i in range(graph.n_in())]
    listed = [f"const double *restrict {name}" for name, size in inputs if size]
    listed += [f"double *restrict out{i}" for i, result in enumerate(tape.outputs) if result]
    read = {f"in{node[1]}" for node in tape.nodes if node[0] == "input"}
    lines, copies = [f"(void){name};" for name, size in inputs if size and name not in read], []
    places = defaultdict(list)
    for i, result in enumerate(tape.outputs):
        firsts = {node: k for k, node in reversed(list(enumerate(result)))}
        tabled = len(result) - len(firsts) >= _TABLED
        for k, node in enumerate(result):
            if not tabled or firsts[node] == k:
                places[node].append(f"out{i}[{k}]")
        if tabled:
            entries = textwrap.fill(", ".join(str(firsts[node]) for node in result), 112).splitlines()
            copies += [f"static const int first{i}[] = {{", *(f"    {line}" for line in entries), "};"]
            copies.append(f"for (int k = 0; k < {len(result)}; k++) {{ out{i}[k] = out{i}[first{i}[k]]; }}")
    for needed, node, value in _evaluation(tape, inputs, _layers(tape)):
        lines += needed + [f"{place} = {value};" for place in places.get(node, ())]
    body = (f"    {line}" for line in lines + copies)
    return "\n".join([f"static void {name}({', '.join(listed) or 'void'})", "{", *body, "}"])


def _evaluation(
    tape: Tape, inputs: Sequence[tuple[str, int]], layers: Sequence[Sequence[int]] = ()
) -> Iterator[tuple[list[str], int, str]]:
    """For each node in turn: the lines that it needs, the node, and its value. Each of the layers is one loop."""
    uses, results = tape.uses(), {node for result in tape.outputs for node in result}
    for op, *operands in tape.nodes:  # A template that repeats its operand must not repeat the work.
        if _TEMPLATES.get(op, "").count("{0}") > 1:
            uses.update(operands)
    values: dict[int, str] = {}

    def work_out(nodes: Iterable[int]) -> Iterator[tuple[list[str], int, str]]:
        for node in nodes:
            (op, *operands), lines = tape.nodes[node], []
            if op in LEAVES:
                value = number(operands[0]) if op == "const" else f"{inputs[operands[0]][0]}[{operands[1]}]"
            else:
                value = _expression(op, [(tape.nodes[i][0], values[i]) for i in operands])
                if uses[node] > 1 or node in results or len(value) > _LONGEST or op in (*JUMPS, "neg"):
                    lines, value = [f"const double t{node} = {value};"], f"t{node}"
            values[node] = value
            yield lines, node, value

    for k, layer in enumerate(layers):
        arguments, needed = [tape.nodes[node][1] for node in layer], set[int]()
        waiting = arguments.copy()
        while waiting:
            if (node := waiting.pop()) not in needed and node not in values:
                needed.add(node)
                waiting += () if tape.nodes[node][0] in LEAVES else tape.nodes[node][1:]
        yield from work_out(sorted(needed))
        size, op = -(-len(layer) // 4) * 4, tape.nodes[layer[0]][0]  # whole vectors, for the compiler
        lines = [f"double layer{k}[{size}] = {{", *(f"    {values[i]}," for i in arguments), "};"]
        lines.append(f"for (int k = 0; k < {size}; k++) {{ layer{k}[k] = fast_{op}(layer{k}[k]); }}")
        for entry, node in enumerate(layer):
            values[node] = f"layer{k}[{entry}]"
            yield [] if entry else lines, node, values[node]
    yield from work_out([node for node in range(len(tape.nodes)) if node not in values])


def _layers(tape: Tape) -> list[list[int]]:
    """The nodes of the `FAST_FUNCTIONS`, in groups that can be worked out side by side, each after those it needs."""
    depths: list[int] = []
    layers = defaultdict(list)
    for node, (op, *operands) in enumerate(tape.nodes):
        depths.append(0 if op in LEAVES else max(depths[i] for i in operands) + (op in TEMPLATES))
        if op in TEMPLATES:
            layers[depths[node], op].append(node)
    return [layers[key] for key in sorted(layers)]


def _expression(op: str, operands: list[tuple[str, str]]) -> str:
    """From the operation and the text of each operand, with the parentheses that keep the order of the arithmetic."""
    if op not in _TEMPLATES:
        return f"{op}({', '.join(text for _, text in operands)})"
    sums, products = ("add", "sub"), ("mul", "div", "sq", "twice", "inv")
    bare = (sums + products, products) if op in sums else (products, ()) if op in ("mul", "div") else ((), ())
    texts = (
        f"({text})" if " " in text and inner in _TEMPLATES and inner not in bare[side] else text
        for side, (inner, text) in enumerate(operands)
    )
    return _TEMPLATES[op].format(*texts)


def _fast(op: str) -> str:
    """The JIT's branch-free code for this function, as C. It is several times faster than the C library's."""
    lines = []
    for step in TEMPLATES[op]:
        target, _, instruction = step.format("x", v="v_").replace(".", "_").rpartition(" = ")
        verb, *words = re.findall(r"-?\w+", re.sub(r"call double @llvm_(\w+)_f64", r"\1", instruction))
        parts = [
            number(struct.unpack(">d", bytes.fromhex(word[2:]))[0]) if word.startswith("0x") else word
            for word in words
            if word not in ("contract", "double", "i64", "i1", "ogt", "to")
        ]
        parts = [part.replace("_", ".") if part.lstrip("-")[0].isdigit() else part for part in parts]
        kind = "unsigned long long" if verb == "shl" or words[-1] == "i64" else "int" if verb == "fcmp" else "double"
        if verb == "bitcast":
            lines += [f"{kind} {target};", f"memcpy(&{target}, &{parts[0]}, 8);"]
        else:
            lines.append(f"{f'const {kind} {target} =' if target else 'return'} {_STEPS[verb].format(*parts)};")
    return "\n".join([f"static inline double fast_{op}(double x)", "{", *(f"    {line}" for line in lines), "}"])


def check_prefix(name: str) -> None:
    """Refuse a name with which those of an export cannot start."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(f"The name {name!r} must be a C identifier: a letter, then letters, digits or underscores.")


def comment(text: str) -> str:
    """A comment in ASCII, in which nothing can end it, start another, join lines or form a trigraph."""
    text = re.sub(r"[^ -~\n]", lambda found: ascii(found[0])[1:-1], text)
    text = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text).replace("\\\n", "\\.\n")
    return "/* " + re.sub(r"\n(?=.)", "\n   ", text) + " */"


def string_literal(text: str) -> str:
    """The text in UTF-8, with every byte that could end the literal or start a comment or trigraph escaped."""
    plain = " _-+.,:[]()"
    return (
        '"' + "".join(chr(b) if bytes([b]).isalnum() or chr(b) in plain else f"\\{b:03o}" for b in text.encode()) + '"'
    )


def number(value: float) -> str:
    """The exact literal."""
    text = repr(abs(value)) if math.isfinite(value) else "NAN" if math.isnan(value) else "INFINITY"
    text = f"{abs(value):.0e}" if text[1:].startswith("0000") and float(f"{value:.0e}") == value else text
    return f"(-{text})" if math.copysign(1.0, value) < 0 else text


FAST_FUNCTIONS = {f"fast_{op}": _fast(op) for op in TEMPLATES}
"""The definition of each. They need <string.h> too."""
