"""A solver that is bound to one problem, with what it keeps from one solve to the next."""

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance, Run, Scales
from mpcc_hybrid.mpcc.problem.rescaling import solve_scaled
from mpcc_hybrid.mpcc.problem.scaling import ROUNDING, linearised, scaled
from mpcc_hybrid.signals.arrays import Array

_GROWN, _SHRUNK = 10.0, 1e-2


class Session:
    """Scales each instance and has `run` solve it. Sizes that served once are kept while the data stay alike."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._kept: tuple[Scales, Array] | None = None

    def solve(self, model: Instance, x: Array, budget: Budget) -> tuple[Instance, Answer]:
        """The answer from the start x, and the scaled problem that it refers to."""
        kept, self._kept = self._kept, None
        if kept and _alike(_magnitudes(first := model.scaled(kept[0]), x), kept[1]):
            instance, answer = solve_scaled(self.run, model, first, x, budget)
        else:
            instance, answer = solve_scaled(self.run, model, first := scaled(model, x), x, budget)
            kept = first.scales, _magnitudes(first, x)
        if instance is first and answer.feasible:
            self._kept = kept
        return instance, answer


def _magnitudes(instance: Instance, x: Array) -> Array:
    """The absolute values of all the numbers that the sizes are fitted to."""
    functions, x = instance.functions, x / instance.scales.x
    at = x * (functions.degree > 2)
    start = x if functions.degree > 2 or functions.nonlinear.any() else x[:0]
    numbers = *linearised(instance, x), *instance.columns, instance.gradient(at), instance.diagonal(at), start
    return abs(np.concatenate(numbers))


def _alike(now: Array, before: Array) -> bool:
    """Whether no number has grown far above its size, or fallen far below what it was."""
    stays = (now >= _SHRUNK * np.minimum(before, 1.0)) | (now == 0) | (before < ROUNDING)
    appears = (before < ROUNDING) & (now >= ROUNDING) & (now < _SHRUNK)
    return bool((stays & ~appears & (now <= _GROWN * np.maximum(before, 1.0))).all())
