"""Copies, pickles and threads."""

from copy import deepcopy
from threading import RLock
from typing import Any, ClassVar, Self


class Independent:
    """Any copy is a deep one. It gets a `lock` of its own, and None for the attributes named in `_remade`.

    Those hold addresses, or views of each other's memory, which would go on pointing into the original.
    """

    _remade: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self.lock = RLock()

    def __copy__(self) -> Self:
        return deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("lock", *self._remade))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=RLock())
