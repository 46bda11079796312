"""A model: a family, its parameters, and the channels that it connects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.family import Equations, Family, Sample, equations_of
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.parametric import Parametric, parametric_of
from mpcc_hybrid.models.state import history_needed, state_after
from mpcc_hybrid.models.system import Simulation, System
from mpcc_hybrid.signals.arrays import Array, as_positive, as_samples, as_vector, check_samples, frozen
from mpcc_hybrid.signals.channels import Channels
from mpcc_hybrid.signals.dataset import Dataset, channel_names, check_distinct


@dataclass(frozen=True, eq=False)
class Statistics:
    """What training saw, in the units of the equations. Observers take it as their prior.

    Attributes:
        state_mean: (states,).
        state_covariance: (states, states).
        error: Root mean square of each output's free-run error, (outputs,).
    """

    state_mean: Array
    state_covariance: Array
    error: Array

    def __post_init__(self) -> None:
        for array in (self.state_mean, self.state_covariance, self.error):
            frozen(array)


@dataclass(frozen=True, eq=False, repr=False)
class Model(System):
    """A discrete-time model x+ = f(x, u), y = h(x, u). It cannot be changed, and speaks the user's units.

    Attributes:
        family: Its structure, with every setting filled in.
        theta: Its parameters, flat. `parameters` has them by name.
        inputs: Names, scaling and training range of the inputs.
        outputs: The same of the outputs.
        dt: Sample time.
        units: The unit of each channel that has one, by name.
        statistics: None for a model given by hand.
        ignored: Inputs that training removed. Data may hold them.
    """

    family: Family
    theta: Array
    inputs: Channels
    outputs: Channels
    dt: float
    units: Mapping[str, str] = field(default_factory=dict)
    statistics: Statistics | None = None
    ignored: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", frozen(as_vector(self.theta, self.equations.parameters, "theta")))
        object.__setattr__(self, "dt", as_positive(self.dt, "The sample time dt"))
        check_distinct(self.input_names + self.output_names)

    @classmethod
    def by_hand(
        cls,
        family: Family,
        parameters: Mapping[str, ArrayLike],
        inputs: int,
        outputs: int,
        dt: float = 1.0,
        *,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Model:
        """A model with the given parameters, whose equations are in the user's units."""
        return cls(
            family,
            equations_of(family, inputs, outputs).pack(parameters),
            Channels.unscaled(channel_names(input_names, "u", inputs)),
            Channels.unscaled(channel_names(output_names, "y", outputs)),
            dt,
        )

    @property
    def equations(self) -> Equations:
        return equations_of(self.family, len(self.inputs), len(self.outputs))

    @property
    def parameters(self) -> dict[str, Array]:
        """The parameters by name, as the equations use them: for a fitted black box, on standardised signals."""
        return self.equations.unpack(self.theta)

    @property
    def state_names(self) -> tuple[str, ...]:
        """What each state is, such as "level[k]", "valve[k-1]" or, if it is hidden, "x1"."""
        return tuple(
            f"{self._channels(entry.signal).names[entry.channel]}[k{-entry.lag or ''}]"
            if isinstance(entry, Sample)
            else entry
            for entry in self.equations.layout
        )

    @property
    def feedthrough(self) -> bool:
        """Whether y[k] depends on u[k]."""
        return self.equations.feedthrough

    @property
    def history_needed(self) -> int:
        """The fewest samples that `state_from` takes."""
        return history_needed(self)

    def scaling_of(self, entries: Sequence[Sample | str]) -> tuple[Array, Array]:
        """(offset, scale) of each entry: its value in the user's units is offset + scale * that in the equations."""
        offset, scale = np.zeros(len(entries)), np.ones(len(entries))
        for i, entry in enumerate(entries):
            if isinstance(entry, Sample) and self.family.scaled:
                channels = self._channels(entry.signal)
                offset[i], scale[i] = channels.mean[entry.channel], channels.scale[entry.channel]
        return offset, scale

    @cached_property
    def scaling(self) -> dict[str, tuple[Array, Array]]:
        """`scaling_of` the signals "u", "x" and "y"."""
        ports = {s: self.scaling_of([Sample(s, i, 0) for i in range(len(self._channels(s)))]) for s in "uy"}
        return ports | {"x": self.scaling_of(self.equations.layout)}

    def to_inner(self, signal: str, values: Any) -> Any:
        """Values of "u", "x" or "y" in the units of the equations."""
        offset, scale = self.scaling[signal]
        return (values - offset) / scale

    def to_outer(self, signal: str, values: Any) -> Any:
        """Values of "u", "x" or "y" in the user's units."""
        offset, scale = self.scaling[signal]
        with np.errstate(over="ignore"):
            return values * scale + offset

    @cached_property
    def graph(self) -> ca.Function:
        """(x, u) -> (x+, y) in the user's units, with the parameters put in."""
        x, u, _ = self.parametric.graph.sx_in()
        results = self.parametric.graph(x, u, ca.SX(ca.DM(self.numbers)))
        return ca.Function("step", [x, u], [ca.densify(result) for result in results], ["x", "u"], ["x_next", "y"])

    @cached_property
    def parametric(self) -> Parametric:
        """The same with `numbers` as a third argument. Other parameters or scales then need no new machine code."""
        return parametric_of(self.equations, (self._all_numbers != 0).tobytes())

    @property
    def numbers(self) -> Array:
        """The parameters and the scaling, as `parametric` takes them."""
        return self._all_numbers[self._all_numbers != 0]

    @cached_property
    def _all_numbers(self) -> Array:
        offset, scale = np.hstack([self.scaling["u"], self.scaling["y"]])
        return np.append(self.theta, np.column_stack([offset, scale * (scale != 1), (scale != 1) / scale]))

    def simulate(self, u: ArrayLike, *, x0: ArrayLike | None = None, history: Dataset | None = None) -> Simulation:
        """Run freely under the inputs u, (samples, inputs), from the state x0 or from the samples just before."""
        inputs = as_samples(u, "u")
        check_samples(inputs, self.input_names, " in u")
        start = self.to_inner("x", self.initial_state(x0, history))
        x, y = run(self.equations, self.theta, start, self.to_inner("u", inputs))
        x = self.to_outer("x", x)
        return Simulation(self, inputs, x[:-1], self.to_outer("y", y), x[-1])

    def state_from(self, history: Dataset) -> Array:
        """The state at the sample that follows the history."""
        last = self.matched(history).runs[-1]
        if len(last) < self.history_needed:
            raise ValueError(f"This model needs a history of at least {self.history_needed} samples, not {len(last)}.")
        return self.to_outer("x", state_after(self, self.to_inner("u", last.u), self.to_inner("y", last.y)))

    def __repr__(self) -> str:
        return (
            f"Model({self.family}, inputs={list(self.input_names)}, outputs={list(self.output_names)}, dt={self.dt:g})"
        )

    def _channels(self, signal: str) -> Channels:
        return self.inputs if signal == "u" else self.outputs
