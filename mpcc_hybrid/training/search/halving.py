"""Successive halving: train all entrants a little, and go on with the better half."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import EXACT, Trial

ROUNDS = (0.1, 0.3, 0.6, 1.0)
"""The progress of those that are left at the end of each round."""
_FINALISTS = 2


class Entrant(Protocol):
    """Something that improves a model step by step. Each step is a pure function, so any worker may take it."""

    @property
    def progress(self) -> float:
        """The share of a full training that it has had."""

    @property
    def trials(self) -> tuple[Trial, ...]:
        """The models that it has to offer."""

    def work(self, task: Task, goal: float) -> float:
        """About what it takes to get to that progress, as `Task.work` counts."""

    def advanced(self, task: Task, goal: float) -> Self: ...

    def finished(self, task: Task, trial: Trial) -> tuple[Trial, tuple[float, ...]]:
        """One of its trials trained on all samples, and the objective after each iteration."""


class Race:
    """Keeps every entrant as it last was, also if a round is interrupted.

    Attributes:
        entrants: Those that have a model to offer.
        failures: What has put others out.
    """

    def __init__(self, task: Task, pool: Pool) -> None:
        self.task, self._pool = task, pool
        self.entrants: list[Entrant] = []
        self.failures: list[Exception] = []

    @property
    def trials(self) -> list[Trial]:
        return [trial for entrant in self.entrants for trial in entrant.trials]

    @property
    def exact(self) -> bool:
        """Whether a model leaves nothing to gain."""
        return any(abs(trial.error) < EXACT and not trial.fault for trial in self.trials)

    def owner(self, trial: Trial) -> Entrant:
        return next(entrant for entrant in self.entrants if any(trial is own for own in entrant.trials))

    def run(
        self, entrants: Sequence[Entrant], label: str, rounds: Sequence[float] = ROUNDS, work: float = math.inf
    ) -> list[Entrant]:
        """Returns those of the last round, the best first. Each round gets an equal share of the work."""
        going = list(entrants)
        for count, goal in enumerate(rounds):
            going = going[: max(math.ceil(len(going) / 2), _FINALISTS) if count else None]
            going = _within(work / len(rounds), going, [entrant.work(self.task, goal) for entrant in going])
            # The longest jobs go first, so that the workers end together.
            jobs = sorted((e for e in going if e.progress < goal), key=lambda entrant: -entrant.work(self.task, goal))
            results = self._pool.map(
                _advanced, [(e, self.task, goal) for e in jobs], f"{label}: {len(jobs)} to {goal:.0%}"
            )
            self.failures += [result for result in results if isinstance(result, Exception)]
            advanced = [result for result in results if not isinstance(result, Exception) and result.trials]
            self.entrants = [entrant for entrant in self.entrants if entrant not in jobs] + advanced
            going = ranked([entrant for entrant in going if entrant not in jobs] + advanced)
            if self.exact:
                break
        return going


def ranked(entrants: Sequence[Entrant]) -> list[Entrant]:
    """The best first."""
    return sorted(entrants, key=lambda entrant: min(trial.rank for trial in entrant.trials))


def _advanced(entrant: Entrant, task: Task, goal: float) -> Entrant | Exception:
    """One that is too large for the data or breaks down numerically is out, and the others go on."""
    try:
        return entrant.advanced(task, goal)
    except (ValueError, ArithmeticError, np.linalg.LinAlgError) as error:
        return error


def _within(work: float, entrants: list[Entrant], works: list[float]) -> list[Entrant]:
    kept: list[Entrant] = []
    for entrant, needed in zip(entrants, works, strict=True):
        if needed <= work or len(kept) < _FINALISTS:
            kept.append(entrant)
            work -= needed
    return kept
