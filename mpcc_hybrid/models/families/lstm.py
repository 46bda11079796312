"""Long short-term memory models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import casadi as ca
import numpy as np

from mpcc_hybrid.models.families.network import check_activation, checked_layers, network, network_shapes, network_start
from mpcc_hybrid.models.families.state_space import StateSpace
from mpcc_hybrid.models.family import Hints, Shapes, sigmoid
from mpcc_hybrid.signals.arrays import Array

_GATES = ("forget", "input", "output", "cell")


@dataclass(frozen=True)
class LSTM(StateSpace):
    """A layer of LSTM cells, each with a memory c and an output m, and a network h that reads them:

        c+ = forget * c + input * cell,   m+ = output * tanh(c+),   y = h(m, u)

    Each gate is a sigmoid, and `cell` a tanh, of an affine function of [m, u]. h reads u only with feedthrough.

    Attributes:
        states: The number of cells. The state [c, m] has twice as many entries.
        output_hidden: The neurons in each hidden layer of h. With () the output is affine.
        activation: Of h: "tanh", "atan", "sigmoid", "swish" or "relu".
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time.
        encoder: If not 0, a network estimates the state from this many past samples. Otherwise it is fitted to them.
    """

    output_hidden: tuple[int, ...] = field(default=(), kw_only=True)
    activation: str = field(default="tanh", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation(self.activation)
        object.__setattr__(self, "output_hidden", checked_layers(self.output_hidden, "output_hidden"))

    def hidden_names(self) -> tuple[str, ...]:
        return tuple(f"{kind}{i + 1}" for kind in "cm" for i in range(self.states))

    def state_groups(self) -> list[list[int]]:
        return [[i, self.states + i] for i in range(self.states)]

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n = self.states
        shapes: Shapes = {}
        for gate in _GATES:
            shapes |= network_shapes(gate, n + inputs, (), n)
        return shapes | network_shapes("h", n + inputs * self.feedthrough, self.output_hidden, outputs)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        c, m = x[: self.states], x[self.states :]
        forget, take, show, cell = (network(gate, ca.vertcat(m, u), p, self.activation) for gate in _GATES)
        c = sigmoid(forget) * c + sigmoid(take) * ca.tanh(cell)
        return ca.vertcat(c, sigmoid(show) * ca.tanh(c)), network("h", self.seen_by_output(m, u), p, self.activation)

    def core_start(self, hints: Hints) -> dict[str, Array]:
        start: dict[str, Array] = {}
        for name in (*_GATES, "h"):
            start |= network_start(name, hints.equations.shapes, hints.rng, last=0.5)
        # Cells that forget at rates from 2 to 50 samples, and take in as much as they forget.
        memory = np.log(np.geomspace(1, 50, self.states + 1)[1:] * hints.rng.uniform(0.3, 1.0, self.states))
        return start | {"forget_b1": memory, "input_b1": -memory}
