"""What every trainer is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.training.objective import Objective


class Outcome(NamedTuple):
    """Where some iterations ended.

    Attributes:
        z: The point. It is feasible, and the model does not diverge there.
        values: The objective after each iteration.
        memory: What the trainer needs to go on from here.
        converged: Whether more iterations would change nothing.
    """

    z: Array
    values: list[float]
    memory: Any = None
    converged: bool = False


@dataclass(frozen=True)
class Trainer(ABC):
    """A method and its settings.

    Attributes:
        iterations: How many a start gets if it stays in the race to the end, at `effort=1`.
    """

    iterations: int

    def __post_init__(self) -> None:
        as_count(self.iterations, "iterations")

    @abstractmethod
    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        """Iterate from a feasible z at which the objective is finite."""
