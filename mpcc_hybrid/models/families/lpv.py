"""Quasi-linear parameter-varying models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import casadi as ca

from mpcc_hybrid.models.families.network import check_activation, checked_layers, network, network_shapes, network_start
from mpcc_hybrid.models.families.state_space import StateSpace, linear_step
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.models.layout import MAX_STATES
from mpcc_hybrid.signals.arrays import Array


@dataclass(frozen=True)
class LPV(StateSpace):
    """x+ = (A + sum_i p_i A_i) x + (B + sum_i p_i B_i) u + b, y = C x + D u + d, with p a network of x and u.

    D is there only with feedthrough.

    Attributes:
        states: The order: the number of entries of x.
        scheduling: The number of scheduling variables p.
        hidden: The neurons in each hidden layer of the network.
        activation: "tanh", "atan", "sigmoid", "swish" or "relu".
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time.
        encoder: If not 0, a network estimates the state from this many past samples. Otherwise it is fitted to them.
    """

    scheduling: int = 1
    hidden: tuple[int, ...] = field(default=(6,), kw_only=True)
    activation: str = field(default="tanh", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_counts(scheduling=(1, MAX_STATES))
        check_activation(self.activation)
        object.__setattr__(self, "hidden", checked_layers(self.hidden, "hidden"))

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n, shapes = self.states, self.linear_shapes(inputs, outputs, offset=True)
        for i in range(1, self.scheduling + 1):
            shapes |= {f"A{i}": (n, n), f"B{i}": (n, inputs)}
        return shapes | network_shapes("p", n + inputs, self.hidden, self.scheduling)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        following, y = linear_step(x, u, p)
        for i, weight in enumerate(ca.vertsplit(network("p", ca.vertcat(x, u), p, self.activation)), start=1):
            following += weight * (p[f"A{i}"] @ x + p[f"B{i}"] @ u)
        return following, y

    def larger(self) -> list[Family]:
        return [*super().larger(), replace(self, scheduling=self.scheduling + 1)]

    def core_start(self, hints: Hints) -> dict[str, Array]:
        shapes = hints.equations.shapes
        varying = (f"{matrix}{i + 1}" for matrix in "AB" for i in range(self.scheduling))
        small = {name: hints.rng.normal(0, 1e-4, shapes[name]) for name in varying}
        return super().core_start(hints) | small | network_start("p", shapes, hints.rng, last=1.0)
