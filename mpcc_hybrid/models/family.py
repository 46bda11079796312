"""A model family is one step function. Everything else is derived from its graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_finite
from mpcc_hybrid.symbolic.machine import Compiled

Shapes = dict[str, tuple[int, ...]]


class Sample(NamedTuple):
    """A state that is a sample: `signal[k - lag]` of one channel, with `signal` "u" or "y"."""

    signal: str
    channel: int
    lag: int


@dataclass(frozen=True)
class Family(ABC):
    """The structure of a model, without its parameters.

    A subclass is a frozen dataclass whose fields are JSON values, with tuples for lists. Its methods need
    every field set; `fit` chooses those that were left as None.
    """

    scaled: ClassVar[bool] = True
    """Whether `step` works on standardised inputs and outputs, and not on the user's units."""

    @abstractmethod
    def state_layout(self, inputs: int, outputs: int) -> tuple[Sample | str, ...]:
        """What each state is: a past sample, or the name of a hidden state."""

    @abstractmethod
    def shapes(self, inputs: int, outputs: int) -> Shapes:
        """The shape of each named parameter, with at most two axes."""

    @abstractmethod
    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        """The next state and the present output, as columns."""


class Equations:
    """A family at given numbers of inputs and outputs. Get one from `equations_of`, which compiles once.

    Attributes:
        graph: (x, u, theta) -> (x+, y). The vector theta holds the named parameters in turn, each by rows.
        slices: Where each named parameter lies in theta.
    """

    def __init__(self, family: Family, inputs: int, outputs: int) -> None:
        self.family, self.inputs, self.outputs = family, inputs, outputs
        self.layout = family.state_layout(inputs, outputs)
        self.states = len(self.layout)
        self.shapes = family.shapes(inputs, outputs)
        self.slices: dict[str, slice] = {}
        self.parameters = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.parameters, self.parameters + math.prod(shape))
            self.parameters += math.prod(shape)

    def __reduce__(self) -> tuple[object, ...]:
        """Machine code belongs to one process, so another one compiles its own."""
        return equations_of, (self.family, self.inputs, self.outputs)

    @cached_property
    def graph(self) -> ca.Function:
        x, u, theta = ca.SX.sym("x", self.states), ca.SX.sym("u", self.inputs), ca.SX.sym("p", self.parameters)
        named = {}
        for name, shape in self.shapes.items():
            rows, columns = (*shape, 1, 1)[:2]
            named[name] = ca.reshape(theta[self.slices[name], 0], columns, rows).T
        results = self.family.step(x, u, named, self.outputs)
        return ca.Function("step", [x, u, theta], [ca.densify(result) for result in results])

    @cached_property
    def step(self) -> Compiled:
        """The graph as machine code."""
        symbols = self.graph.sx_in()
        return Compiled(symbols, self.graph(*symbols))

    @property
    def feedthrough(self) -> bool:
        """Whether y[k] depends on u[k]."""
        return self.graph.jac_sparsity(1, 1).nnz() > 0

    @property
    def lagged(self) -> bool:
        """Whether the whole state is past samples."""
        return all(isinstance(entry, Sample) for entry in self.layout)

    def pack(self, named: Mapping[str, object]) -> Array:
        """The vector theta of the named parameters."""
        if set(named) != set(self.shapes):
            raise ValueError(f"Expected the parameters {sorted(self.shapes)}, found {sorted(named)}.")
        arrays = {name: as_finite(np.asarray(named[name]), f"The parameter {name}") for name in self.shapes}
        for name, shape in self.shapes.items():
            if arrays[name].shape != shape and (arrays[name].size or math.prod(shape)):
                raise ValueError(f"The parameter {name} must have shape {shape}, not {arrays[name].shape}.")
        return np.concatenate([np.empty(0), *(array.ravel() for array in arrays.values())])

    def unpack(self, theta: Array) -> dict[str, Array]:
        """The named parameters, as views of theta."""
        return {name: theta[self.slices[name]].reshape(shape) for name, shape in self.shapes.items()}


@lru_cache(maxsize=512)
def equations_of(family: Family, inputs: int, outputs: int) -> Equations:
    """The equations of a family, shared by every model and fit of that structure."""
    return Equations(family, inputs, outputs)


def hidden_states(count: int) -> tuple[str, ...]:
    """The layout of a state that has no physical meaning."""
    return tuple(f"x{i + 1}" for i in range(count))
