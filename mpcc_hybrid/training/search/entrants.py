"""What enters a race for a family. A few have a method of their own, and all others have plain starts."""

import math
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from mpcc_hybrid.models.families.process import Process
from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.greybox import GreyBox
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.process.structure import Stepwise
from mpcc_hybrid.training.pwa.lags import lag_choices
from mpcc_hybrid.training.pwa.lineage import Lineage
from mpcc_hybrid.training.relays import Relays
from mpcc_hybrid.training.search.halving import Entrant
from mpcc_hybrid.training.task import Task


@singledispatch
def entrants_of(family: Family, task: Task, starts: int | None) -> Sequence[Entrant]:
    """So many, or as many as suit the family and the effort."""
    if (count := task.equations(family).parameters) > task.samples.values and not task.penalties:
        raise ValueError(
            f"Too few samples: {family} has {count} parameters, and the data have {len(task.data)} samples."
        )
    starts = starts or math.ceil((3 if family.linear else 8) * math.sqrt(task.effort))
    return [Candidate.of(task, family, index) for index in range(starts)]


@entrants_of.register
def _lineages(family: LaggedPWA, task: Task, starts: int | None) -> Sequence[Entrant]:
    choices = lag_choices(task, family)
    count = max(len(choices), starts or math.ceil(max(2, len(choices)) * task.effort))
    return [Lineage(choices[index % len(choices)], index) for index in range(count)]


@entrants_of.register
def _grey_box(family: GreyBox, task: Task, starts: int | None) -> Sequence[Entrant]:
    plain = entrants_of.dispatch(Family)(family, task, starts)
    relays = Relays(task.equations(family), np.array([guess for _, guess, _, _ in family.guesses]))
    return [relays] if relays.suits(task) else plain


@entrants_of.register
def _stepwise(family: Process, task: Task, starts: int | None) -> Sequence[Entrant]:
    return [Stepwise(family)]
