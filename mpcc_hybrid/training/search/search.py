"""`fit` with no family: linear models first, which set the order and the timing that nonlinear ones start from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.lpv import LPV
from mpcc_hybrid.models.families.narx import NARX
from mpcc_hybrid.models.families.polynomial import Polynomial
from mpcc_hybrid.models.families.process import Process
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.families.rnn import RNN
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.delays import first_lags
from mpcc_hybrid.training.data.findings import is_bump_test
from mpcc_hybrid.training.search.entrants import entrants_of
from mpcc_hybrid.training.search.halving import ROUNDS, Entrant, Race, ranked
from mpcc_hybrid.training.selection import is_worse
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import EXACT

_WORK = 1.5e9  # on a short record; see `Task.work`
_SHORT, _MOST_WORK = 3_000, 8.0  # samples, and how many times that work a longer record may get
_VALUES_PER_PARAMETER = 5
_MOST_PAIRS = 36  # of a Process
_LEADERS = 3
_LEAST_CHANGE = 0.01  # of the outputs in one sample, in standard deviations
_GENERATIONS = (0.3, 0.3, 0.15, 0.15, 0.15)  # the share of the work that each may take
_GAIN = 0.05  # of the error, for which a larger model is worth it


def search(race: Race, starts: int | None) -> None:
    """Fill the race with the best that each family has to offer."""
    task = race.task
    work = _WORK * math.sqrt(task.effort) * float(np.clip((len(task.data) / _SHORT) ** 2, 1, _MOST_WORK))
    if len(task.data.input_names) * len(task.data.output_names) <= _MOST_PAIRS and task.noise:
        race.run(entrants_of(Process(), task, None), "Process", ROUNDS[-1:])
    timings = _timings(race)
    _grow(
        race,
        [_timed(Linear(n, stable=not task.predicts), lag) for n in (1, 2, 4, 3) for lag in timings],
        timings,
        1,
        0.15 * work,
    )
    plain = [trial for trial in race.trials if isinstance(trial.model.family, Linear)]
    if race.exact or not plain or is_bump_test(task.samples.u):
        return
    best = min(plain, key=lambda trial: trial.rank)
    order = min(t.model.equations.hidden for t in plain if t.error <= (1 + _GAIN) * best.error + EXACT)
    # A linear model of a nonlinear plant often gains a little from a dead time that the plant does not have.
    lag = min(_lag(trial.model.family) for trial in plain if not is_worse(trial.losses, best.losses))
    race.run(entrants_of(PWA(feedthrough=lag == 0), task, starts), "PWA")
    if not race.exact:
        wiener, *others = _nonlinear(order, task.samples.y)
        # A bent output also bends the start of each response, so that a linear model may find too little dead time.
        later = range(timings[-1], timings[-1] + 3 * (timings[-1] > 1))
        families = [_timed(wiener, each) for each in (lag, *later)] + [_timed(family, lag) for family in others]
        _grow(race, families, timings, starts or math.ceil(2 * math.sqrt(task.effort)), work)


def _grow(race: Race, families: list[Family], timings: list[int], starts: int, work: float) -> None:
    """Race these briefly, and then the neighbours of the leaders for as long as that gains. The best go on."""
    task, least = race.task, math.inf
    going: list[Entrant] = []
    tried: set[tuple[Family, int]] = set()
    for generation, share in enumerate(_GENERATIONS):
        families = [family for family in dict.fromkeys(families) if _affords(task, family, work)]
        new = [(f, index) for index in range(starts + generation) for f in families if (f, index) not in tried]
        tried |= set(new)
        going = ranked(going + race.run([Candidate.of(task, *job) for job in new], "Search", ROUNDS[:2], share * work))
        if race.exact or not going or not going[0].trials[0].error < (1 - _GAIN) * least:
            break
        least, leaders = going[0].trials[0].error, list(dict.fromkeys(e.trials[0].model.family for e in going))
        families = [
            family
            for leader in leaders[: 1 if generation else _LEADERS]
            for family in (*leader.larger(), leader, *(_timed(leader, lag) for lag in timings))
        ]
    if not race.exact:
        race.run(going[:6], "The best", ROUNDS[2:], 0.4 * work)


def _timings(race: Race) -> list[int]:
    """After how many samples an input may first show. A gentle response is found late, so sooner ones are there too."""
    task = race.task
    soonest = int(task.findings.feedback)
    found = first_lags(task.samples, soonest=soonest)
    found += [pair.delay + 1 for trial in race.trials for pair in trial.model.family.pairs]  # type: ignore[attr-defined]
    first = min(found, default=1)
    faint = [0] * (not soonest and 0 in first_lags(task.samples, share=0.0))
    return sorted({first, min(first, max(first - 2, first // 2, 1)), 1, *faint})


def _lag(family: Any) -> int:
    return 0 if family.feedthrough else family.delay + 1


def _timed(family: Any, lag: int) -> Family:
    return replace(family, delay=max(lag - 1, 0), feedthrough=lag == 0)


def _nonlinear(order: int, y: Array) -> Sequence[Family]:
    """Around the order that suits a linear model. That one spends states on what is not linear, so fewer are tried."""
    outputs = y.shape[1]
    # A network cannot read a rate of change from lags that are nearly equal, and then mimics it by the inputs.
    oversampled = np.ma.masked_invalid(np.diff(y, axis=0)).std() < _LEAST_CHANGE
    low = max(min(order, 2), outputs)
    high = max(min(order, 2 * outputs + 2), low + 1)
    return [
        RNN(low, (), output_hidden=(2 + outputs,), residual=False),  # a Wiener model
        RNN(low, (4,), output_hidden=()),
        LPV(low),
        RNN(high, (6,)),
        LPV(high, 2),
        PWA(2, states=low),
        Polynomial(low, 2),
        Polynomial(low, 3),
        RNN(low, (6,)),
        *([] if oversampled else [NARX(3, 3, (6,))]),
        PWA(3, states=high),
        RNN(high + 1, (12,)),
        Polynomial(high, 3),
    ]


def _affords(task: Task, family: Family, work: float) -> bool:
    """Whether the data can pin down that many parameters, and in reasonable time."""
    try:
        equations = task.equations(family)
    except ValueError:  # past a limit on its size
        return False
    fits = equations.parameters * _VALUES_PER_PARAMETER <= task.samples.values
    return (fits and task.work(equations) <= (2 if family.linear else 0.3) * work) or (
        family.linear and equations.hidden == 1
    )
