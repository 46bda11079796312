"""The candidates of a search: how many its work allows, the best start of each family, and their ranking."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.samples import DIVERGED
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of
from mpcc_hybrid.training.search.selection import Trial, best_scoring_family, choose, judged, usual_excursion
from mpcc_hybrid.training.task import Task

if TYPE_CHECKING:
    import pandas as pd

Job = TypeVar("Job")

HOLD = "hold the last value"
_VALUES_PER_PARAMETER = 5
_WORK = 2.2e9  # on a short record; see `Task.work`
_SHORT, _MOST_WORK = 2_000, 14.0  # samples, and how many times that work a longer record may get
_LARGEST = 0.3  # the share of it that one full training may take


class Field:
    """A `share` in its methods is one of the search's work. It sets how many jobs are run, whatever they then take.

    Attributes:
        best: The best start of each family so far, with its trial.
        running: Those that have come through a race, the best first.
    """

    def __init__(self, task: Task, pool: Pool) -> None:
        self.task, self.pool = task, pool
        self.best: dict[Family, tuple[Trial, Candidate]] = {}
        self.running: list[Candidate] = []
        self._work = _WORK * math.sqrt(task.effort) * float(np.clip((len(task.data) / _SHORT) ** 2, 1, _MOST_WORK))

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial, _ in self.best.values()]

    @property
    def candidates(self) -> list[Candidate]:
        """The best first."""
        return _ranked([candidate for _, candidate in self.best.values()])

    def choice(self) -> Candidate:
        """The simplest model that is about as good as the best."""
        return self.best[choose(self.task, self.trials).model.family][1]

    def finalists(self) -> list[Candidate]:
        """Those that are running. The best start of the family with the lowest score is first, whatever its error."""
        families = {candidate.family for candidate in self.running}
        best = best_scoring_family(self.task, [trial for trial in self.trials if trial.model.family in families])
        first = [candidate for candidate in self.running if candidate.family == best][:1]
        return [*first, *(candidate for candidate in self.running if candidate not in first)]

    def ranking(self) -> pd.DataFrame:
        """One row for each family, the best first, and one for holding the last value."""
        import pandas as pd

        chosen, usual = self.choice(), usual_excursion(self.trials)
        rows = [
            (str(family), trial.error, len(trial.model.theta), candidate is chosen, _remark(trial, candidate, usual))
            for family, (trial, candidate) in self.best.items()
        ]
        rows.append((HOLD, _error_of_holding(self.task), 0, False, "baseline"))
        table = pd.DataFrame(rows, columns=["model", "held_out_error", "parameters", "chosen", "remark"])
        table.loc[table.held_out_error >= DIVERGED, "held_out_error"] = np.inf
        return table.sort_values("held_out_error", kind="stable", ignore_index=True)

    def start(self, families: Sequence[Family], indices: range, progress: float, share: float) -> list[Candidate]:
        """As many starts as can be taken to that progress, the first of each family first."""
        jobs = [(family, index) for index in indices for family in dict.fromkeys(families) if self._affords(family)]
        jobs = self._within(share, jobs, [self.task.work(family, 0.0, progress) for family, _ in jobs], 1)
        return self.pool.map(self.task.start, jobs, "Starting")

    def advance(self, candidates: Sequence[Candidate], progress: float, label: str) -> list[Candidate]:
        """Train and enter them, and return the best first. The longest jobs go first, so that workers end together."""
        longest = sorted(candidates, key=lambda c: -self.task.work(c.family, c.progress, progress))
        jobs = [(candidate, max(progress - candidate.progress, 0.0)) for candidate in longest]
        ranked = _ranked(self.pool.map(self.task.advance, jobs, f"{label} to {progress:.0%}"))
        self.enter(ranked)
        return ranked

    def race(self, families: Sequence[Family], indices: range, share: float) -> Iterator[None]:
        """Train these starts of each family briefly, and the better half a little more."""
        ranked = self.start(families, indices, 0.2, share)
        for progress, part in ((0.1, 1.0), (0.3, 0.5)):
            left = math.ceil(part * len(ranked))
            ranked = self.advance(ranked[:left], progress, f"{left} candidates")
            yield
        self.running = _ranked(self.running + ranked)

    def go_on(self, candidates: Sequence[Candidate], progress: float, share: float, least: int) -> None:
        """Advance as many of them as can be, in their order."""
        works = [self.task.work(candidate.family, candidate.progress, progress) for candidate in candidates]
        going = self._within(share, candidates, works, least)
        advanced = self.advance(going, progress, f"The best {len(going)}")
        if any(candidate in self.running for candidate in going):
            self.running = _ranked(advanced + [candidate for candidate in self.running if candidate not in going])

    def enter(self, candidates: Sequence[Candidate]) -> None:
        """Keep each that is the best of its family."""
        for candidate in candidates:
            if candidate.model is not None and candidate.model.history_needed < np.diff(self.task.samples.runs).max():
                trial = judged(self.task, self.task.samples, candidate.model)
                known, usual = self.best.get(candidate.family), usual_excursion([*self.trials, trial])
                if known is None or trial.merit(usual) <= known[0].merit(usual):
                    self.best[candidate.family] = trial, replace(candidate, error=trial.error)

    def _within(self, share: float, jobs: Sequence[Job], works: Sequence[float], least: int) -> list[Job]:
        """Those of the jobs, in their order, that still fit into this share of the work, and the first few anyway."""
        kept: list[Job] = []
        left = share * self._work
        for job, work in zip(jobs, works, strict=True):
            if work <= left or len(kept) < least:
                kept.append(job)
                left -= work
        return kept

    def _affords(self, family: Family) -> bool:
        """Whether the data can pin down that many parameters, and in reasonable time."""
        try:
            values, count = np.count_nonzero(~np.isnan(self.task.samples.y)), self.task.equations(family).parameters
        except ValueError:  # past a limit on its size
            return False
        fits = count * _VALUES_PER_PARAMETER <= values and self.task.work(family) <= _LARGEST * self._work
        return fits or (isinstance(family, Linear) and family.states == 1)


def _ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.merit)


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
