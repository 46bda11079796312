"""The files that commands write. They are checked before any work is done."""

from __future__ import annotations

import io
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mpcc_hybrid as mh
from mpcc_hybrid.signals.writing import as_csv, write_atomically

if TYPE_CHECKING:
    import pandas as pd

_IMAGES = (".png", ".svg", ".pdf")


def check_outputs(*outputs: Path | None, plot: Path | None = None, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that cannot be written, or that is an input or another output under any spelling or link."""
    if plot and plot.suffix.lower() not in _IMAGES:
        raise ValueError(f"The name of the plot, '{plot}', must end in {', '.join(_IMAGES)}.")
    taken = [(path.expanduser(), "an input") for path in inputs if path]
    for path in filter(None, (*outputs, plot)):
        target = Path(os.path.realpath(path))
        for other, role in taken:
            if target == Path(os.path.realpath(other)) or (
                target.exists() and other.exists() and target.samefile(other)
            ):
                raise ValueError(f"Will not write '{path}': it is {role} of this command.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise ValueError(
                f"Cannot write '{path}': it is {'read-only' if target.is_file() else 'not a regular file'}."
            )
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise ValueError(f"Cannot write '{path}': {cause}.") from None
        taken.append((path, "another output"))


def load_model(path: Path, *, allow_lc: bool = False) -> Any:
    """The model in a model file or in a controller file."""
    found = mh.load(path)
    if isinstance(found, mh.LCModel) and not allow_lc:
        raise ValueError(f"{path} holds an LC model, which works only in evaluate, and in simulate with a given state.")
    return found.ocp.given_model if hasattr(found, "ocp") else found


def save_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `as_csv`."""
    write_atomically(path, as_csv(frame))


def save_plot(path: Path, plot: Callable[[], Any]) -> None:
    """Save the new figure of a `.plot` method. No window opens."""
    import matplotlib as mpl

    mpl.use("Agg")
    import matplotlib.pyplot as plt

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, image = plot()[0].figure, io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    plt.close(figure)
    write_atomically(path, image.getvalue())


def written(*paths: Path | None) -> list[str]:
    """The line that names what was written, if anything was."""
    names = [str(path) for path in paths if path]
    return [f"Wrote {', '.join(names)}."] if names else []
