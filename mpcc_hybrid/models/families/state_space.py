"""What the black-box families with a hidden state share: dead time, the encoder and a linear part."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import casadi as ca

from mpcc_hybrid.models.families.network import network, network_shapes, network_start
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.models.layout import MAX_LAG, MAX_STATES, DelayLine, Layout, Sample, hidden_states, past_inputs
from mpcc_hybrid.signals.arrays import Array

ENCODER_LAYERS = (8,)


@dataclass(frozen=True)
class StateSpace(Family):
    """x+ = f(x, u[k - delay]), y = h(x, u[k - delay]), with x hidden. A subclass gives f and h as `core`.

    Attributes:
        states: The order.
        feedthrough: Whether h reads the input.
        delay: Samples of dead time. The delayed inputs follow x in the state.
        encoder: If not 0, a network gives x from this many past inputs and outputs, in training and on new data.
            Otherwise x is fitted to them.
    """

    states: int = 4
    feedthrough: bool = field(default=False, kw_only=True)
    delay: int = field(default=0, kw_only=True)
    encoder: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self.check_counts(states=(1, MAX_STATES), delay=(0, MAX_LAG), encoder=(0, MAX_LAG))

    @abstractmethod
    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        """The shapes of the parameters of f and h."""

    @abstractmethod
    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        """f and h, at the hidden state and the delayed input."""

    def core_start(self, hints: Hints) -> dict[str, Array]:
        """A start for f and h. Unless a subclass knows better, that is a fitted linear model."""
        return {name: value for name, value in self.linear_start(hints).items() if name in hints.equations.shapes}

    def linear_start(self, hints: Hints) -> dict[str, Array]:
        """The parameters of a fitted `Linear` of this order and timing."""
        return hints.linear(self.states, self.delay, self.feedthrough)

    def larger(self) -> list[Family]:
        return [replace(self, states=self.states + 1)]

    def hidden_names(self) -> tuple[str, ...]:
        """The names of the hidden states."""
        return hidden_states(self.states)

    def state_groups(self) -> list[list[int]]:
        return [[i] for i in range(self.states)]

    def keeping_states(self, kept: Sequence[int]) -> Self:
        return replace(self, states=len(kept))

    @property
    def encoder_lags(self) -> int:
        return self.encoder

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        return (*self.hidden_names(), *past_inputs([self.delay] * inputs))

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        shapes = self.core_shapes(inputs, outputs)
        if self.encoder:
            past = self.encoder * (inputs + outputs)
            shapes |= network_shapes("encoder", past, ENCODER_LAYERS, len(self.hidden_names()))
        return shapes

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        line = DelayLine(self.state_layout(u.numel(), outputs), x, u)
        acting = line.take([Sample("u", j, self.delay) for j in range(u.numel())])
        following, y = self.core(line.take(self.hidden_names()), acting, p, outputs)
        return ca.vertcat(following, line.shifted()), y

    def encoded(self, past: ca.SX, p: Mapping[str, ca.SX]) -> ca.SX:
        return network("encoder", past, p, "atan")

    def start(self, hints: Hints) -> dict[str, Array]:
        return self.core_start(hints) | network_start("encoder", hints.equations.shapes, hints.rng)

    def linear_shapes(self, inputs: int, outputs: int, offset: bool) -> Shapes:
        """The shapes of the parameters of `linear_step`."""
        n = self.states
        shapes: Shapes = {"A": (n, n), "B": (n, inputs), "C": (outputs, n)}
        if self.feedthrough:
            shapes["D"] = (outputs, inputs)
        return shapes | ({"b": (n,), "d": (outputs,)} if offset else {})

    def seen_by_output(self, x: ca.SX, u: ca.SX) -> ca.SX:
        """What h reads."""
        return ca.vertcat(x, u) if self.feedthrough else x


def linear_step(x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX]) -> tuple[ca.SX, ca.SX]:
    """A x + B u + b and C x + D u + d, of which b, D and d may be absent."""
    y = p["C"] @ x + p.get("d", 0)
    return p["A"] @ x + p["B"] @ u + p.get("b", 0), y + p["D"] @ u if "D" in p else y
