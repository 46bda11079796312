"""ADMM around a smooth trainer, for penalties with kinks."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt, Newton
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer, sparsified

_FIRST_THRESHOLD = 0.1  # of the proximal step, where rho is not given
_GROWTH = 30.0  # of that rho over a full training
_POLISH = 10


class _Memory(NamedTuple):
    t: Array
    copy: Array
    dual: Array
    rho: float
    inner: Any


@dataclass(frozen=True)
class ADMM(Trainer):
    """Splits the parameters t from a copy v that carries the L1 and group penalties, and repeats:

        t <- one step of `inner` on  V(t) + rho |t - v + w|^2 / 2,   v <- prox(t + w),   w <- w + t - v

    Around `GaussNewton` this is NAILS, and around `LevenbergMarquardt` NAILM. It returns v, which has exact zeros,
    after a few steps of `inner` on the parameters that are not zero.

    Attributes:
        inner: `GaussNewton()` or `LevenbergMarquardt()`.
        rho: By default it follows the penalty's weight, and grows so that t and v meet.
    """

    iterations: int = field(default=250, kw_only=True)
    inner: Newton = field(default_factory=LevenbergMarquardt)
    rho: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, Newton):
            raise TypeError(f"ADMM goes around GaussNewton() or LevenbergMarquardt(), not {self.inner!r}.")
        if self.rho is not None:
            as_positive(self.rho, "rho")

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        regulariser, count, values = objective.regulariser, objective.count, []
        if not regulariser.sparse.any():
            return self.inner.run(objective, z, iterations, memory)
        first_rho = max([regulariser.l1.max(), *(weight for weight, _ in regulariser.groups)]) / _FIRST_THRESHOLD
        t, copy, dual, rho, inner = memory or _Memory(
            z[:count], z[:count], np.zeros(count), self.rho or first_rho, None
        )
        if np.isfinite(objective.loss(resumed := np.append(t, z[count:]))):
            z = resumed
        growth = 1.0 if self.rho else _GROWTH ** (1 / self.iterations)
        for _ in range(iterations):
            pulled = regulariser.smooth_part().pulled(np.where(regulariser.sparse, rho / 2, 0.0), copy - dual)
            z, _, inner, _ = self.inner.run(objective.under(pulled), z, 1, inner)
            copy = regulariser.shrunk(z[:count] + dual, 1 / rho)
            dual, rho = (dual + z[:count] - copy) / growth, rho * growth
            values.append(objective.value(z))
        sparse = objective.feasible(np.append(copy, z[count:]))
        polished = self.inner.run(objective, sparse if objective.loss(sparse) < 1e6 else z, _POLISH, inner).z
        return Outcome(sparsified(objective, polished), values, _Memory(z[:count], copy, dual, rho, inner))
