"""`mpcc-hybrid export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, ModelFile, text
from mpcc_hybrid.cli.files import check_outputs, written
from mpcc_hybrid.cli.terminal import show
from mpcc_hybrid.signals.writing import write_atomically


def export(
    model_file: ModelFile,
    *,
    out: Annotated[Path, text("The file to write: .c for C99, or .casadi for a CasADi function.", "FILE")],
    name: Annotated[str, Option("--name", help="The prefix of the names in C.", metavar="NAME")] = "model",
    as_json: Json = False,
) -> None:
    """Write a model as C or as a CasADi function. For a whole controller, see control --export.

    \b
    Examples:
      mpcc-hybrid export tank.json --out tank.c --name tank
      mpcc-hybrid export tank.json --out tank.casadi
    """
    check_outputs(out, inputs=[model_file])
    if out.suffix.lower() not in (".c", ".h", ".casadi"):
        raise ValueError(f"The name of the file, '{out}', must end in .c, .h or .casadi.")
    model = mh.load(model_file)
    if out.suffix.lower() == ".casadi":
        source, usage = _casadi_file(mh.to_casadi(model)), "x_next, y = casadi.Function.load(path)(x, u)"
    else:
        source, usage = mh.to_c(model, name), f"{name}_step(x, u, x_next, y)"
    write_atomically(out, source)
    names = {"x": model.state_names, "u": model.input_names, "y": model.output_names}
    facts = {"file": out, "states": names["x"], "inputs": names["u"], "outputs": names["y"], "dt": model.dt}
    lines = [f"  {symbol}: {', '.join(entries)}" for symbol, entries in names.items()]
    show(as_json, facts, *written(out), f"Every {model.dt:g} s, call {usage}, with", *lines)


def _casadi_file(function: Any) -> str:
    """What `function.save` writes. That reports no failure to write, so the text is made in memory."""
    import casadi as ca

    serializer = ca.StringSerializer()
    serializer.pack(function)
    return serializer.encode()
