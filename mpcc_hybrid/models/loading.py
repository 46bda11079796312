"""Reading a model file of any version."""

import json
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Family, equations_of
from mpcc_hybrid.models.file import FAMILIES, VERSION
from mpcc_hybrid.models.lc.model import MATRICES, LCModel
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.noise import Noise
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.models.uncertainty import Uncertainty
from mpcc_hybrid.signals.arrays import as_finite, as_floats
from mpcc_hybrid.signals.channels import Channels

MAX_BYTES = 256 * 2**20


class NewerFileError(Exception):
    """A format version that this release does not know."""


def read_file(path: str | os.PathLike[str], readers: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Any:
    """What the reader for the file's format makes of its JSON."""
    where = repr(os.fspath(path))
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{where} is not a model file: it is larger than the limit of {MAX_BYTES >> 20} MB.")
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is damaged or is not a model file: it is not JSON ({error}).") from None
    if not isinstance(document, dict) or (kind := str(document.get("format"))) not in readers:
        raise ValueError(f"{where} is not a model file of mpcc_hybrid.")
    try:
        return readers[kind](document)
    except NewerFileError as error:
        raise ValueError(f"{where} is from a newer mpcc_hybrid: {error} Upgrade mpcc_hybrid.") from None
    except KeyError as error:
        raise ValueError(f"The {kind.split()[-1]} file {where} is damaged. It lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"The {kind.split()[-1]} file {where} is damaged. {error}") from None


def checked_version(document: dict[str, Any], newest: int) -> int:
    version: Any = document.get("version")
    if isinstance(version, int) and version > newest:
        raise NewerFileError(f"its format version is {version}, and this release reads up to {newest}.")
    if version not in range(1, newest + 1):
        raise ValueError(f"Its format version is {version!r}.")
    return int(version)


def from_document(document: dict[str, Any]) -> Any:
    """The model of a file of any version."""
    if checked_version(document, VERSION) == 1:
        document |= {"noise": None, "uncertainty": None}
    return _lc_model(document) if document["family"] == "LC" else _model(document)


def _model(document: dict[str, Any]) -> Model:
    family = _family(document["family"], document["settings"])
    if family.sampled(document["dt"]) != family:
        raise ValueError("Its equations are for another sample time than its own.")
    inputs, outputs = _channels(document["inputs"]), _channels(document["outputs"])
    equations = equations_of(family, len(inputs), len(outputs))
    statistics = None
    if document["statistics"] is not None:
        n = equations.states
        shapes = {"state_mean": (n,), "state_covariance": (n, n), "error": (len(outputs),)}
        statistics = Statistics(**{k: as_finite(document["statistics"][k], k).reshape(s) for k, s in shapes.items()})
    units = {name: str(unit) for name, unit in document["units"].items()}
    theta, ignored = equations.pack(document["parameters"]), tuple(map(str, document["ignored"]))
    noise, uncertainty = None if document["noise"] is None else Noise(**document["noise"]), None
    if (saved := document["uncertainty"]) is not None:
        root, steps = (np.reshape(saved[k], (len(saved[k]), len(theta))) for k in ("root", "steps"))
        uncertainty = Uncertainty(root, steps, np.reshape(saved["dropped"], (len(outputs), len(inputs))))
    return Model(family, theta, inputs, outputs, document["dt"], units, statistics, ignored, noise, uncertainty)


def _lc_model(document: dict[str, Any]) -> Any:
    names: dict[str, Any] = {
        "input_names": _channels(document["inputs"]),
        "output_names": _channels(document["outputs"]),
    }
    units = {name: str(unit) for name, unit in document["units"].items()}
    matrices = {name: document["parameters"][name] for name in MATRICES}
    return LCModel(**matrices, **names, dt=document["dt"], state_names=document["states"], units=units)


def _family(name: str, settings: dict[str, Any]) -> Family:
    if name not in FAMILIES:
        raise ValueError(f"Its family {name!r} is none of {', '.join(FAMILIES)}.")
    kind = getattr(import_module(f"mpcc_hybrid.models.{FAMILIES[name]}"), name)
    return kind.of_settings({key: _tuples(value) for key, value in settings.items()})


def _channels(saved: dict[str, Any]) -> Channels:
    low, high = as_floats(saved["low"], "low"), as_floats(saved["high"], "high")
    return Channels(
        tuple(map(str, saved["names"])),
        as_floats(saved["mean"], "mean"),
        as_floats(saved["scale"], "scale"),
        np.where(np.isnan(low), -np.inf, low),
        np.where(np.isnan(high), np.inf, high),
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
