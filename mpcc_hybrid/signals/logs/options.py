"""The keyword arguments of `read`, checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from mpcc_hybrid.signals.arrays import as_count, as_positive


@dataclass(frozen=True)
class Options:
    """How to read a log. `read` describes each field."""

    time: str | int | Sequence[str | int] | None = None
    dt: float | str | None = None
    time_format: str | None = None
    max_gap: int = 10
    sheet: str | int | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dt, str | None):
            as_positive(self.dt, "The sample time dt")
        as_count(self.max_gap, "max_gap", 0)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"delimiter must be one character, not {self.delimiter!r}.")
        try:
            "".encode(self.encoding or "utf_8")
        except LookupError:
            raise ValueError(f"There is no text encoding {self.encoding!r}.") from None
