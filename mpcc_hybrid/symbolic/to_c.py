"""A graph as C statements that need only <math.h>."""

import math
import re
from collections.abc import Sequence

import casadi as ca

from mpcc_hybrid.symbolic.tape import Tape

# Any other operation is the function of its name in <math.h>. That of max and min would drop a NaN.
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


def statements(tape: Tape, inputs: Sequence[tuple[str, int]], outputs: Sequence[str]) -> list[str]:
    """Statements that read the arrays `inputs`, each (name, size), and only then write the arrays `outputs`."""
    lines: list[str] = []

    def define(expression: str) -> str:
        lines.append(f"const double t{len(lines)} = {expression};")
        return f"t{len(lines) - 1}"

    def apply(_index: int, op: str, *operands: str) -> str:
        return define(_TEMPLATES[op].format(*operands) if op in _TEMPLATES else f"{op}({', '.join(operands)})")

    results = tape.replay([[f"{name}[{i}]" for i in range(size)] for name, size in inputs], apply, number)
    results = [[define(value) if value.endswith("]") else value for value in result] for result in results]
    for name, result in zip(outputs, results, strict=True):
        lines += [f"{name}[{i}] = {value};" for i, value in enumerate(result)]
    return lines


def function(name: str, graph: ca.Function) -> str:
    """`static void name(inputs..., results...)`, without those that have no entries. No result may overlap another."""
    inputs = [(f"in{i}", graph.nnz_in(i)) for i in range(graph.n_in())]
    outputs = [f"out{i}" for i in range(graph.n_out())]
    listed = [f"const double *restrict {name}" for name, size in inputs if size]
    listed += [f"double *restrict {name}" for i, name in enumerate(outputs) if graph.nnz_out(i)]
    lines = [f"(void){name};" for name, size in inputs if size] + statements(Tape.of(graph), inputs, outputs)
    return "\n".join([f"static void {name}({', '.join(listed) or 'void'})", "{", *(f"    {x}" for x in lines), "}"])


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
    return f"(-{text})" if value < 0 else text
