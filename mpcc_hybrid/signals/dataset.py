"""Inputs and outputs sampled at one rate, in one or several runs."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.signals.arrays import Array, as_positive, as_samples, check_samples, frozen

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike


class Dataset:
    """The inputs and outputs of a plant at one sample time, in one or several runs. It cannot be changed once made.

    Row k holds u[k] and y[k]. `len(data)` counts the samples of all runs, and `data[a:b]` takes some of them.
    `dt`, `input_names`, `output_names`, `units` and `notes` are attributes too.

    Args:
        u: Inputs, (samples, inputs) or 1-D. A list of arrays is several runs.
        y: Outputs, in the same form.
        dt: Sample time.
        input_names: One name per input; u1, u2, ... by default.
        output_names: One name per output; y1, y2, ... by default.
        units: The unit of each channel that has one, by name. Used in plots.
        allow_missing: Take NaN in `y` as "not measured". Such samples are left out of losses and scores.
        notes: What a file reader changed, in plain words.

    Examples:
        >>> data = mh.Dataset(u, y, dt=0.5, input_names=["valve"], output_names=["level"])
        >>> train, test = data.split(0.7)
    """

    def __init__(
        self,
        u: ArrayLike | Sequence[ArrayLike],
        y: ArrayLike | Sequence[ArrayLike],
        dt: float = 1.0,
        *,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
        allow_missing: bool = False,
        notes: Sequence[str] = (),
    ) -> None:
        inputs, outputs = _runs(u, "u"), _runs(y, "y")
        if len(inputs) != len(outputs):
            raise ValueError(f"u has {len(inputs)} run(s) but y has {len(outputs)}.")
        self.dt = as_positive(dt, "The sample time dt")
        self.input_names = channel_names(input_names, "u", inputs[0].shape[1])
        self.output_names = channel_names(output_names, "y", outputs[0].shape[1])
        if not self.input_names or not self.output_names:
            raise ValueError("A Dataset needs at least one input and one output.")
        check_distinct(self.input_names + self.output_names)
        self.units = dict(units or {})
        self.notes = tuple(notes)
        for index, (run_u, run_y) in enumerate(zip(inputs, outputs, strict=True)):
            where = f" of run {index}" if len(inputs) > 1 else ""
            if len(run_u) != len(run_y):
                raise ValueError(f"Unequal lengths: u{where} has {len(run_u)} samples and y has {len(run_y)}.")
            if not len(run_u):
                raise ValueError(f"There are no samples in u and y{where}.")
            check_samples(run_u, self.input_names, where)
            check_samples(run_y, self.output_names, where, allow_nan=allow_missing)
        self._runs = tuple(zip(inputs, outputs, strict=True))

    @property
    def u(self) -> Array:
        """The inputs of a single run, (samples, inputs)."""
        return self._only_run()[0]

    @property
    def y(self) -> Array:
        """The outputs of a single run, (samples, outputs). NaN marks a missing sample."""
        return self._only_run()[1]

    @property
    def runs(self) -> tuple[Dataset, ...]:
        """One Dataset per run."""
        return tuple(self._holding([run]) for run in self._runs)

    def stacked(self) -> tuple[Array, Array]:
        """All runs end to end, as (u, y). For statistics: the rows at a join are not neighbours in time."""
        return np.concatenate([u for u, _ in self._runs]), np.concatenate([y for _, y in self._runs])

    def __len__(self) -> int:
        return sum(len(u) for u, _ in self._runs)

    def __getitem__(self, samples: slice) -> Dataset:
        """Samples start to stop, counted through all runs. Runs stay apart."""
        if not isinstance(samples, slice) or samples.step not in (None, 1):
            raise TypeError("Slice a Dataset by a range of samples, as in data[100:200].")
        start, stop, _ = samples.indices(len(self))
        kept = []
        for u, y in self._runs:
            part = slice(max(start, 0), max(stop, 0))
            if len(u[part]):
                kept.append((u[part], y[part]))
            start, stop = start - len(u), stop - len(u)
        if not kept:
            raise ValueError(f"The slice [{samples.start}:{samples.stop}] holds none of the {len(self)} samples.")
        return self._holding(kept)

    def split(self, fraction: float = 0.7) -> tuple[Dataset, Dataset]:
        """The first `fraction` of the samples and the rest, in time order."""
        cut = round(fraction * len(self)) if 0 < fraction < 1 else 0
        if not 0 < cut < len(self):
            raise ValueError(f"A split of {len(self)} samples at fraction {fraction} leaves one part empty.")
        return self[:cut], self[cut:]

    def with_runs(self, runs: Sequence[Dataset]) -> Dataset:
        """One Dataset with all runs of the given ones. They must have this one's channels and sample time."""
        for run in runs:
            if (run.input_names, run.output_names, run.dt) != (self.input_names, self.output_names, self.dt):
                raise ValueError(f"{run!r} differs from {self!r} in its channels or sample time.")
        return self._holding([pair for run in runs for pair in run._runs])

    def to_frame(self) -> pd.DataFrame:
        """One column per channel, indexed by time, and first by run if there are several."""
        import pandas as pd

        frames = [
            pd.DataFrame(
                np.hstack(run),
                columns=[*self.input_names, *self.output_names],
                index=pd.Index(np.arange(len(run[0])) * self.dt, name="time"),
            )
            for run in self._runs
        ]
        return frames[0] if len(frames) == 1 else pd.concat(frames, keys=range(len(frames)), names=["run"])

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot every channel against time, outputs first, and return the axes."""
        from mpcc_hybrid.signals.plots import Trace, label, plot_panels

        u, y = self.stacked()
        panels = [(label(n, self.units), [Trace(y[:, i])]) for i, n in enumerate(self.output_names)]
        panels += [(label(n, self.units), [Trace(u[:, j], held=True)]) for j, n in enumerate(self.input_names)]
        return plot_panels(panels, self.dt, ax, joins=np.cumsum([len(run) for run, _ in self._runs])[:-1])

    def __repr__(self) -> str:
        runs = f" in {len(self._runs)} runs" if len(self._runs) > 1 else ""
        return (
            f"Dataset({len(self)} samples{runs}, dt={self.dt:g}, "
            f"inputs={list(self.input_names)}, outputs={list(self.output_names)})"
        )

    def _only_run(self) -> tuple[Array, Array]:
        if len(self._runs) > 1:
            raise ValueError(f"This Dataset has {len(self._runs)} runs. Take one of them from data.runs.")
        return self._runs[0]

    def _holding(self, runs: Sequence[tuple[Array, Array]]) -> Dataset:
        other = copy.copy(self)
        other._runs = tuple(runs)
        return other


def same_rate(first: float, second: float) -> bool:
    """Whether two sample times are within 1 % of each other. Those read from time stamps have jitter."""
    return math.isclose(first, second, rel_tol=0.01)


def channel_names(given: Sequence[str] | None, prefix: str, count: int) -> tuple[str, ...]:
    """The given names, or prefix1, prefix2, ... if there are none."""
    if given is None:
        return tuple(f"{prefix}{i + 1}" for i in range(count))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if len(names) != count:
        raise ValueError(f"{prefix} has {count} channel(s) but {len(names)} name(s): {list(names)}.")
    return names


def check_distinct(names: tuple[str, ...]) -> None:
    """Refuse a name that is used twice."""
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"The channel name {twice!r} is used twice.")


def _runs(values: Any, what: str) -> list[Array]:
    """A list of arrays is several runs. Nested plain lists are the rows of one run."""
    several = isinstance(values, list | tuple) and values and all(getattr(v, "ndim", 0) for v in values)
    return [frozen(as_samples(run, what)) for run in (values if several else [values])]
