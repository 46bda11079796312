"""From the entrants of a race to the model of a fit, with its noise model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.noise import with_noise, with_uncertainty
from mpcc_hybrid.training.objective.groups import without_idle_pieces, without_zero_groups
from mpcc_hybrid.training.objective.penalties import GroupLasso
from mpcc_hybrid.training.search.halving import ROUNDS, Race
from mpcc_hybrid.training.selection import charged, chosen, correlation_time, is_worse, loss_after_drift
from mpcc_hybrid.training.validation import DIVERGES, Trial, judged

_WHITE = 1.5  # a correlation time. With residuals as white as that, both criteria give the same model.
_MOST_CHANCE = 10.0  # the largest factor by which overfitting is taken to have lowered a simulation error
_MOST_DRIFT = 20.0  # the same for fitting the drift
_CLEAR_LEAD = 5.0  # over all linear models, once the drift is allowed for


class Winner(NamedTuple):
    """`trial` is the model as it was chosen, and `model` the same after its training on all samples."""

    trial: Trial
    model: Model
    history: tuple[float, ...] = ()


def choice(race: Race) -> Trial:
    """Prediction error gives the more precise parameters, but only if the family can describe the plant.

    So in open loop a linear model or a grey box is trained by it too. That `rival` wins unless it is clearly worse than
    the `best` model by simulation error, both in a free run and one step ahead.
    """
    task = race.task
    if not race.trials:
        raise race.failures[0] if race.failures else _diverged()
    simulated = [trial for trial in race.trials if not trial.model.noise]
    sound = [trial for trial in simulated if trial.fault != DIVERGES]
    best = chosen(task, sound) if sound else None
    if simulated and task.noise and not race.exact:
        plain = [trial for trial in sound if trial.model.family.linear or not trial.model.family.black_box]
        starts = [chosen(task, plain)] if plain else [] if best else simulated[:1]
        starts = [trial for trial in starts if not best or correlation_time(task, trial) > _WHITE]
        race.run([Candidate(t.equations, t.theta, by_prediction=True) for t in starts], "Prediction error", ROUNDS[1:2])
    if not (predicted := [trial for trial in race.trials if trial.model.noise and trial.fault != DIVERGES]):
        if best is None:
            raise _diverged()
        return best
    rival = chosen(task, predicted)
    if best is None:
        return rival
    free = judged(
        task, task.samples_for(rival.model.equations), rival.model.equations, rival.model.theta, rival.model.statistics
    )
    if not is_worse(free.losses, np.minimum(charged(task, [best])[0], _MOST_CHANCE * best.losses)):
        return rival
    if type(best.model.family) is type(rival.model.family):
        return best
    # After a few steps a flexible model can explain all drift by the inputs. That does not improve its prediction.
    own, other = charged(task, [rival, with_noise(task, best.model, whole=False)])
    if free.losses.sum() < _MOST_DRIFT * best.losses.sum():
        return best if is_worse(own, other) else rival
    # The free run of a rival that integrates is all drift, so the other linear models stand in for it.
    linear = [trial.losses.sum() for trial in sound if trial.model.family.linear and not best.model.family.linear]
    slight = min([free.losses.sum(), *linear]) < _CLEAR_LEAD * loss_after_drift(task, best)
    return rival if slight and is_worse(other, own) else best


def finished(race: Race, trial: Trial) -> Winner:
    """Trained on all samples, without what it does not use, and with its noise model and its uncertainty."""
    task = race.task
    last, history = race.owner(trial).finished(task, trial)
    samples = task.samples_for(last.equations, whole=True)
    p, m = last.equations.hidden - last.model.equations.hidden, len(last.model.inputs)
    visited = samples.visited(last.equations, last.theta, task.phase(1.0).window)
    model = without_idle_pieces(last.model, ((x[:, p:], u[:, :m]) for x, u in visited))
    for penalty in task.penalties:
        if isinstance(penalty, GroupLasso) and penalty.over != "pieces":
            model = without_zero_groups(model, penalty.over)
    if not task.noise:
        return Winner(trial, replace(model, noise=None), history)
    task = (
        replace(task, data=model.matched(task.data), scaling=(model.inputs, model.outputs)) if model.ignored else task
    )
    if model.noise is None:
        model = replace(model, noise=with_noise(task, model, whole=True).model.noise)
    return Winner(trial, with_uncertainty(task, model), history)


def _diverged() -> RuntimeError:
    return RuntimeError(
        "Every start diverges on the data. Try another family or more effort. If the plant itself is unstable, and "
        "so was logged under feedback, give feedback=True."
    )
