"""`fit` with no family: the stages of a search over families, orders, lags and delay."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.training.data.samples import EXACT
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.objective.losses import Squared
from mpcc_hybrid.training.pwa.fit import leaders
from mpcc_hybrid.training.search.families import Timing, larger_kin, nonlinear_families, timings_of
from mpcc_hybrid.training.search.leaderboard import Field
from mpcc_hybrid.training.search.selection import Trial, as_good_but_for_chance
from mpcc_hybrid.training.task import Task

_LOW_ORDERS, _HIGH_ORDERS = (1, 2, 3, 4), (6, 8, 12, 16)
_LINEAR_PROGRESS, _LINEAR_SHARE = 0.3, 0.06  # of each round of linear models
_GAIN = 0.05  # of a linear model's error, for which a higher order is taken
_KIN_GAIN = 0.7  # the share of the error to which kin must bring it for their own kin to be tried
_LEADERS, _STARTS = 3, 6
_FEW_VALUES = 3_000  # a longer record gets fewer starts
_POOR = 0.5  # a held-out error


def search(task: Task, starts: int | None, pool: Pool) -> Field:
    """The field after the last stage, or once a model is exact or Ctrl-C is pressed."""
    field = Field(task, pool)
    try:
        for _ in _stages(field, starts):
            if any(abs(trial.error) < EXACT for trial in field.trials):
                break
    except KeyboardInterrupt:
        if not field.best:
            raise
        warnings.warn("The search was interrupted: this is the best model so far.", stacklevel=3)
    if task.loss == Squared() and min(trial.error for trial in field.trials) > _POOR:
        warnings.warn(
            "No model explains even half of the outputs' variance on held-out data. Check that the inputs drive "
            "them. If the plant is unstable, give a short `window`.",
            stacklevel=3,
        )
    return field


def _stages(field: Field, starts: int | None) -> Iterator[None]:
    """Linear models first, which set the order and the timing that the others start from."""
    task, timings = field.task, timings_of(field.task.samples)
    _linear_stages(field, timings)
    yield
    order = _order(field)
    timing = _soonest(task, (trial for trial in field.trials if trial.model.equations.hidden == order))
    for leader in leaders(task, PWA(feedthrough=timing.lag == 0), starts, field.pool):
        field.best = {family: found for family, found in field.best.items() if not isinstance(family, PWA)}
        field.enter([leader])
        yield
    families = nonlinear_families(order, len(task.data.output_names))
    yield from _nonlinear_stages(field, [timing.given_to(family) for family in families], timings, starts)


def _linear_stages(field: Field, timings: list[Timing]) -> None:
    """Each timing at a few orders, then higher orders until that has twice gained nothing, then each timing again."""

    def fit(families: Sequence[Linear], indices: range) -> None:
        field.advance(
            field.start(families, indices, _LINEAR_PROGRESS, _LINEAR_SHARE), _LINEAR_PROGRESS, "Linear models"
        )

    fit([timing.given_to(Linear(n)) for n in (1, 2, 4) for timing in timings], range(1))
    if not field.best:
        raise ValueError("No model could be fitted: even the linear ones diverge on these data.")
    best: Any = min(field.trials, key=lambda trial: trial.error).model.family
    timing, tried = _soonest(field.task, field.trials), list(_LOW_ORDERS)
    fit([twin := replace(best, stable=True)], range(1))
    # A plant that integrates has a pole on the unit circle, and then stability costs accuracy.
    stable = twin in field.best and field.best[twin][0].error <= 1.1 * field.best[best][0].error
    fit([timing.given_to(Linear(n, stable=stable)) for n in tried], range(1, 3))
    for n in _HIGH_ORDERS:
        if _order(field) >= tried[-2] or tried[-1] <= len(field.task.data.output_names):
            fit([timing.given_to(Linear(n, stable=stable))], range(1, 3))
            tried.append(n)
    others = [other.given_to(Linear(n, stable=stable)) for n in tried if n <= _order(field) for other in timings]
    fit([family for family in others if family not in field.best], range(1, 2))
    field.go_on(field.candidates[:_LEADERS], 1.0, _LINEAR_SHARE, 0)


def _order(field: Field) -> int:
    """The lowest that is about as good as any."""
    least = min(trial.error for trial in field.trials)
    close = [trial for trial in field.trials if trial.error <= least + _GAIN * abs(least) + EXACT]
    return min(trial.model.equations.hidden for trial in close)


def _soonest(task: Task, trials: Iterable[Trial]) -> Timing:
    """The soonest timing at which one of these is as good as any, but for chance.

    A linear model of a nonlinear plant often gains a little from a dead time that the plant does not have.
    """
    return min(Timing.of(trial.model.family) for trial in as_good_but_for_chance(task, list(trials)))


def _nonlinear_stages(
    field: Field, families: list[Family], timings: list[Timing], starts: int | None
) -> Iterator[None]:
    """A brief race of all, races of the leaders' kin while they gain, and more starts. The best then go on."""
    effort = field.task.effort
    # A long record gives few local minima, and makes each candidate dear.
    plenty = math.sqrt(effort * min(1.0, _FEW_VALUES / field.task.samples.y.size))
    yield from field.race(families, range(math.ceil(2 * math.sqrt(effort))), 0.3)
    leading, before, share = _leading_families(field), math.inf, 0.3
    while leading and field.running[0].error < _KIN_GAIN * before:
        kin = [new for f in leading for new in (*larger_kin(f), *(timing.given_to(f) for timing in timings))]
        before = field.running[0].error
        yield from field.race([f for f in kin if f not in field.best], range(math.ceil(3 * plenty)), share)
        leading, share = _leading_families(field)[:1], 0.15
    more = range(100, 100 + (starts or math.ceil(_STARTS * plenty)))
    yield from field.race(_leading_families(field), more, math.inf if starts else 0.1)
    for progress, count in ((0.6, 8), (1.0, 4)):
        field.go_on(field.finalists()[: max(2, math.ceil(count * plenty))], progress, 0.2, 2)
        yield


def _leading_families(field: Field) -> list[Family]:
    return list(dict.fromkeys(candidate.family for candidate in field.running))[:_LEADERS]
