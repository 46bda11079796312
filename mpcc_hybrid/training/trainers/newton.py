"""Generalised Gauss-Newton methods: sequential least squares on the linearised free run."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.symbolic.jit.algebra import next_damping
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.quadratic import Quadratic
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer

Damped = tuple[Array, float, float]
"""The new point, the objective there, and the damping for the next iteration."""

_FIRST_DAMPING = 1e-2
_LEAST_DAMPING = 1e-15
_TRIES = 20
_next_damping = next_damping.py_func  # type: ignore[attr-defined]
_ROUNDING = 1e-28  # of a mean squared error


@dataclass(frozen=True)
class Newton(Trainer):
    """The loop that both methods share. Parameters at a bound, or at the kink of a penalty, stay where they are.

    Attributes:
        tolerance: It stops after three iterations in a row that each gain less than this share of the objective.
    """

    iterations: int = 200
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        as_positive(self.tolerance, "tolerance")

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        value, slow = objective.value(z), 0
        values: list[float] = []
        damping = memory or _FIRST_DAMPING
        for _ in range(iterations):
            model = objective.quadratic(z)
            found = self.step(objective, model, _free(objective, z, model.gradient), (z, value, damping))
            if found is None:
                return Outcome(z, values, None, converged=True)
            slow = slow + 1 if value - found[1] <= self.tolerance * abs(value) + _ROUNDING else 0
            z, value, damping = found[0], found[1], max(found[2], _LEAST_DAMPING)
            values.append(value)
            if slow == 3:
                break
        return Outcome(z, values, damping, converged=slow == 3)

    @abstractmethod
    def step(self, objective: Objective, model: Quadratic, free: NDArray[np.bool_], last: Damped) -> Damped | None:
        """A point with a lower objective, or None if there is none to be found."""


@dataclass(frozen=True)
class LevenbergMarquardt(Newton):
    """Steps with the Gauss-Newton matrix plus a multiple of the identity, which follows how well the last one did.

    Attributes:
        scaled: Whether the matrix's own diagonal takes the place of the identity, as Marquardt has it. That suits
            parameters of very different effect, and not a network.
    """

    scaled: bool = False

    def step(self, objective: Objective, model: Quadratic, free: NDArray[np.bool_], last: Damped) -> Damped | None:
        z, value, damping = last
        metric = model.diagonal() if self.scaled else 1.0
        for _ in range(_TRIES):
            if (direction := model.step(damping * metric, free)) is not None:
                trial = objective.feasible(z + direction)
                reached = objective.value(trial, value)
                if reached < value:
                    gain = (value - reached) / max(-model.change(trial - z), value - reached)
                    return trial, reached, _next_damping(damping, gain)
            damping = _next_damping(damping, 0.0)
        return None


@dataclass(frozen=True)
class GaussNewton(Newton):
    """Steps along the Gauss-Newton direction, by Armijo's rule.

    A model has more parameters than the data can tell apart, so the matrix gets a small multiple of the identity.
    That grows when the steps get short.
    """

    def step(self, objective: Objective, model: Quadratic, free: NDArray[np.bool_], last: Damped) -> Damped | None:
        z, value, damping = last
        for _ in range(6):
            if (direction := model.step(damping, free)) is not None:
                for halvings in range(12):
                    trial = objective.feasible(z + direction / 2**halvings)
                    reached = objective.value(trial, value)
                    if reached < value + 1e-4 * min(float(model.gradient @ (trial - z)), 0.0):
                        return trial, reached, damping * 2.0 ** (halvings - 2)
            damping *= 1e3
        return None


def _free(objective: Objective, z: Array, gradient: Array) -> NDArray[np.bool_]:
    t, g, regulariser = z[: objective.count], gradient[: objective.count], objective.regulariser
    pressed = ((t <= regulariser.lower) & (g > 0)) | ((t >= regulariser.upper) & (g < 0))
    return ~(pressed | (regulariser.lower == regulariser.upper) | (regulariser.sparse & (t == 0)))
