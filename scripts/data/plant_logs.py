"""Random plants, the logs that they give in service, and how well a model of one controls it.

A seed fixes the plant, its units and its log. Inside, signals are deviations of about unit size.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import cont2discrete, lfilter, tf2ss

import mpcc_hybrid as mh

LINEAR = ("lags", "inverse response", "ringing", "integrating", "unstable", "2 x 2", "up to 4 x 4")
NONLINEAR = ("bent valve", "sticky valve", "backlash", "saturation", "tank", "titration")
LOGS = ("PI", "PID", "on/off", "manual steps", "one step", "rich")
TUNING = {"horizon": 40, "move_weight": 1.0, "bound": 3.0}
"""For every plant, in the inner units."""


def _pair(rng, kind):
    """(numerator, denominator, dead time) in continuous time, with unit gain."""
    lag = np.exp(rng.uniform(np.log(5), np.log(30)))
    second = lag * rng.uniform(0.1, 0.6)
    dead = int(rng.integers(0, 1 + min(12, lag)))
    if kind == "inverse response":
        return [-lag * rng.uniform(0.2, 0.6), 1], np.polymul([lag, 1], [second, 1]), dead // 3
    if kind == "ringing":
        return [1], [(lag / 3) ** 2, 2 * rng.uniform(0.15, 0.5) * lag / 3, 1], dead // 3
    if kind == "integrating":
        return [1], np.polymul([lag + 10, 0], [second / 2, 1] if rng.random() < 0.5 else [1]), dead // 2
    if kind == "unstable":
        return [1], np.polymul([lag + 15, -1], [rng.uniform(0.5, 2), 1]), int(rng.integers(0, 3))
    below = [lag, 1]
    for smaller in (second, second / 3)[: rng.integers(0, 3)]:
        below = np.polymul(below, [smaller, 1])
    return [1], below, dead


@dataclass(eq=False)
class Plant:
    """u -> a valve -> (+ a load) -> linear dynamics with a dead time for each pair -> a sensor."""

    kind: str
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    gains: np.ndarray
    shape: float
    units: np.ndarray  # the offset and the size of the inputs, and then of the outputs
    loops: list  # the (numerator, denominator, dead time) from each input to its own output

    @classmethod
    def drawn(cls, rng, kind):
        size = {"2 x 2": 2, "up to 4 x 4": int(rng.integers(3, 5))}.get(kind, 1)
        gains = rng.uniform(-0.6, 0.6, (size, size)) * (rng.random((size, size)) < 0.7) / np.sqrt(max(size - 1, 1))
        gains[np.abs(gains) < 0.1] = 0
        np.fill_diagonal(gains, rng.uniform(0.7, 1.4, size))
        pairs = [(i, j, *_pair(rng, kind)) for i, j in zip(*np.nonzero(gains), strict=True)]
        longest = [max(dead for _, j, _, _, dead in pairs if j == column) for column in range(size)]
        lines = np.cumsum([0, *longest])
        sampled = [cont2discrete(tf2ss(above, below), 1.0)[:3] for _, _, above, below, _ in pairs]
        A = block_diag(*(np.eye(length, k=-1) for length in longest), *(a for a, _, _ in sampled))
        B, C, first = np.zeros((len(A), size)), np.zeros((size, len(A))), lines[-1]
        for j in np.flatnonzero(longest):
            B[lines[j], j] = 1
        for (i, j, _, _, dead), (a, b, c) in zip(pairs, sampled, strict=True):
            own, first = slice(first, first + len(a)), first + len(a)
            (A[own, lines[j] + dead - 1] if dead else B[own, j])[:] = b[:, 0]
            C[i, own] = gains[i, j] * c[0]
        sizes = 10 ** rng.uniform(-1, 2, (2, size)) * [rng.choice([-1, 1], size), np.ones(size)]
        offsets = np.abs(sizes) * rng.uniform(3, 30, (2, size))
        units = np.array([offsets[0], sizes[0], offsets[1], sizes[1]])
        return cls(kind, A, B, C, gains, rng.uniform(0.5, 1), units, [pair[2:] for pair in pairs if pair[0] == pair[1]])

    @property
    def size(self):
        return len(self.C)

    def step(self, state, u, load=0.0, *, sticks=True):
        """The next state, [the valve's stem, x]."""
        stem, x, width = state[: self.size], state[self.size :], 0.15 * self.shape
        flow = u
        if self.kind == "bent valve":
            flow = np.expm1(0.5 * self.shape * u) / (0.5 * self.shape)
        elif self.kind == "saturation":
            flow = np.clip(u, -0.8 - 0.6 * self.shape, 1.9 - 0.6 * self.shape)
        elif self.kind == "backlash":
            flow = stem = np.minimum(np.maximum(stem, u - width), u + width)
        elif self.kind == "sticky valve" and sticks:
            flow = stem = np.where(np.abs(u - stem) > width, u - np.sign(u - stem) * width / 2, stem)
        elif (
            self.kind == "tank"
        ):  # the outflow goes with the root of the level, and so the lag and the gain rise with it
            level = self.C @ x
            flow = u + (level - 4 * (np.sqrt(np.maximum(1 + level / 2, 0.01)) - 1)) / self.gains[0, 0]
        return np.concatenate([stem, self.A @ x + self.B @ (flow + load)])

    def output(self, state):
        y = self.C @ state[self.size :]
        return np.arcsinh(4 * self.shape * y) / (2.2 * self.shape**0.5) if self.kind == "titration" else y

    def outer(self, u, y):
        return self.units[0] + self.units[1] * u, self.units[2] + self.units[3] * y

    @cached_property
    def model(self):
        """The true model, in the user's units. Only stiction is left out of it, since that jumps."""

        def equations(x, u, p):
            following = self.step(x, (u - self.units[0]) / self.units[1], sticks=False)
            stems = following[: self.size] * (self.kind == "backlash")
            return [*stems, *following[self.size :]], self.outer(0, self.output(x))[1]

        return mh.GreyBox(equations, self.size + len(self.A), self.size, {}).model()

    def true_gains(self):
        """In the user's units, (outputs, inputs). Only of a plant that is linear and stable."""
        return self.gains * np.outer(self.units[3], 1 / self.units[1])

    def pi(self):
        """The gain and the integral time of the quickest of a grid of PI controllers that has room in its gain."""

        def radius(gain, reset):
            loops = gain / np.diag(self.gains)[:, None] * self.C
            upper = np.hstack([self.A - self.B @ loops * (1 + 1 / reset), self.B])
            return np.abs(np.linalg.eigvals(np.vstack([upper, np.hstack([-loops / reset, np.eye(self.size)])]))).max()

        room = 1.5 if self.kind == "unstable" else 4 if self.kind == "titration" else 2.5
        grid = product(np.geomspace(0.1, 4, 9), np.geomspace(3, 150, 7))
        return min(grid, key=lambda pi: max(radius(*pi), radius(room * pi[0], pi[1])))

    def simc(self):
        """(gain, integral time) of each loop by Skogestad's rules, with the half rule and tau_c = theta.

        Theta takes in half a sample, and is at least one. An unstable pole counts as an integrator. A pair of lags that
        rings counts as the dead time at which the resonance peak leaves a gain margin of 3.
        """
        sensor = 4 * self.shape**0.5 / 2.2 if self.kind == "titration" else 1.0
        for (above, below, dead), gain in zip(self.loops, sensor * np.diag(self.gains), strict=True):
            poles = np.roots(below)
            lags = [*sorted(-1 / poles.real[poles.real < 0], reverse=True), 0.0, 0.0]
            theta = dead + 0.5 - (above[0] if len(above) > 1 else 0.0)
            if poles.imag.any():
                lag, theta = -poles[0].real / abs(poles[0]) ** 2, theta + 0.75 * lags[0]
            elif self.kind in ("integrating", "unstable"):
                lag, theta = np.inf, theta + sum(lags)
            else:
                lag, theta = lags[0] + lags[1] / 2, theta + lags[1] / 2 + sum(lags[2:])
            theta = max(theta, 1.0)
            slope = gain / lag if lag < np.inf else gain / np.polyval(np.polyder(below), poles.max())
            yield 1 / (2 * theta * slope), min(lag, 8 * theta)


def _drift(rng, samples, size, pole, deviation):
    return deviation * lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal((samples, size)), axis=0)


