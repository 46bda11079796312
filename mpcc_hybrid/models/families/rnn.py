"""Recurrent neural networks in state-space form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np

from mpcc_hybrid.models.families.network import check_activation, checked_layers, network, network_shapes, network_start
from mpcc_hybrid.models.families.state_space import StateSpace, linear_step
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.signals.arrays import Array

_NEARLY_LINEAR = 0.25  # the size of a neuron's argument at which a plain network starts to mimic a linear model


@dataclass(frozen=True)
class RNN(StateSpace):
    """x+ = A x + B u + f(x, u), y = C x + D u + h(x, u), with feedforward networks f and h.

    D and the input of h are there only with feedthrough.

    Attributes:
        states: The order: the number of entries of x.
        hidden: The neurons in each hidden layer of f, such as (8, 8) for two layers.
        output_hidden: The same for h, by default as for f. With () the output is affine.
        activation: "tanh", "atan", "sigmoid", "swish" or "relu".
        residual: Whether A, B, C and D are there. Without them this is a plain RNN.
        freeze_linear: Whether A, B, C and D stay those of the linear model that is fitted first.
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time.
        encoder: If not 0, a network estimates the state from this many past samples. Otherwise it is fitted to them.
    """

    hidden: tuple[int, ...] = (8,)
    output_hidden: tuple[int, ...] | None = field(default=None, kw_only=True)
    activation: str = field(default="tanh", kw_only=True)
    residual: bool = field(default=True, kw_only=True)
    freeze_linear: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation(self.activation)
        object.__setattr__(self, "hidden", checked_layers(self.hidden, "hidden"))
        if self.output_hidden is not None:
            object.__setattr__(self, "output_hidden", checked_layers(self.output_hidden, "output_hidden"))
        if self.freeze_linear and not self.residual:
            raise ValueError("freeze_linear needs residual=True: a plain RNN has no linear part.")

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n, layers = self.states, self.hidden if self.output_hidden is None else self.output_hidden
        shapes = self.linear_shapes(inputs, outputs, offset=False) if self.residual else {}
        shapes |= network_shapes("f", n + inputs, self.hidden, n)
        if self.residual and not layers:
            return shapes | {"d": (outputs,)}
        return shapes | network_shapes("h", n + inputs * self.feedthrough, layers, outputs)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        following, y = linear_step(x, u, p) if self.residual else (0, 0)
        if "h_W1" in p:
            y += network("h", self.seen_by_output(x, u), p, self.activation)
        return following + network("f", ca.vertcat(x, u), p, self.activation), y

    def larger(self) -> list[Family]:
        return [*super().larger(), *(replace(self, hidden=(2 * neurons,)) for neurons in self.hidden[:1])]

    def held(self) -> tuple[str, ...]:
        return tuple("ABCD"[: 3 + self.feedthrough]) if self.freeze_linear else ()

    def core_start(self, hints: Hints) -> dict[str, Array]:
        linear, shapes = self.linear_start(hints), hints.equations.shapes
        start = {name: value for name, value in linear.items() if name in shapes}
        for name, slopes, offset in (("f", "AB", "b"), ("h", "CD", "d")):
            if f"{name}_W1" in shapes:
                layers = network_start(name, shapes, hints.rng)
                target = np.hstack([linear[key] for key in slopes if key in linear])
                start |= layers
                if self.residual:
                    start[list(layers)[-1]] = linear[offset]
                else:
                    start |= _mimicking(name, layers, self.activation, target, linear[offset], hints.rng)
        return start


def _mimicking(
    name: str, layers: dict[str, Array], activation: str, slopes: Array, offset: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """The network made nearly linear, with a last layer that fits it to z -> slopes z + offset."""
    *inner, weights, bias = layers
    start = {key: layers[key] * (_NEARLY_LINEAR if key == inner[0] or "_b" in key else 1.5) for key in inner}
    if inner:
        # The first neurons look along the rows of the target, so that few of them can carry it.
        rows = np.linalg.svd(slopes, full_matrices=False)[2][: len(start[inner[0]])]
        start[inner[0]][: len(rows)] = _NEARLY_LINEAR * rows
    if activation == "relu":
        start |= {key: start[key] + 2 * _NEARLY_LINEAR for key in inner if "_b" in key}
    width, z = layers[weights].shape[1], ca.SX.sym("z", slopes.shape[1])
    known = {key: ca.DM(value) for key, value in (start | {weights: np.eye(width), bias: np.zeros(width)}).items()}
    points = rng.standard_normal((20 * (width + slopes.shape[1]), slopes.shape[1]))
    features = ca.Function("features", [z], [network(name, z, known, activation)])(points.T).full().T
    mean = features.mean(axis=0)
    targets, centred = points @ slopes.T + offset, features - mean
    fitted = np.linalg.solve(centred.T @ centred + 1e-4 * len(points) * np.eye(width), centred.T @ targets).T
    return start | {weights: fitted, bias: targets.mean(axis=0) - fitted @ mean}
