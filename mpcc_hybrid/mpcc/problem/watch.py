"""Notices a change in the structure of a Pyomo model, cheaply enough to run at every control step.

Pyomo keeps no record of changes, so this compares private attributes with a snapshot, in loops that run in C.
Lists compare by identity first, so an unchanged entry costs no Python call.
"""

from collections.abc import Callable, Sequence
from gc import get_referents
from operator import attrgetter
from typing import Any

from pyomo.common.errors import PyomoException


class Watch:
    """A snapshot of parts of a model."""

    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        self._attributes: list[_Attributes] = []
        self._slotted_attributes: list[_Attributes] = []
        self._slotted: tuple[Any, ...] = ()
        self._slots: list[Any] = []
        self._results: list[tuple[Callable[[], Any], Any]] = []

    def contents(self, container: list[Any] | dict[Any, Any]) -> None:
        """Watch what a list or a dictionary holds."""
        self._containers.append(container)
        self._copies.append(container.copy())

    def result(self, function: Callable[[], Any]) -> None:
        """Watch what a function returns."""
        self._results.append((function, function()))

    def attributes(self, objects: Sequence[Any], *names: str) -> None:
        """Watch these attributes of each object."""
        if plain := [item for item in objects if hasattr(item, "__dict__")]:
            self._attributes.append(_Attributes(plain, names))
        if slotted := [item for item in objects if not hasattr(item, "__dict__")]:
            self._slotted_attributes.append(_Attributes(slotted, names))
            self._slotted += tuple(slotted)
            self._slots += get_referents(*slotted)

    def changed(self) -> bool:
        """Whether anything differs from the snapshot."""
        if _differ(self._containers, self._copies) or any(map(_Attributes.changed, self._attributes)):
            return True
        if any(function() != seen for function, seen in self._results):
            return True
        # All slots at once are cheaper to fetch than a few by name. Names are needed only after some slot changed.
        slots = get_referents(*self._slotted)
        if _differ(slots, self._slots):
            if any(map(_Attributes.changed, self._slotted_attributes)):
                return True
            self._slots = slots
        return False


class _Attributes:
    def __init__(self, objects: list[Any], names: tuple[str, ...]) -> None:
        self._objects, self._getter = objects, attrgetter(*names)
        self._seen = list(map(self._getter, objects))

    def changed(self) -> bool:
        return _differ(list(map(self._getter, self._objects)), self._seen)


def _differ(now: list[Any], before: list[Any]) -> bool:
    try:
        return now != before
    except (PyomoException, TypeError):  # Two different Pyomo objects were compared, which has no truth value.
        return True
