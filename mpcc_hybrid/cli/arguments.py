"""Options that commands share, and the small notations that they take."""

import ast
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mpcc_hybrid

FAMILIES = ("PWA", "Process", "Linear", "RNN", "LSTM", "LPV", "Polynomial", "NARX")
_LISTS = ("-i", "-o", "--inputs", "--outputs", "--test-inputs", "--test-outputs")


def text(description: str, metavar: str, *names: str) -> Any:
    """An option whose value has a notation of its own."""
    return Option(*names, help=description, metavar=metavar, show_default=False)


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file, as fit writes it.")]
Logs = Annotated[list[Path], Argument(metavar="LOG", help="A log: text, Excel, MAT and more. Each file is one run.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Plot = Annotated[Path | None, text("Save a plot: .png, .svg or .pdf.", "FILE")]
Warmup = Annotated[int | None, text("First samples, used only to estimate the state; 50 by default.", "N")]
ModelInputs = Annotated[
    list[str] | None, text("Input columns, if not named as in the model.", "NAMES", "--inputs", "-i")
]
ModelOutputs = Annotated[list[str] | None, text("The same for the outputs.", "NAMES", "--outputs", "-o")]


def with_lists_joined(arguments: Sequence[str]) -> list[str]:
    """The arguments with `--inputs a b` as `--inputs a --inputs b`. The name of a file ends such a list."""
    joined: list[str] = []
    for argument in arguments:
        if len(joined) > 1 and joined[-2] in _LISTS and not argument.startswith("-") and not os.path.isfile(argument):
            joined.append(joined[-2])
        joined.append(argument)
    return joined


def entries(given: Sequence[str]) -> list[str]:
    """The entries of lists with commas. A comma in brackets belongs to its entry."""
    found = (entry.strip() for part in given for entry in re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+", part))
    return [entry for entry in found if entry]


def columns(given: Sequence[str]) -> list[str] | dict[str, list[str]]:
    """`inputs` or `outputs` for `read`, from "a,b" or "name=column". A name that comes twice takes two runs."""
    pairs = [re.fullmatch(r"([^=]+)=(.+)", entry) or (entry, entry, entry) for entry in entries(given)]
    if all(pair[0] == pair[1] for pair in pairs):
        return entries(given)
    named: dict[str, list[str]] = {}
    for pair in pairs:
        named.setdefault(pair[1].strip(), []).append(pair[2].strip())
    return named


def per_channel(given: str | None, option: str, read: Callable[[str], Any] = float) -> Any:
    """One value from "5", a list from "5,2", or a dictionary from "valve=5,fan=2"."""
    if given is None:
        return None
    parts = [entry.rpartition("=") for entry in entries([given])]
    try:
        values = [read(value) for _, _, value in parts]
    except ValueError:
        values = []
    names = [name.strip() for name, _, _ in parts]
    if not values or (any(names) and not all(names)):
        each = "a number" if read in (float, int) else "LOW:HIGH"
        raise ValueError(
            f"{option} takes {each}, one for each channel, or NAME=... with commas between; not {given!r}."
        )
    return dict(zip(names, values, strict=True)) if all(names) else values if len(values) > 1 else values[0]


def bounds(given: str | None, option: str) -> Any:
    """Bounds for an OCP, from "0:100", ":60" or one such for each channel."""

    def pair(span: str) -> tuple[float | None, float | None]:
        low, high = (float(side) if side.strip() else None for side in span.split(":"))
        return low, high

    pairs = per_channel(given, option, pair)
    return dict(enumerate(pairs)) if isinstance(pairs, list) else pairs


def samples(given: str | None, option: str) -> slice:
    """A slice from "100:2000", "100:" or ":2000"."""
    if not (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", given or ":")):
        raise ValueError(f"{option} takes START:STOP, as in 100:2000, not {given!r}.")
    return slice(*(int(end) if end else None for end in match.groups()))


def family(given: str) -> Any:
    """A family from "pwa" or "PWA(pieces=7, output_lags=1)". Settings are literals: nothing is run."""
    name, bracket, settings = given.strip().partition("(")
    known = {name.lower(): name for name in FAMILIES}
    if name.strip().lower() not in known:
        raise ValueError(f"There is no family {name!r}. Choose from {', '.join(known)}.")
    try:
        call = ast.parse(f"f({settings if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        positional = [ast.literal_eval(value) for value in call.args]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise ValueError(f"Cannot read the family {given!r}. Write it as in 'rnn(states=4, hidden=(8,))'.") from None
    return getattr(mpcc_hybrid, known[name.strip().lower()])(*positional, **named)
