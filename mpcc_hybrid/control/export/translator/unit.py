"""One C file in the making: its names, its definitions, and what earlier passes found out."""

import re
import textwrap
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from mpcc_hybrid.control.export.translator.values import ATOM, Kind, Scalar, Span, literal
from mpcc_hybrid.symbolic.tape import BINARY, UNARY
from mpcc_hybrid.symbolic.to_c import FAST_FUNCTIONS

WORKSPACE = "w"
"""The pointer to all that changes."""

_WORDS = """auto bool break case catch char class const continue default delete do double else enum explicit export
extern false float for friend goto if inline int long mutable namespace new operator private protected public register
restrict return short signed sizeof static struct switch template this throw true try typedef typeof union unsigned
using virtual void volatile while asm near far huge linux unix errno abs log2 log10 trunc isnan isinf isfinite signbit
memset memcpy strcmp strlen size_t NULL NAN INFINITY HUGE HUGE_VAL DOMAIN SING OVERFLOW UNDERFLOW TLOSS PLOSS MAXFLOAT
M_E M_PI"""
RESERVED = frozenset([WORKSPACE, *_WORDS.split(), *UNARY, *BINARY]) - {"add", "sub", "mul", "div", "neg", "sign"}

# As Python's, which C's own fmax, / and % are not.
_HELPERS = {
    "larger": "double larger(double a, double b) { return b > a ? b : a; }",
    "smaller": "double smaller(double a, double b) { return b < a ? b : a; }",
    "larger_int": "int larger_int(int a, int b) { return b > a ? b : a; }",
    "smaller_int": "int smaller_int(int a, int b) { return b < a ? b : a; }",
    "abs_int": "int abs_int(int a) { return a < 0 ? -a : a; }",
    "squared": "double squared(double a) { return a * a; }",
    "is_finite": "int is_finite(double a) { return isfinite(a) != 0; }",
    "is_nan": "int is_nan(double a) { return isnan(a) != 0; }",
    "is_inf": "int is_inf(double a) { return isinf(a) != 0; }",
    "copy_bytes": "void copy_bytes(void *to, const volatile void *from, size_t n) "
    "{ while (n--) { ((char *)to)[n] = ((const volatile char *)from)[n]; } }",
    "floor_div": "int floor_div(int a, int b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }",
    "floor_mod": "int floor_mod(int a, int b) { return b ? a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0) : 0; }",
}
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_NAME = re.compile(rf"(?<![\w.>])(?:{WORKSPACE}->)?[A-Za-z_]\w*")


def names_in(code: str) -> set[str]:
    """The names that C code uses. A member of the workspace counts as `w` and as `w->member`."""
    names = set(_NAME.findall(_COMMENT.sub("", code)))
    return names | {name.partition("->")[0] for name in names}


def wrapped(code: str, indent: str = "") -> str:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(code, 120, initial_indent=indent, subsequent_indent=indent + "    ", **options)


class Unit:
    """The source is translated again and again, until types, spans and the set of arrays that change have settled.

    Attributes:
        structure: The C type of the workspace.
        definitions: The text of each constant, table and function by its name, each after those that it uses.
        kinds: Of each variable, by its function and name.
        spans: Those of all the integers that each parameter is given, likewise.
        written: The arrays and pointers through which something is stored.
        functions: What has been translated in this pass.
        tables: The bytes of each.
        stacks: The bytes that each graph may keep on the stack.
    """

    def __init__(self, structure: str, taken: Iterable[str], by_hand: dict[str, str]) -> None:
        self.structure, self._by_hand = structure, by_hand
        self.kinds: dict[Hashable, Any] = {}
        self.spans: dict[Hashable, Span] = {}
        self.written: set[str] = set()
        self.functions: dict[Hashable, Any] = {}
        self.definitions = {name: f"static inline {text}" for name, text in _HELPERS.items()} | FAST_FUNCTIONS
        self.taken = {structure, *RESERVED, *self.definitions, *taken}
        self.definitions |= by_hand
        self._macros = {macro: name for name, text in by_hand.items() for macro in re.findall(r"#define (\w+)", text)}
        self.taken.update(self._macros)
        self.tables: dict[str, int] = {}
        self.stacks: dict[str, int] = {}
        self._names: dict[Hashable, str] = {}

    def name(self, key: Hashable, wanted: str) -> str:
        """A name of the file's own, always the same for one key."""
        if key not in self._names:
            stem = name = wanted.strip("_")
            count = 1
            while name in self.taken:
                name = f"{stem}_{(count := count + 1)}"
            self.taken.add(name)
            self._names[key] = name
        return self._names[key]

    def define(self, name: str, text: str) -> None:
        self.definitions.pop(name, None)
        self.definitions[name] = self._by_hand.get(name, text)

    def constant(self, wanted: str, value: Any, remark: str = "") -> Scalar:
        plain = literal(value)
        name = self.name((wanted, plain.code), wanted.upper())
        form = "static const double {} = {};" if plain.kind is Kind.FLOAT else "enum {{ {} = {} }};"
        self.define(name, f"{form.format(name, plain.code)} {remark}".strip())
        return replace(plain, code=name, rank=ATOM)

    def needed(self, code: str) -> str:
        """The definitions that this code needs, however indirectly: the one-liners first."""
        found, waiting = set[str](), names_in(code)
        while waiting := (waiting & self.definitions.keys()) - found:
            found |= waiting
            waiting = set().union(*(names_in(self.definitions[name]) for name in waiting))
            waiting = {self._macros.get(name, name) for name in waiting}
        texts = [text for name, text in self.definitions.items() if name in found]
        short = sorted(text for text in texts if "\n" not in text)
        long = sorted((text for text in texts if "\n" in text), key=lambda text: text.endswith("\n}"))
        return "\n\n".join(["\n".join(short), *long])
