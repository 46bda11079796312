"""Parameters inside a condition, such as a relay's band. The loss has no slope in them, so they are found by scans."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.file import FAMILIES
from mpcc_hybrid.models.wrappers.predictor import Predictor
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jumps import conditions, has_conditions
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer

_DISTANCES = np.geomspace(5e-4, 4, 28)  # in a parameter's size
_STEPS = np.union1d(np.append(-_DISTANCES, _DISTANCES), np.linspace(-1, 1, 21))
_ROUNDS = 3


@lru_cache(maxsize=512)
def thresholds_of(equations: Equations) -> list[int]:
    """The positions in theta of the parameters that a condition reads."""
    if isinstance(equations.family, Predictor):
        return thresholds_of(equations.family.inner)
    family = equations.family
    if family.linear or (family.black_box and family.name in FAMILIES) or not has_conditions(equations.graph):
        return []
    return sorted(set(conditions(equations.graph).jac_sparsity(0, 2).get_col()))


def scanned_in(objective: Objective) -> list[int]:
    """The positions of those in z, as far as they are free."""
    bounds = objective.regulariser
    inside = np.isin(objective.variables.moved, thresholds_of(objective.equations))
    return np.flatnonzero(inside & (bounds.lower < bounds.upper)).tolist()


@dataclass(frozen=True)
class WithScans(Trainer):
    """A scan of each such parameter in turn, and then the trainer, until a scan finds nothing."""

    trainer: Trainer

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        outcome = Outcome(z, [], memory)
        values: list[float] = []
        for turn in range(_ROUNDS):
            z = outcome.z
            for k in scanned_in(objective):
                z = _scanned(objective, z, k)
            if turn and z is outcome.z:
                return outcome._replace(values=values)
            outcome = self.trainer.run(objective, z, iterations, outcome.memory)
            values += outcome.values or [objective.value(outcome.z)]
        return outcome._replace(values=values, converged=False)


def _along(objective: Objective, z: Array, k: int, step: float) -> Array:
    moved = z.copy()
    moved[k] += step
    return objective.feasible(moved)


def _scanned(objective: Objective, z: Array, k: int) -> Array:
    """The best point along entry k. The loss is a staircase, so that is the middle of its lowest stair."""
    value = objective.value(z)
    points = [_along(objective, z, k, step) for step in _STEPS]
    values = np.array([objective.value(point, 1.001 * value) for point in points])
    if not values.min() < value - 1e-9 * abs(value):
        return z
    lowest = np.flatnonzero(values == values.min())
    middle = _along(objective, points[lowest[0]], k, (points[lowest[-1]][k] - points[lowest[0]][k]) / 2)
    return middle if objective.value(middle) <= values.min() else points[lowest[0]]


def information(objective: Objective, z: Array, samples: float) -> Array:
    """1 / variance of each such entry of t, and 0 for the others. The loss must be in units of the noise's variance.

    By the likelihood ratio, two standard errors are as far as the summed loss stays within 4 of what it is at z.
    """
    found, limit = np.zeros(objective.count), objective.loss(z) + 4 / samples
    for k in scanned_in(objective):
        points = (_along(objective, z, k, step) for step in _STEPS)
        fitting = [abs(point[k] - z[k]) for point in points if objective.loss(point, limit) <= limit]
        found[k] = (2 / max([_DISTANCES[0], *fitting])) ** 2
    return found
