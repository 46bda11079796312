"""A model that keeps learning from streaming samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.kernels.derivatives import jacobian_of
from mpcc_hybrid.models.kernels.sweeps import Record
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_floats, as_positive, check_samples
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.objective.losses import CrossEntropy, Loss, Squared, compiled_loss
from mpcc_hybrid.training.objective.penalties import Penalty, regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.trainers.kalman import Estimate, Pull, filter_samples, first_covariance


class OnlineEKF:
    """Adapts the parameters of a model of any family, and tracks its state, one sample at a time.

    Variances are in the units of the equations, and relative to that of a standardised output.

    Args:
        model: Where to start. It is not changed.
        history: The samples just before, which give the state. Without them it starts at a typical state.
        loss: As for `fit`.
        penalty: As for `fit`. Groups are not removed.
        prior: The variance of each parameter at the start.
        drift: What that grows by at each sample. More follows a changing plant faster, and noise too.
        state_noise: The variance of the noise on each state.
    """

    def __init__(
        self,
        model: Model,
        history: Dataset | None = None,
        *,
        loss: Loss | None = None,
        penalty: Penalty | Sequence[Penalty] = (),
        prior: float = 1e-2,
        drift: float = 1e-6,
        state_noise: float = 1e-4,
    ) -> None:
        self._model, equations = model, model.equations
        self._variables = variables = Variables.of(equations, model.theta)
        self._regulariser = regulariser_of([penalty] if isinstance(penalty, Penalty) else penalty, variables)
        self._pull = Pull.of(self._regulariser, variables, model.theta)
        self._jacobian = jacobian_of(equations, tuple(variables.moved.tolist()))
        self._loss = compiled_loss(loss or (CrossEntropy() if model.family.binary else Squared()))
        self._weight = model.output_weight
        sizes = np.append(equations.state_sizes, np.ones(equations.moving - equations.hidden)) ** 2
        self._noise = np.append(
            as_positive(drift, "drift") * variables.size**2, as_positive(state_noise, "state_noise") * sizes
        )
        P = first_covariance(as_positive(prior, "prior"), self._pull, variables)
        P[len(variables) :, len(variables) :] = np.diag(sizes * (10.0 if history is None else 0.1))
        x = model.typical_state if history is None else model.state_from(history)
        self._estimate = Estimate(model.to_inner("x", x), model.theta.copy(), P)

    @property
    def model(self) -> Model:
        """The model as it is now."""
        return replace(self._model, theta=self._model.equations.repaired(self._estimate.theta), uncertainty=None)

    @property
    def state(self) -> Array:
        """The estimate of the state at the next sample, in the user's units."""
        return self._model.to_outer("x", self._estimate.x)

    def update(self, u: ArrayLike, y: ArrayLike) -> Array:
        """Take in one sample u[k], y[k], with NaN for an output that was not measured.

        Returns what the model predicted for y[k] before it saw it.
        """
        inputs, outputs = as_floats(u, "u").reshape(1, -1), as_floats(y, "y").reshape(1, -1)
        check_samples(inputs, self._model.input_names, " in u")
        check_samples(outputs, self._model.output_names, " in y", allow_nan=True)
        return self._filtered(inputs, outputs)[0]

    def run(self, data: Dataset) -> Array:
        """`update` for each sample of one run in turn. Returns the predictions, (samples, outputs)."""
        data = self._model.matched(data)
        # The slopes of group and custom penalties are renewed between stretches.
        stretches = (slice(first, first + 100) for first in range(0, len(data), 100))
        return np.concatenate([self._filtered(data.u[part], data.y[part]) for part in stretches])

    def _filtered(self, u: Array, y: Array) -> Array:
        model, estimate = self._model, Estimate(*(array.copy() for array in self._estimate))
        if self._regulariser.groups or self._regulariser.custom:
            self._pull = Pull.of(self._regulariser, self._variables, estimate.theta)
        u, y = (np.ascontiguousarray(model.to_inner(*pair)) for pair in (("u", u), ("y", y)))
        record, predictions = Record(u, y, self._weight, np.array([[0, len(u)]]), self._loss.address), np.empty_like(y)
        filter_samples(self._jacobian.rows, record, self._pull, self._noise, estimate, predictions)
        if not all(np.isfinite(array).all() for array in estimate):
            raise FloatingPointError("The filter diverged, and is left as it was before. Lower `prior` and `drift`.")
        self._estimate = estimate
        return model.to_outer("y", predictions)
