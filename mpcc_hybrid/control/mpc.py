"""The receding-horizon controller: observer, prepared solver, warm start, and what to do when a step fails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.control.observer import Observer
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.step_data import put
from mpcc_hybrid.control.screen import Screen
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array, as_positive, as_vector
from mpcc_hybrid.signals.dataset import Dataset

_LONGEST_WAIT = 32


@dataclass(slots=True, eq=False)
class Step:
    """What the controller decided.

    Attributes:
        u: The input to apply, (inputs,). Always finite, and within its bounds and move limits.
        status: That of the plan, or `Status.INVALID_NUMBER` if a measurement was not finite or not plausible.
        plan: The plan, or None if there has been no measurement to start from.
        outside_training: The channels whose present value lies outside the range of the training data.
        fault: What was wrong with the measurements, if anything.
    """

    u: Array
    status: Status
    plan: Plan | None
    outside_training: tuple[str, ...] = ()
    fault: str = ""

    @property
    def success(self) -> bool:
        """Whether this was a normal step."""
        return not self.fault and self.plan is not None and self.plan.success

    @property
    def message(self) -> str:
        """The outcome in words."""
        outside = self.outside_training and f"Outside the training range: {', '.join(self.outside_training)}."
        return " ".join(filter(None, [self.fault, self.plan.message if self.plan else "", outside or ""]))


class MPC(Independent):
    """Control a plant from its measured outputs. Call `step` once per sample.

    The start is bumpless. With `history`, the state comes from those samples. Otherwise the plant is taken to be at
    rest at the first measurement, under `u_prev` or, without it, under the input that would explain it.

    Args:
        ocp: The problem that is solved at each step. Later changes to it are followed.
        solver: As for `OCP.prepare`.
        u_prev: The input that is being applied now.
        history: The samples just before the first step.
        x0: The state at the first step, if it is known.
        offset_free: Whether to estimate what the model misses, so that a constant error goes to zero.
        adaptation: The share of the present residual that enters that estimate at each step. Lower it for noisy
            measurements or a poor model, and raise it to reject load changes sooner.
        kalman: The filter's noise. By default a model whose state is its outputs takes them as they were measured.
        deadline: Seconds after which a step takes the best plan so far.
    """

    def __init__(
        self,
        ocp: OCP,
        solver: Any = None,
        *,
        u_prev: ArrayLike | None = None,
        history: Dataset | None = None,
        x0: ArrayLike | None = None,
        offset_free: bool = True,
        adaptation: float = 0.15,
        kalman: Kalman | None = None,
        deadline: float | None = None,
    ) -> None:
        model, dynamics = ocp.model, ocp.dynamics
        if not isinstance(model, Model):
            raise TypeError("MPC needs a model of a family. For an LC model, call ocp.prepare().solve(x) in a loop.")
        if as_positive(adaptation, "adaptation") > 1:
            raise ValueError(f"adaptation must be at most 1, not {adaptation}.")
        _check_reach(ocp)
        super().__init__()
        self.ocp, self.offset_free = ocp, offset_free
        self.deadline = None if deadline is None else as_positive(deadline, "deadline")
        self._solver = ocp.prepare(solver)
        self._observer = Observer(model, kalman, adaptation, ocp.statement.scales.by_hand)
        self._screen = Screen(dynamics, ocp.statement.scales.y)
        self._low, self._high = np.hstack([model.outputs.known_range(), model.inputs.known_range()]).tolist()
        self._near = 0.01 * model.outputs.scale if dynamics.fitted else None
        self._moved, self._measured = np.array(dynamics.moved), np.array(dynamics.measured, dtype=int)
        self.reset(u_prev=u_prev, history=history, x0=x0)

    def reset(
        self, *, u_prev: ArrayLike | None = None, history: Dataset | None = None, x0: ArrayLike | None = None
    ) -> None:
        """Forget the past and start again, with the constructor's arguments of these names."""
        model, dynamics = self.ocp.model, self.ocp.dynamics
        if history is not None and x0 is not None:
            raise ValueError("Give history or x0, not both.")
        inputs = model.inputs.mean.copy()
        if history is not None:
            history = model.matched(history).runs[-1]
            inputs[:] = history.u[-1]
        if u_prev is not None:
            inputs[self._moved] = as_vector(u_prev, dynamics.m, "u_prev")
        if history is not None:
            self._observer.start_after(history)
        elif x0 is not None:
            self._observer.start_at(model.initial_state(x0, None))
        else:
            self._observer.started = False
        self._inputs, self._has_prev = inputs, u_prev is not None or history is not None
        self._reference: Array | None = None
        self._guess: Array | None = None
        self._wait = self._patience = 0
        self._screen.reset()

    @property
    def state(self) -> Array | None:
        """The estimate of the state at the last step; `ocp.model.state_names` says what it holds."""
        return self._observer.x.copy() if self._observer.started else None

    @property
    def u_prev(self) -> Array | None:
        """The input that is taken to be applied now."""
        return self._inputs[self._moved] if self._has_prev else None

    def step(
        self,
        y: ArrayLike,
        reference: ArrayLike | None = None,
        *,
        applied: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
    ) -> Step:
        """Take in a measurement, and decide the next input.

        A measurement that is not finite is replaced by its prediction, and flags the step. So is one that is far from
        that prediction, until it has been so for three samples in a row. Without a feasible plan
        the input is that of the plan that violates least, or else the last one. A call that raises changes nothing.

        Args:
            y: The outputs now, (outputs,), measured under the previous input.
            reference: (outputs,), or (horizon, outputs) for y[1..T]. Left out, the last one goes on.
            applied: The input that was really applied since the last step, if it was not this controller's.
            disturbance: The measured disturbances now, or (horizon, disturbances) from now on.
        """
        with self.lock:
            return self._step(y, reference, applied, disturbance)

    def _step(self, y: Any, reference: Any, applied: Any, disturbance: Any) -> Step:
        ocp, observer = self.ocp, self._observer
        measured = np.empty(ocp.dynamics.p)
        put(measured, y, "y")
        self._solver.refresh()
        target = self._next_reference(reference)
        before, now, preview, fault = self._read_inputs(applied, disturbance)
        has_prev = self._has_prev or applied is not None
        finite, as_given = np.isfinite(measured), measured.tolist()
        if not finite.all():
            fault = f"The measurement of {_named(~finite, ocp.output_names)} is not finite. {fault}".strip()
        if self._screen.outputs(measured, target, observer.started, observer.x, observer.offset, before, now):
            wild = _named(finite & np.isnan(measured), ocp.output_names)
            fault = f"The measurement of {wild} is implausible, and is taken as missing. {fault}".strip()
        if observer.started:
            observer.update(before, now, measured)
        if not observer.started and np.isfinite(measured).any():
            if not has_prev:
                now[self._moved] = ocp.statement.admissible(
                    observer.resting_inputs(measured, now, ocp.dynamics.moved)[None], None
                )
            observer.start_at_rest(measured, now, guessed=not has_prev)
        u_prev = now[self._moved] if has_prev else None
        plan = self._plan(target, u_prev, preview, now) if observer.started else None
        if plan is not None and (plan.feasible or plan.violated):
            now[self._moved] = plan.u[0]
            self._guess = np.concatenate([plan.u[1:], plan.u[-1:]])
        else:
            now[self._moved] = ocp.statement.admissible(now[None, self._moved], u_prev)[0]
            self._guess = None
        self._inputs, self._has_prev, self._reference = now, True, target
        if plan is None and not fault:
            fault = "The estimate of the state diverged."
        status = Status.INVALID_NUMBER if fault or plan is None else plan.status
        return Step(now[self._moved], status, plan, self._outside(as_given, now), fault)

    def _next_reference(self, reference: ArrayLike | None) -> Array:
        target = np.empty((self.ocp.horizon, self.ocp.dynamics.p))
        if reference is None and self._reference is not None:
            target[:-1], target[-1] = self._reference[1:], self._reference[-1]
        else:
            self._solver.put_reference(target, reference)
        return target

    def _read_inputs(self, applied: Any, disturbance: Any) -> tuple[Array, Array, Array | None, str]:
        """(the model's inputs over the last sample, those during this measurement, the preview, any fault)."""
        dynamics, before, fault = self.ocp.dynamics, self._inputs.copy(), ""
        if applied is not None:
            really = np.empty(dynamics.m)
            put(really, applied, "applied")
            before[self._moved] = np.where(np.isfinite(really), really, before[self._moved])
            if not np.isfinite(really).all():
                fault = f"The applied {_named(~np.isfinite(really), dynamics.input_names)} is not finite."
        now = before.copy()
        if not dynamics.measured and disturbance is None:
            return before, now, None, fault
        preview = np.empty((self.ocp.horizon, len(dynamics.measured)))
        self._solver.put_disturbance(preview, disturbance)
        present = preview[0].copy()
        if self._screen.disturbances(present):
            preview[(preview == preview[0]) & np.isnan(present)] = np.nan
        if not np.isfinite(preview).all():
            names = _named(~np.isfinite(preview).all(axis=0), dynamics.disturbance_names)
            fault += f"The disturbance {names} is not finite, or implausible."
            for t, row in enumerate(preview):
                row[:] = np.where(np.isfinite(row), row, preview[t - 1] if t else before[self._measured])
        now[self._measured] = preview[0]
        return before, now, preview, fault

    def _plan(self, target: Array, u_prev: Array | None, preview: Array | None, now: Array) -> Plan:
        """Solve from the shifted plan. While that misses the reference, try other starts too, ever more rarely.

        A warm start alone would stay for good where the input has no effect, as in a dead zone.
        """
        observer = self._observer
        explore = self._guess is None or (self._patience > 0 and self._wait == 0)
        plan = self._solver.solve(
            observer.x,
            reference=target,
            u_prev=u_prev,
            disturbance=preview,
            offset=observer.offset if self.offset_free else None,
            guess=now[self._moved] if self._guess is None else self._guess,
            explore=explore,
            time_limit=self.deadline,
            refresh=False,
        )
        near = 1e-3 * np.maximum(np.abs(target[-1]), np.abs(plan.y[0])) if self._near is None else self._near
        missed = np.abs(plan.y[-1] - target[-1]) > near
        missed[plan.setting.untracked] = False
        if plan.success and not missed.any():
            self._wait = self._patience = 0
        elif self._wait:
            self._wait -= 1
        else:
            self._wait, self._patience = self._patience, min(2 * self._patience + 1, _LONGEST_WAIT)
        return plan

    def _outside(self, y: list[float], inputs: Array) -> tuple[str, ...]:
        model = self.ocp.model
        channels = zip(model.output_names + model.input_names, y + inputs.tolist(), self._low, self._high, strict=True)
        return tuple([name for name, value, low, high in channels if value < low or value > high])


def _named(chosen: Any, names: tuple[str, ...]) -> str:
    return ", ".join(repr(name) for name, is_chosen in zip(names, chosen, strict=True) if is_chosen)


def _check_reach(ocp: OCP) -> None:
    lag = ocp.dynamics.first_effect()
    if lag is None:
        raise ValueError(f"In this model the inputs {list(ocp.input_names)} have no effect on any output.")
    if lag > ocp.horizon:
        raise ValueError(f"An input first shows in the outputs after {lag} samples, but the horizon is {ocp.horizon}.")
