"""A smooth nonlinear program with exact sparse derivatives, as every NLP back end takes it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import casadi as ca

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.functions import jacobian_of
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array


@dataclass(frozen=True, eq=False)
class Nlp:
    """minimise f(x, p) within bounds on x and on g(x, p)."""

    x: ca.SX
    p: ca.SX
    f: ca.SX
    g: ca.SX
    jacobian: ca.SX

    @cached_property
    def gradient(self) -> ca.SX:
        return ca.densify(ca.gradient(self.f, self.x))

    @cached_property
    def hessian(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """sigma, lambda, and the upper triangle of the Hessian of sigma f + lambda' g."""
        sigma, multipliers = ca.SX.sym("sigma"), ca.SX.sym("lambda", self.g.numel())
        gradient = ca.densify(ca.gradient(sigma * self.f + ca.dot(multipliers, self.g), self.x))
        return sigma, multipliers, ca.triu(jacobian_of(gradient, self.x))


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point of an NLP. With multipliers, grad f + J' lam_g + lam_x = 0 at a solution, and a start is warm."""

    x: Array
    lam_x: Array | None = None
    lam_g: Array | None = None


@dataclass(frozen=True, eq=False)
class NlpResult:
    """Where a back end stopped, with its own message."""

    iterate: Iterate
    status: Status
    iterations: int = 0
    message: str = ""


Bounds = tuple[Array, Array, Array, Array]
"""Lower and upper on x, then on g."""


class Backend(Protocol):
    """A solver bound to one Nlp."""

    def solve(self, start: Iterate, p: Array, bounds: Bounds, budget: Budget, *, final: bool) -> NlpResult:
        """Solve from `start`: roughly, or if `final` to full accuracy from a point that is close already."""
