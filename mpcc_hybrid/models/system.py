"""What every kind of model has: named channels, a sample time, and a free run from a state or a history."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.file import FORMAT, VERSION, write
from mpcc_hybrid.signals.arrays import Array, as_vector
from mpcc_hybrid.signals.channels import Channels
from mpcc_hybrid.signals.dataset import Dataset, same_rate

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike


@dataclass(frozen=True, eq=False)
class Simulation:
    """What `Model.simulate` returns, in the user's units. Row k of each array is at sample k.

    Attributes:
        u: The inputs, (samples, inputs).
        x: The states, (samples, states).
        y: The outputs, (samples, outputs).
        final_state: The state after the last sample. Pass it as `x0` to continue the simulation.
    """

    model: System = field(repr=False)
    u: Array
    x: Array
    y: Array
    final_state: Array

    def to_frame(self) -> pd.DataFrame:
        """Inputs and outputs by time."""
        return self._dataset().to_frame()

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot outputs and inputs against time, and return the axes."""
        return self._dataset().plot(ax)

    def _dataset(self) -> Dataset:
        return self.model.dataset(self.u, np.where(np.isfinite(self.y), self.y, np.nan))


class System(ABC):
    """The base of `Model` and `LCModel`."""

    inputs: Channels
    outputs: Channels
    dt: float
    units: Mapping[str, str]
    ignored: tuple[str, ...] = ()

    @property
    @abstractmethod
    def state_names(self) -> tuple[str, ...]:
        """What each state is."""

    @property
    @abstractmethod
    def history_needed(self) -> int:
        """The fewest samples that `state_from` takes."""

    @abstractmethod
    def state_from(self, history: Dataset) -> Array:
        """The state at the sample that follows the history."""

    @abstractmethod
    def simulate(self, u: ArrayLike, *, x0: ArrayLike | None = None, history: Dataset | None = None) -> Simulation:
        """The response to the inputs u, (samples, inputs), from the state x0 or from the samples just before."""

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the inputs, in the order of u."""
        return self.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the outputs, in the order of y."""
        return self.outputs.names

    def initial_state(self, x0: ArrayLike | None, history: Dataset | None) -> Array:
        """The state that one of the two arguments gives."""
        if history is not None and x0 is None:
            return self.state_from(history)
        if x0 is None or history is not None:
            raise ValueError("Give one of x0 (the state) and history (a Dataset of the samples just before).")
        return as_vector(x0, len(self.state_names), f"x0, the state {list(self.state_names)},")

    def matched(self, data: Dataset) -> Dataset:
        """The data with its channels in the model's order. Refuses data that the model does not describe."""
        if not isinstance(data, Dataset):
            raise TypeError(f"Expected a Dataset, not {type(data).__name__}.")
        if not same_rate(data.dt, self.dt):
            raise ValueError(f"The data's sample time is {data.dt:g}, but the model's is {self.dt:g}.")
        used = tuple(name for name in data.input_names if name not in self.ignored)
        u_order = [data.input_names.index(used[j]) for j in _order(self.input_names, used, "input")]
        y_order = _order(self.output_names, data.output_names, "output")
        if (u_order, y_order) == (list(range(len(data.input_names))), sorted(y_order)):
            return data
        return self.dataset([r.u[:, u_order] for r in data.runs], [r.y[:, y_order] for r in data.runs])

    def dataset(self, u: ArrayLike | Sequence[ArrayLike], y: ArrayLike | Sequence[ArrayLike]) -> Dataset:
        """A Dataset of these signals, with the model's names, units and sample time."""
        names = {"input_names": self.input_names, "output_names": self.output_names}
        return Dataset(u, y, self.dt, units=self.units, allow_missing=True, **names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `load` reads back exactly."""
        write(self.document(), path)

    def document(self) -> dict[str, Any]:
        """What `save` writes."""
        channels = {"inputs": asdict(self.inputs), "outputs": asdict(self.outputs), "units": dict(self.units)}
        return {"format": FORMAT, "version": VERSION, "dt": self.dt, **channels, **self._document()}

    @abstractmethod
    def _document(self) -> dict[str, Any]:
        """What the file holds besides the channels."""


def _order(wanted: tuple[str, ...], found: tuple[str, ...], kind: str) -> list[int]:
    """Where each wanted channel is: by name if the names are the same, by position if none is out of place."""
    if set(wanted) == set(found):
        return [found.index(name) for name in wanted]
    if len(wanted) != len(found) or any(name in found and found[i] != name for i, name in enumerate(wanted)):
        raise ValueError(f"The model's {kind}s are {list(wanted)}, but the data's are {list(found)}.")
    return list(range(len(wanted)))
