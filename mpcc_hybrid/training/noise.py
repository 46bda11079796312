"""The last steps of a fit: the noise model of a trained model, and the uncertainty of its parameters."""

from dataclasses import replace

import numpy as np

from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.uncertainty import Uncertainty
from mpcc_hybrid.models.wrappers.predictor import predictor_of
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import Bounds, regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.starts.noise import with_noise_start
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.trainers import thresholds
from mpcc_hybrid.training.trainers.choice import LARGE
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt
from mpcc_hybrid.training.validation import Trial, judged

VARIANTS = 6
_MOST_ROWS = 64  # of the covariance's root. A larger one is sampled.
_LEAST_DRIFT = 0.05  # of an output's scale
_PRIOR = 1e-2  # the precision of a parameter of typical size before any data. It only keeps the errors finite.


def with_noise(task: Task, model: Model, *, whole: bool) -> Trial:
    """The model's predictor, with the noise model alone trained by prediction error."""
    equations, phase = task.predictor(model.equations), task.phase(0.0)
    samples = task.samples_for(equations, whole=whole)
    theta = with_noise_start(equations, model.theta, samples, phase.window)
    every = Variables.of(equations, theta)
    own = every.moved >= len(model.theta)
    variables = Variables(equations, theta, every.moved[own], every.size[own])
    record = samples.record(equations, task.phase(1.0).window, phase.samples, task.loss_address)
    objective = Objective(variables, record, regulariser_of([], variables))
    z = objective.pack(theta, samples.initial_states(equations, theta, record))
    trained = LevenbergMarquardt(tolerance=1e-3, scaled=True).run(objective, z, 30).z
    # Should both diverge, a noise model without gains predicts as the model simulates.
    for point in (trained, z, np.append(np.zeros(objective.count), z[objective.count :])):
        theta, x0 = objective.unpack(point)
        trial = judged(task, samples, equations, theta, samples.statistics(equations, theta, record.spans, x0))
        if not trial.fault:
            break
    return trial


def with_uncertainty(task: Task, model: Model) -> Model:
    """From the information matrix of the prediction error. A model that is too large for that is left without."""
    dropped = model.uncertainty.dropped if model.uncertainty else np.zeros((len(model.outputs), len(model.inputs)))
    model = replace(model, uncertainty=None)
    if model.noise is None or not len(model.theta) or len(model.outputs) * len(model.theta) ** 2 > LARGE:
        return model
    equations, theta = predictor_of(model)
    samples, phase, variables = task.samples_for(equations, whole=True), task.phase(0.3), Variables.of(equations, theta)
    record = samples.record(equations, phase.window, phase.samples, SQUARED)
    x0 = samples.initial_states(equations, theta, record)
    record = record._replace(
        weight=model.scaling["y"][1] / np.maximum(model.noise.deviation, 1e-7 * model.outputs.scale)
    )
    bounds = regulariser_of([penalty for penalty in task.penalties if isinstance(penalty, Bounds)], variables)
    objective = Objective(variables, record, bounds, samples.rests(record))
    z, half = objective.pack(theta, x0), len(task.data) / 2
    local = objective.quadratic(z)
    if not np.isfinite(local.H_tt).all():
        return model
    # The initial states follow the parameters.
    prior = _PRIOR * objective.state_unit**2 * np.eye(local.H_ss.shape[1])
    # A lasting disturbance is no larger at first than later, or it could cancel any offset. An encoder has none.
    if model.statistics and len(prior):
        drift = np.maximum(model.statistics.error * model.output_weight, _LEAST_DRIFT)
        prior[np.diag_indices(len(drift))] = (objective.state_unit / drift) ** 2
    following = -np.linalg.solve(half * local.H_ss + prior, half * local.H_st)
    free = bounds.lower < bounds.upper
    information = half * (local.H_tt + np.tensordot(local.H_st, following, ([0, 1], [0, 1])))[np.ix_(free, free)]
    information += np.diag(thresholds.information(objective, z, 2 * half)[free])
    size = np.sqrt(np.abs(information.diagonal()) + _PRIOR)
    values, vectors = np.linalg.eigh((information + _PRIOR * np.eye(len(size))) / np.outer(size, size))
    values, axes = np.maximum(values, 1e-15), np.zeros((len(size), len(free)))
    axes[:, free] = vectors.T / size
    rng, least = np.random.default_rng(task.seed), objective.loss(z)

    def variant(draw: Array) -> Array:
        """The weakest directions are shortened until the variant fits as the quadratic model says that it should."""
        for damping in (0.0, *np.geomspace(1e-8, 1e4, 13)):
            step = draw * np.sqrt(values) / (values + damping) @ axes
            moved = objective.feasible(z + np.append(step, following @ step))
            if 2 * half * (objective.loss(moved) - least) <= 2 * draw @ draw + 10:
                return np.where(theta == 0, 0.0, objective.unpack(moved)[0] - theta)
        return 0 * theta

    root = np.zeros((len(values), len(theta)))
    root[:, variables.moved] = axes / np.sqrt(values)[:, None] * variables.size
    if len(root) > _MOST_ROWS:
        root = rng.standard_normal((_MOST_ROWS, len(root))) @ root / np.sqrt(_MOST_ROWS)
    steps = [variant(sign * draw) for draw in rng.standard_normal((VARIANTS // 2, len(values))) for sign in (1, -1)]
    own = len(model.theta)
    return replace(model, uncertainty=Uncertainty(root[:, :own], np.array(steps)[:, :own], dropped))
