"""The model file: versioned JSON that holds data only. This writes it, and `loading` reads it."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcc_hybrid.signals.writing import write_atomically

FORMAT, CONTROLLER_FORMAT = "mpcc_hybrid model", "mpcc_hybrid controller"
VERSION = 2
FAMILIES = {
    "PWA": "families.pwa",
    "Linear": "families.linear",
    "Process": "families.process",
    "RNN": "families.rnn",
    "LSTM": "families.lstm",
    "LPV": "families.lpv",
    "NARX": "families.narx",
    "Polynomial": "families.polynomial",
    "GreyBox": "greybox",
}
"""The only classes that a file can name, and their modules."""


def write(document: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the JSON atomically: a failure leaves an existing file as it was."""
    text = json.dumps(document, indent=1, allow_nan=False, default=_as_lists)
    write_atomically(path, text + "\n")


def _as_lists(array: Any) -> Any:
    """JSON has no infinity: the unknown range of a model given by hand is written as null."""
    return np.where(np.isinf(array), np.array(None), array).tolist()
