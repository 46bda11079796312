"""What every solver object has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.signals.arrays import as_positive


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """The settings of a solver.

    Attributes:
        time_limit: Seconds for one solve, without reading the model. None is no limit.
        verbose: True prints a line for each outer step, or a global solver's log. 2 adds the NLP solver's log.
        options: The back end's own options, by its names for them.
    """

    time_limit: float | None = None
    verbose: bool | int = False
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.time_limit is not None:
            as_positive(self.time_limit, "time_limit")
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in self.options.items()}
        object.__setattr__(self, "options", plain)

    @property
    @abstractmethod
    def name(self) -> str:
        """The back end that runs."""

    @abstractmethod
    def bind(self, functions: Functions) -> Session:
        """Refuse a problem that this solver cannot take, or get ready for any number of solves of it."""
