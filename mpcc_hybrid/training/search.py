"""`fit` with no family: a search over families, orders, lags and delay."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.linear import Linear
from mpcc_hybrid.models.lpv import LPV
from mpcc_hybrid.models.narx import NARX
from mpcc_hybrid.models.polynomial import Polynomial
from mpcc_hybrid.models.pwa import PWA
from mpcc_hybrid.models.rnn import RNN
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.delays import first_lags
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.losses import Squared
from mpcc_hybrid.training.pwa.fit import leaders
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of
from mpcc_hybrid.training.samples import DIVERGED
from mpcc_hybrid.training.selection import EXACT, Trial, choose, judged, usual_excursion
from mpcc_hybrid.training.task import Task

if TYPE_CHECKING:
    import pandas as pd

ORDERS = (1, 2, 3, 4, 6, 8, 12)
HOLD = "hold the last value"
_VALUES_PER_PARAMETER = 5
_WORK = 4e9  # samples * outputs * parameters^2 of one iteration, at most
_FINALISTS, _STARTS = 3, 6
_FEW_VALUES = 3_000  # a longer record gets fewer starts
_POOR = 0.5  # a held-out error


class Search:
    """A search, and the best start of each family that it has tried so far."""

    def __init__(self, task: Task, pool: Pool) -> None:
        self.task, self.pool = task, pool
        self._best: dict[Family, tuple[Trial, Candidate]] = {}
        self._running: list[Candidate] = []

    def run(self, starts: int | None) -> None:
        """Go through the stages, until a model is exact or Ctrl-C is pressed."""
        try:
            for _ in self._stages(starts):
                if any(trial.error < EXACT for trial in self._trials):
                    break
        except KeyboardInterrupt:
            if not self._best:
                raise
            warnings.warn("The search was interrupted: this is the best model so far.", stacklevel=3)
        if self.task.loss == Squared() and min(trial.error for trial in self._trials) > _POOR:
            warnings.warn(
                "No model explains even half of the outputs' variance on held-out data. Check that the inputs drive "
                "them. If the plant is unstable, give a short `window`.",
                stacklevel=3,
            )

    def choice(self) -> Candidate:
        """The simplest model that is about as good as the best."""
        return self._best[choose(self.task, self._trials).model.family][1]

    def ranking(self) -> pd.DataFrame:
        """One row for each family, the best first, and one for holding the last value."""
        import pandas as pd

        chosen, usual = self.choice(), usual_excursion(self._trials)
        rows = [
            (str(family), trial.error, len(trial.model.theta), candidate is chosen, _remark(trial, candidate, usual))
            for family, (trial, candidate) in self._best.items()
        ]
        rows.append((HOLD, _error_of_holding(self.task), 0, False, "baseline"))
        table = pd.DataFrame(rows, columns=["model", "held_out_error", "parameters", "chosen", "remark"])
        table.loc[table.held_out_error >= DIVERGED, "held_out_error"] = np.inf
        return table.sort_values("held_out_error", kind="stable", ignore_index=True)

    @property
    def _trials(self) -> list[Trial]:
        return [trial for trial, _ in self._best.values()]

    def _stages(self, starts: int | None) -> Iterator[None]:
        """Linear models first, which set the order and the timing that the others start from."""
        timings = _timings(self.task)
        self._fit_linear([Linear(n, **timing) for n in (1, 2, 4) for timing in timings], range(1))
        if not self._best:
            raise ValueError("No model could be fitted: even the linear ones diverge on these data.")
        best: Any = min(self._trials, key=lambda trial: trial.error).model.family
        timing = {"delay": best.delay, "feedthrough": best.feedthrough}
        self._fit_linear([twin := replace(best, stable=True)], range(1))
        # A plant that integrates has a pole on the unit circle, and then stability costs accuracy.
        stable = twin in self._best and self._best[twin][0].error <= 1.1 * self._best[best][0].error
        self._fit_linear([Linear(n, stable=stable, **timing) for n in ORDERS], range(1, 3))
        yield
        linear: Any = self.choice().family
        if timings[0]["feedthrough"]:  # it may be of no use to a linear model, and still be there
            timing = timings[0]
        for leader in leaders(self.task, PWA(feedthrough=timing["feedthrough"]), starts, self.pool):
            self._best = {family: found for family, found in self._best.items() if not isinstance(family, PWA)}
            self._enter([leader])
            yield
        yield from self._nonlinear_stages(_nonlinear(linear.states, len(self.task.data.output_names), timing), starts)

    def _nonlinear_stages(self, families: list[Family], starts: int | None) -> Iterator[None]:
        """A brief race of all, one of the leaders' larger kin, and more starts of the leaders. The best then go on."""
        effort = self.task.effort
        # A long record gives few local minima, and makes each candidate dear.
        plenty = math.sqrt(effort * min(1.0, _FEW_VALUES / self.task.samples.y.size))
        yield from self._race(families, range(math.ceil(2 * math.sqrt(effort))))
        leading: list[Any] = self._leading_families()
        kin = [larger for family in leading for larger in _larger(family)]
        if 0 in first_lags(self.task.samples, share=0.0):  # a faint feedthrough, which only a close fit gains from
            kin += [replace(family, feedthrough=True, delay=0) for family in leading]
        yield from self._race([f for f in kin if f not in self._best], range(math.ceil(3 * plenty)))
        yield from self._race(self._leading_families(), range(100, 100 + (starts or math.ceil(_STARTS * plenty))))
        for progress, count in ((0.6, 8), (1.0, 4)):
            jobs = [(c, max(progress - c.progress, 0.0)) for c in self._running[: max(2, math.ceil(count * plenty))]]
            advanced = self.pool.map(self.task.advance, jobs, f"The best {len(jobs)} to {progress:.0%}")
            self._running = sorted(advanced, key=lambda candidate: candidate.error)
            self._enter(advanced)
            yield

    def _fit_linear(self, families: Sequence[Linear], indices: range) -> None:
        jobs = [(self.task, f, index) for f in families if f.states == 1 or self._affords(f) for index in indices]
        self._enter(self.pool.map(_trained, jobs, "Linear models"))

    def _race(self, families: Sequence[Family], indices: range) -> Iterator[None]:
        """Train these starts of each family briefly, and the better half a little more."""
        jobs = [(family, index) for family in dict.fromkeys(families) if self._affords(family) for index in indices]
        ranked = self.pool.map(self.task.start, jobs, "Starting")
        for progress, share in ((0.1, 1.0), (0.3, 0.5)):
            left = math.ceil(share * len(ranked))
            going = [(candidate, max(progress - candidate.progress, 0.0)) for candidate in ranked[:left]]
            advanced = self.pool.map(self.task.advance, going, f"{left} candidates to {progress:.0%}")
            ranked = sorted(advanced, key=lambda candidate: candidate.error)
            self._enter(ranked)
            yield
        self._running = sorted(self._running + ranked, key=lambda candidate: candidate.error)

    def _leading_families(self) -> list[Family]:
        return list(dict.fromkeys(candidate.family for candidate in self._running))[:_FINALISTS]

    def _enter(self, candidates: Sequence[Candidate]) -> None:
        for candidate in candidates:
            if candidate.model is not None and candidate.model.history_needed < np.diff(self.task.samples.runs).max():
                trial = judged(self.task, self.task.samples, candidate.model)
                known, usual = self._best.get(candidate.family), usual_excursion([*self._trials, trial])
                if known is None or trial.merit(usual) <= known[0].merit(usual):
                    self._best[candidate.family] = trial, replace(candidate, error=trial.error)

    def _affords(self, family: Family) -> bool:
        """Whether the data can pin down that many parameters, and in reasonable time."""
        values, count = int(np.sum(~np.isnan(self.task.samples.y))), self.task.equations(family).parameters
        return count * _VALUES_PER_PARAMETER <= values and values * count**2 <= _WORK * self.task.effort


