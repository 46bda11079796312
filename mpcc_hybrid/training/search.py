"""`fit` with no family: a search over families, orders, lags and delay."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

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
from mpcc_hybrid.training.pwa.fit import leaders
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of
from mpcc_hybrid.training.race import rounds
from mpcc_hybrid.training.samples import DIVERGED
from mpcc_hybrid.training.selection import EXACT, excursion, handicap, simplest
from mpcc_hybrid.training.task import Task

if TYPE_CHECKING:
    import pandas as pd

ORDERS = (1, 2, 3, 4, 6, 8, 12)
HOLD = "hold the last value"
_VALUES_PER_PARAMETER = 5
_WORK = 4e9  # samples * outputs * parameters^2 of one iteration, at most
_FINALISTS, _STARTS = 3, 6


class Entry(NamedTuple):
    """The best start of one family so far, and its `excursion`."""

    candidate: Candidate
    excursion: float


class Search:
    """The best start of each family that has been tried."""

    def __init__(self, task: Task, pool: Pool) -> None:
        self.task, self.pool = task, pool
        self.entries: dict[Family, Entry] = {}

    def run(self, starts: int | None) -> None:
        """Linear models first, which set the order and the timing that the others start from.

        Ctrl-C ends the search with what it has found.
        """
        try:
            for _ in self._stages(starts):
                if self.entries and self.choice().error < EXACT:
                    break
        except KeyboardInterrupt:
            if not self.entries:
                raise
            warnings.warn("The search was interrupted: this is the best model so far.", stacklevel=3)
        if not self.entries:
            raise ValueError("No model could be fitted: every start diverges, or the runs are too short.")

    def choice(self, kind: type[Family] = Family) -> Candidate:
        """The simplest model of this kind that is about as good as the best of them."""
        entries = [entry for family, entry in self.entries.items() if isinstance(family, kind)]
        sizes = [(not isinstance(e.candidate.family, Linear), e.candidate.equations.parameters) for e in entries]
        return entries[simplest(self._merits(entries), sizes, self.task.samples)].candidate

    def ranking(self) -> pd.DataFrame:
        """One row for each family, the best first, and one for holding the last value."""
        import pandas as pd

        entries, chosen = list(self.entries.values()), self.choice()
        rows: list[tuple[Any, ...]] = [
            (str(c.family), c.error, c.equations.parameters, c is chosen, _remark(c, merit))
            for (c, _), merit in zip(entries, self._merits(entries), strict=True)
        ]
        rows.append((HOLD, _error_of_holding(self.task), 0, False, "baseline"))
        table = pd.DataFrame(rows, columns=["model", "held_out_error", "parameters", "chosen", "remark"])
        table.loc[table.held_out_error >= DIVERGED, "held_out_error"] = np.inf
        return table.sort_values("held_out_error", kind="stable", ignore_index=True)

    def _stages(self, starts: int | None) -> Iterator[None]:
        task = self.task
        timings = _timings(task)
        yield from self._trained([Linear(n, **timing) for n in (1, 2, 4) for timing in timings])
        best = min(self.entries.values(), key=lambda entry: entry.candidate.error).candidate.family
        timing = {"delay": best.delay, "feedthrough": best.feedthrough}
        yield from self._trained([Linear(n, **timing) for n in ORDERS], starts=2)
        timing["feedthrough"] = timings[0]["feedthrough"]
        timing["delay"] *= not timing["feedthrough"]
        leader = None
        for leader in leaders(task, PWA(feedthrough=timing["feedthrough"]), starts, self.pool):
            self.entries = {f: e for f, e in self.entries.items() if not isinstance(f, PWA)}
            self._enter([leader])
            yield
        families = _nonlinear(self.choice(Linear).family.states, task.samples.y.shape[1], timing)
        families = [task.equations(f).family for f in families if self._affords(f)]
        yield from self._raced(families, range(math.ceil(2 * math.sqrt(task.effort))))
        tried = [self.entries[f] for f in families if f in self.entries]
        order = np.argsort(self._merits(tried), kind="stable")[:_FINALISTS]
        more = starts or math.ceil(_STARTS * math.sqrt(task.effort) * min(1, 20_000 / len(task.data)))
        for i in order:
            yield from self._raced([tried[i].candidate.family], range(100, 100 + more))

    def _trained(self, families: Sequence[Family], starts: int = 1) -> Iterator[None]:
        """Train every start to its end."""
        jobs = [
            (self.task, f, index) for f in families if self._affords(f) or f == families[0] for index in range(starts)
        ]
        self._enter(self.pool.map(_trained, jobs, "Linear models"))
        yield

    def _raced(self, families: Sequence[Family], indices: range) -> Iterator[None]:
        jobs = [(family, index) for index in indices for family in families]
        if jobs:
            for ranked in rounds(self.task, self.pool.map(self.task.start, jobs, "Starting"), self.pool):
                self._enter(ranked)
                yield

    def _enter(self, candidates: Sequence[Candidate]) -> None:
        for candidate in candidates:
            known = self.entries.get(candidate.family)
            if candidate.model is None:
                continue
            entry = Entry(candidate, excursion(candidate.model, self.task.samples))
            if known is None or np.less_equal(*self._merits([entry, known])):
                self.entries[candidate.family] = entry

    def _merits(self, entries: Sequence[Entry]) -> list[float]:
        """The errors, each with its handicap for going far beyond the best linear model on new inputs."""
        linear = [entry for family, entry in self.entries.items() if isinstance(family, Linear)]
        usual = min(linear, key=lambda entry: entry.candidate.error).excursion if linear else 1.0
        return [candidate.error * handicap(reached, usual) for candidate, reached in entries]

    def _affords(self, family: Family) -> bool:
        """Whether the data can pin down that many parameters, and in reasonable time."""
        values, count = np.count_nonzero(~np.isnan(self.task.samples.y)), self.task.equations(family).parameters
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
    families = [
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
    return list(dict.fromkeys(families))


def _error_of_holding(task: Task) -> float:
    """That of y[k+1] = y[k], in the same free runs as any other model."""
    inputs, outputs = task.samples.u.shape[1], task.samples.y.shape[1]
    held = [Pieces(np.outer([1, 0], row), 1) for row in np.eye(outputs, outputs + inputs + 1)]
    return task.samples.error(model_of(task, PWA(1, 1, 1), held), task.loss_address)


def _remark(candidate: Candidate, merit: float) -> str:
    if candidate.error >= DIVERGED:
        return "diverges"
    if merit > candidate.error:
        return "overshoots on new inputs"
    if candidate.progress < 1:
        return "dropped early"
    return "baseline" if isinstance(candidate.family, Linear) else ""
