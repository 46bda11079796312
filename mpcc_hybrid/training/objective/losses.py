"""What an error costs. A loss is a function of one measured and one predicted output, both standardised."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca

from mpcc_hybrid.signals.arrays import as_positive
from mpcc_hybrid.symbolic.jit.machine import Compiled
from mpcc_hybrid.symbolic.trace import trace


@dataclass(frozen=True)
class Loss(ABC):
    """Training minimises the sum of the loss over the outputs, averaged over the samples."""

    @abstractmethod
    def value(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        """The loss of one output at one sample."""

    def curvature(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        """The weight of the sample in a Gauss-Newton or Kalman step. Here it is the second derivative."""
        return ca.hessian(self.value(measured, predicted), predicted)[0]


@dataclass(frozen=True)
class Squared(Loss):
    """(predicted - measured)^2."""

    def value(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        return (predicted - measured) ** 2


@dataclass(frozen=True)
class Huber(Loss):
    """e^2 up to |e| = threshold, and linear beyond, so that outliers pull no harder than that.

    Attributes:
        threshold: In standard deviations of the output.
    """

    threshold: float = 0.1

    def __post_init__(self) -> None:
        as_positive(self.threshold, "The threshold")

    def value(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        error = predicted - measured
        clipped = ca.fmin(ca.fmax(error, -self.threshold), self.threshold)
        return clipped * (2 * error - clipped)

    def curvature(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        """That of the parabola that touches the loss from above. The loss's own is zero on its flanks."""
        return 2 * self.threshold / ca.fmax(ca.fabs(predicted - measured), self.threshold)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """-y log(epsilon + p) - (1 - y) log(1 + epsilon - p), for outputs y that are 0 or 1.

    The model then predicts the probability p of a 1: `fit` sets `binary` on a black-box family, and a grey box
    must return a probability itself.
    """

    epsilon: float = 1e-4

    def __post_init__(self) -> None:
        as_positive(self.epsilon, "epsilon")

    def value(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        ones, zeros = ca.log(self.epsilon + predicted), ca.log(1 + self.epsilon - predicted)
        return -measured * ones - (1 - measured) * zeros

    def curvature(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        """The Fisher information. Behind a sigmoid it gives the exact Hessian by the sigmoid's argument."""
        return 1 / ((self.epsilon + predicted) * (1 + self.epsilon - predicted))


@dataclass(frozen=True)
class CustomLoss(Loss):
    """A loss of your own, such as `CustomLoss(lambda y, predicted: np.log(np.cosh(predicted - y)))`.

    Attributes:
        function: Of two numbers, in NumPy's functions. It should be convex in the prediction, and least where that
            equals the measurement. That least value is subtracted, so that a perfect fit has no loss.
    """

    function: Callable[[Any, Any], Any]

    def value(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        points = [([0.0], [0.3]), ([1.0], [0.6]), ([-0.7], [1.5])]
        graph = trace(lambda *pair: [self.function(*pair)], [(), ()], points)
        if graph.numel_out(0) != 1:
            raise ValueError(f"A loss must return one number, not {graph.numel_out(0)}.")
        # Models are compared by the ratio of their losses, which a constant term would distort.
        perfect = graph(measured, measured)
        return graph(measured, predicted) - ca.if_else(ca.fabs(perfect) < ca.inf, perfect, 0)

    def curvature(self, measured: ca.SX, predicted: ca.SX) -> ca.SX:
        """At least that of the parabola with this slope whose least value is at the measurement."""
        second, slope = ca.hessian(self.value(measured, predicted), predicted)
        return ca.fmax(second, ca.fabs(slope) / (ca.fabs(predicted - measured) + 1e-6))


def compiled_loss(loss: Loss) -> Compiled:
    """[measured, predicted] -> [loss, slope, curvature]. Not cached: a function of the user's may have changed."""
    measured, predicted = ca.SX.sym("y"), ca.SX.sym("p")
    value = loss.value(measured, predicted)
    terms = ca.vertcat(value, ca.gradient(value, predicted), loss.curvature(measured, predicted))
    return Compiled([ca.vertcat(measured, predicted)], [ca.densify(terms)])