def _trained(task: Task, family: Family, index: int) -> Candidate:
    return task.advance(task.start(family, index), 1.0)


def _timings(task: Task) -> list[dict[str, Any]]:
    """The settings of delay and feedthrough that are worth a try, the likeliest first."""
    first = min(first_lags(task.samples), default=1)
    lags = dict.fromkeys([first, min(first, max(first - 2, first // 2, 1)), 1])
    return [{"delay": max(lag - 1, 0), "feedthrough": lag == 0} for lag in lags]


def _nonlinear(order: int, outputs: int, timing: dict[str, Any]) -> list[Family]:
    """Around the order that suits a linear model. That one spends states on what is not linear, so fewer are tried."""
    low = max(min(order, 2), outputs)
    high = max(min(order, 2 * outputs + 2), low + 1)
    return [
        RNN(low, (4,), output_hidden=(), **timing),
        RNN(low, (6,), **timing),
        RNN(high, (6,), **timing),
        RNN(high + 1, (12,), **timing),
        LPV(low, **timing),
        LPV(high, 2, **timing),
        PWA(2, states=low, **timing),
        PWA(3, states=high, **timing),
        Polynomial(low, 2, **timing),
        Polynomial(low, 3, **timing),
        Polynomial(high, 3, **timing),
        NARX(3, 3, (6,), **timing),
    ]


def _larger(family: Any) -> list[Family]:
    """The family with one more state or lag, and with more of what makes it nonlinear."""
    if isinstance(family, NARX):
        return [replace(family, output_lags=6, input_lags=5), replace(family, hidden=(12,))]
    richer: Family
    if isinstance(family, RNN):
        richer = replace(family, hidden=(2 * family.hidden[0],))
    elif isinstance(family, LPV):
        richer = replace(family, scheduling=family.scheduling + 1)
    elif isinstance(family, PWA):
        richer = replace(family, pieces=family.pieces + 1)
    else:
        richer = replace(family, output_degree=family.degree)
    return [replace(family, states=family.states + 1), richer]


def _error_of_holding(task: Task) -> float:
    """That of y[k+1] = y[k], in the same free runs as any other model."""
    inputs, outputs = task.samples.u.shape[1], task.samples.y.shape[1]
    held = [Pieces(np.outer([1, 0], row), 1) for row in np.eye(outputs, outputs + inputs + 1)]
    return judged(task, task.samples, model_of(task, PWA(1, 1, 1), held)).error


def _remark(trial: Trial, candidate: Candidate, usual: float) -> str:
    if trial.error >= DIVERGED:
        return "diverges"
    if trial.merit(usual) > trial.error:
        return "runs away on new inputs"
    if candidate.progress < 1:
        return "dropped early"
    return "baseline" if isinstance(candidate.family, Linear) else ""
