"""What a model remembers of its inputs or outputs: names, scaling and the range that it was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.signals.arrays import Array, frozen
from mpcc_hybrid.signals.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Channels:
    """The names, scaling and training range of a model's inputs (`model.inputs`) or outputs (`model.outputs`).

    Each array has one entry per channel, in the user's units. A model given by hand has mean 0, scale 1 and an
    infinite range.

    Attributes:
        names: Channel names.
        mean: Mean in training.
        scale: Standard deviation in training; 1 for a constant channel.
        low: Least value in training.
        high: Greatest value in training.
    """

    names: tuple[str, ...]
    mean: Array
    scale: Array
    low: Array
    high: Array

    def __post_init__(self) -> None:
        for array in (self.mean, self.scale, self.low, self.high):
            if frozen(array).shape != (len(self.names),):
                raise ValueError(f"The scaling of {list(self.names)} has shape {array.shape}.")
        if not (np.isfinite([self.mean, self.scale]).all() and (self.scale > 0).all()):
            raise ValueError(f"The scaling of {list(self.names)} must be finite, with positive scales.")

    @classmethod
    def unscaled(cls, names: Sequence[str]) -> Channels:
        """The channels of a model given by hand: mean 0, scale 1 and no known range."""
        n = len(names)
        return cls(tuple(names), np.zeros(n), np.ones(n), np.full(n, -np.inf), np.full(n, np.inf))

    @classmethod
    def of_samples(cls, names: Sequence[str], samples: Array) -> Channels:
        """The statistics of (samples, channels), without missing samples."""
        for name, column in zip(names, samples.T, strict=True):
            if np.isnan(column).all():
                raise ValueError(f"Channel {name!r} has no measured sample.")
        low, high = np.nanmin(samples, axis=0), np.nanmax(samples, axis=0)
        scale = np.where(high > low, np.nanstd(samples, axis=0), 1.0)
        return cls(tuple(names), np.nanmean(samples, axis=0), scale, low, high)

    def known_range(self) -> Array:
        """(low, high), a little wider: noise at the edge of the training range is no extrapolation."""
        margin = 0.02 * (self.high - self.low)
        return np.array([self.low - margin, self.high + margin])

    def __len__(self) -> int:
        return len(self.names)


def channels_of(data: Dataset) -> tuple[Channels, Channels]:
    """The statistics of a Dataset's inputs and of its outputs, over all runs."""
    u, y = data.stacked()
    return Channels.of_samples(data.input_names, u), Channels.of_samples(data.output_names, y)
