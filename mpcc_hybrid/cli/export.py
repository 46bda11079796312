"""`mpcc-hybrid export`."""

from pathlib import Path
from typing import Annotated, Any

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, ModelFile, text
from mpcc_hybrid.cli.files import check_outputs, written
from mpcc_hybrid.cli.terminal import show, working
from mpcc_hybrid.signals.writing import write_atomically


def export(
    model_file: ModelFile,
    *,
    out: Annotated[Path, text("For a model a .c or .casadi file; for a controller a folder, .c or .fmu.", "PATH")],
    name: Annotated[str | None, text("The prefix of the names in C.", "NAME", "--name")] = None,
    as_json: Json = False,
) -> None:
    """Write a model as C or as a CasADi function, or a saved controller as C or as an FMU.

    \b
    Examples:
      mpcc-hybrid export tank.json --out tank.c --name tank
      mpcc-hybrid export tank.json --out tank.casadi
      mpcc-hybrid export loop.json --out firmware --name tank
    """
    if out.exists() and not out.is_dir():
        check_outputs(out, inputs=[model_file])
    model = mh.load(model_file)
    if not hasattr(model, "ocp"):
        _export_model(model, model_file, out, "model" if name is None else name, as_json)
    elif out.suffix.lower() == ".casadi":
        raise ValueError(f"{model_file} holds a controller, which can be written as C or as an FMU.")
    else:
        paths = controller_files(out, name, model_file)
        check_outputs(*to_check(paths), inputs=[model_file])
        write_controller(model, paths)
        show(as_json, {"exported": paths}, *written(*paths))


def controller_files(target: Path, name: str | None, model_file: Path) -> list[Path]:
    """The files that a controller is written to: one FMU, or the C source and its header."""
    from mpcc_hybrid.control.export.controller import file_names, name_like

    suffix = target.suffix.lower()
    if suffix in (".fmu", ".c", ".h") and name not in (None, target.stem):
        raise ValueError(f"The controller is named after '{target}'. --name goes with a folder.")
    if suffix == ".fmu":
        return [target]
    if suffix in (".c", ".h"):
        target, name = target.parent, target.stem
    if target.exists() and not target.is_dir():
        raise ValueError(f"Give a folder, or a file that ends in .c or .fmu, not '{target}'.")
    return [target / file for file in file_names(name_like(model_file.stem) if name is None else name)]


def to_check(paths: list[Path]) -> list[Path]:
    """The paths for `check_outputs`. Those in a folder that the export will create cannot be checked."""
    return [path for path in paths if path.parent.is_dir() or len(paths) == 1]


def write_controller(mpc: Any, paths: list[Path]) -> None:
    with working("Writing the controller"):
        if len(paths) == 1:
            mpc.to_fmu(paths[0])
        else:
            mpc.export(paths[0].parent, paths[0].stem)


def _export_model(model: Any, model_file: Path, out: Path, name: str, as_json: bool) -> None:
    check_outputs(out, inputs=[model_file])
    if out.suffix.lower() not in (".c", ".h", ".casadi"):
        raise ValueError(
            f"The name of the file, '{out}', must end in .c, .h or .casadi. For a controller, see control --export."
        )
    if out.suffix.lower() == ".casadi":
        source, usage = _casadi_file(mh.to_casadi(model)), "x_next, y = casadi.Function.load(path)(x, u)"
    else:
        source, usage = mh.to_c(model, name), f"{name}_step(x, u, x_next, y)"
    write_atomically(out, source)
    names = {"x": model.state_names, "u": model.input_names, "y": model.output_names}
    facts = {"file": out, "states": names["x"], "inputs": names["u"], "outputs": names["y"], "dt": model.dt}
    lines = [f"  {symbol}: {', '.join(entries)}" for symbol, entries in names.items()]
    x, u = model.rest(model.inputs.mean)
    facts["steady_state"] = {"x": x, "u": u}
    x_text, u_text = (", ".join(f"{value:.6g}" for value in values) for values in (x, u))
    lines += [f"To start near a steady state under u = {{{u_text}}}, take x = {{{x_text}}}."]
    show(as_json, facts, *written(out), f"Once per sample (dt = {model.dt:g}), call {usage}, with", *lines)


def _casadi_file(function: Any) -> str:
    """What `function.save` writes. That reports no failure to write, so the text is made in memory."""
    import casadi as ca

    serializer = ca.StringSerializer()
    serializer.pack(function)
    return serializer.encode()
