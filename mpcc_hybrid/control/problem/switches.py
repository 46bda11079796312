"""Inputs that take only a few levels, and the least times for which they stay on and off."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.control.problem import options
from mpcc_hybrid.control.problem.parts import constraint
from mpcc_hybrid.signals.arrays import Array, as_finite

LONG = 1e9
"""The run time of an input whose last switch is not known."""
MAX_LEVELS = 32


@dataclass(frozen=True, eq=False)
class Switches:
    """An input is off at its lowest level, and on at any other.

    A run time counts the samples since an input was switched: positive while it is on, and negative while it is off.

    Attributes:
        inputs: The positions of those that switch.
        stepped: The levels of those that have their own. The others sit at their two bounds.
        min_on: In samples, for every input.
        min_off: The same.
    """

    inputs: list[int]
    stepped: dict[int, Array]
    min_on: Array
    min_off: Array

    @classmethod
    def of(cls, names: Sequence[str], on_off: Any, levels: Any, min_on: Any, min_off: Any) -> "Switches":
        """From the OCP's options."""
        inputs, stepped = options.positions(on_off, names, "on_off"), {}
        if not isinstance(levels or {}, Mapping):
            raise TypeError(f"levels must be a dictionary, such as {{{names[0]!r}: [0, 0.5, 1]}}, not {levels!r}.")
        for j, given in zip(options.positions(levels or {}, names, "levels"), (levels or {}).values(), strict=True):
            stepped[j] = np.unique(as_finite(given, f"levels of {names[j]!r}"))
            if not 2 <= len(stepped[j]) <= MAX_LEVELS:
                raise ValueError(f"{names[j]!r} needs 2 to {MAX_LEVELS} different levels, not {len(stepped[j])}.")
        inputs = sorted({*inputs, *stepped})
        switched, times = np.isin(np.arange(len(names)), inputs), []
        for what, given in (("min_on", min_on), ("min_off", min_off)):
            samples = options.weights(given, names, 1, what)
            if (samples % 1).any() or (samples >= LONG).any():
                raise ValueError(f"{what} counts whole samples, not {given!r}.")
            if (smooth := (samples > 1) & ~switched).any() and (
                np.ndim(given) or isinstance(given, Mapping) or not inputs
            ):
                raise ValueError(f"{what} needs {names[int(smooth.argmax())]!r} to be in on_off or in levels.")
            times.append(np.where(switched, np.maximum(samples, 1), 1))
        return cls(inputs, stepped, *times)

    def __bool__(self) -> bool:
        return bool(self.inputs)

    def default_bounds(self, count: int) -> Array:
        """(2, inputs)."""
        bounds = np.outer([-np.inf, np.inf], np.ones(count))
        for j in self.inputs:
            bounds[:, j] = self.stepped[j][[0, -1]] if j in self.stepped else (0, 1)
        return bounds

    def levels(self, m: Any) -> dict[int, Array]:
        """Those of each input, in this Pyomo model as it is now."""
        return {j: self.stepped.get(j, np.array([m.u_min[j].value, m.u_max[j].value])) for j in self.inputs}

    def state(self, m: Any, steps: range) -> None:
        """Add `on[t, j]`, and the block `switching`. Its run times are the convex hull of Rajan and Takriti."""
        m.on, block = pyo.Var(steps, self.inputs, within=pyo.Binary), pyo.Block(concrete=True)
        m.switching = block
        higher = [(j, k) for j, levels in self.stepped.items() for k in range(2, len(levels))]
        timed = [j for j in self.inputs if max(self.min_on[j], self.min_off[j]) > 1]
        block.reached = pyo.Var([(t, *index) for t in steps for index in higher], within=pyo.Binary)
        block.start, block.stop = (pyo.Var(steps, timed, bounds=(0, 1)) for _ in range(2))
        levels = {j: self.stepped[j].tolist() if j in self.stepped else [m.u_min[j], m.u_max[j]] for j in self.inputs}

        def reached(t: int, j: int, k: int) -> Any:
            return m.on[t, j] if k == 1 else block.reached[t, j, k]

        def level(t: int, j: int) -> Any:
            own = levels[j]
            return m.u[t, j] == own[0] + sum((own[k] - own[k - 1]) * reached(t, j, k) for k in range(1, len(own)))

        def switch(t: int, j: int) -> Any:
            before = m.on[t - 1, j] if t else pyo.Expr_if(2 * m.u_prev[j] > levels[j][0] + levels[j][1], 1, 0)
            return block.start[t, j] - block.stop[t, j] == (1 if t else m.has_prev) * (m.on[t, j] - before)

        def recent(events: Any, t: int, j: int, samples: Array) -> Any:
            return sum(events[s, j] for s in range(max(t + 1 - int(samples[j]), 0), t + 1))

        block.level, block.switch = constraint(level, steps, self.inputs), constraint(switch, steps, timed)
        in_order = {(t, j, k): reached(t, j, k) <= reached(t, j, k - 1) for t, j, k in block.reached}
        block.in_order = pyo.Constraint(list(in_order), rule=in_order)
        block.min_on = constraint(lambda t, j: recent(block.start, t, j, self.min_on) <= m.on[t, j], steps, timed)
        block.min_off = constraint(lambda t, j: recent(block.stop, t, j, self.min_off) <= 1 - m.on[t, j], steps, timed)

    def edited(self, m: Any) -> bool:
        """Whether the user has changed any of that."""
        block = m.switching
        rows, variables = list(block.component_data_objects(pyo.Constraint)), block.component_data_objects(pyo.Var)
        if len(rows) != len(m.on) + len(block.reached) + 3 * len(block.start) or not all(row.active for row in rows):
            return True
        free = all(not each.fixed and each.bounds == (0, 1) for each in (*m.on.values(), *variables))
        return not (free and block.active and all(each.is_binary() for each in m.on.values()))

    def load(self, m: Any, u: Array) -> None:
        """Give those variables the values that go with these inputs."""
        block, levels = m.switching, self.levels(m)
        index = {j: np.abs(u[:, [j]] - own).argmin(axis=1).tolist() for j, own in levels.items()}
        values = [(variable, index[j][t] > 0) for (t, j), variable in m.on.items()]
        values += [(variable, index[j][t] >= k) for (t, j, k), variable in block.reached.items()]
        for t, j in block.start:
            first = is_on(m.u_prev[j].value, levels[j]) if m.has_prev.value else index[j][0] > 0
            change = int(index[j][t] > 0) - int(index[j][t - 1] > 0 if t else first)
            values += [(block.start[t, j], change > 0), (block.stop[t, j], change < 0)]
        for variable, value in values:
            if not variable.fixed:
                variable.set_value(float(value), skip_validation=True)

    def narrow(self, m: Any, low: Array, high: Array, run_time: Array | None) -> None:
        """Move each step's bounds in to the levels that they allow, and that the run so far does. Bounds come first."""
        for j, levels in self.levels(m).items():
            first, last = within(levels, low[:, j], high[:, j])
            if run_time is not None and run_time[j] > 0:
                held = first[: _while(last > 0, self.min_on[j] - run_time[j])]
                held[held == 0] = 1
            elif run_time is not None and run_time[j] < 0:
                last[: _while(first == 0, self.min_off[j] + run_time[j])] = 0
            low[:, j], high[:, j] = levels.take([first, np.maximum(first, last)], mode="clip")

    def check(self, levels: Mapping[int, Array], low: Array, high: Array, names: Sequence[str]) -> None:
        """Refuse bounds that leave an input no level."""
        for j, own in levels.items():
            first, last = within(own, *(np.atleast_2d(side)[:, j] for side in (low, high)))
            if (first > last).any():
                step = (first > last).argmax()
                raise ValueError(f"u_bounds of {names[j]!r} allow none of its levels {own.tolist()} at step {step}.")

    def after(self, m: Any, run_time: Array, u: Array) -> Array:
        """The run times once this input has acted for a sample."""
        signs = np.zeros(len(u))
        for j, levels in self.levels(m).items():
            signs[j] = 1.0 if is_on(u[j], levels) else -1.0
        return np.where(run_time * signs > 0, run_time, 0.0) + signs


def is_on(u: float, levels: Array) -> bool:
    return bool(2 * u > levels[0] + levels[1])


def within(levels: Array, low: Array, high: Array) -> tuple[Any, Any]:
    """The positions of the first level and of the last one within each pair of bounds."""
    near = 1e-9 * (levels[-1] - levels[0])
    return np.searchsorted(levels, low - near), np.searchsorted(levels, high + near, "right") - 1


def _while(allowed: Any, samples: float) -> int:
    """How many of those first samples are allowed in a row."""
    return int(max(0, min(samples, int(np.append(allowed, False).argmin()))))
