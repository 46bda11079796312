"""Simulated logs that are unlike the public records, to try the defaults of `fit` on.

The training outputs are noisy and the test outputs are not, apart from the warm-up, so a score is the distance
to the true plant.
"""

import numpy as np
from scipy.signal import butter, cheby1, lfilter

import mpcc_hybrid as mh
from scripts.data.records import Record

WARMUP = 50


def _steps(rng, samples, hold, channels=1):
    """Uniform levels on [-1, 1] that last `hold` samples on average."""
    changes = (rng.random((samples, channels)) < 1 / hold).cumsum(axis=0)
    return np.take_along_axis(rng.uniform(-1, 1, (samples + 1, channels)), changes, axis=0)


def _smooth(rng, samples, band, channels=1):
    """Gaussian noise of unit size up to this share of the Nyquist frequency."""
    u = lfilter(*butter(4, band), rng.standard_normal((samples, channels)), axis=0)
    return u / u.std(axis=0)


def _flow(slope, x, u, dt, substeps=5):
    """The states of dx/dt = slope(x, u), by the midpoint rule."""

    def step(x, v, h=dt / substeps):
        for _ in range(substeps):
            x = x + h * np.array(slope(x + h / 2 * np.array(slope(x, v)), v))
        return x

    return _run(step, np.array(x, dtype=float), u)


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


def reactor(rng, samples):
    """An exothermic stirred tank: coolant flow to concentration and temperature."""

    def slope(x, v):
        rate = 7.2e10 * np.exp(-1e4 / x[1]) * x[0]
        return 1 - x[0] - rate, 350 - x[1] + 200 * rate + 0.01 * v[0] * (1 - np.exp(-700 / v[0])) * (350 - x[1])

    u = 100 + 8 * _steps(rng, samples, 15)
    return u, _flow(slope, [0.09, 441], u, 0.1), 0.02


def titration(rng, samples):
    u = _steps(rng, samples, 25)
    excess = lfilter([0, 0, 0, 0.06], [1, -0.94], u, axis=0)
    return u, lfilter([0, 0.3], [1, -0.7], np.arcsinh(12 * excess) + np.tanh(8 * excess - 3), axis=0), 0.03


def diode(rng, samples):
    """A knee between two filters of order three."""
    u = _smooth(rng, samples, 0.4)
    inner = lfilter(*cheby1(3, 0.5, 0.17), u, axis=0)
    return u, lfilter(*butter(3, 0.2), inner - 0.6 * np.logaddexp(0, 6 * inner - 2) / 6, axis=0), 0.005


def hysteresis(rng, samples):
    """A mass on a Bouc-Wen spring."""

    def slope(x, v):
        return x[1], v[0] - 0.1 * x[1] - 0.5 * x[0] - x[2], 0.5 * x[1] - 0.8 * abs(x[1]) * x[2] + 0.5 * x[1] * abs(x[2])

    u = 0.5 * _smooth(rng, samples, 0.25)
    return u, _flow(slope, np.zeros(3), u, 0.35)[:, :1], 0.01


def swelling(rng, samples):
    """A hardening spring, whose input grows in the test to a quarter more than in training."""
    u = 0.3 * _smooth(rng, samples, 0.3)
    u[-1000:] *= np.linspace(0.3, 1.25, 1000)[:, None]
    x = _flow(lambda x, v: (x[1], v[0] - 0.25 * x[1] - x[0] - 0.5 * x[0] ** 3), np.zeros(2), u, 0.5)
    return u, x[:, :1], 0.01


def servo(rng, samples):
    """A position with dry friction, logged in closed loop."""
    x, rows = np.zeros(2), []
    for target, dither in zip(_smooth(rng, samples, 0.01)[:, 0], _steps(rng, samples, 6)[:, 0], strict=True):
        force = 4 * (target - x[0]) - 2 * x[1] + 0.3 * dither
        rows.append((force, x[0]))
        for _ in range(5):
            x = x + 0.01 * np.array([x[1], force - 1.5 * x[1] - 0.3 * np.tanh(30 * x[1])])
    return *np.hsplit(np.array(rows), 2), 0.002


def four_tanks(rng, samples):
    def slope(x, v):
        out = np.sqrt(np.maximum(x, 0))
        return np.array([0.7 * v[0] + out[2], 0.6 * v[1] + out[3], 0.4 * v[1], 0.3 * v[0]]) - out

    u = 1 + 0.5 * _steps(rng, samples, 80, 2)
    return u, _flow(slope, [1.2, 0.8, 0.16, 0.09], u, 0.06, 1)[:, :2], 0.03


def oven(rng, samples):
    """Two radiating zones behind slow sensors, with a handful of steps."""

    def slope(x, v):
        heat = v - 0.6 * x[:2] - 0.15 * ((1 + x[:2] / 2) ** 4 - 1) + 0.25 * (x[1::-1] - x[:2])
        return *heat, *(7 * (x[:2] - x[2:]))

    u = 0.5 + 0.5 * _steps(rng, samples, 90, 2)
    return u, _flow(slope, np.zeros(4), u, 0.008, 1)[:, 2:], 0.01


def drifting(rng, samples):
    """A linear plant under a slow disturbance, which the test is free of."""
    u = _steps(rng, samples, 25)
    y = lfilter([0, 0, 0, 0.02, 0.01], np.poly([0.92, 0.6]), u, axis=0)
    y[:-1000] += 0.15 * y.std() * _smooth(rng, samples - 1000, 0.01)
    return u, y, 0.03


def flexible(rng, samples):
    """Four lightly damped modes."""
    u, modes = (
        _smooth(rng, samples, 0.6),
        ((0.985, 0.12, 0.01), (0.98, 0.45, -0.04), (0.97, 0.9, 0.1), (0.97, 1.4, -0.1)),
    )
    return u, sum(lfilter([0, gain], [1, -2 * r * np.cos(angle), r * r], u, axis=0) for r, angle, gain in modes), 0.05


def backlash(rng, samples):
    u = _steps(rng, samples, 10)
    stem = _run(lambda x, v: x.clip(v - 0.2, v + 0.2), np.zeros(1), u)
    return u, lfilter([0, 0.15], [1, -0.85], stem + 0.3 * stem**2, axis=0), 0.03


_ALL = (
    *(integrator, dead_time, noisy, saturation, bent_sensor, slow_tanks, pendulum, mimo, tiny, reactor),
    *(titration, diode, hysteresis, swelling, servo, four_tanks, oven, drifting, flexible, backlash),
)
PLANTS = {plant.__name__: plant for plant in _ALL}
_SAMPLES = {"tiny": 60, "oven": 500, "titration": 1000, "backlash": 800, "reactor": 1500, "four_tanks": 1200}


def record(name, seed=0, samples=None):
    """A Record with that many training samples (2,000 or fewer by default) and 1,000 test samples."""
    samples = samples or _SAMPLES.get(name, 2000)
    rng = np.random.default_rng(seed)
    u, y, noise = PLANTS[name](rng, samples + 1000)
    logged = samples + WARMUP
    y[:logged] += noise * y[:samples].std(axis=0) * rng.standard_normal(y[:logged].shape)
    data = mh.Dataset(u, y)
    return Record(data[:samples], data[samples:], WARMUP)
