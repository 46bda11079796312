"""Predictions a few samples ahead, from the outputs measured so far and the inputs to come."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.estimation.filter import Filter, Kalman, advance, correct, opened_filter
from mpcc_hybrid.estimation.score import Score, default_warmup
from mpcc_hybrid.models.kernels.simulation import run as simulated
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.wrappers.predictor import predictor_inputs, predictor_of
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call


def predict(
    model: Model, data: Dataset, steps: int = 1, warmup: int | None = None, noise: Kalman | None = None
) -> Score:
    """Predict each y[k] from the outputs up to y[k - steps] and the inputs up to u[k].

    This is how a controller uses a model. The predictor is the model's noise model, if it has one. Otherwise a model
    on lags starts from the measured lags, and any other from an extended Kalman filter.

    Args:
        model: The model.
        data: Data with the model's channels and sample time.
        steps: How far ahead.
        warmup: As for `evaluate`. The first sample of a run that is predicted is `warmup + steps - 1`.
        noise: Use an extended Kalman filter with these settings, whatever the model.

    Returns:
        The predictions (`.predicted`) and the measured samples at the same times (`.data`), with their scores.
    """
    parts = list(forecasts(model, data, np.array([as_count(steps, "steps")]), warmup, noise=noise))
    scored = [run[origins[0] + steps :] for run, origins, _ in parts]
    return Score(scored[0].with_runs(scored), np.concatenate([predicted[:, 0] for _, _, predicted in parts]))


def forecasts(
    model: Model,
    data: Dataset,
    horizons: NDArray[np.int64],
    warmup: int | None = None,
    stride: int = 1,
    noise: Kalman | None = None,
) -> Iterator[tuple[Dataset, NDArray[np.int64], Array]]:
    """For each run that is long enough: (the run, origins, predictions).

    predictions[o, h] is of y[origins[o] + horizons[h]], given the outputs up to y[origins[o]]. The horizons
    rise from at least 1, and every `stride`-th sample after the warm-up is an origin.
    """
    data = model.matched(data)
    if warmup is not None:
        as_count(warmup, "For this model, warmup", model.history_needed)
    runs = [(run, warmup or default_warmup(model, len(run))) for run in data.runs]
    runs = [(run, first) for run, first in runs if len(run) >= first + horizons[-1]]
    if not runs:
        raise ValueError(f"Too few samples: no run is as long as the warm-up and {horizons[-1]} step(s).")
    by_noise_model = model.noise is not None and noise is None
    equations, theta = predictor_of(model) if by_noise_model else (model.equations, model.theta)
    estimate = None if by_noise_model else Filter(model, noise)
    on_lags = noise is None and model.equations.lagged and not model.family.binary
    for run, first in runs:
        x, u, y = model.state_from(run[:first]), run.u[first:].copy(), run.y[first:].copy()
        inputs = model.to_inner("u", u)
        if estimate is None:
            start = np.append(np.zeros(equations.outputs), model.to_inner("x", x))
            states = simulated(equations, theta, start, predictor_inputs(inputs, model.to_inner("y", y)))[0]
            inputs = predictor_inputs(inputs, np.nan * y)
        else:
            states = np.empty((len(u) + 1, equations.states))
            estimate.reset(x)
            _filter_states(estimate.address, on_lags and model.feedthrough, u, y, states)
            states = model.to_inner("x", states)
        origins = np.arange(first - 1, len(run) - horizons[-1], stride)
        predicted, step = np.empty((len(origins), len(horizons), len(model.outputs))), equations.step
        _run_ahead(step.address, theta[step.order], states, inputs, stride, horizons.astype(np.int64), predicted)
        yield run, origins, model.to_outer("y", predicted)


@kernel
def _filter_states(address: int, shift_in: bool, u: Array, y: Array, states: Array) -> None:
    """states[k] is the estimate of x[k] before y[k] is seen. With `shift_in`, x[k+1] starts with y[k]."""
    f = opened_filter(address)
    for k in range(len(states)):
        for i in range(len(f.x)):
            states[k, i] = f.x[i]
        if k == len(u):
            break
        if not shift_in:
            correct(f, at(u, k * u.shape[1]), at(y, k * y.shape[1]))
        advance(f, at(u, k * u.shape[1]))
        for i in range(y.shape[1]):
            if shift_in and np.isfinite(y[k, i]):
                f.x[i] = y[k, i]


@kernel
def _run_ahead(
    step: int, theta: Array, states: Array, u: Array, stride: int, horizons: NDArray[np.int64], predicted: Array
) -> None:
    n, m, p = states.shape[1], u.shape[1], predicted.shape[2]
    x = np.empty((2, n))
    for origin in range(len(predicted)):
        k, h = origin * stride, 0
        for i in range(n):
            x[0, i] = states[k, i]
        for ahead in range(horizons[-1]):
            now, following = at(x, ahead % 2 * n), at(x, (ahead + 1) % 2 * n)
            call(step, (now, at(u, (k + ahead) * m), theta, following, at(predicted, (origin * len(horizons) + h) * p)))
            h += ahead + 1 == horizons[h]
