"""A model family is one step function. Everything else is derived from its graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import casadi as ca
import numpy as np

from mpcc_hybrid.models.layout import MAX_STATES, Lags, Layout, Sample, count_within, hidden_states
from mpcc_hybrid.signals.arrays import Array, as_finite
from mpcc_hybrid.signals.channels import Channels
from mpcc_hybrid.symbolic.jit.machine import Compiled, compiled_once
from mpcc_hybrid.symbolic.tape import flat_at_roots

__all__ = ["MAX_PARAMETERS", "Equations", "Family", "Hints", "Shapes", "equations_of", "hidden_states"]

MAX_PARAMETERS = 20_000

Shapes = dict[str, tuple[int, ...]]


class Units(NamedTuple):
    """The scaling and the sample time that convert a model's parameters to the user's units."""

    inputs: Channels
    outputs: Channels
    dt: float


class Hints(Protocol):
    """What `Family.start` may use to choose initial parameters. All of it is in the units of the equations."""

    @property
    def equations(self) -> Equations: ...

    @property
    def rng(self) -> np.random.Generator: ...

    @property
    def index(self) -> int:
        """Which start this is, from 0."""

    def subspace(self, states: int, delay: int, feedthrough: bool, stable: bool) -> dict[str, Array]:
        """The parameters of such a `Linear`, by the subspace method."""

    def linear(self, states: int, delay: int, feedthrough: bool) -> dict[str, Array]:
        """The same after some training, with states of about unit size."""

    def regression(self, lags: Lags) -> Array:
        """The best affine f of a lagged model, made stable, as (outputs, regressors + 1)."""


@dataclass(frozen=True)
class Family(ABC):
    """The structure of a model, without its parameters.

    To add a family, subclass this as a frozen dataclass and give `state_layout`, `shapes` and `step`. Its fields must
    be JSON values, with tuples for lists. The methods see every field set: `fit` chooses those that were left as None.

    Attributes:
        binary: Whether each output is the probability of a 1. It is then sigmoid(4 h - 2) of the family's own
            output h, which is close to h around one half.
    """

    binary: bool = field(default=False, kw_only=True, repr=False)

    scaled: ClassVar[bool] = True
    """Whether `step` works on standardised inputs and outputs, and not on the user's units."""
    black_box: ClassVar[bool] = True
    """Whether the parameters have no meaning of their own, so that training may pull them towards zero."""

    @abstractmethod
    def state_layout(self, inputs: int, outputs: int) -> Layout:
        """One entry per state: first the names of the hidden states, then any past outputs, then any past inputs."""

    @abstractmethod
    def shapes(self, inputs: int, outputs: int) -> Shapes:
        """The shape of each named parameter, with at most two axes."""

    @abstractmethod
    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        """(x[k+1], y[k]) as CasADi columns, from x[k], u[k] and the named parameters p. Signals are standardised."""

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The family with these fields, as a file has them."""
        return cls(**settings)

    @property
    def name(self) -> str:
        """The public name of the class."""
        return type(self).__name__

    @property
    def linear(self) -> bool:
        """Whether every model of the family is affine."""
        return False

    @property
    def must_be_stable(self) -> bool:
        """Whether training may take no step that makes the equations unstable."""
        return False

    def sampled(self, dt: float) -> Self:
        """The family at this sample time, which only equations in continuous time depend on."""
        return self

    def start(self, hints: Hints) -> dict[str, Array]:
        """Initial parameters by name, drawn with `hints.rng`. Those left out start as small random numbers."""
        return {}

    def held(self) -> tuple[str, ...]:
        """The parameters that training leaves as they start."""
        return ()

    def bounds(self) -> dict[str, tuple[float | None, float | None]]:
        """(lower, upper) of the parameters that have bounds."""
        return {}

    def sizes(self) -> dict[str, Any]:
        """The typical size of each parameter where that is not 1."""
        return {}

    def penalised(self, names: Sequence[str]) -> list[str]:
        """Those of its parameters that penalties cover."""
        return list(names)

    def maxima(self, names: Sequence[str]) -> list[str]:
        """Those of its parameters whose rows are the pieces of a max."""
        return []

    def state_groups(self) -> list[list[int]]:
        """The hidden states that can be removed, in groups that go together."""
        return []

    def keeping_states(self, kept: Sequence[int]) -> Self:
        """The family with only these of its `state_groups`."""
        raise NotImplementedError

    def plant_inputs(self, inputs: int) -> int:
        """How many of the inputs, from the first, are those of the plant."""
        return inputs

    def larger(self) -> list[Family]:
        """The larger families that the model search tries next if this one does well."""
        return []

    def quantities(self, p: Mapping[str, Array], units: Units) -> dict[str, float]:
        """The numbers that mean something to the user, by name and in the user's units."""
        return {}

    def written(self, p: Mapping[str, Array], units: Units) -> list[str]:
        """Lines for `print(model)`, such as its transfer functions."""
        return []

    def typical_state(self) -> Array | float:
        """The first guess of the hidden state where there are no training statistics."""
        return 0.0

    def repaired(self, p: dict[str, Array]) -> dict[str, Array]:
        """Replacements for the parameters that violate a constraint of the family, such as stability."""
        return {}

    def encoded(self, past: ca.SX, p: Mapping[str, ca.SX]) -> ca.SX:
        """The hidden state from the `encoder_lags` rows [u, y] before it, oldest first, as one column."""
        raise NotImplementedError

    @property
    def encoder_lags(self) -> int:
        """How many past samples give the hidden state. With 0 the state is fitted to them instead."""
        return 0

    def check_counts(self, **ranges: tuple[int, int]) -> None:
        """For `__post_init__`: each named field must be a whole number from least to most, or None by default.

        Every flag is checked too.
        """
        for flag in (f.name for f in fields(self) if f.type in (bool, "bool")):
            if getattr(self, flag) not in (False, True):
                raise ValueError(f"{flag} must be True or False, not {getattr(self, flag)!r}.")
            object.__setattr__(self, flag, bool(getattr(self, flag)))
        for name, (least, most) in ranges.items():
            if getattr(self, name) is not None or self.__dataclass_fields__[name].default is not None:
                object.__setattr__(self, name, count_within(getattr(self, name), name, least, most))

    def __str__(self) -> str:
        """The call that makes this family, without the settings that are at their defaults."""
        ordered = sorted(fields(self), key=lambda f: f.kw_only and f.name != "states")
        shown = (f.name for f in ordered if f.name == "states" or getattr(self, f.name) != f.default)
        settings = (f"{name}={getattr(self, name)!r}" for name in shown if getattr(self, name) is not None)
        return f"{self.name}({', '.join(settings)})"


