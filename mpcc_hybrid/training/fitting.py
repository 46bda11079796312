"""The course of a fit: a race, a choice, and the last training."""

import math
import warnings
from dataclasses import replace

import numpy as np

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import as_count
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.findings import Findings
from mpcc_hybrid.training.jobs import pool_of
from mpcc_hybrid.training.objective.losses import Squared
from mpcc_hybrid.training.relays import Relays
from mpcc_hybrid.training.result import Fit
from mpcc_hybrid.training.search.entrants import entrants_of
from mpcc_hybrid.training.search.halving import ROUNDS, Race
from mpcc_hybrid.training.search.outcome import Winner, choice, finished
from mpcc_hybrid.training.search.ranking import criterion_of, ranking
from mpcc_hybrid.training.search.search import search
from mpcc_hybrid.training.task import Task

_POOR = 0.5  # a held-out error
_DRIFT = 2.0  # the size of the disturbances, against that of the innovations


def fitted(task: Task, family: Family | Model | None, starts: int | None, workers: int | str | None) -> Fit:
    """Ctrl-C in a search gives the best model so far."""
    starts = None if starts is None else as_count(starts, "starts")
    with pool_of(workers) as pool:
        race = Race(task, pool)
        try:
            if family is None:
                search(race, starts)
            elif isinstance(family, Model):
                start = task.equations(family.family), family.theta.copy()
                relays = Relays(*start)
                race.run(
                    [relays if family.discrete_states and relays.suits(task) else Candidate(*start)],
                    "Training",
                    ROUNDS[-1:],
                )
            else:
                entrants = entrants_of(family, task, starts)
                race.run(entrants, str(family), ROUNDS if len(entrants) > 3 else ROUNDS[-1:])
            winner = finished(race, choice(race))
        except KeyboardInterrupt:
            if family is not None or not race.trials:
                raise
            warnings.warn("The search was interrupted: this is the best model so far.", stacklevel=3)
            winner = Winner(trial := choice(race), trial.model)
        table = ranking(race, winner.trial) if family is None else None
    model, error = winner.model, winner.trial.error if len(task.samples.held_out) else math.nan
    if isinstance(family, Model):
        model = replace(model, ignored=(*family.ignored, *model.ignored))
    findings = findings_of(task, model)
    for message in findings.faults():
        warnings.warn(message, stacklevel=3)
    if family is None and task.loss == Squared() and winner.trial.error > _POOR:
        warnings.warn(
            "No model explains even half of the outputs' variance on held-out data. Check that the inputs drive them.",
            stacklevel=3,
        )
    return Fit(model, task.data, error, np.array(winner.history), table, None, findings, criterion_of(winner.trial))


def findings_of(task: Task, model: Model) -> Findings:
    """Those of the log, with what only the model can tell."""
    findings, noise, seen = task.findings, model.noise, model.statistics
    if noise and seen:
        size = np.maximum(noise.deviation, 1e-6 * model.outputs.scale)
        findings = replace(findings, drift=bool((seen.error * model.scaling["y"][1] > _DRIFT * size).any()))
    if model.uncertainty and not model.family.black_box:
        findings = replace(findings, undetermined=tuple(model.estimates().query("not determined").index))
    return findings
