"""What every solver object has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.signals.arrays import as_positive


class PyomoSolver(Protocol):
    """A solver object of Pyomo, such as `pyomo.environ.SolverFactory("gurobi")`."""

    def available(self, *arguments: Any, **settings: Any) -> Any: ...

    def solve(self, *arguments: Any, **settings: Any) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """The base of `Ipopt`, `Newton`, `Highs`, `Scip`, `NLP` and `External`, with the settings that they share.

    A solver object holds only settings, and cannot be changed. Pass it to `solve`, `prepare`, `compare` or an OCP.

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
        if not isinstance(self.options, Mapping):
            raise ValueError(f"options must be a dictionary of the back end's options, not {self.options!r}.")
        if not isinstance(self.verbose, int | np.integer | np.bool_):
            raise ValueError(f"verbose must be False, True or 2, not {self.verbose!r}.")
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in self.options.items()}
        object.__setattr__(self, "options", plain)

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the back end, as in `Result.solver`."""

    @abstractmethod
    def bind(self, functions: Functions) -> Session:
        """For a subclass to define: refuse a problem that it cannot take, or set up for any number of solves of it."""
