"""A simulated plant, and the experiment that is run on it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.signals.arrays import Array, as_count, as_samples, as_vector, check_samples
from mpcc_hybrid.signals.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Plant:
    """A system x+ = dynamics(x, u) whose whole state is measured: y = x.

    Attributes:
        name: What it is called.
        dynamics: (x, u) -> x+, on float vectors.
        excitation: (random generator, samples) -> the inputs of an experiment, (samples, inputs).
        x0: The state at the start of an experiment.
        input_names: One name per input.
        dt: Sample time.
        output_noise: Standard deviation of the noise on logged outputs, as a share of each channel's own.
        input_noise: The same of logged inputs. The plant itself gets the clean input.
    """

    name: str
    dynamics: Callable[[Array, Array], Array] = field(repr=False)
    excitation: Callable[[np.random.Generator, int], Array] = field(repr=False)
    x0: tuple[float, ...]
    input_names: tuple[str, ...]
    dt: float = 1.0
    output_noise: float = 0.01
    input_noise: float = 0.0

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(f"x{i + 1}" for i in range(len(self.x0)))

    def step(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The true next state."""
        return self.dynamics(as_vector(x, len(self.x0), "x"), as_vector(u, len(self.input_names), "u"))

    def simulate(self, u: ArrayLike, x0: ArrayLike | None = None) -> Array:
        """The true states, (len(u), states), with row k at the time of u[k]."""
        inputs = as_samples(u, "u")
        check_samples(inputs, self.input_names, " in u")
        x = np.empty((len(inputs) + 1, len(self.x0)))
        x[0] = as_vector(self.x0 if x0 is None else x0, len(self.x0), "x0")
        for k, row in enumerate(inputs):
            x[k + 1] = self.dynamics(x[k], row)
        return x[:-1]

    def data(self, seed: int = 0, *, train: int = 5000, test: int = 1000) -> tuple[Dataset, Dataset]:
        """One noisy experiment: its first `train` samples, and the `test` samples that follow."""
        samples = as_count(train, "train") + as_count(test, "test")
        rng = np.random.default_rng(seed)
        u = self.excitation(rng, samples)
        y = self.simulate(u)
        log = Dataset(
            u + self.input_noise * u.std(axis=0) * rng.standard_normal(u.shape),
            y + self.output_noise * y.std(axis=0) * rng.standard_normal(y.shape),
            self.dt,
            input_names=self.input_names,
            output_names=self.output_names,
        )
        return log[:train], log[train:]
