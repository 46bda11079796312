"""The fit of a grey box with discrete states, such as a relay with hysteresis.

One switch that comes a sample early puts the rest of a free run out of step, so its error says little about the
parameters. That of short windows does, if each may begin in any mode and on either side of a near threshold. It has
steps in every parameter, so it is minimised without slopes: by differential evolution, and then by Nelder and Mead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice, product

import casadi as ca
import numpy as np
from scipy import optimize

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.models.kernels.sweeps import SQUARED, costs
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jumps import discrete_states
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.noise import with_noise
from mpcc_hybrid.training.objective.losses import Squared
from mpcc_hybrid.training.objective.penalties import regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import Trial, judged

_SAMPLES, _MOST_MODES, _MOST_PARAMETERS = 2_000, 16, 20
_SHIFTS = (-3.0, -1.0, 1.0, 3.0)  # of a window's first state, in what doubles the error of one sample
_REACHES = (2.0, 1.0, 0.5, 0.2)  # of each round of evolution, in the parameters' sizes


def levels_of(equations: Equations, theta: Array) -> dict[int, list[float]]:
    """`discrete_states` under these parameters."""
    x, u, _ = equations.graph.sx_in()
    step = ca.Function("step", [x, u], list(equations.graph(x, u, ca.SX(ca.DM(theta)))))
    return discrete_states(step, equations.typical_state.tolist())


@dataclass(frozen=True, eq=False)
class Relays:
    """The entrant of such a grey box in a race. It is done at its first advance."""

    equations: Equations
    theta: Array
    trials: tuple[Trial, ...] = ()
    progress: float = 0.0

    def suits(self, task: Task) -> bool:
        """Unless the user has said how to train."""
        plain = not task.penalised and task.loss == Squared()
        plain &= not (task.trainers or task.window) and 0 < len(self.theta) <= _MOST_PARAMETERS
        return plain and bool(levels_of(self.equations, self.theta))

    def work(self, task: Task, goal: float) -> float:
        return 0.0

    def advanced(self, task: Task, goal: float) -> Relays:
        windows = _Windows(task, self.equations, self.theta, whole=False)
        for reach in _REACHES:
            windows.evolve(reach)
        return replace(self, theta=windows.polish(), trials=(windows.trial(),), progress=1.0)

    def finished(self, task: Task, trial: Trial) -> tuple[Trial, tuple[float, ...]]:
        windows = _Windows(task, self.equations, self.theta, whole=True)
        windows.polish()
        return min(windows.trial(), trial, key=lambda each: bool(each.fault)), tuple(windows.history)


class _Windows:
    """The parameters t so far, and the state at which each window begins under them."""

    def __init__(self, task: Task, equations: Equations, theta: Array, *, whole: bool) -> None:
        self._task, self._equations, self._whole = task, equations, whole
        self._samples: Samples = task.samples_for(equations, whole=whole)
        self._variables, self._discrete = Variables.of(equations, theta), list(levels_of(equations, theta))
        bounds = regulariser_of(task.penalties, self._variables)
        self._low, self._high = bounds.lower, bounds.upper
        self._t, self._rng = (
            self._variables.from_theta(theta).clip(self._low, self._high),
            np.random.default_rng(task.seed),
        )
        self._smooth = np.setdiff1d(np.arange(equations.states), self._discrete)
        self._record = self._samples.record(equations, 4 + 4 * len(self._smooth), _SAMPLES, SQUARED)
        self._x0 = self._samples.initial_states(equations, theta, self._record)
        self._place_starts()
        self.history: list[float] = []

    def evolve(self, reach: float) -> None:
        """Search widely, with the windows' states as they are."""
        self._settle()
        box = np.column_stack([np.maximum(self._t - reach, self._low), np.minimum(self._t + reach, self._high)])
        rounds = int(np.ceil(25 * np.sqrt(self._task.effort)))
        found = optimize.differential_evolution(
            self._loss, box, maxiter=rounds, popsize=10, seed=self._rng, polish=False
        )
        self._t = found.x if found.fun < self._loss(self._t) else self._t

    def polish(self) -> Array:
        """With the states fitted anew at each point. Returns the parameters."""
        for size in (0.05, 0.01):
            self._settle()
            inwards = np.where(self._t + size <= self._high, size, -size)
            simplex = np.vstack([self._t, self._t + np.diag(inwards)]).clip(self._low, self._high)
            options = {"initial_simplex": simplex, "maxfev": 40 * len(self._t), "xatol": 1e-3, "fatol": np.inf}
            found = optimize.minimize(
                self._loss,
                self._t,
                (2,),
                "Nelder-Mead",
                bounds=np.column_stack([self._low, self._high]),
                options=options,
            )
            self._t = found.x
            self.history.append(found.fun)
        return self._variables.to_theta(self._t)

    def trial(self) -> Trial:
        task, equations, theta = self._task, self._equations, self._variables.to_theta(self._t)
        self._settle()
        statistics = self._samples.statistics(equations, theta, self._record.spans, self._x0)
        if task.noise:
            return with_noise(task, task.model(equations, theta, statistics), whole=self._whole)
        return judged(task, self._samples, equations, theta, statistics)

    def _costs(self, t: Array, iterations: int) -> tuple[Array, Array]:
        """(windows, starts) and their states, after so many steps towards the best state from each."""
        equations, theta, starts = self._equations, self._variables.to_theta(t), self._starts.copy()
        if iterations:
            precision = 1e-2 / equations.state_sizes**2
            precision[self._discrete] = 1e30
            found = settle(equations, theta, self._every, starts, (self._starts, np.diag(precision)), iterations)[0]
            starts[:, self._discrete] = self._starts[:, self._discrete]
        else:
            found = costs(equations, self._every, theta, starts)[0]
        found = np.where(found < 1e30, found, 1e30).reshape(len(self._x0), -1)
        return found, starts.reshape(*found.shape, -1)

    def _loss(self, t: Array, iterations: int = 0) -> float:
        """Cauchy's, over the windows: one that has missed a switch all the same must not pull the parameters."""
        return float(np.log(self._costs(t, iterations)[0].min(axis=1) + self._usual).mean())

    def _settle(self) -> None:
        for _ in range(2):
            found, starts = self._costs(self._t, 4)
            self._x0 = starts[np.arange(len(found)), found.argmin(axis=1)]
            self._place_starts()

    def _place_starts(self) -> None:
        """In each mode, at `x0` and a little to either side of it along each other state."""
        equations, theta, x0 = self._equations, self._variables.to_theta(self._t), self._x0
        levels = levels_of(equations, theta)
        modes = list(islice(product(*(levels.get(i, [x0[0, i]]) for i in self._discrete)), _MOST_MODES))
        here = costs(equations, self._record, theta, x0)[0]
        variance, shifts = np.median(here / np.diff(self._record.spans)[:, 0]), [np.zeros(equations.states)]
        self._usual = np.median(here) + 1e-20
        for a in self._smooth:
            probe = 1e-4 * equations.state_sizes * (np.arange(equations.states) == a)
            sides = sum(costs(equations, self._record, theta, x0 + sign * probe)[0] for sign in (1, -1))
            with np.errstate(all="ignore"):
                size = np.sqrt(4 * variance / np.median(sides - 2 * here))
            shifts += [share * size * probe for share in _SHIFTS if np.isfinite(size)]
        starts = np.repeat((x0[:, None] + shifts)[:, :, None], len(modes), axis=2)
        starts[..., self._discrete] = modes
        self._starts = starts.reshape(-1, equations.states)
        self._every = self._record._replace(spans=self._record.spans.repeat(len(shifts) * len(modes), axis=0))
