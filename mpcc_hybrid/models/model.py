"""A model: a family, its parameters, and the channels that it connects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.families.linear import of_matrices
from mpcc_hybrid.models.family import Equations, Family, Units, equations_of
from mpcc_hybrid.models.file import FAMILIES
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.models.noise import Noise
from mpcc_hybrid.models.parametric import Parametric, parametric_of
from mpcc_hybrid.models.rest import Sizes, find_rest, gains_at, whole_state
from mpcc_hybrid.models.state import StateFit, Statistics
from mpcc_hybrid.models.system import Simulation, System
from mpcc_hybrid.models.uncertainty import Uncertainty
from mpcc_hybrid.signals.arrays import Array, as_positive, as_samples, as_vector, check_samples, frozen
from mpcc_hybrid.signals.channels import Channels
from mpcc_hybrid.signals.dataset import Dataset, channel_names, check_distinct
from mpcc_hybrid.symbolic.jumps import discrete_states

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Model(System):
    """A discrete-time model x+ = f(x, u), y = h(x, u). It cannot be changed, and its methods use the user's units.

    Get one from `fit`, `load`, `LinearModel`, `PWAModel`, `GreyBox.model` or `from_control`.

    Attributes:
        family: Its structure, with every setting filled in.
        theta: Its parameters, flat. `parameters` has them by name.
        inputs: Names, scaling and training range of the inputs.
        outputs: The same of the outputs.
        dt: Sample time.
        units: The unit of each channel that has one, by name.
        statistics: The state's mean and covariance and the RMS error in training. None for a model given by hand.
        ignored: The names of inputs that training removed. They are skipped in data that still hold them.
        noise: How the disturbances behave, or None if that is unknown. `simulate` leaves them out.
        uncertainty: The covariance of theta, or None if that is unknown. It gives `variants` and the standard errors.
    """

    family: Family
    theta: Array
    inputs: Channels
    outputs: Channels
    dt: float
    units: Mapping[str, str] = field(default_factory=dict)
    statistics: Statistics | None = None
    ignored: tuple[str, ...] = ()
    noise: Noise | None = None
    uncertainty: Uncertainty | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", frozen(as_vector(self.theta, self.equations.parameters, "theta")))
        object.__setattr__(self, "dt", as_positive(self.dt, "The sample time dt"))
        check_distinct(self.input_names + self.output_names)
        if self.noise and self.noise.state_gain.shape != (shape := (self.equations.moving, len(self.outputs))):
            raise ValueError(f"The noise model's state_gain must have shape {shape}.")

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

    @cached_property
    def discrete_states(self) -> dict[int, list[float]]:
        """By position, the levels of each state that can take only a few, such as that of a relay."""
        if self.family.scaled and (self.family.black_box or self.family.linear):
            return {}
        return discrete_states(self.graph, self._guessed_state.tolist())

    @property
    def history_needed(self) -> int:
        """The fewest samples that `state_from` takes."""
        return self.state_fit.history_needed

    @cached_property
    def state_fit(self) -> StateFit:
        """The estimator behind `state_from`, which works in the units of the equations."""
        return StateFit(self.equations, self.theta, self.statistics, self.output_weight)

    @property
    def output_weight(self) -> Array:
        """The factors that give each output of the equations unit variance."""
        return self.scaling["y"][1] / self.outputs.scale

    @property
    def typical_state(self) -> Array:
        """The mean state in training, or else the family's own guess."""
        return self.to_outer("x", self._guessed_state if self.statistics is None else self.statistics.state_mean)

    @property
    def sizes(self) -> Sizes:
        """The scales of its states, inputs and outputs. They are 1 for a model given by hand."""
        return Sizes(self.scaling["x"][1], self.inputs.scale, self.outputs.scale)

    @cached_property
    def variants(self) -> tuple[Model, ...]:
        """A few models drawn from the uncertainty of the parameters, which fit the data about as well. Maybe none."""
        steps = () if self.uncertainty is None else self.uncertainty.steps
        return tuple(replace(self, theta=self.theta + step, uncertainty=None) for step in steps)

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
        """`graph` with `numbers` as a third argument. Other parameters or scales then need no new machine code."""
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
        """The response to given inputs, without noise or disturbances. Give either `x0` or `history`.

        Args:
            u: The inputs, (samples, inputs), or 1-D for one input.
            x0: The initial state, in the order of `state_names`.
            history: The measured samples just before u, from which the initial state is estimated.

        Examples:
            >>> y = model.simulate(test.u[50:], history=test[:50]).y
        """
        inputs = as_samples(u, "u")
        check_samples(inputs, self.input_names, " in u")
        start = self.to_inner("x", self.initial_state(x0, history))
        x, y = run(self.equations, self.theta, start, self.to_inner("u", inputs))
        x = self.to_outer("x", x)
        return Simulation(self, inputs, x[:-1], self.to_outer("y", y), x[-1])

    def state_from(self, history: Dataset) -> Array:
        """Estimate the state at the sample after the end of `history`, which needs `history_needed` samples."""
        last = self.matched(history).runs[-1]
        if len(last) < self.history_needed:
            raise ValueError(f"This model needs a history of at least {self.history_needed} samples, not {len(last)}.")
        x = self.to_outer("x", self.state_fit.after(self.to_inner("u", last.u), self.to_inner("y", last.y)))
        for i, levels in self.discrete_states.items():
            x[i] = levels[np.abs(x[i] - np.array(levels)).argmin()]
        return x

    def rest(
        self, u: Array, y: Array | None = None, unknown: Sequence[int] = (), sizes: Sizes | None = None
    ) -> tuple[Array, Array]:
        """The steady state (x, u), in the least-squares sense. Given y, the inputs `unknown` are solved for too.

        `sizes` replace the unit scales of a model that was given by hand.
        """
        equations, n = self.equations, self.equations.moving
        z = np.append(self.to_inner("x", self.typical_state)[:n], self.to_inner("u", u))
        wanted, free = np.nan * self.outputs.mean if y is None else y, [*range(n), *(n + j for j in unknown)]
        z = find_rest(equations, self.theta, z, free, self.to_inner("y", wanted), self._inner(sizes or self.sizes))
        return self.to_outer("x", whole_state(equations, z)), self.to_outer("u", z[n:])

    def slopes(self, x: Array, u: Array) -> list[Array]:
        """[A, B, C, D] at this state and input, with zero for a slope that is not finite."""
        return [np.nan_to_num(s.full(), posinf=0.0, neginf=0.0) for s in self.parametric.slopes(x, u, self.numbers)]

    def linearize(self, u: ArrayLike | None = None) -> Model:
        """A linear model of deviations from the steady state under the inputs u, by default their mean in training."""
        family, named = of_matrices(*self.slopes(*self.rest(self._operating_inputs(u))))
        names = {"input_names": self.input_names, "output_names": self.output_names}
        return replace(
            Model.by_hand(family, named, len(self.inputs), len(self.outputs), self.dt, **names), units=self.units
        )

    def gains(self, u: ArrayLike | None = None) -> pd.DataFrame:
        """The static gains at the steady state under the inputs u, by default their mean in training.

        Returns:
            One row for each (output, input), with the `gain` in the user's units and its `standard_error`, which is NaN
            if unknown. Where a pair `integrates`, the gain is its slope per unit of time.
        """
        import pandas as pd

        equations, n, (x, u) = self.equations, self.equations.moving, self.rest(self._operating_inputs(u))
        z, anything = np.append(self.to_inner("x", x)[:n], self.to_inner("u", u)), np.nan * self.outputs.mean
        integrates = gains_at(equations, self.theta, z)[1]
        units = np.outer(self.scaling["y"][1], 1 / self.scaling["u"][1]) / np.where(integrates, self.dt, 1.0)

        def gains(theta: Array) -> Array:
            there = (
                z if self.family.linear else find_rest(equations, theta, z, range(n), anything, self._inner(self.sizes))
            )
            return (units * gains_at(equations, theta, there)[0]).ravel()

        index = pd.MultiIndex.from_product([self.output_names, self.input_names], names=["output", "input"])
        table = self._with_errors("gain", gains, index)
        if self.uncertainty:
            table["standard_error"] += np.abs(units * self.uncertainty.dropped).ravel()
        return table.assign(integrates=integrates.ravel())

    def estimates(self) -> pd.DataFrame:
        """The parameters of a grey box or a `Process`, in the user's units.

        Returns:
            One row for each, with its `value`, its `standard_error`, and whether the data have `determined` it: whether
            that error is below half of its size.
        """
        if self.family.black_box:
            raise TypeError(f"The parameters of {self.family} have no physical meaning. See model.gains().")
        named = self.family.quantities(self.parameters, self._units)

        def values(theta: Array) -> Array:
            found = self.family.quantities(self.equations.unpack(theta), self._units)
            return np.array([found.get(name, np.inf) for name in named])

        table = self._with_errors("value", values, list(named))
        size = np.maximum(table.value.abs(), [4 * self.dt * name.endswith(": dead time") for name in named])
        return table.assign(determined=~(table.standard_error > size / 2))

    def __str__(self) -> str:
        return "\n  ".join([repr(self), *self.family.written(self.parameters, self._units)])

    def __repr__(self) -> str:
        return (
            f"Model({self.family}, inputs={list(self.input_names)}, outputs={list(self.output_names)}, dt={self.dt:g})"
        )

    def _document(self) -> dict[str, Any]:
        if self.family.name not in FAMILIES:
            known = ", ".join(FAMILIES)
            raise TypeError(f"A model of the family {self.family.name} cannot be saved; these can: {known}.")
        parts = {"statistics": self.statistics, "noise": self.noise, "uncertainty": self.uncertainty}
        own = {"settings": asdict(self.family), "ignored": self.ignored, "parameters": self.parameters}
        return {"family": self.family.name, **own, **{key: part and asdict(part) for key, part in parts.items()}}

    @property
    def _guessed_state(self) -> Array:
        return np.pad(self.equations.typical_state, (0, self.equations.states - self.equations.hidden))

    @property
    def _units(self) -> Units:
        return Units(self.inputs, self.outputs, self.dt)

    def _inner(self, sizes: Sizes) -> Sizes:
        return Sizes(*(size / self.scaling[signal][1] for signal, size in sizes._asdict().items()))

    def _operating_inputs(self, u: ArrayLike | None) -> Array:
        return self.inputs.mean if u is None else as_vector(u, len(self.inputs), "u")

    def _with_errors(self, name: str, function: Callable[[Array], Array], index: Any) -> pd.DataFrame:
        import pandas as pd

        errors = np.nan if self.uncertainty is None else self.uncertainty.standard_errors(function, self.theta)
        return pd.DataFrame({name: function(self.theta), "standard_error": errors}, index=index)

    def _channels(self, signal: str) -> Channels:
        return self.inputs if signal == "u" else self.outputs
