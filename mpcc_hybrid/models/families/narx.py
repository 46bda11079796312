"""Nonlinear autoregressive models with a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import casadi as ca

from mpcc_hybrid.models.families.network import check_activation, checked_layers, network, network_shapes, network_start
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.models.layout import MAX_LAG, Lags, Layout
from mpcc_hybrid.signals.arrays import Array


@dataclass(frozen=True)
class NARX(Family):
    """y[k+1] = W z + f(z), with z the lagged outputs and inputs and f a feedforward network.

    Attributes:
        output_lags: How many past outputs z holds.
        input_lags: How many past inputs z holds.
        hidden: The neurons in each hidden layer of f.
        activation: "tanh", "atan", "sigmoid", "swish" or "relu".
        delay: Samples of dead time.
        feedthrough: Whether u[k] already shows in y[k].
    """

    output_lags: int = 3
    input_lags: int = 3
    hidden: tuple[int, ...] = (8,)
    activation: str = field(default="tanh", kw_only=True)
    delay: int = field(default=0, kw_only=True)
    feedthrough: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.check_counts(output_lags=(1, MAX_LAG), input_lags=(1, MAX_LAG), delay=(0, MAX_LAG))
        check_activation(self.activation)
        object.__setattr__(self, "hidden", checked_layers(self.hidden, "hidden"))

    @property
    def lags(self) -> Lags:
        return Lags(self.output_lags, self.input_lags, self.delay, self.feedthrough)

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        return self.lags.layout(inputs, outputs)

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        width = self.output_lags * outputs + self.input_lags * inputs
        return {"W": (outputs, width), **network_shapes("f", width, self.hidden, outputs)}

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        return self.lags.step(x, u, outputs, lambda z: p["W"] @ z + network("f", z, p, self.activation))

    def larger(self) -> list[Family]:
        more_lags = replace(self, output_lags=self.output_lags + 3, input_lags=self.input_lags + 2)
        return [more_lags, replace(self, hidden=(2 * self.hidden[0],))]

    def start(self, hints: Hints) -> dict[str, Array]:
        affine, layers = hints.regression(self.lags), network_start("f", hints.equations.shapes, hints.rng, last=1e-4)
        return layers | {"W": affine[:, :-1], list(layers)[-1]: affine[:, -1]}
