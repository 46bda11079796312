"""Training by an extended Kalman filter, over epochs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.models.kernels.derivatives import jacobian_of
from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.kalman import Estimate, Pull, filter_samples, first_covariance
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer, sparsified


@dataclass(frozen=True)
class EKF(Trainer):
    """Filters the state and the parameters through the data, once for each iteration. It returns the best epoch.

    Variances are relative to the measurement's, which is the inverse curvature of the loss. An L1 penalty moves
    the estimate by -weight P sign(theta) at each sample, and other penalties likewise by their slopes.

    Attributes:
        prior: The variance of each parameter at the start.
        drift: What that grows by at each sample. It sets the learning rate in the long run.
        state_noise: The variance of the noise on each state.
        memory: The share of the information on the parameters that is carried from one epoch to the next.
    """

    iterations: int = 50
    prior: float = 1.0
    drift: float = 1e-9
    state_noise: float = 1e-8
    memory: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("prior", "drift", "state_noise"):
            as_positive(getattr(self, name), name)
        if as_positive(self.memory, "memory") > 1:
            raise ValueError(f"memory must be a share of at most 1, not {self.memory}.")

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        variables, values = objective.variables, []
        jacobian_of(objective.equations, objective.moved)  # refuses a large model before its covariance is made
        fresh = first_covariance(self.prior, Pull.of(objective.regulariser, variables, variables.theta), variables)
        P, caution = (fresh.copy(), 1.0) if memory is None else (memory[0].copy(), memory[1])
        best, least = z, objective.value(z)
        for _ in range(iterations):
            # The same samples come again, so part of what they said, at a worse linearisation, is forgotten.
            part = np.s_[: objective.count, : objective.count]
            first = caution * fresh[part]
            faded = P[part] @ np.linalg.solve(self.memory * first + (1 - self.memory) * P[part], first)
            P[part] = (faded + faded.T) / 2
            z = self._epoch(objective, z, P, caution)
            value = objective.value(z) if np.isfinite(z).all() else np.inf
            if value < least:
                best, least = z, value
            elif not value < least + 1e2 * abs(least) + 1:  # it diverged: go back, with smaller steps
                z, caution = best, caution / 10
                P = caution * fresh
            values.append(least)
        covariance = P[: objective.count, : objective.count] / np.outer(variables.size, variables.size)
        return Outcome(sparsified(objective, best, covariance), values, (P, caution))

    def _epoch(self, objective: Objective, z: Array, P: Array, caution: float) -> Array:
        """One pass over all windows. It changes P."""
        equations, variables = objective.equations, objective.variables
        record, count = objective.record, objective.count
        (theta, x0), hidden = objective.unpack(z), slice(count, count + equations.hidden)
        jacobian = jacobian_of(equations, objective.moved)
        sizes = np.append(equations.state_sizes, np.ones(equations.moving - equations.hidden))
        noise = np.append(caution * self.drift * variables.size**2, self.state_noise * sizes**2)
        predictions = np.empty((np.diff(record.spans).max(), equations.outputs))
        for w, x in enumerate(x0.copy()):
            P[count:], P[:, count:] = 0.0, 0.0
            if objective.encoded:
                (x[: equations.hidden],) = objective.encode(theta, slice(w, w + 1))
                (E,) = objective.encoder_slopes(theta, slice(w, w + 1))
                P[hidden, :count] = E @ P[:count, :count]
                P[:count, hidden], P[hidden, hidden] = P[hidden, :count].T, P[hidden, :count] @ E.T
            else:
                P[hidden, hidden] = np.diag(self.prior * equations.state_sizes**2)
            pull, window = Pull.of(objective.regulariser, variables, theta), record._replace(spans=record.spans[w:])
            filter_samples(jacobian.rows, window, pull, noise, Estimate(x, theta, P), predictions)
        if equations.hidden and not objective.encoded:
            prior = x0[:, : equations.hidden].copy(), np.diag(0.01 / equations.state_sizes**2)
            settle(equations, theta, record, x0, prior, 2)
        return objective.feasible(objective.pack(theta, x0))
