"""The table of the models that a search compared."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.search.halving import Race
from mpcc_hybrid.training.validation import Trial, judged

if TYPE_CHECKING:
    import pandas as pd

HOLD = "hold the last value"


def criterion_of(trial: Trial) -> str:
    return "simulation" if trial.model.noise is None else "prediction"


def ranking(race: Race, winner: Trial) -> pd.DataFrame:
    """One row for each family and criterion, with its best trial. The winner's criterion comes first."""
    import pandas as pd

    best: dict[tuple[str, str], tuple[object, ...]] = {}
    offers = [(trial, entrant) for entrant in race.entrants for trial in entrant.trials]
    for trial, entrant in sorted(offers, key=lambda offer: (offer[0] is not winner, offer[0].rank)):
        remark = trial.fault or ("baseline" if trial.model.family.linear else "dropped early" * (entrant.progress < 1))
        name, criterion = str(trial.model.family), criterion_of(trial)
        best.setdefault(
            (name, criterion), (name, trial.error, len(trial.model.theta), trial is winner, remark, criterion)
        )
    hold = HOLD, _error_of_holding(race, winner), 0, False, "baseline", criterion_of(winner)
    columns = ["model", "held_out_error", "parameters", "chosen", "remark", "criterion"]
    table = pd.DataFrame([*best.values(), hold], columns=columns).sort_values("held_out_error", kind="stable")
    return table.sort_values("criterion", ascending=winner.model.noise is not None, kind="stable", ignore_index=True)


def _error_of_holding(race: Race, winner: Trial) -> float:
    """That of y[k+1] = y[k], by the winner's criterion."""
    task = race.task
    equations, p = task.equations(PWA(1, 1, 1)), len(task.data.output_names)
    theta: Array = np.kron(np.eye(p, p + equations.inputs + 1), [[1], [0]]).ravel().astype(np.float64)
    if winner.model.noise is None:
        return judged(task, task.samples, equations, theta, None).error
    equations, theta = task.predictor(equations), np.concatenate([theta, np.eye(p).ravel(), np.zeros(2 * p)])
    samples = task.samples_for(equations)
    record = samples.record(equations, *task.phase(0.0)[1:], task.loss_address)
    seen = samples.statistics(equations, theta, record.spans, samples.initial_states(equations, theta, record))
    return judged(task, samples, equations, theta, seen).error
