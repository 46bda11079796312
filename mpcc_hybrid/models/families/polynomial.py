"""Polynomial state-space models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

import casadi as ca

from mpcc_hybrid.models.families.state_space import StateSpace, linear_step
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.signals.arrays import Array

MAX_DEGREE = 15


@dataclass(frozen=True)
class Polynomial(StateSpace):
    """x+ = A x + B u + b + E m(x, u), y = C x + D u + d + F m(x, u), with m all monomials of degree 2 and up.

    The monomials go by degree, and then as in x1 x1, x1 x2, ..., x2 x2, .... The output reads u only with
    feedthrough. Such a model can diverge outside the range that it was trained on.

    Attributes:
        states: The order: the number of entries of x.
        degree: The highest degree in x+.
        output_degree: The highest degree in y. With 1 there is no F.
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time.
        encoder: If not 0, a network estimates the state from this many past samples. Otherwise it is fitted to them.
    """

    states: int = 2
    degree: int = 3
    output_degree: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_counts(degree=(2, MAX_DEGREE), output_degree=(1, MAX_DEGREE))

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n, shapes = self.states, self.linear_shapes(inputs, outputs, offset=True)
        shapes["E"] = (n, _count(n + inputs, self.degree))
        if self.output_degree > 1:
            shapes["F"] = (outputs, _count(n + inputs * self.feedthrough, self.output_degree))
        return shapes

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        following, y = linear_step(x, u, p)
        if "F" in p:
            y += p["F"] @ _monomials(self.seen_by_output(x, u), self.output_degree)
        return following + p["E"] @ _monomials(ca.vertcat(x, u), self.degree), y

    def larger(self) -> list[Family]:
        return [*super().larger(), replace(self, output_degree=self.degree)]

    def core_start(self, hints: Hints) -> dict[str, Array]:
        shapes = hints.equations.shapes
        small = {name: hints.rng.normal(0, 1e-7, shapes[name]) for name in "EF" if name in shapes}
        return super().core_start(hints) | small


def _count(variables: int, degree: int) -> int:
    return math.comb(variables + degree, degree) - variables - 1


def _monomials(z: ca.SX, degree: int) -> ca.SX:
    products: dict[tuple[int, ...], ca.SX] = {(i,): z[i] for i in range(z.numel())}
    for order in range(2, degree + 1):
        for factors in combinations_with_replacement(range(z.numel()), order):
            products[factors] = products[factors[:-1]] * products[factors[-1:]]
    return ca.vertcat(*list(products.values())[z.numel() :])
