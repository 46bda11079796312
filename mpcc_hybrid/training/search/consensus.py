"""The last training of a nonlinear model, which takes it towards its rivals where the data leave it free.

Flexible models that fit a record alike still differ under new inputs, each by its own accidents. Their median has few
of those. So it is added to the record as further runs, which count less where the rivals disagree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.samples import EXACT, Samples
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.search.probes import response, response_inputs
from mpcc_hybrid.training.search.selection import correlation_time, free_parameters, voters_among
from mpcc_hybrid.training.task import Task

_WEIGHTS = (0.4, 0.1)  # of an added sample against a measured one, of which the first that holds is taken
_SHARE = 0.1  # of a full training
_MOST_RISE = 0.5  # of the error on the record, as a share of what the parameters gain there by fitting noise
_SMOOTHING = 20  # samples
_MEDIAN_TO_MEAN = 2.2  # of a squared normal variable


def steadied(task: Task, final: Candidate, rivals: Sequence[Candidate], pool: Pool) -> Candidate:
    """The candidate after that training, or as it is if that would cost more fit to the record than is owed to chance.

    That leaves out what is minimised as the user states, and a model that drifts: new inputs take it far from the data.
    """
    model, family = final.model, final.family
    voters = voters_among([rival for rival in rivals if rival.model is not None])
    own_objective = task.penalties or task.trainers or task.window or not len(task.samples.held_out)
    if model is None or not voters or abs(voters[0].error) < EXACT or own_objective or final.window:
        return final
    if isinstance(family, Linear) or family.binary or not family.scaled:
        return final
    whole = task.samples.whole()
    responses = np.array([response(voter.model, whole) for voter in voters if voter.model])
    median = np.median(responses, axis=0)
    trust = 1 / (1 + _smoothed(_MEDIAN_TO_MEAN * np.median(np.square(responses - median), axis=0)) / voters[0].error)
    by_chance = correlation_time(task, model) * free_parameters(model) / np.count_nonzero(~np.isnan(whole.y))
    most = whole.errors(model, task.loss_address)[0] * np.exp(_MOST_RISE * by_chance)
    draws, inputs = np.random.default_rng(0).random(median.shape), response_inputs(whole)
    # A loss has no weight for each sample. Neighbours are alike, so leaving some out does the same.
    added = [_with_runs(whole, inputs, np.where(draws < weight * trust, median, np.nan)) for weight in _WEIGHTS]
    tuned = pool.map(task.tuned, [(final, samples, _SHARE) for samples in added], "Towards its rivals")
    close = (found for found in tuned if found and whole.errors(found, task.loss_address)[0] <= most)
    return replace(final, model=next(close, model))


def _smoothed(runs: Array) -> Array:
    from scipy.ndimage import uniform_filter1d

    return np.abs(uniform_filter1d(runs, _SMOOTHING, axis=1))


def _with_runs(samples: Samples, u: Array, y: Array) -> Samples:
    ends = len(samples.u) + u.shape[1] * np.arange(len(u) + 1)
    runs = np.vstack([samples.runs, np.column_stack([ends[:-1], ends[1:]])])
    return replace(samples, u=np.vstack([samples.u, *u]), y=np.vstack([samples.y, *y]), runs=runs)