class Equations:
    """A family at given numbers of inputs and outputs. Get one from `equations_of`, which compiles once.

    Attributes:
        graph: (x, u, theta) -> (x+, y). The vector theta holds the named parameters in turn, each by rows.
        slices: Where each named parameter lies in theta.
        hidden: How many states, from the first, are hidden.
        moving: How many states, from the first, depend on the parameters. The rest are past inputs.
        reach: How many samples back the oldest sample in the state lies.
    """

    def __init__(self, family: Family, inputs: int, outputs: int) -> None:
        self.family, self.inputs, self.outputs = family, inputs, outputs
        self.shapes = family.shapes(inputs, outputs)
        self.slices: dict[str, slice] = {}
        self.parameters = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.parameters, self.parameters + math.prod(shape))
            self.parameters += math.prod(shape)
        count_within(self.parameters, "the number of parameters", 0, MAX_PARAMETERS)
        self.layout = family.state_layout(inputs, outputs)
        self.states = count_within(len(self.layout), "the number of states", 0, MAX_STATES)
        samples = [entry for entry in self.layout if isinstance(entry, Sample)]
        self.hidden = self.states - len(samples)
        self.moving = self.states - sum(sample.signal == "u" for sample in samples)
        self.reach = max((sample.lag for sample in samples), default=0)

    def __reduce__(self) -> tuple[object, ...]:
        """Machine code belongs to one process, so another one compiles its own."""
        return equations_of, (self.family, self.inputs, self.outputs)

    @cached_property
    def graph(self) -> ca.Function:
        x, u, theta = ca.SX.sym("x", self.states), ca.SX.sym("u", self.inputs), ca.SX.sym("p", self.parameters)
        following, y = self.family.step(x, u, self.named(theta), self.outputs)
        y = sigmoid(4 * y - 2) if self.family.binary else y
        return ca.Function("step", [x, u, theta], [ca.densify(following), ca.densify(y)])

    @cached_property
    def differentiable(self) -> ca.Function:
        """The graph with the slope of a root at zero taken as zero. That of sqrt(max(x, 0)) is NaN otherwise."""
        return flat_at_roots(self.graph)

    @cached_property
    def encoder(self) -> ca.Function:
        """(past samples, theta) -> hidden state, for a family with `encoder_lags`."""
        past = ca.SX.sym("v", self.family.encoder_lags * (self.inputs + self.outputs))
        theta = ca.SX.sym("p", self.parameters)
        return ca.Function("encoder", [past, theta], [ca.densify(self.family.encoded(past, self.named(theta)))])

    @cached_property
    def step(self) -> Compiled:
        """The graph as machine code, which takes theta[step.order]."""
        return _compiled_step(self)

    @property
    def feedthrough(self) -> bool:
        """Whether y[k] depends on u[k]."""
        return self.graph.jac_sparsity(1, 1).nnz() > 0

    @property
    def lagged(self) -> bool:
        """Whether the whole state is past samples."""
        return not self.hidden

    @property
    def typical_state(self) -> Array:
        """The first guess of the hidden state where there are no training statistics."""
        return np.zeros(self.hidden) + self.family.typical_state()

    @property
    def state_sizes(self) -> Array:
        """The typical size of each hidden state."""
        return np.where(self.typical_state == 0, 1.0, np.abs(self.typical_state))

    def repaired(self, theta: Array) -> Array:
        """The parameters, projected onto the family's constraints."""
        repairs = self.family.repaired(self.unpack(theta)) if np.isfinite(theta).all() else {}
        return self.pack(self.unpack(theta) | repairs) if repairs else theta

    def named(self, theta: ca.SX) -> dict[str, ca.SX]:
        """The named parameters of a symbolic theta. A vector is a column."""
        named = {}
        for name, shape in self.shapes.items():
            rows, columns = (*shape, 1, 1)[:2]
            named[name] = ca.reshape(theta[self.slices[name], 0], columns, rows).T
        return named

    def spread(self, named: Mapping[str, Any], default: float) -> Array:
        """A vector like theta, with the given number or array for each named parameter and the default elsewhere."""
        vector = np.full(self.parameters, default, dtype=float)
        views = self.unpack(vector)
        for name, value in named.items():
            if name not in views:
                raise ValueError(f"{self.family} has no parameter {name!r}. It has {', '.join(views)}.")
            views[name][...] = value
        return vector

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


@compiled_once
def equations_of(family: Family, inputs: int, outputs: int) -> Equations:
    """The equations of a family, shared by every model and fit of that structure."""
    return Equations(family, inputs, outputs)


@compiled_once
def _compiled_step(equations: Equations) -> Compiled:
    symbols = equations.graph.sx_in()
    return Compiled(symbols, equations.graph(*symbols), steady=2)


def sigmoid(a: ca.SX) -> ca.SX:
    """1 / (1 + exp(-a)), in a form whose slope is finite everywhere."""
    return 0.5 + 0.5 * ca.tanh(0.5 * a)
