"""The receding-horizon controller: observer, prepared solver, warm start, and what to do when a step fails."""

import os
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.control.core import entry
from mpcc_hybrid.control.core.control import BLIND, COLD, REFUSED
from mpcc_hybrid.control.core.controller import APPLIED, IMPLAUSIBLE, MISSING, OUTSIDE, REFERENCE
from mpcc_hybrid.control.core.workspace import STATUSES
from mpcc_hybrid.control.file import Choices, has_own_parts, write
from mpcc_hybrid.control.observer import Observer
from mpcc_hybrid.control.ocp import MAX_HORIZON, OCP
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem import schedules
from mpcc_hybrid.control.problem.changes import Changes
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.options import BoundPair, PerStep
from mpcc_hybrid.control.problem.step_data import put
from mpcc_hybrid.control.problem.switches import LONG
from mpcc_hybrid.control.session import Session
from mpcc_hybrid.control.solvers import SolverChoice
from mpcc_hybrid.control.tuning.settings import Tuning, loop_weights, observer_for, refuse_unstable
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array, as_positive, as_vector
from mpcc_hybrid.signals.dataset import Dataset

_REMEMBERED = 2_000  # samples, from which the observer of a new model finds its state


@dataclass(slots=True, eq=False)
class Step:
    """The result of `MPC.step`: apply `u`, and check `success`.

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

    The observer's speed is chosen for the OCP's weights; see `tuning`. Settings under which the loop is unstable on the
    model itself are refused.

    Args:
        ocp: The problem that is solved at each step. Later changes to it are followed.
        solver: As for `OCP.prepare`.
        u_prev: The input that is being applied now.
        history: The samples just before the first step.
        x0: The state at the first step, if it is known.
        offset_free: Whether to estimate load disturbances and model error, so that no steady-state error is left.
        adaptation: The gain of that estimate: the share of the residual that enters it at each step. Lower it for noisy
            measurements or a poor model, and raise it to reject load changes sooner. If it is given, the filter is not
            tuned either.
        kalman: The filter's noise. By default a model whose state is its outputs takes them as they were measured.
        deadline: Seconds after which a step takes the best plan so far.

    Attributes:
        ocp: The problem.
        deadline: It may be changed between steps.

    Examples:
        >>> mpc = mh.MPC(mh.OCP(mh.LinearModel(0.9, 0.1, 1), u_bounds=(0, 100)), u_prev=50)
        >>> u = mpc.step(50, reference=55).u
    """

    # For the package's own use: `session` is the solver, `observer` the rest of the compiled controller, and `run_time`
    # how long each switched input had been on before its last sample.
    _remade = ("_engine", "_given", "_ending")

    def __init__(
        self,
        ocp: OCP,
        solver: SolverChoice = None,
        *,
        u_prev: ArrayLike | None = None,
        history: Dataset | None = None,
        x0: ArrayLike | None = None,
        offset_free: bool = True,
        adaptation: float | None = None,
        kalman: Kalman | None = None,
        deadline: float | None = None,
    ) -> None:
        if not isinstance(ocp.model, Model):
            raise TypeError("MPC needs a model of a family. For an LC model, call ocp.prepare().solve(x) in a loop.")
        if adaptation is not None and as_positive(adaptation, "adaptation") > 1:
            raise ValueError(f"adaptation must be at most 1, not {adaptation}.")
        ocp.dynamics.check_reach(ocp.horizon)
        refuse_unstable(ocp.tuner, loop_weights(ocp.tuner, ocp.statement, ocp.moves), lambda: has_own_parts(ocp))
        super().__init__()
        self.deadline = None if deadline is None else as_positive(deadline, "deadline")
        self.ocp, self.session = ocp, Session(ocp.statement, solver)
        self.given = Choices(solver, adaptation, kalman)
        self.observer, self._past = self._new_observer(), deque[tuple[bytes, bytes]](maxlen=_REMEMBERED)
        self.offset_free = offset_free
        self._engine: Any = None
        self.schedules = schedules.Running()
        self._revision = -1
        self.reset(u_prev=u_prev, history=history, x0=x0)

    def reset(
        self, *, u_prev: ArrayLike | None = None, history: Dataset | None = None, x0: ArrayLike | None = None
    ) -> None:
        """Forget the past and start again, with the constructor's arguments of these names."""
        model, dynamics = self.ocp.model, self.ocp.dynamics
        if history is not None and x0 is not None:
            raise ValueError("Give history or x0, not both.")
        with self.lock:
            self._connect()
            self.schedules.follow(self.ocp.statement.schedules, restart=True)
            self._past.clear()
            self.observer.start(
                None if u_prev is None else as_vector(u_prev, dynamics.m, "u_prev"),
                None if history is None else model.matched(history).runs[-1],
                None if x0 is None else model.initial_state(x0, None),
            )
            self.run_time = self._run_so_far(history)

    def update(self, *, model: Model | None = None, **changes: Unpack[Changes]) -> None:
        """Change the OCP as `OCP.update` does. With `model=`, the controller goes on without a bump."""
        if not isinstance(model or self.ocp.model, Model):
            raise TypeError(f"MPC needs a model of a family, not {type(model).__name__}.")
        with self.lock:
            self.ocp.update(model=model, **changes)
            self._connect()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the settings and the running state as JSON. `load` resumes from that state.

        What the file cannot hold, such as a constraint or a cost that you added, is refused by name.
        """
        with self.lock:
            self._connect()
            write(path, self.ocp, self.observer, self.given, self.deadline, self.run_time)

    @property
    def tuning(self) -> Tuning:
        """The settings of the OCP and of the observer, whether given or chosen. Print it."""
        self._connect()
        return replace(self.ocp.tuning, adaptation=self.observer.adaptation, kalman=self.observer.noise)

    @property
    def offset_free(self) -> bool:
        """Whether plans use the estimate of load disturbances and model error. It may be set between steps."""
        return bool(self.observer.arrays.memory["offset_free"][0])

    @offset_free.setter
    def offset_free(self, value: bool) -> None:
        self.observer.arrays.memory["offset_free"] = bool(value)

    @property
    def state(self) -> Array | None:
        """The estimate of the state at the last step; `ocp.model.state_names` says what it holds."""
        c = self.observer.arrays
        return c.x.copy() if c.memory["started"][0] else None

    @property
    def u_prev(self) -> Array | None:
        """The input that is taken to be applied now."""
        c = self.observer.arrays
        return c.u.copy() if c.memory["has_prev"][0] else None

    def step(
        self,
        y: ArrayLike,
        reference: ArrayLike | None = None,
        *,
        applied: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
        price: PerStep = None,
        u_bounds: BoundPair = None,
        y_bounds: BoundPair = None,
        x_bounds: BoundPair = None,
    ) -> Step:
        """Take in a measurement, and decide the next input.

        A measurement that is not finite is replaced by its prediction, and flags the step. So is one that is far from
        that prediction, until it has been so for three samples in a row. Without a feasible plan
        the input is that of the plan that violates least, or else the last one. A call that raises changes nothing.

        Args:
            y: The outputs now, (outputs,), measured under the previous input.
            reference: (outputs,), or (horizon, outputs) for y[1..T]. By default the last one is kept.
            applied: The input that was really applied since the last step, if it was not this controller's.
            disturbance: The measured disturbances now, or (horizon, disturbances) from now on.
            price: As for `OCP`: one row, or one for each step from now on. By default the last rows move up by one.
            u_bounds: Input bounds, in the same way.
            y_bounds: The same, for y[1..T].
            x_bounds: The same, for x[1..T].
        """
        deadline = self.session.deadline(self.deadline, "deadline")
        with self.lock:
            engine, before = self._connect(), None
            if price is None and u_bounds is None and y_bounds is None and x_bounds is None:
                given = self._put(y, reference, applied, disturbance)
            else:
                options = {"price": price, "u_bounds": u_bounds, "y_bounds": y_bounds, "x_bounds": x_bounds}
                values = schedules.for_solve(self.ocp.statement, options, self.schedules.rows)
                engine, given = self._connect(), self._put(y, reference, applied, disturbance)
                before = self.observer.arrays.schedule.copy()
                for name, rows in values.items():
                    self.schedules.rows[name][:] = rows
            c = self.observer.arrays
            if self._in_core:
                limit = np.inf if deadline is None else deadline
                status = STATUSES[entry.run(entry.CONTROL, self.observer.address, engine.address, given, limit)]
                faults, started, refused = self._ending.item(0)
                plan = engine.plan() if started and not refused else None
            else:
                plan = self._solve_outside(given, deadline)
                faults, started, refused = self._ending.item(0)
                status = Status.INVALID_NUMBER if plan is None or faults & (MISSING | IMPLAUSIBLE) else plan.status
            if refused:
                c.schedule[:] = c.schedule if before is None else before
                raise ValueError("reference holds NaN or infinity.")
            self._past.append((c.measured.tobytes(), c.before.tobytes()))
            step = Step(c.u.copy(), status, plan and self.session.reported(plan))
            if faults or plan is None:
                self._describe(step)
            return step

    def export(self, folder: str | os.PathLike[str], name: str = "mpc") -> list[Path]:
        """Write this controller as C99: `<name>.h`, `<name>.c`, and the self-test `<name>_test.c`. Returns their paths.

        The C has the present weights, bounds and Params, and starts as after `reset`. It has no deadline, but a limit
        on its iterations. The header says how to call it. A problem that `sqp` cannot take is refused.

        Args:
            folder: It is made if it is not there.
            name: The prefix of the names in C, as in `<name>_step`.
        """
        from mpcc_hybrid.control.export.controller import ExportedController

        return ExportedController(self, name).write(folder)

    def to_fmu(self, path: str | os.PathLike[str], *, preview: bool = False) -> Path:
        """Write the C of `export` as an FMI 2.0 co-simulation unit, with a binary if there is a C compiler.

        Args:
            path: Of the file, which ends in .fmu.
            preview: Whether the reference, disturbances and schedules have an input for each step of the horizon.
        """
        from mpcc_hybrid.control.export.fmu import write_unit

        return write_unit(self, path, preview)

    def _connect(self) -> Any:
        """The engine, which is a new one after a change of the OCP's structure."""
        engine, statement = self.session.refresh(), self.ocp.statement
        if engine is not self._engine:
            if (old := self.observer).model is not self.ocp.model:
                self.observer = self._new_observer()
                self.observer.take_over(old, self._past)
            self._engine, self._in_core, c = engine, getattr(engine, "in_core", False), self.observer.arrays
            settings = self._engine.arrays.parameters if self._in_core else engine.setting.values.copy()
            self.observer.connect(self.session.data, settings)
            self._given = [part.reshape(c.horizon, -1) for part in (c.given_reference, c.preview)]
            self._ending = c.memory[["faults", "started", "refused"]]
            self.schedules.move_to(self.session.data.split(c.schedule))
            self._revision = -1
        if statement.revision != self._revision:
            self.schedules.follow(statement.schedules)
            self._revision, self._priced = statement.revision, statement.priced
            self._needs_reference = statement.needs_reference and self.ocp.dynamics.fitted
        return engine

    def _run_so_far(self, history: Dataset | None) -> Array:
        """The run times before the sample under `u_prev`. A run that began before the known past counts as long."""
        statement, u_prev, moved = self.ocp.statement, self.u_prev, self.ocp.dynamics.moved
        run_time = np.zeros(len(moved))
        if u_prev is None or not statement.switches:
            return run_time
        inputs = u_prev[None] if history is None else self.ocp.model.matched(history).runs[-1].u[-MAX_HORIZON:, moved]
        run_time = LONG * statement.switches.after(statement.model, run_time, inputs[0])
        for u in inputs[:-1]:
            run_time = statement.switches.after(statement.model, run_time, u)
        return run_time

    def _new_observer(self) -> Observer:
        ocp, (_, adaptation, kalman) = self.ocp, self.given
        if adaptation is None:
            adaptation, kalman = observer_for(ocp.tuner, loop_weights(ocp.tuner, ocp.statement, ocp.moves), kalman)
        return Observer(ocp.statement, kalman, adaptation)

    def _put(self, y: Any, reference: Any, applied: Any, disturbance: Any) -> int:
        """Check and copy what a step is given. Returns the bits that say what that is."""
        c, given = self.observer.arrays, 0
        put(c.measured, y, "y")
        # With a price, only a reference that is really given brings in the weights that were left out.
        if reference is not None or not (c.memory["has_reference"][0] or (self._priced and not self._needs_reference)):
            put(self._given[0], self.session.default_reference() if reference is None else reference, "reference")
            given = REFERENCE
        if applied is not None:
            put(c.applied, applied, "applied")
            given |= APPLIED
        if disturbance is not None or len(c.disturbed):
            self.session.put_disturbance(self._given[1], disturbance)
        return given

    def _solve_outside(self, given: int, deadline: float | None) -> Plan | None:
        """A step whose solver is not the core's."""
        c, address, plan, ending = self.observer.arrays, self.observer.address, None, 0
        c.settings[:] = self._engine.setting.values
        found = entry.run(entry.SENSE, address, 0, given, np.inf if deadline is None else deadline)
        if found == REFUSED:
            return None
        statement, data = self.ocp.statement, self.session.data
        if statement.switches:
            self.run_time = data.has_prev * statement.switches.after(statement.model, self.run_time, data.u_prev)
            self.session.allow_for(self.run_time)
        if found != BLIND:
            data.covariance = self.observer.covariance() if self.ocp.dynamics.has_jumps else None
            plan = self._engine.solve(found == COLD, deadline)
        if plan is not None and (plan.feasible or plan.violated):
            c.guess[:], c.ends[:] = plan.u.ravel(), plan.y[[0, -1]].ravel()
            ending = entry.USABLE | entry.SUCCEEDED * plan.success
        else:
            c.guess[: c.m] = statement.admissible(c.inputs[None, c.moved], data.last_input, data.scheduled)[0]
        entry.run(entry.CONCLUDE, address, 0, ending, np.inf)
        return plan

    def _describe(self, step: Step) -> None:
        """Put the faults of the channels into words."""
        model, c = self.ocp.model, self.observer.arrays
        names, faults, sentences = model.output_names + model.input_names, c.faults.tolist(), []
        step.outside_training = tuple([name for name, bits in zip(names, faults, strict=True) if bits & OUTSIDE])
        for channels, bits, sentence in (
            (range(c.p), IMPLAUSIBLE, "The measurement of {} is implausible, and is taken as missing."),
            (range(c.p), MISSING, "The measurement of {} is not finite."),
            (c.p + c.moved, MISSING, "The applied {} is not finite."),
            (c.p + c.disturbed, MISSING | IMPLAUSIBLE, "The disturbance {} is not finite, or implausible."),
        ):
            if named := [repr(names[i]) for i in channels if faults[i] & bits]:
                sentences.append(sentence.format(", ".join(named)))
        step.fault = " ".join(sentences) or ("" if step.plan else "The estimate of the state diverged.")
