"""Simulated logs that are unlike the public records, to try the defaults of `fit` on.

The training outputs are noisy and the test outputs are not, apart from the warm-up, so a score is the distance
to the true plant.
"""

import numpy as np
from records import Record
from scipy.signal import lfilter

import mpcc_hybrid as mh

WARMUP = 50


def _steps(rng, samples, hold, channels=1):
    """Uniform levels on [-1, 1] that last `hold` samples on average."""
    changes = (rng.random((samples, channels)) < 1 / hold).cumsum(axis=0)
    return np.take_along_axis(rng.uniform(-1, 1, (samples + 1, channels)), changes, axis=0)


def _run(step, x, u):
    states = []
    for row in u:
        states.append(x)
        x = step(x, row)
    return np.array(states)


def integrator(rng, samples):
    u = _steps(rng, samples, 10)
    return u, lfilter([0, 0.02, 0.01], np.poly([1, 0.7]), u, axis=0), 0.02


def dead_time(rng, samples):
    u = _steps(rng, samples, 20)
    return u, lfilter([0] * 36 + [0.1], [1, -0.9], u + 0.4 * u**2, axis=0), 0.05


def noisy(rng, samples):
    u = _steps(rng, samples, 15)
    return u, lfilter([0, 0.03, 0.02], [1, -1.75, 0.8], u, axis=0), 0.4


def saturation(rng, samples):
    u = _steps(rng, samples, 8)
    return u, lfilter([0, 0.2, 0.1], [1, -1.2, 0.5], u.clip(-0.3, 0.6), axis=0), 0.05


def bent_sensor(rng, samples):
    u = _steps(rng, samples, 10)
    return u, np.tanh(2 * lfilter([0, 0.1, 0.05], [1, -1.4, 0.55], u, axis=0) + 0.5), 0.03


def slow_tanks(rng, samples):
    u = 1 + 0.6 * _steps(rng, samples, 120)
    levels = _run(lambda x, v: x + 0.08 * np.array([v[0] - x[0] ** 0.5, x[0] ** 0.5 - x[1] ** 0.5]), np.ones(2), u)
    return u, levels[:, 1:], 0.04


def pendulum(rng, samples):
    u = _steps(rng, samples, 12)
    x = _run(lambda x, v: x + 0.15 * np.array([x[1], 0.75 * v[0] - np.sin(x[0]) - 0.7 * x[1]]), np.zeros(2), u)
    return u, x[:, :1], 0.02


def mimo(rng, samples):
    """Three inputs with dead times of their own, and two outputs a thousand times apart in size."""
    u = _steps(rng, samples, 10, 3)
    first, second, third = (
        lfilter([0] * lag + [1 - pole], [1, -pole], v)
        for v, lag, pole in zip(u.T, (2, 4, 7), (0.8, 0.9, 0.6), strict=True)
    )
    return u, np.column_stack([1000 * (first + np.maximum(second, 0)), second - third]), 0.03


def tiny(rng, samples):
    u = _steps(rng, samples, 3)
    return u, lfilter([0, 0.3], [1, -0.7], u, axis=0), 0.1


PLANTS = {
    plant.__name__: plant
    for plant in (integrator, dead_time, noisy, saturation, bent_sensor, slow_tanks, pendulum, mimo, tiny)
}


def record(name, seed=0, samples=None):
    """A Record with that many training samples (2,000 by default, and 60 of "tiny") and 1,000 test samples."""
    samples = samples or (60 if name == "tiny" else 2000)
    rng = np.random.default_rng(seed)
    u, y, noise = PLANTS[name](rng, samples + 1000)
    logged = samples + WARMUP
    y[:logged] += noise * y[:samples].std(axis=0) * rng.standard_normal(y[:logged].shape)
    data = mh.Dataset(u, y)
    return Record(data[:samples], data[samples:], WARMUP)
