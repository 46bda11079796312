"""`fit` with no family: a search over families, orders, lags and delay."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.linear import Linear
from mpcc_hybrid.models.pwa import PWA
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.losses import Squared
from mpcc_hybrid.training.pwa.fit import leaders
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of
from mpcc_hybrid.training.samples import DIVERGED, EXACT
from mpcc_hybrid.training.selection import Trial, as_good_but_for_chance, choose, judged, usual_excursion
from mpcc_hybrid.training.structures import Timing, larger_kin, nonlinear_families, timings_of
from mpcc_hybrid.training.task import Task

if TYPE_CHECKING:
    import pandas as pd

Job = TypeVar("Job")

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)
HOLD = "hold the last value"
_VALUES_PER_PARAMETER = 5
_WORK = 3e9  # of the nonlinear stages on a short record; see `Task.work`
_SHORT, _MOST_WORK = 2_000, 10.0  # samples, and how many times that work a longer record may get
_LARGEST = 0.3  # the share of it that one full training may take
_LINEAR_PROGRESS = 0.3
_GAIN = 0.05  # of a linear model's error, for which a higher order is taken
_KIN_GAIN = 0.7  # the share of the error to which kin must bring it for their own kin to be tried
_FINALISTS, _STARTS = 3, 6
_FEW_VALUES = 3_000  # a longer record gets fewer starts
_POOR = 0.5  # a held-out error


class Search:
    """A search, and the best start of each family that it has tried so far."""

    def __init__(self, task: Task, pool: Pool) -> None:
        self.task, self.pool = task, pool
        self._best: dict[Family, tuple[Trial, Candidate]] = {}
        self._running: list[Candidate] = []
        self._work = _WORK * math.sqrt(task.effort) * float(np.clip((len(task.data) / _SHORT) ** 2, 1, _MOST_WORK))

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
    def candidates(self) -> list[Candidate]:
        """The best start of each family."""
        return [candidate for _, candidate in self._best.values()]

    @property
    def _trials(self) -> list[Trial]:
        return [trial for trial, _ in self._best.values()]

    def _stages(self, starts: int | None) -> Iterator[None]:
        """Linear models first, which set the order and the timing that the others start from."""
        timings = timings_of(self.task.samples)
        order = self._linear_stages(timings)
        yield
        timing = self._soonest([family for family in self._best if getattr(family, "states", 0) == order])
        for leader in leaders(self.task, PWA(feedthrough=timing.lag == 0), starts, self.pool):
            self._best = {family: found for family, found in self._best.items() if not isinstance(family, PWA)}
            self._enter([leader])
            yield
        families = nonlinear_families(order, len(self.task.data.output_names))
        yield from self._nonlinear_stages([timing.given_to(family) for family in families], timings, starts)

    def _linear_stages(self, timings: list[Timing]) -> int:
        """Raise the order until that has twice gained nothing. Returns the lowest that is about as good as any."""
        self._fit_linear([timing.given_to(Linear(n)) for n in (1, 2, 4) for timing in timings], range(1))
        if not self._best:
            raise ValueError("No model could be fitted: even the linear ones diverge on these data.")
        best: Any = min(self._trials, key=lambda trial: trial.error).model.family
        timing = self._soonest(list(self._best))
        self._fit_linear([twin := replace(best, stable=True)], range(1))
        # A plant that integrates has a pole on the unit circle, and then stability costs accuracy.
        stable = twin in self._best and self._best[twin][0].error <= 1.1 * self._best[best][0].error
        tried = [n for n in ORDERS if n <= max(4, 2 * len(self.task.data.output_names))]
        self._fit_linear([timing.given_to(Linear(n, stable=stable)) for n in tried], range(1, 3))
        while self._order() >= tried[-2] and len(tried) < len(ORDERS):
            tried.append(ORDERS[len(tried)])
            self._fit_linear([timing.given_to(Linear(tried[-1], stable=stable))], range(1, 3))
        order = self._order()
        others = [other.given_to(Linear(n, stable=stable)) for n in tried if n <= order for other in timings]
        self._fit_linear([family for family in others if family not in self._best], range(1, 2))
        leading = sorted(self.candidates, key=lambda c: c.merit)[:_FINALISTS]
        self._enter(self.pool.map(self.task.advance, [(candidate, 1.0) for candidate in leading], "Linear models"))
        return self._order()

    def _order(self) -> int:
        least = min(trial.error for trial in self._trials)
        close = [trial for trial in self._trials if trial.error <= least + _GAIN * abs(least) + EXACT]
        return min(trial.model.equations.hidden for trial in close)

    def _soonest(self, families: list[Family]) -> Timing:
        """The soonest timing at which one of these is as good as any, but for chance.

        A linear model of a nonlinear plant often gains a little from a dead time that the plant does not have.
        """
        trials = [self._best[family][0] for family in families]
        return min(Timing.of(trial.model.family) for trial in as_good_but_for_chance(self.task, trials))

    def _nonlinear_stages(self, families: list[Family], timings: list[Timing], starts: int | None) -> Iterator[None]:
        """A brief race of all, races of the leaders' kin while they gain, and more starts. The best then go on."""
        effort = self.task.effort
        # A long record gives few local minima, and makes each candidate dear.
        plenty = math.sqrt(effort * min(1.0, _FEW_VALUES / self.task.samples.y.size))
        yield from self._race(families, range(math.ceil(2 * math.sqrt(effort))), 0.25)
        leading, before = self._leading_families(), np.inf
        while leading and self._running[0].error < _KIN_GAIN * before:
            kin = [new for f in leading for new in (*larger_kin(f), *(timing.given_to(f) for timing in timings))]
            before, share = self._running[0].error, 0.1 if before < np.inf else 0.2
            yield from self._race([f for f in kin if f not in self._best], range(math.ceil(3 * plenty)), share)
            leading = self._leading_families()[:1]
        more = range(100, 100 + (starts or math.ceil(_STARTS * plenty)))
        yield from self._race(self._leading_families(), more, math.inf if starts else 0.15)
        for progress, count in ((0.6, 8), (1.0, 4)):
            going = self._finalists(max(2, math.ceil(count * plenty)))
            going = self._within(0.25, going, [self.task.work(c.family, c.progress, progress) for c in going], 2)
            jobs = [(candidate, max(progress - candidate.progress, 0.0)) for candidate in going]
            advanced = self.pool.map(self.task.advance, jobs, f"The best {len(jobs)} to {progress:.0%}")
            waiting = [candidate for candidate in self._running if candidate not in going]
            self._running = sorted(advanced + waiting, key=lambda candidate: candidate.merit)
            self._enter(advanced)
            yield

    def _fit_linear(self, families: Sequence[Linear], indices: range) -> None:
        jobs = [(self.task, f, index) for f in families if f.states == 1 or self._affords(f) for index in indices]
        self._enter(self.pool.map(_trained, jobs, "Linear models"))

    def _race(self, families: Sequence[Family], indices: range, budget: float) -> Iterator[None]:
        """Train these starts of each family briefly, and the better half a little more, within a share of the work."""
        jobs = [(family, index) for index in indices for family in dict.fromkeys(families) if self._affords(family)]
        jobs = self._within(budget, jobs, [self.task.work(family, 0.0, 0.2) for family, _ in jobs])
        ranked = self.pool.map(self.task.start, jobs, "Starting")
        for progress, share in ((0.1, 1.0), (0.3, 0.5)):
            left = math.ceil(share * len(ranked))
            going = [(candidate, max(progress - candidate.progress, 0.0)) for candidate in ranked[:left]]
            advanced = self.pool.map(self.task.advance, going, f"{left} candidates to {progress:.0%}")
            ranked = sorted(advanced, key=lambda candidate: candidate.merit)
            self._enter(ranked)
            yield
        self._running = sorted(self._running + ranked, key=lambda candidate: candidate.merit)

    def _within(self, share: float, jobs: Sequence[Job], works: Sequence[float], least: int = 0) -> list[Job]:
        """Those of the jobs, in their order, that still fit into this share of the work, and the first few anyway."""
        kept: list[Job] = []
        left = share * self._work
        for job, work in zip(jobs, works, strict=True):
            if work <= left or len(kept) < least:
                kept.append(job)
                left -= work
        return kept

    def _finalists(self, count: int) -> list[Candidate]:
        """The best candidates of the races, after the one that would be chosen now."""
        chosen = self.choice().family
        first = [candidate for candidate in self._running if candidate.family == chosen][:1]
        return [*first, *(candidate for candidate in self._running if candidate not in first)][:count]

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
        return count * _VALUES_PER_PARAMETER <= values and self.task.work(family) <= _LARGEST * self._work


def _trained(task: Task, family: Family, index: int) -> Candidate:
    return task.advance(task.start(family, index), _LINEAR_PROGRESS)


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
    return "baseline" if isinstance(candidate.family, Linear) else "dropped early" * (candidate.progress < 1)
