"""The sum of all penalties, in the few forms that trainers know how to handle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array

_PROX_SWEEPS = 20


class Smooth(Protocol):
    """A smooth function of t."""

    def value(self, t: Array) -> float: ...

    def gradient(self, t: Array) -> Array: ...

    def curvature(self, t: Array) -> Array:
        """A positive semidefinite stand-in for the Hessian."""


@dataclass(frozen=True, eq=False)
class Regulariser:
    """r(t) = sum(ridge (t - centre)^2) + custom(t) + sum(l1 |t|) + sum of weight |t[group]|, within bounds.

    Attributes:
        groups: (weight, indices) of each group. Groups may overlap.
        custom: Any other smooth terms.
        state_ridge: The weight of the squared hidden initial states.
    """

    ridge: Array
    centre: Array
    l1: Array
    lower: Array
    upper: Array
    groups: tuple[tuple[float, Indices], ...] = ()
    custom: tuple[Smooth, ...] = ()
    state_ridge: float = 0.0

    @classmethod
    def none(cls, count: int) -> Regulariser:
        """No penalty on `count` variables."""
        return cls(np.zeros(count), np.zeros(count), np.zeros(count), np.full(count, -np.inf), np.full(count, np.inf))

    @cached_property
    def sparse(self) -> NDArray[np.bool_]:
        """Which variables have a kink at zero."""
        sparse = self.l1 > 0
        for _, group in self.groups:
            sparse[group] = True
        return sparse

    def smooth_part(self) -> Regulariser:
        """Without the L1 and group terms."""
        return replace(self, l1=np.zeros_like(self.l1), groups=())

    def pulled(self, weight: Array, target: Array) -> Regulariser:
        """With sum(weight (t - target)^2) added, up to a constant."""
        ridge = self.ridge + weight
        centre = (self.ridge * self.centre + weight * target) / np.where(ridge > 0, ridge, 1.0)
        return replace(self, ridge=ridge, centre=centre)

    def smooth_value(self, t: Array) -> float:
        return float(self.ridge @ (t - self.centre) ** 2) + sum(term.value(t) for term in self.custom)

    def smooth_gradient(self, t: Array) -> Array:
        return 2 * self.ridge * (t - self.centre) + sum(term.gradient(t) for term in self.custom)

    def sparse_value(self, t: Array) -> float:
        return float(self.l1 @ np.abs(t) + sum(weight * np.linalg.norm(t[group]) for weight, group in self.groups))

    def sparse_weights(self, t: Array) -> Array:
        """The w for which w t is the gradient of the L1 and group terms, and w t^2 / 2 touches them from above.

        A term that is zero adds nothing.
        """
        weights = self.l1 / np.where(t == 0, np.inf, np.maximum(np.abs(t), 1e-100))
        for weight, group in self.groups:
            weights[group] += weight / (np.linalg.norm(t[group]) or np.inf)
        return weights

    def snapped(self, t: Array, threshold: float) -> Array:
        """With zeros for the L1 terms and the groups that are smaller than the threshold."""
        snapped = np.where((self.l1 > 0) & (np.abs(t) < threshold), 0.0, t)
        for _, group in self.groups:
            if np.linalg.norm(t[group]) < threshold:
                snapped[group] = 0.0
        return snapped

    def shrunk(self, t: Array, step: float) -> Array:
        """The proximal point: argmin over v of (L1 and group terms of v) + |v - t|^2 / (2 step), within the bounds."""
        v = np.sign(t) * np.maximum(np.abs(t) - step * self.l1, 0.0)
        # Where groups overlap, ascend on the dual one group at a time: each takes what it can from what is left.
        taken = [np.zeros(len(group)) for _, group in self.groups]
        emptied = np.zeros(len(t), dtype=bool)
        for _ in range(_PROX_SWEEPS if self.groups else 0):
            emptied[:], before = False, v.copy()
            for i, (weight, group) in enumerate(self.groups):
                whole = v[group] + taken[i]
                size = np.linalg.norm(whole)
                taken[i] = whole if size <= step * weight else whole * (step * weight / size)
                v[group] = whole - taken[i]
                emptied[group] |= size <= step * weight
            if np.abs(v - before).max() < 1e-9:
                break
        return np.clip(np.where(emptied, 0.0, v), self.lower, self.upper)


class SmoothGraph:
    """A smooth term from its graph t -> value."""

    def __init__(self, t: ca.SX, value: ca.SX) -> None:
        self._t, self._expression = t, value
        self._value = ca.Function("value", [t], [value])
        self._gradient = ca.Function("gradient", [t], [ca.gradient(value, t)])

    def value(self, t: Array) -> float:
        return float(self._value(t))

    def gradient(self, t: Array) -> Array:
        return self._gradient(t).full()[:, 0]

    def curvature(self, t: Array) -> Array:
        """The nearest positive semidefinite matrix to the Hessian."""
        hessian = np.nan_to_num(self._hessian(t).full(), posinf=0.0, neginf=0.0)
        part = np.ix_(*2 * [np.flatnonzero(hessian.any(axis=0))])
        values, vectors = np.linalg.eigh(hessian[part])
        hessian[part] = (vectors * np.maximum(values, 0)) @ vectors.T
        return hessian

    @cached_property
    def _hessian(self) -> ca.Function:
        return ca.Function("hessian", [self._t], [ca.hessian(self._expression, self._t)[0]])
