"""The templates of the C files, and what makes numbers and users' text safe in them."""

import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

import mpcc_hybrid
from mpcc_hybrid.symbolic.jit.algebra import BLOCK
from mpcc_hybrid.symbolic.to_c import comment, number, string_literal


def render(template: str, name: str, **facts: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(name=name, NAME=name.upper(), **facts)


@cache
def kernels() -> dict[str, str]:
    """C that is written by hand, by the name that it defines."""
    template = _environment().get_template("kernels.c.jinja")
    context = template.new_context({"width": BLOCK})
    return {name: "".join(block(context)).strip() for name, block in template.blocks.items()}


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}'"
    return str(int(value)) if isinstance(value, int) else number(float(value))


def _listed(values: Iterable[Any]) -> str:
    """An initialiser."""
    text = ", ".join(map(_literal, values)) or "0"
    return f"{{{text}}}" if len(text) < 50 else "{\n" + textwrap.indent(textwrap.fill(text, 116), "    ") + "\n}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["version"] = mpcc_hybrid.__version__
    environment.filters |= {
        "number": _literal,
        "listed": _listed,
        "string": string_literal,
        "inside_comment": lambda text: comment(text)[3:-3],
        "longest": lambda texts: 1 + max((len(text.encode()) for text in texts), default=0),
        "last_word": lambda declaration: declaration.replace("*", " ").split()[-1],
    }
    return environment
