"""`load`. Reading a model imports nothing that only a controller needs."""

import os
from typing import Any

from mpcc_hybrid.models import loading
from mpcc_hybrid.models.file import CONTROLLER_FORMAT, FORMAT


def load(path: str | os.PathLike[str]) -> Any:
    """Read the model that `model.save` wrote, or the controller that `mpc.save` wrote. Nothing in the file is run."""
    return loading.read_file(path, {FORMAT: loading.from_document, CONTROLLER_FORMAT: _controller})


def _controller(document: dict[str, Any]) -> Any:
    from mpcc_hybrid.control.restoring import from_document

    return from_document(document)
