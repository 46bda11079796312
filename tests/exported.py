"""An exported controller, compiled and called from Python, and closed loops of it beside the original."""

import ctypes
from types import SimpleNamespace

import numpy as np

import mpcc_hybrid as mh
from mpcc_hybrid.control.core.workspace import STATUSES


def _pointer(values):
    return None if values is None else np.ascontiguousarray(values, dtype=float).ctypes.data_as(ctypes.c_void_p)


class InC:
    """The controller `name` of a shared library, whose struct has at most `size` bytes."""

    def __init__(self, library, name, inputs, u_prev=None, size=10**8):
        self._function = lambda word: getattr(library, f"{name}_{word}")
        self._inputs, self._memory = inputs, np.empty(size // 8 + 1)
        self.address = _pointer(self._memory)
        self.init(u_prev)

    def init(self, u_prev):
        return self._function("init")(self.address, _pointer(u_prev))

    def step(self, y, reference=None, *, disturbance=None):
        u = np.full(self._inputs, np.nan)
        status = self._function("step")(self.address, *map(_pointer, (y, reference, disturbance, u)))
        return SimpleNamespace(u=u, status=STATUSES[status])

    def set(self, name, values):
        return self._function("set")(self.address, name.encode(), _pointer(values), np.size(values))

    def get(self, name, count):
        values = np.zeros(count)
        assert self._function("get")(self.address, name.encode(), _pointer(values), count) == 0
        return values


def bounded_ocp(model, horizon, **options):
    """For a model of `families`, with hard bounds on the band in which its outputs mostly lie. Returns that too."""
    u = np.repeat(np.random.default_rng(0).uniform(1.2, 2.8, (100, len(model.inputs))), 3, axis=0)
    y = model.simulate(u, x0=model.to_outer("x", model.statistics.state_mean)).y[20:]
    low, high = np.percentile(y, [5, 95], axis=0)
    defaults = {"u_bounds": (1, 3), "move_limit": 0.5, "y_bounds": (low, high), "soft": False}
    defaults |= {"output_weight": 1 / y.var(axis=0), "move_weight": 0.1}
    return mh.OCP(model, horizon, **defaults | options), (low, high)


def rough_loop(controller, model, band, steps, seed):
    """(inputs, statuses, the tracking cost) on the model itself, with set-points in and around the band.

    Measurements are noisy and 3 % of them are missing. For 10 steps in 100, a load moves the outputs out of the band.
    """
    rng, (low, high), p = np.random.default_rng(seed), band, len(model.outputs)
    references = np.repeat(low + (high - low) * rng.uniform(-0.1, 1.1, (steps // 20 + 1, p)), 20, axis=0)
    errors = np.where(rng.random((steps, p)) < 0.03, np.nan, 0.01 * (high - low) * rng.standard_normal((steps, p)))
    x, u = model.to_outer("x", model.statistics.state_mean), np.full(len(model.inputs), 2.0)
    inputs, statuses, cost = [], [], 0.0
    for k in range(steps):
        y = model.graph(x, u)[1].full().ravel() + 2 * (high - low) * (30 <= k % 100 < 40)
        step = controller.step(y + errors[k], references[k])
        u, cost = step.u, cost + (((y - references[k]) / (high - low)) ** 2).sum()
        x = model.graph(x, u)[0]
        inputs.append(u)
        statuses.append(step.status)
    return np.array(inputs), np.array(statuses), cost


def agreement(first, second):
    """Of two results of `rough_loop`: the share of steps with one status and inputs within 1e-6 of their range, 2."""
    return np.mean((first[1] == second[1]) & (np.abs(first[0] - second[0]).max(axis=1) <= 2e-6))
