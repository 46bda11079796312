"""The state of the plant, and what the model misses of it.

The filter runs on the model as it is. What it has to add to the state at each sample, and what is then left of the
output error, are smoothed into the offset [dx, dy] of x+ = f(x, u) + dx, y = h(x, u) + dy. At rest those two
equations hold exactly, which gives offset-free tracking. The offset is no state of the filter, so an integrating
plant stays detectable, and it integrates nothing, so it cannot wind up.
"""

import numpy as np

from mpcc_hybrid.estimation.filter import Filter, FilterArrays, Kalman, advance, correct
from mpcc_hybrid.estimation.operating_point import RestFinder, Sizes
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import call

_FILTERED_HISTORY = 50


class Observer:
    """Inputs here are all of the model's, in its order.

    Attributes:
        x: The estimate of the state. Of no meaning until `started`.
        offset: [dx, dy].
    """

    def __init__(self, model: Model, noise: Kalman | None, adaptation: float, sizes: Sizes | None = None) -> None:
        self._model, self._adaptation = model, adaptation
        # A fit to several output lags takes differences of them, which turn noise into large moves.
        if model.statistics is not None and model.equations.moving > len(model.outputs):
            noise = noise or Kalman()
        self._filter = Filter(model, noise, sizes)
        self.x = self._filter.arrays.x
        self.offset = np.zeros(len(self.x) + len(model.outputs))
        self._scratch = np.zeros(len(self.x))
        self._rest = RestFinder(model, sizes)
        u = model.inputs.mean.copy()
        self._updates, self._due = 0, True
        self.update(u, u, model.outputs.mean.copy())  # compiles now, and not in the first step
        self.started = False

    def start_at(self, x: Array) -> None:
        """Take this as the state at the next measurement."""
        self._filter.reset(x)
        self.offset[:] = 0.0
        self.started, self._due, self._updates = True, False, 0

    def resting_inputs(self, y: Array, u: Array, unknown: list[int]) -> Array:
        """The values of the inputs `unknown`, within their training range, that best explain a plant at rest at y."""
        inputs = self._model.inputs
        return np.clip(self._rest.find(y, u, unknown)[1], inputs.low[unknown], inputs.high[unknown])

    def start_at_rest(self, y: Array, u: Array, *, guessed: bool = False) -> None:
        """Take the plant to have been at y under u for long."""
        x = self._rest.find(y, u, [])[0]
        self.start_at(x)
        self._due = True
        # The filter's own fixed point, so that nothing drifts while the plant stays where it is.
        _observe(self._filter.arrays, self._scratch, self.offset, 1.0, 200 + len(x), u, u, y)
        if guessed:
            self.offset[: len(x)] = 0.0  # it would rest on inputs that were only guessed
        self._check()

    def start_after(self, history: Dataset) -> None:
        """Take in the samples just before the next measurement."""
        model, u, y = self._model, history.u.copy(), history.y.copy()
        first = max(model.history_needed, len(u) // 2, len(u) - _FILTERED_HISTORY)
        recent = slice(-max(2 * _FILTERED_HISTORY, model.history_needed), None)
        still = 0.02 * model.outputs.scale if np.isfinite(model.outputs.low).all() else 1e-3 * np.abs(y[-1])
        if not np.ptp(u[recent], axis=0).any() and (np.ptp(y[recent], axis=0) <= still).all():
            self.start_at_rest(y[recent].mean(axis=0), u[-1])
            return
        self.start_at(model.state_from(history[:first]))
        for k in range(first, len(u)):
            self.update(u[k - 1], u[k], y[k])

    def update(self, u_before: Array, u_now: Array, y: Array) -> None:
        """Go on one sample under `u_before`, and take in y, measured under `u_now`. NaN is not measured."""
        if self._due:
            # Until there are enough residuals to smooth, their mean replaces what was assumed at the start.
            self._updates += 1
            gain = max(self._adaptation, 1 / self._updates)
            _observe(self._filter.arrays, self._scratch, self.offset, gain, 1, u_before, u_now, y)
        else:
            correct(self._filter.arrays, u_now, y)
        self._due = True
        self._check()

    def _check(self) -> None:
        self.started = bool(abs(self.x.sum() + self.offset.sum()) < 1e150)


@kernel
def _observe(
    f: FilterArrays, predicted: Array, offset: Array, gain: float, repeats: int, u_before: Array, u_now: Array, y: Array
) -> None:
    x, n = f.x, len(f.x)
    seen = 0
    for i in range(len(y)):
        seen += np.isfinite(y[i])
    for _ in range(repeats):
        advance(f, u_before)
        for a in range(n):
            predicted[a] = x[a]
        correct(f, u_now, y)
        for a in range(n):
            if seen == 0 or (f.direct and a < len(y) and not np.isfinite(y[a])):
                x[a] += offset[a]  # coast on the model and its offset
            else:
                offset[a] += gain * (x[a] - predicted[a] - offset[a])
        call(f.linearised, (f.constants, x, u_now, f.following, f.y, f.A, f.C))
        for i in range(len(y)):
            if np.isfinite(y[i]):
                offset[n + i] += gain * (y[i] - f.y[i] - offset[n + i])
