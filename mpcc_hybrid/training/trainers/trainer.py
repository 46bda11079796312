"""What every trainer is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.training.objective.objective import Objective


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


def sparsified(objective: Objective, z: Array, covariance: Array | None = None) -> Array:
    """With the small parameters and groups under a sparse penalty set to zero, as far as that costs next to nothing.

    Given the parameters' covariance, the others move to make up for it, as if the zeros had been measured.
    """
    regulariser, count = objective.regulariser, objective.count
    if not regulariser.sparse.any():
        return z
    value, t = objective.value(z), z[:count]
    for threshold in (1e-2, 3e-3, 1e-3, 1e-4, 1e-6):
        snapped = regulariser.snapped(t, threshold)
        if covariance is not None and (zero := regulariser.sparse & (snapped == 0)).any():
            made_up = covariance[:, zero] @ np.linalg.lstsq(covariance[np.ix_(zero, zero)], t[zero])[0]
            snapped = np.where(zero, 0.0, t - made_up)
        trial = objective.feasible(np.append(snapped, z[count:]))
        if objective.value(trial) <= value + 1e-3 * abs(value):
            return trial
    return z