def _levels(rng, samples, size, changes):
    """A few moves of each channel, at uneven times, after a start at zero."""
    levels = np.zeros((samples, size))
    times = (
        (np.arange(changes * size) + rng.uniform(0.3, 0.9, changes * size)) * samples / (changes * size + 0.5)
    ).astype(int)
    for k, time in enumerate(times):
        levels[time:, k % size] = rng.uniform(0.4, 1) * (1, -1)[(k // size + k % size) % 2]
    return levels


def _moves(rng, plant, log, samples):
    """The inputs of a log in open loop, or the set-points of one under feedback."""
    if log == "one step":
        return np.outer(np.arange(samples) >= rng.integers(5, 60), [0.1 if plant.kind == "integrating" else 1.0])
    if log == "rich":
        switches = (rng.random((samples, plant.size)) < 1 / rng.uniform(5, 25)).cumsum(axis=0)
        return np.take_along_axis(rng.uniform(-1.5, 1.5, (samples + 1, plant.size)), switches, axis=0)
    moves = _levels(rng, samples, plant.size, int(rng.integers(4, 8)))
    return 0.15 * moves if log == "manual steps" and plant.kind == "integrating" else moves


def logged(rng, plant, log, moves=None):
    """With drift at the input or the output, noise, quantisation and, one time in five, spikes.

    `moves` take the place of those that are drawn, under the same disturbances.
    """
    size = plant.size
    samples = int(rng.integers(250, 600) if log == "one step" else rng.integers(900, 1800) + 400 * (size - 1))
    wanted, noise = _moves(rng, plant, log, samples), np.exp(rng.uniform(np.log(0.005), np.log(0.04)))
    wanted = wanted if moves is None else moves
    strength = rng.uniform(0, 0.03) if log == "one step" else rng.uniform(0.02, 0.2)
    drift, at_input = _drift(rng, samples, size, rng.uniform(0.97, 0.998), strength), rng.random() < 0.5
    if plant.kind == "integrating" and at_input and log in ("one step", "manual steps"):
        drift *= 0.1  # as the moves are
    gain, reset = plant.pi() if log.startswith("PI") else (0, 1)
    state, total, last, relay = np.zeros(size + len(plant.A)), np.zeros(size), np.zeros(size), np.ones(size)
    u, y = np.zeros((2, samples, size))
    for k in range(samples):
        exact = plant.output(state) + drift[k] * (not at_input) + noise * rng.standard_normal(size)
        y[k] = np.round(exact / noise) * noise
        error = wanted[k] - y[k]
        if log.startswith("PI"):
            total = np.clip(total + gain * error / reset, -3, 3)
            change = 0.3 * (y[k] - last) * (log == "PID")
            last = last + 0.3 * (y[k] - last)
            u[k] = np.clip((total + gain * (error - min(reset / 8, 2) * change)) / np.diag(plant.gains), -3, 3)
        elif log == "on/off":
            u[k] = relay = np.where(np.abs(error) > 0.05 + 2 * noise, 1.6 * np.sign(error), relay)
        else:
            u[k] = wanted[k]
        state = plant.step(state, u[k], drift[k] * at_input)
    u, y = plant.outer(u, y)
    if rng.random() < 0.2:
        for k in rng.integers(samples, size=3):
            y[k, rng.integers(size)] += rng.choice([-1, 1]) * rng.uniform(1, 5) * np.ptp(y, axis=0).max()
    return mh.Dataset(u, y)


def kept_log(rng, plant, log):
    """One in which the plant's own controller did not lose it."""
    while True:
        data = logged(rng, plant, log)
        if plant.kind != "unstable" or np.abs(data.y[-1] - plant.units[2]) < 10 * plant.units[3]:
            return data


def case(seed):
    """(plant, kind of log, log). Consecutive seeds go through the plants, and each gets a log that it can give."""
    rng, kind = np.random.default_rng(seed), (LINEAR + NONLINEAR)[seed % len(LINEAR + NONLINEAR)]
    plant = Plant.drawn(rng, kind)
    possible = [log for log in LOGS if (plant.size == 1 or log not in ("on/off", "one step"))]
    possible = [log for log in possible if log != "one step" or kind in LINEAR]
    log = str(rng.choice(LOGS[:2] if kind == "unstable" else possible))
    return plant, log, kept_log(rng, plant, log)


def controller(plant, model, *, tuned=True):
    """(y, reference) -> u of an MPC, at rest at the operating point. With the one tuning, or by default."""
    middle, move, _, span = plant.units
    bounds = middle - TUNING["bound"] * np.abs(move), middle + TUNING["bound"] * np.abs(move)
    weights = {"horizon": TUNING["horizon"], "output_weight": span**-2, "move_weight": TUNING["move_weight"] * move**-2}
    mpc = mh.MPC(mh.OCP(model, u_bounds=bounds, **(weights if tuned else {})), u_prev=middle)
    return lambda y, reference: mpc.step(y, reference).u


def pi_controller(plant):
    """The same of a PI controller for each loop, tuned on the true plant. Its integral stops at a bound."""
    (gain, reset), total, bound = np.transpose(list(plant.simc())), np.zeros(plant.size), TUNING["bound"]

    def step(y, reference):
        push = gain * (reference - y) / plant.units[3]
        total[:] += np.where(np.abs(total + push) < bound, push / reset, 0.0)
        return plant.outer(np.clip(total + push, -bound, bound), 0)[0]

    return step


class Run(NamedTuple):
    """The means of the absolute error and of the input's moves, and whether the loop ends near its set-point."""

    error: float
    travel: float
    held: bool


def in_loop(plant, control, gain=1.0, late=False, steps=450):
    """Through two set-point changes and a step in the load. The plant may have more gain, and answer a sample late."""
    rng, state = np.random.default_rng(0), np.zeros(plant.size + len(plant.A))
    signs, errors, u = (-1.0) ** np.arange(plant.size), np.zeros(steps), np.zeros((steps + 1, plant.size))
    for k in range(steps):
        wanted, y = signs * (0.0 if k < 20 else 0.6 if k < 160 else -0.4), plant.output(state)
        noisy = y + 0.01 * rng.standard_normal(plant.size)
        u[k + 1] = (control(plant.outer(0, noisy)[1], plant.outer(0, wanted)[1]) - plant.units[0]) / plant.units[1]
        state = np.clip(plant.step(state, gain * u[k + 1 - late], 0.3 * (k >= 300)), -1e6, 1e6)
        errors[k] = np.abs(y - wanted).mean()
    return Run(errors.mean(), np.abs(np.diff(u, axis=0)).mean(), errors[-50:].mean() < 0.15)
