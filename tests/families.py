"""A small, stable, seeded model of every family, for the suites that run over all of them."""

import dataclasses
from functools import cache

import numpy as np

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.signals.channels import Channels


def _grey_box(channels, feedthrough):
    def springs(x, u, p):
        rate = [x[1] + 0.3 * u[-1], -p.stiffness * x[0] - p.damping * x[1] - 0.2 * np.tanh(x[0]) + p.gain * u[0]]
        return rate, x[:channels] + (0.2 * u if feedthrough else 0)

    guesses = {"stiffness": (0.8, 0.1, 5), "damping": (1.2, 0, None), "gain": 1.0}
    return mh.GreyBox(springs, ["position", "speed"], channels, guesses, continuous=True)


def _process(channels, _):
    """It never has feedthrough."""
    return mh.Process(pairs=[(0, 0, 2, True, 0), (1, 0, 1, False, 2), (1, 1, 2, False, 0)][: 2 * channels - 1])


_MAKERS = {
    "linear": lambda _, f: mh.Linear(2, feedthrough=f),
    "linear-delay": lambda _, f: mh.Linear(3, delay=0 if f else 2, feedthrough=f),  # a delay would hide feedthrough
    "rnn": lambda _, f: mh.RNN(2, (3,), feedthrough=f),
    "rnn-plain": lambda _, f: mh.RNN(2, (3, 3), residual=False, activation="swish", feedthrough=f),
    "rnn-relu": lambda _, f: mh.RNN(2, (3,), output_hidden=(), activation="relu", feedthrough=f),
    "lstm": lambda _, f: mh.LSTM(2, feedthrough=f),
    "lpv": lambda _, f: mh.LPV(2, hidden=(2,), activation="atan", feedthrough=f),
    "polynomial": lambda _, f: mh.Polynomial(2, 2, output_degree=2, feedthrough=f),
    "narx": lambda _, f: mh.NARX(2, 2, (3,), activation="sigmoid", feedthrough=f),
    "pwa": lambda _, f: mh.PWA(2, 2, 2, feedthrough=f),
    "pwa-states": lambda _, f: mh.PWA(states=2, feedthrough=f),
    "greybox": _grey_box,
    "process": _process,
}
NAMES = tuple(_MAKERS)
PIECEWISE_AFFINE = ("linear", "linear-delay", "rnn-relu", "pwa", "pwa-states", "process")
DT = 0.5


def family(name, channels=1, feedthrough=False):
    """The family of that name, for `channels` inputs and as many outputs (1 or 2)."""
    return _MAKERS[name](channels, feedthrough)


@cache
def model(name, channels=1, feedthrough=False):
    """A model as `fit` would return it. Its inputs have mean 2 and scale 0.5, and a black box's outputs 10 and 3."""
    structure = family(name, channels, feedthrough).sampled(DT)
    equations = equations_of(structure, channels, channels)
    u = inputs(300, channels)
    for seed in range(200):
        theta = np.random.default_rng(seed).normal(0, 0.2 if name == "polynomial" else 0.5, equations.parameters)
        theta = structure.model(DT).theta if name == "greybox" else theta
        theta = np.abs(theta).clip(0.3, 0.9) if name == "process" else theta
        made = mh.Model(structure, theta, _channels("u", channels, 2, 0.5), _channels("y", channels, 10, 3), DT)
        runs = [made.simulate(u, x0=made.to_outer("x", np.full(equations.states, x0))) for x0 in (-1.0, 1.0)]
        with np.errstate(all="ignore"):
            x, y = made.to_inner("x", runs[0].x[50:]), made.to_inner("y", runs[0].y[50:])
            forgets = np.abs(runs[0].x[40:] - runs[1].x[40:]).max() < 1e-3
            lively = y.std(axis=0).min() > 0.1 and np.abs(x).max() < 6
        if forgets and lively:
            statistics = Statistics(x.mean(axis=0), np.cov(x.T), np.full(channels, 0.01))
            return dataclasses.replace(made, statistics=statistics)
    raise AssertionError(f"No seed gives a stable {name}.")


def inputs(samples, channels=1, seed=0):
    """Random levels within the models' range, each held for three samples."""
    return np.repeat(np.random.default_rng(seed).uniform(1.2, 2.8, (samples, channels)), 3, axis=0)[:samples]


def data(plant, samples=300, seed=0, noise=0.0):
    """A log of one of these models. The noise is a share of each output's standard deviation."""
    u = inputs(samples + 20, len(plant.inputs), seed)
    y = plant.simulate(u, x0=plant.to_outer("x", plant.statistics.state_mean)).y[20:]
    return plant.dataset(u[20:], y + noise * y.std(axis=0) * np.random.default_rng(seed + 1).standard_normal(y.shape))


def _channels(prefix, count, mean, scale):
    values = (np.full(count, float(value)) for value in (mean, scale, mean - 2 * scale, mean + 2 * scale))
    return Channels(tuple(f"{prefix}{i + 1}" for i in range(count)), *values)
