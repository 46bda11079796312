"""Numba loops that are kept on disk, under a key of every source file that can have gone into them.

Numba's own key is the loop's file alone. It would then load machine code in which a loop, a constant or a layout from
another file is out of date, as after an upgrade, which leaves the cache in place.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from mpcc_hybrid\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """The decorator of a Numba loop: cached on disk, free of the GIL, and with IEEE division."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        dispatcher._cache = _Cache(function)
    return dispatcher


@cache
def _fingerprint(path: Path) -> str:
    """A hash of this file and of all that it imports from the package, directly or not."""
    sources, waiting = {}, [path]
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file], imported = _read(file)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(sources.values()))).hexdigest()[:16]


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """The file's digest, and the files that it imports. An imported name may itself be a module."""
    source = path.read_bytes()
    stems = (
        _PACKAGE.joinpath(*module.decode().split("."), name)
        for module, names in _IMPORT.findall(source)
        for name in ("", *re.findall(r"\w+", names.decode()))
    )
    return hashlib.sha256(source).digest(), [file for stem in stems if (file := stem.with_suffix(".py")).is_file()]


class _Files(CompileResultCacheImpl):
    """The key is part of the file's name. Numba unpickles an index before it checks its stamp, which may raise."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._filename_base += f"-{_fingerprint(Path(function.__code__.co_filename))}"


class _Cache(FunctionCache):
    _impl_class = _Files
