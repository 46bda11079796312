"""An exported controller, compiled and called from Python, and closed loops of it beside the original."""

import ctypes
from types import SimpleNamespace

import numpy as np

import mpcc_hybrid as mh
from mpcc_hybrid.control.core.workspace import STATUSES


def pointer(values):
    return None if values is None else np.ascontiguousarray(values, dtype=float).ctypes.data_as(ctypes.c_void_p)


class InC:
    """The controller `name` of a shared library, whose struct has at most `size` bytes."""

    def __init__(self, library, name, inputs, u_prev=None, size=10**8):
        self._function = lambda word: getattr(library, f"{name}_{word}")
        self._inputs, self._memory = inputs, np.empty(size // 8 + 1)
        self.address = pointer(self._memory)
        self.init(u_prev)

    def init(self, u_prev):
        return self._function("init")(self.address, pointer(u_prev))

    def step(self, y, reference=None, *, disturbance=None):
        u = np.full(self._inputs, np.nan)
        status = self._function("step")(self.address, *map(pointer, (y, reference, disturbance, u)))
        return SimpleNamespace(u=u, status=STATUSES[status])

    def set(self, name, values):
        return self._function("set")(self.address, name.encode(), pointer(values), np.size(values))

    def get(self, name, count):
        values = np.zeros(count)
        assert self._function("get")(self.address, name.encode(), pointer(values), count) == 0
        return values


def bounded_ocp(model, horizon, **options):
    """For a model of `families`, with hard bounds on the band in which its outputs mostly lie. Returns that too."""
    u = np.repeat(np.random.default_rng(0).uniform(1.2, 2.8, (100, len(model.inputs))), 3, axis=0)
    y = model.simulate(u, x0=model.to_outer("x", model.statistics.state_mean)).y[20:]
    low, high = np.percentile(y, [5, 95], axis=0)
    defaults = {"u_bounds": (1, 3), "move_limit": 0.5, "y_bounds": (low, high), "soft": False}
    defaults |= {"output_weight": 1 / y.var(axis=0), "move_weight": 0.1}
    return mh.OCP(model, horizon, **defaults | options), (low, high)


def rough_loop(controller, model, band, steps, seed, shadow=None):
    """A run on the model itself, with set-points in and around the band, and that of a controller beside it.

    Measurements are noisy and 3 % of them are missing. For 10 steps in 100, a load moves the outputs out of the band.
    The shadow gets the same measurements, and is told which input was applied.
    """
    rng, (low, high), p = np.random.default_rng(seed), band, len(model.outputs)
    references = np.repeat(low + (high - low) * rng.uniform(-0.1, 1.1, (steps // 20 + 1, p)), 20, axis=0)
    errors = np.where(rng.random((steps, p)) < 0.03, np.nan, 0.01 * (high - low) * rng.standard_normal((steps, p)))
    x, u = model.to_outer("x", model.statistics.state_mean), np.full(len(model.inputs), 2.0)
    own, beside, cost = [], [], 0.0
    for k in range(steps):
        y = model.graph(x, u)[1].full().ravel() + 2 * (high - low) * (30 <= k % 100 < 40)
        own.append(controller.step(y + errors[k], references[k]))
        u, cost = own[-1].u, cost + (((y - references[k]) / (high - low)) ** 2).sum()
        if shadow:
            beside.append(shadow.step(y + errors[k], references[k]))
            shadow.set("applied", u)
        x = model.graph(x, u)[0]
    return SimpleNamespace(steps=own, shadow=beside, cost=cost)


def agreement(first, second):
    """The share of steps with the same status, and inputs within 1e-6 of their range, which is 2."""
    return np.mean([a.status == b.status and abs(a.u - b.u).max() <= 2e-6 for a, b in zip(first, second, strict=True)])
