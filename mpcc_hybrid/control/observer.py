"""Set up the part of the compiled controller that is not its solver, and start it from what is known of the plant."""

from collections.abc import Sequence

import numpy as np

from mpcc_hybrid.control.core import entry, screen
from mpcc_hybrid.control.core.controller import MEMORY, RUNNING_STATE, Controller
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.estimation.filter import Filter, Kalman, takes_lags
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset

_FILTERED_HISTORY = 50


class Observer(Filter):
    """`arrays` is a `Controller`, and `address` is what the core takes for it."""

    arrays: Controller

    def __init__(self, statement: Statement, noise: Kalman | None, adaptation: float) -> None:
        dynamics, horizon = statement.dynamics, statement.horizon
        model = self.model = dynamics.model
        noise = self.noise = noise or (None if takes_lags(model) else Kalman())
        sizes, c = statement.scales.by_hand or model.sizes, Controller()
        n, m, p, inputs = dynamics.n, dynamics.m, dynamics.p, len(model.inputs)
        self._lay_out(c, model, noise, sizes)
        c.memory, c.horizon, c.m, c.fitted = np.zeros(1, dtype=MEMORY), horizon, m, dynamics.fitted
        c.memory["adaptation"] = self.adaptation = adaptation
        c.moved, c.disturbed = (np.array(part, dtype=np.uint32) for part in (dynamics.moved, dynamics.measured))
        c.line = np.array(
            [s.channel for s in model.equations.layout[c.uncertain :] if isinstance(s, Sample)], dtype=np.uint32
        )
        c.mean, c.typical = np.append(model.outputs.mean, model.inputs.mean), np.append(statement.scales.y, sizes.u)
        c.lowest, c.highest = np.hstack([model.outputs.known_range(), model.inputs.known_range()])
        c.typical_state, c.state_size = (np.array(x[: c.uncertain]) for x in (model.typical_state, sizes.x))
        discrete = model.discrete_states
        most = max(map(len, discrete.values()), default=1)
        c.discrete = np.array(list(discrete), dtype=np.uint32)
        c.levels = np.reshape([np.pad(row, (0, most - len(row)), "edge") for row in discrete.values()], (-1, most))
        c.faults, unknowns = np.zeros(p + inputs, dtype=np.int64), c.uncertain + m
        shapes = {
            "measured": p,
            "applied": m,
            "u": m,
            "ends": 2 * p,
            "inputs": inputs,
            "before": inputs,
            "offset": n + p,
            **dict.fromkeys(("given_reference", "reference"), horizon * p),
            "preview": horizon * (inputs - m),
            "guess": horizon * m,
            "screen": (screen.ROWS, p + inputs),
            "misfit": c.uncertain + p,
            "scaled_slopes": (c.uncertain + p, unknowns),
            "normal": (unknowns, unknowns),
            "least": unknowns,
            "stride": unknowns,
            "predicted": n,
            "noise_factor": int(bool(discrete)),
            "foreseen": len(discrete),
            "likeliest": n * bool(discrete),
            "last_x": n + m,
        }
        vars(c).update({name: np.zeros(shape) for name, shape in shapes.items()})
        self.connect(StepData(dynamics, horizon), np.zeros(0))
        self._run(entry.RESTART)
        c.measured[:] = model.outputs.mean
        self._run(entry.START_AT_REST)  # lets the covariance of a linear model settle
        self._fresh = self.running_state()
        del self._fresh["schedule"]  # whose length may change

    def connect(self, data: StepData, settings: Array) -> None:
        """Let steps leave their problem in `data`, and read `Statement.settings` from this array."""
        c = self.arrays
        c.step_data, c.settings, c.previous_at = data.values, settings, data.start["u_prev"]
        for part in ("x0", "reference", "has_prev", "has_reference", "disturbance", "offset"):
            setattr(c, f"{part}_at", data.start[part])
        c.schedule, c.later = data.schedule.copy(), data.later
        self.address = c.seal()

    def covariance(self) -> Array | None:
        """That of the estimate, widened if the innovations are larger than the filter's noise would make them."""
        c = self.arrays
        return None if c.direct else c.P * max(1.0, (c.screen[screen.SURPRISE, : c.p] / (2 * c.R)).mean())

    def running_state(self) -> dict[str, Array]:
        """A copy of all that carries over from one step to the next."""
        return {name: getattr(self.arrays, name).copy() for name in RUNNING_STATE}

    def restore(self, running_state: dict[str, Array]) -> None:
        for name, values in running_state.items():
            getattr(self.arrays, name)[...] = values

    def start(self, u_prev: Array | None, history: Dataset | None, x0: Array | None) -> None:
        """Forget the past. Without `history` or `x0`, the first measurement will be taken to be at rest."""
        c, settings = self.arrays, self.arrays.memory[["adaptation", "offset_free"]].copy()
        self.restore(self._fresh)
        c.memory[["adaptation", "offset_free"]] = settings
        self._run(entry.RESTART)
        if history is not None:
            self._start_after(history)
        elif x0 is not None:
            self._start_at(x0)
        if u_prev is not None:
            c.inputs[c.moved] = u_prev
        c.u[:], c.memory["has_prev"] = c.inputs[c.moved], u_prev is not None or history is not None

    def take_over(self, old: "Observer", past: Sequence[tuple[bytes, bytes]]) -> None:
        """Go on where the observer of another model is, by running over the samples that it has seen.

        Those are (the outputs, the inputs over the sample before), from the oldest on. Without them the next
        measurement is taken to be at rest.
        """
        self.start(None, None, None)
        c, before = self.arrays, old.arrays
        inputs = [*(np.frombuffer(acting) for _, acting in past), before.inputs]
        for (measured, _), acting, following in zip(past, inputs, inputs[1:], strict=False):
            c.before[:] = c.inputs[:] = acting
            c.measured[:], c.inputs[c.disturbed] = np.frombuffer(measured), following[c.disturbed]
            if c.memory["started"][0] or np.isfinite(c.measured).any():
                self._run(entry.UPDATE if c.memory["started"][0] else entry.START_AT_REST)
        for name in ("u", "inputs", "guess", "reference", "screen"):
            getattr(c, name)[...] = getattr(before, name)
        for name in ("offset_free", "has_prev", "has_guess", "has_reference"):
            c.memory[name] = before.memory[name]

    def _start_at(self, x: Array) -> None:
        self.arrays.x[:] = x
        self._run(entry.START_HERE)

    def _start_after(self, history: Dataset) -> None:
        c, model, u, y = self.arrays, self.model, history.u, history.y
        first = max(model.history_needed, len(u) // 2, len(u) - _FILTERED_HISTORY)
        recent = slice(-max(2 * _FILTERED_HISTORY, model.history_needed), None)
        still = 0.02 * model.outputs.scale if c.fitted else 1e-3 * np.abs(y[-1])
        c.inputs[:] = u[-1]
        if not np.ptp(u[recent], axis=0).any() and (np.ptp(y[recent], axis=0) <= still).all():
            c.measured[:] = y[recent].mean(axis=0)
            self._run(entry.START_AT_REST)
            return
        self._start_at(model.state_from(history[:first]))
        for k in range(first, len(u)):
            c.before[:], c.inputs[:], c.measured[:] = u[k - 1], u[k], y[k]
            self._run(entry.UPDATE)

    def _run(self, command: int) -> None:
        entry.run(command, self.address, 0, 0, np.inf)
