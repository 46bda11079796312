"""The race of lineages that picks the lags, the delay and the pieces, and the last training of its winner."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.state import known_states
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.delays import first_lags
from mpcc_hybrid.training.data.samples import DIVERGED, EXACT
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.pwa.lineage import Lineage, iterations_for, refiner_for
from mpcc_hybrid.training.search.race import race
from mpcc_hybrid.training.search.selection import choose, judged, usual_excursion
from mpcc_hybrid.training.task import Task

MOST_PIECES = 32
"""Of each side, where the family does not say."""
LAGS = ((1, 1), (2, 2), (3, 1), (3, 3), (5, 2), (5, 5), (8, 4))
"""The (output_lags, input_lags) that are tried."""
_MOST_REGRESSORS = 24
_MOST_TO_SPAN_DELAYS = 120  # regressors
_MOST_PER_SIDE = 400  # parameters
_STARTS = 2


class Round(NamedTuple):
    """The share of the lineages that go on into it, and what each of them gets: see `Lineage.advanced`."""

    share: float
    pieces: float
    splits: int


ROUNDS = (Round(1.0, 3, 1), Round(0.5, math.inf, 2), Round(0.25, math.inf, 3), Round(0.0, math.inf, 4))
ROUNDS_OF_GIVEN_LAGS = (Round(1.0, math.inf, 3), Round(0.25, math.inf, 4))


def is_lagged_pwa(family: Family) -> TypeGuard[PWA]:
    """Whether the family is fitted here."""
    return isinstance(family, PWA) and not family.states


def best_pwa(task: Task, family: PWA, starts: int | None, pool: Pool) -> Candidate:
    """The winner of the race. A penalty or a trainer of the user's own then trains it as they state."""
    if not (found := list(leaders(task, family, starts, pool))):
        raise ValueError(f"Too few samples: the data have too few measured ones in a row for the lags of {family}.")
    winner = found[-1]
    if task.penalties or task.trainers:
        return race(task, [Candidate(winner.equations, winner.theta)], pool)
    return winner


def leaders(task: Task, family: PWA, starts: int | None, pool: Pool) -> Iterator[Candidate]:
    """The model to take so far, after the affine fits and after each round. None if the data are too few."""
    choices = _lag_choices(task, family)
    count = max(len(choices), starts or math.ceil(max(_STARTS, len(choices)) * task.effort))
    jobs = [(Lineage(choices[index % len(choices)], index), task) for index in range(count)]
    lineages = [lineage for lineage in pool.map(Lineage.begun, jobs, "PWA: affine fits") if lineage.trials]
    if not lineages:
        return
    usual = usual_excursion(lineage.trials[0] for lineage in lineages)
    for stage, (share, pieces, splits) in enumerate(ROUNDS if len(choices) > 1 else ROUNDS_OF_GIVEN_LAGS):
        yield (leader := _leader(task, lineages))
        if abs(leader.error) < EXACT:
            return
        lineages.sort(key=lambda lineage: lineage.best.merit(usual))
        left = max(math.ceil(share * len(lineages)), 2)
        going = [i for i, lineage in enumerate(lineages[:left]) if not lineage.done]
        advancing = [(lineages[i], task, stage, pieces, splits) for i in going]
        for i, lineage in zip(going, pool.map(Lineage.advanced, advancing, f"PWA: round {stage + 1}"), strict=True):
            lineages[i] = lineage
    yield _leader(task, lineages)


def finish_pwa(task: Task, winner: Candidate) -> Candidate:
    """Train on all samples, on the race's windows and then on longer ones, as long as the free run gets better."""
    if task.penalties or task.trainers or winner.model is None or winner.error >= DIVERGED:
        return task.finish(winner)
    whole, history = task.samples.whole(), winner.history
    best = judged(task, whole, winner.model)
    usual = max(1.0, best.excursion / 2)
    for window in (None, max(len(whole.y) // 4, 2)):
        refiner = refiner_for(task, whole, best.model, window, more=4)
        model, values = refiner.trained(best.model, iterations_for(best.model))
        if (trial := judged(task, whole, model)).merit(usual) <= best.merit(usual):
            best, history = trial, history + tuple(values)
    model, spans = best.model, refiner.record.spans
    x0 = known_states(model.equations, whole.u, whole.y, spans[:, 0])
    model = replace(model, statistics=whole.statistics(model.equations, model.theta, spans, x0))
    return Candidate(model.equations, model.theta, model, winner.error, progress=1.0, history=history)


def _leader(task: Task, lineages: list[Lineage]) -> Candidate:
    model, error, *_ = choose(task, [trial for lineage in lineages for trial in lineage.trials])
    return Candidate(model.equations, model.theta.copy(), model, error, progress=1.0)


def _lag_choices(task: Task, family: PWA) -> list[PWA]:
    """The family with what it leaves open filled in, in each way that is worth a try, the smallest first."""
    (count, inputs), outputs = task.samples.u.shape, task.samples.y.shape[1]
    found = first_lags(task.samples) if family.delay is None else []
    delays = [max(lag - (not family.feedthrough), 0) for lag in found] or [0]
    first, spread = min(delays), max(delays) - min(delays)
    # A gentle response is found late, so the inputs lie on both sides of it.
    settings = [(past, given, max(first - given // 2, 0)) for past, given in LAGS]
    spanning = [(past, given + spread, delay) for past, given, delay in settings[:3] if spread]
    choices: list[PWA] = []
    for setting in (*settings, *spanning, (1, 1, 0), (3, 3, 0)):
        past, given = family.output_lags or setting[0], family.input_lags or setting[1]
        width = past * outputs + given * inputs
        if not choices or width <= min(_MOST_TO_SPAN_DELAYS if setting in spanning else _MOST_REGRESSORS, count / 10):
            pieces = family.pieces or min(MOST_PIECES, max(_MOST_PER_SIDE // width, 2))
            delay = setting[2] if family.delay is None else family.delay
            choices.append(replace(family, pieces=pieces, output_lags=past, input_lags=given, delay=delay))
    return list(dict.fromkeys(choices))
