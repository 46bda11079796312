"""Ways to turn the pairs 0 <= G _|_ H >= 0 into a sequence of smooth problems, each with a parameter t."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import ceil, log
from typing import ClassVar

import casadi as ca
import numpy as np

from mpcc_hybrid.signals.arrays import as_positive


class Reformulation(ABC):
    """A smooth stand-in for G H = 0 with a parameter t: the base of `Scholtes`, `Penalty` and the others.

    Give one as the `method` of `Ipopt` or `transform`. For your own, define `schedule` and `terms`. G, H and t refer to
    the scaled problem.

    Attributes:
        lower: The lower bound of the added rows. Their upper bound is 0.
        keeps_signs: Whether G >= 0 and H >= 0 stay as constraints.
        single: The t for a model that is solved only once.
        objective_weight: The factor on the scaled objective.
    """

    lower: ClassVar[float] = -np.inf
    keeps_signs: ClassVar[bool] = True
    single: ClassVar[float] = 1e-8
    objective_weight: ClassVar[float] = 1.0

    @property
    def name(self) -> str:
        """What `result.method` and the log call it."""
        return next((name for name, kind in BY_NAME.items() if type(self) is kind), type(self).__name__.strip("_"))

    @abstractmethod
    def schedule(self) -> list[float]:
        """The values of t, in order."""

    @staticmethod
    @abstractmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        """From the CasADi columns G and H: the term that is added to the objective, and the column of added rows."""


@dataclass(frozen=True)
class _Homotopy(Reformulation):
    first: float
    last: float
    factor: float = 10.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("first", "last", "factor", "weight"):
                as_positive(value, name)
        if self.factor <= 1:
            raise ValueError(f"factor must be above 1, not {self.factor!r}.")

    def schedule(self) -> list[float]:
        steps = ceil(abs(log(self.last / self.first, self.factor)) - 1e-9)
        return np.geomspace(self.first, self.last, steps + 1).tolist()


@dataclass(frozen=True)
class Scholtes(_Homotopy):
    """Scholtes's relaxation G H <= t, with one NLP solve for each t.

    t falls from `first` to `last`, by at most `factor` a step.
    """

    first: float = 1.0
    last: float = 1e-14

    @staticmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        return ca.SX(0), G * H - t


@dataclass(frozen=True)
class Product(Reformulation):
    """G H <= 0, in one NLP solve. It is cheap, but that NLP violates the usual constraint qualifications."""

    single: ClassVar[float] = 0.0
    terms = staticmethod(Scholtes.terms)

    def schedule(self) -> list[float]:
        return [0.0]


@dataclass(frozen=True)
class Penalty(_Homotopy):
    """The penalty t G'H, added to 0.03 times the scaled objective, with one NLP solve for each t.

    t rises from `first` to `last`, by at most `factor` a step.
    """

    first: float = 1.0
    last: float = 1e8
    single: ClassVar[float] = 10.0
    # The multipliers of G H are then about 1, so t = 1 is near where the penalty turns exact.
    objective_weight: ClassVar[float] = 0.03

    @staticmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        return t * ca.dot(G, H), ca.SX(0, 1)


@dataclass(frozen=True)
class FischerBurmeister(_Homotopy):
    """The smoothed equation G + H = sqrt(G^2 + H^2 + 2 t), which means G H = t with both sides positive.

    t falls from `first` to `last`, by at most `factor` a step, with one NLP solve for each.
    """

    first: float = 1.0
    last: float = 1e-14
    lower: ClassVar[float] = 0.0
    keeps_signs: ClassVar[bool] = False

    @staticmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        return ca.SX(0), G + H - ca.sqrt(G**2 + H**2 + 2 * t)


@dataclass(frozen=True)
class Path(Scholtes):
    """The relaxation G H <= t, within a single run of the package's own interior-point method.

    t falls from `first` to `last` in proportion to the barrier parameter, so `factor` is not used. `weight` multiplies
    the objective: a small one finds a feasible point more reliably, but a good one less often.
    """

    first: float = 10.0
    last: float = 1e-9
    weight: float = 1.0


@dataclass(frozen=True)
class PenaltyPath(Penalty):
    """The penalty t G'H, within a single run of the package's own interior-point method.

    t starts at `first`. It is multiplied by `factor`, up to `last`, whenever a barrier problem ends too far from
    complementarity. `weight` multiplies the objective.
    """

    weight: float = 0.03


BY_NAME = {
    "path": Path,
    "penalty-path": PenaltyPath,
    "scholtes": Scholtes,
    "penalty": Penalty,
    "fischer-burmeister": FischerBurmeister,
    "product": Product,
}
