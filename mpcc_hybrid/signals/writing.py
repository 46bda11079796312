"""Safe output: atomic writes, and users' text made harmless for a terminal or a spreadsheet."""

import os
import secrets
from pathlib import Path
from typing import Any


def write_atomically(path: str | os.PathLike[str], text: str | bytes) -> None:
    """Write bytes, or text as UTF-8. If that fails, a file that was there stays as it was."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)!r}: its folder does not exist.")
    # Beside the target: on Windows a file keeps the owner-only permissions of a temporary folder.
    draft = target.with_name(f".writing-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(text.encode() if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def printable(text: object) -> str:
    """Text with each control character spelled out, so that it can neither break a file nor steer a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in str(text))


def as_csv(frame: Any) -> str:
    """A frame and its index, with an apostrophe before each heading that a spreadsheet would take for a formula."""
    names = [printable(name) for name in frame.columns]
    heads = ["'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in names]
    # Quotes keep a heading in one cell for a spreadsheet that splits at semicolons too.
    line = ",".join('"' + head.replace('"', '""') + '"' for head in [*frame.index.names, *heads])
    rounded = frame.rename(index=lambda time: float(f"{time:.12g}"), level="time")
    return line + "\n" + rounded.to_csv(header=False, lineterminator="\n")
