"""Feedforward networks, as parts of a family."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.family import MAX_PARAMETERS, Shapes, sigmoid
from mpcc_hybrid.models.layout import count_within
from mpcc_hybrid.signals.arrays import Array

ACTIVATIONS: dict[str, Callable[[ca.SX], ca.SX]] = {
    "tanh": ca.tanh,
    "atan": ca.atan,
    "sigmoid": sigmoid,
    "swish": lambda a: a * sigmoid(a),
    "relu": lambda a: ca.fmax(a, 0),
}


def checked_layers(hidden: Any, what: str) -> tuple[int, ...]:
    """The neurons of each hidden layer. One number is one layer."""
    layers = (hidden,) if isinstance(hidden, Integral) or not np.iterable(hidden) else hidden
    return tuple(count_within(neurons, f"each layer of {what}", 1, MAX_PARAMETERS) for neurons in layers)


def check_activation(name: Any) -> None:
    """Refuse an activation that is not known."""
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {name!r}.")


def network_shapes(name: str, inputs: int, hidden: tuple[int, ...], outputs: int) -> Shapes:
    """The weights `<name>_W1`, `<name>_W2`, ... and the biases `<name>_b1`, ... of each layer in turn."""
    shapes: Shapes = {}
    for layer, (before, after) in enumerate(pairwise((inputs, *hidden, outputs)), start=1):
        shapes |= {f"{name}_W{layer}": (after, before), f"{name}_b{layer}": (after,)}
    return shapes


def network(name: str, z: ca.SX, p: Mapping[str, ca.SX], activation: str) -> ca.SX:
    """The network's value at the column z. Its last layer is affine."""
    for layer in range(1, _depth(name, p) + 1):
        z = p[f"{name}_W{layer}"] @ (ACTIVATIONS[activation](z) if layer > 1 else z) + p[f"{name}_b{layer}"]
    return z


def network_start(name: str, shapes: Shapes, rng: np.random.Generator, last: float = 1e-3) -> dict[str, Array]:
    """Random hidden layers that bend within the range of standardised signals, and a last layer of size `last`."""
    start, depth = {}, _depth(name, shapes)
    for layer in range(1, depth + 1):
        rows, columns = shapes[f"{name}_W{layer}"]
        size = last if layer == depth else 1.0
        start[f"{name}_W{layer}"] = rng.normal(0, 0.7 * size / np.sqrt(columns), (rows, columns))
        start[f"{name}_b{layer}"] = rng.normal(0, 0.5 * size, rows)
    return start


def _depth(name: str, named: Mapping[str, Any]) -> int:
    return sum(key.startswith(f"{name}_W") for key in named)
