"""The exported controller as a co-simulation unit of FMI 2.0: its description, its sources, and a binary."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

import mpcc_hybrid
from mpcc_hybrid.control.export.controller import ExportedController, name_like
from mpcc_hybrid.control.export.rendering import render
from mpcc_hybrid.control.problem.options import INFINITE
from mpcc_hybrid.signals.writing import write_atomically

_PLATFORMS = {"linux": ("linux", ".so"), "darwin": ("darwin", ".dylib"), "win32": ("win", ".dll")}
_REFERENCES, _DERIVATIVES = ["const unsigned *references", "size_t count"], ["const int *orders"]
_IDLE = [
    ("SetDebugLogging", "OK", ["int on", "size_t count", "const char *const *categories"]),
    *((function, "OK", []) for function in ("EnterInitializationMode", "Terminate")),
    ("GetString", "count ? REFUSED : OK", [*_REFERENCES, "const char **values"]),
    ("SetString", "count ? REFUSED : OK", [*_REFERENCES, "const char *const *values"]),
    *(
        (f"Get{kind}Status", "DISCARD", ["int kind", "void *value"])
        for kind in ("", "Real", "Integer", "Boolean", "String")
    ),
    ("CancelStep", "", []),
    ("SerializedFMUstateSize", "", ["void *saved", "size_t *size"]),
    ("SerializeFMUstate", "", ["void *saved", "char *bytes", "size_t size"]),
    ("DeSerializeFMUstate", "", ["const char *bytes", "size_t size", "void **saved"]),
    ("SetRealInputDerivatives", "", [*_REFERENCES, *_DERIVATIVES, "const double *values"]),
    ("GetRealOutputDerivatives", "", [*_REFERENCES, *_DERIVATIVES, "double *values"]),
    (
        "GetDirectionalDerivative",
        "",
        [*_REFERENCES, "const unsigned *knowns", "size_t known_count", "const double *seed", "double *values"],
    ),
]
"""(function, its answer or nothing for a refusal, its parameters after the first)."""


@dataclass
class _Variable:
    label: str
    start: float
    unit: str = ""
    type: str = "Real"

    @property
    def letter(self) -> str:
        return self.type[0]


@dataclass
class _Group:
    """Variables that lie one after the other, from the value reference `first` on."""

    name: str
    causality: str
    about: str
    variables: list[_Variable] = field(default_factory=list)
    setting: bool = False
    first: int = 0


def write_unit(mpc: Any, path: str | os.PathLike[str], preview: bool) -> Path:
    """The unit is named after the file, as far as C allows."""
    path = Path(path)
    if path.suffix.lower() != ".fmu":
        raise ValueError(f"The name of the file, '{path}', must end in .fmu.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {str(path)!r}: its folder does not exist.")
    write_atomically(path, _archive(ExportedController(mpc, name_like(path.stem)), preview))
    return path


def _archive(controller: ExportedController, preview: bool) -> bytes:
    name, groups = controller.name, _groups(controller, preview)
    sources = dict(controller.files)
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, repr((sources, groups)))}}}"
    variables = [variable for group in groups for variable in group.variables]
    facts = {"groups": groups, "variables": variables, "guid": guid, "dt": controller.model.dt, "idle": _IDLE}
    sources[f"{name}_fmu.c"] = render("fmu.c", name, **facts)
    files: dict[str, Any] = {"modelDescription.xml": _description(controller, groups, guid)}
    files |= {f"sources/{key}": text for key, text in sources.items()} | _binary(name, sources)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o644 << 16
            packed.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _groups(controller: ExportedController, preview: bool) -> list[_Group]:
    model, dynamics = controller.model, controller.ocp.dynamics
    means = dict(zip(model.input_names, model.inputs.mean, strict=True))
    known = controller.u_prev is not None

    def signals(names: Any, starts: Any, steps: Any = ("",)) -> list[_Variable]:
        pairs = list(zip(names, starts, strict=True))
        return [_Variable(f"{t}{name}", start, model.units.get(name, "")) for t in steps for name, start in pairs]

    def ahead(first: int) -> list[str]:
        return [f"{first + t}," for t in range(controller.ocp.horizon)] if preview else [""]

    inputs = dynamics.input_names, controller.u_prev if known else dynamics.u_mean
    outputs = model.output_names, model.outputs.mean
    disturbances = dynamics.disturbance_names, [means[name] for name in dynamics.disturbance_names]
    statuses = ", ".join(f"{code} {status}" for code, status in enumerate(controller.statuses))
    groups = [
        _Group("y", "input", "The measurement", signals(*outputs)),
        _Group("reference", "input", "The set-point", signals(*outputs, ahead(1))),
        _Group("disturbance", "input", "The measured disturbance", signals(*disturbances, ahead(0))),
        _Group("applied", "input", "The input that was really applied since the last sample", signals(*inputs)),
        _Group("use_applied", "input", "Whether `applied` counts", [_Variable("", False, type="Boolean")]),
        _Group("u", "output", "The input to apply", signals(*inputs)),
        _Group("status", "output", statuses, [_Variable("", 0, type="Integer")]),
        _Group("u_prev", "parameter", "The input before the first sample", signals(*inputs)),
        _Group("use_u_prev", "parameter", "Whether `u_prev` is known", [_Variable("", known, type="Boolean")]),
    ]
    if (statement := controller.ocp.statement).priced and not statement.needs_reference:
        about = "Whether `reference` counts. If not, the cost has only the prices and the weights that were given."
        groups.append(_Group("use_reference", "input", about, [_Variable("", False, type="Boolean")]))
    limit = _Variable("", controller.max_iterations, type="Integer")
    groups.append(_Group("max_iterations", "parameter", "The most that a step may take", [limit], True))
    for each in controller.settings:
        starts = np.clip(each.values, -INFINITE, INFINITE) if each.unlimited else each.values
        variables = [_Variable(*pair) for pair in zip(each.labels, starts, strict=True)]
        if each.scheduled and not preview:
            variables = [_Variable(one.label.partition(",")[2], one.start) for one in variables[: each.row]]
        causality = "input" if each.scheduled else "parameter"
        groups.append(_Group(each.name, causality, "1e20 is no limit" * each.unlimited, variables, True))
    for before, group in zip(groups, groups[1:], strict=False):  # noqa: RUF007
        group.first = before.first + len(before.variables)
    return groups


def _description(controller: ExportedController, groups: list[_Group], guid: str) -> bytes:
    def add(parent: Any, tag: str, **attributes: Any) -> Any:
        return ElementTree.SubElement(parent, tag, {key: _text(value) for key, value in attributes.items() if value})

    name, tool = controller.name, f"mpcc_hybrid {mpcc_hybrid.__version__}"
    root = ElementTree.Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid, generationTool=tool)
    abilities = ("canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate", "canNotUseMemoryManagementFunctions")
    sources = add(add(root, "CoSimulation", modelIdentifier=name, **dict.fromkeys(abilities, "true")), "SourceFiles")
    for file in (f"{name}.c", f"{name}_fmu.c"):
        add(sources, "File", name=file)
    if units := sorted({_text(variable.unit) for group in groups for variable in group.variables} - {""}):
        definitions = add(root, "UnitDefinitions")
        for unit in units:
            add(definitions, "Unit", name=unit)
    add(add(root, "LogCategories"), "Category", name="logStatusError")
    add(root, "DefaultExperiment", startTime="0", stepSize=repr(float(controller.model.dt)))
    listed, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    results = add(structure, "Outputs"), add(structure, "InitialUnknowns")
    taken: set[str] = set()
    for group in groups:
        is_output = group.causality == "output"
        variability = "tunable" if group.setting else "fixed" if group.causality == "parameter" else "discrete"
        for reference, variable in enumerate(group.variables, group.first):
            label = _text(f"{group.name}[{variable.label}]" if variable.label else group.name)
            while label in taken:
                label += "_"
            taken.add(label)
            smooth = group.causality == "input" and variable.type == "Real"
            kind = {"causality": group.causality, "variability": "continuous" if smooth else variability}
            own = add(
                listed, "ScalarVariable", name=label, valueReference=str(reference), description=group.about, **kind
            )
            start = {"Real": float, "Integer": int, "Boolean": bool}[variable.type](variable.start)
            written = repr(start).lower().replace("inf", "INF")
            add(own, variable.type, unit=variable.unit, start="" if is_output else written)
            if is_output:  # It changes only in a step, so it depends on no input at the same instant.
                add(results[0], "Unknown", index=reference + 1).set("dependencies", "")
                add(results[1], "Unknown", index=reference + 1)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _text(value: Any) -> str:
    """With an escape for each character that XML or a variable's name cannot hold."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], str(value))


def _binary(name: str, sources: dict[str, str]) -> dict[str, bytes]:
    """The shared library for this platform by its path in the archive, or nothing if there is no compiler."""
    chosen = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    compiler = chosen or [found for each in ("cc", "gcc", "clang") if (found := shutil.which(each))][:1]
    if not compiler or sys.platform not in _PLATFORMS:
        warnings.warn("No C compiler was found, so the FMU has only its sources. CC may name one.", stacklevel=5)
        return {}
    system, suffix = _PLATFORMS[sys.platform]
    with tempfile.TemporaryDirectory() as folder:
        for file, text in sources.items():
            Path(folder, file).write_text(text, encoding="ascii")
        options = ["-std=c99", "-O2", "-shared", "-fPIC", f"{name}.c", f"{name}_fmu.c", "-o", name + suffix, "-lm"]
        done = subprocess.run([*compiler, *options], cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise OSError(f"{compiler[0]} could not compile the FMU: {done.stderr.strip()[:500]}")
        bits = 64 if sys.maxsize > 2**32 else 32
        return {f"binaries/{system}{bits}/{name}{suffix}": Path(folder, name + suffix).read_bytes()}
