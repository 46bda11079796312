"""Bounds on the values of a graph, by interval arithmetic and affine arithmetic together.

Intervals alone forget that two values move together, and so grow at each sample of an oscillating model.
"""

from __future__ import annotations

import math
from itertools import count
from typing import NamedTuple

from mpcc_hybrid.symbolic.jumps import evaluated

_RISING = ("exp", "expm1", "erf", "atan", "sinh", "tanh", "asinh", "floor", "ceil")
_RISING_FROM = {"sqrt": 0.0, "log": 0.0, "log1p": -1.0, "acosh": 1.0}
_WITHIN = {"sin": 1.0, "cos": 1.0, "asin": math.pi / 2, "acos": math.pi, "atan2": math.pi}
_SYMBOLS = count(1)


class Range(NamedTuple):
    """A value within [low, high]. It also equals terms[0] plus each other term times an unknown within [-1, 1]."""

    low: float
    high: float
    terms: dict[int, float] | None

    @classmethod
    def of(cls, low: float, high: float) -> Range:
        """A value that is independent of all others."""
        if not math.isfinite(high - low):
            return cls(low if low < math.inf else -math.inf, high if high > -math.inf else math.inf, None)
        return cls(low, high, {0: low} if low == high else {0: (low + high) / 2, next(_SYMBOLS): (high - low) / 2})

    def times(self, factor: float) -> Range:
        if factor == 0:
            return Range.of(0.0, 0.0)
        low, high = sorted((factor * self.low, factor * self.high))
        return Range(low, high, self.terms and {key: factor * term for key, term in self.terms.items()})

    def plus(self, other: Range, sign: float = 1.0) -> Range:
        other = other.times(sign)
        low, high = self.low + other.low, self.high + other.high
        if low == high or not (self.terms and other.terms):
            return Range.of(low, high)
        terms = self.terms | {key: self.terms.get(key, 0.0) + term for key, term in other.terms.items()}
        radius = sum(abs(term) for key, term in terms.items() if key) + 1e-14 * max(abs(low), abs(high))
        return Range(max(low, terms[0] - radius), min(high, terms[0] + radius), terms)


def range_of(op: str, a: Range, *others: Range) -> Range:
    """The range of an operation's result, on a tape that went through `with_choices`."""
    b = others[0] if others else a
    if op == "below":
        return Range.of(float(a.high < 0), float(a.low < 0))
    if op == "where":
        c = others[1]
        return b if a.low else c if not a.high else Range.of(min(b.low, c.low), max(b.high, c.high))
    if a.low == a.high and b.low == b.high:
        return Range.of(*[evaluated(op, *(each.low for each in (a, *others)))] * 2)
    if op in ("add", "sub"):
        return a.plus(b, 1.0 if op == "add" else -1.0)
    if op in ("neg", "twice"):
        return a.times(-1.0 if op == "neg" else 2.0)
    if op in ("div", "inv"):
        inverse = Range.of(1 / b.high, 1 / b.low) if b.low > 0 or b.high < 0 else Range.of(-math.inf, math.inf)
        return inverse if op == "inv" else range_of("mul", a, inverse)
    if op == "mul":
        if a.low == a.high or b.low == b.high:
            return b.times(a.low) if a.low == a.high else a.times(b.low)
        corners = [p * q if p and q else 0.0 for p in a[:2] for q in b[:2]]
        return Range.of(min(corners), max(corners))
    if op in ("fmax", "fmin"):
        extreme = max if op == "fmax" else min
        return Range.of(extreme(a.low, b.low), extreme(a.high, b.high))
    return _of_function(op, a, b)


def _of_function(op: str, a: Range, b: Range) -> Range:
    size = max(a.low, -a.high, 0.0), max(-a.low, a.high)
    if op in ("fabs", "sq", "cosh"):
        return Range.of(*(evaluated(op, end) for end in size))
    if op in _RISING or op in _RISING_FROM:
        return Range.of(*(evaluated(op, max(end, _RISING_FROM.get(op, -math.inf))) for end in a[:2]))
    if op in ("pow", "constpow") and (a.low > 0 or b.low == b.high > 0):
        bases = (*a[:2], size[0]) if a.low > 0 or b.low % 1 == 0 else (max(a.low, 0.0), max(a.high, 0.0))
        corners = [evaluated("pow", base, exponent) for base in bases for exponent in b[:2]]
        return Range.of(min(corners), max(corners))
    return Range.of(-_WITHIN.get(op, math.inf), _WITHIN.get(op, math.inf))
