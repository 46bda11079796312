"""The uncertainty of a fitted model's parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_finite, frozen


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The covariance of the parameters theta, and a few draws from it.

    Attributes:
        root: R, such that R' R is the covariance of the parameters.
        steps: One row for each of the model's variants: its theta less the model's.
        dropped: (outputs, inputs), in the units of the equations. What the pairs that the model leaves out add to the
            standard error of each gain.
    """

    root: Array
    steps: Array
    dropped: Array

    def __post_init__(self) -> None:
        for name in ("root", "steps", "dropped"):
            object.__setattr__(self, name, frozen(as_finite(getattr(self, name), name).copy()))

    def standard_errors(self, function: Callable[[Array], Array], theta: Array) -> Array:
        """Of each entry of function(theta), by the delta method."""
        value, size = function(theta), np.abs(theta) + 1e-3 * (theta == 0)
        lengths = 1e-5 / np.maximum(np.abs(self.root / size).max(axis=1, initial=0.0), 1e-3)
        slopes = [(function(theta + h * row) - value) / h for h, row in zip(lengths, self.root, strict=True)]
        return np.sqrt(np.sum(np.square([0 * value, *slopes]), axis=0))
