"""The compiled solver for one OCP: its starts, its deadline, and the plan that it leaves."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core import entry
from mpcc_hybrid.control.core.assembly import assemble
from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import Reading, Unsupported
from mpcc_hybrid.control.core.stage import Stage
from mpcc_hybrid.control.core.workspace import BAD_INPUT, CERTIFIED, DIVERGED, FAILED, FEASIBLE, RUNNING, SOFT
from mpcc_hybrid.control.engines.settings import SQP
from mpcc_hybrid.control.plan import Plan, Setting
from mpcc_hybrid.control.step_data import Given
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

if TYPE_CHECKING:
    from mpcc_hybrid.control.ocp import OCP

_CHECK_TOLERANCE = 1e-6  # another solver's plan is only as exact as that solver


class SqpEngine:
    """Solves the problem whose numbers are in `given`. Raises `Unsupported` for what it cannot take.

    With `relaxed` it takes integer variables as continuous, which serves to check another solver's plan.
    """

    def __init__(self, ocp: OCP, given: Given, settings: SQP, name: str = "sqp", *, relaxed: bool = False) -> None:
        self._ocp, self._given, self._settings, self._name = ocp, given, settings, name
        reading = self._reading = Reading(ocp, given, relaxed)
        stage: Stage = ocp.stage
        self.program = Program(reading, stage.size, stage.m, stage.movable(ocp.horizon)[0])
        self._u_size = ocp.input_sizes()
        sizes = np.concatenate([*ocp.dynamics.sizes(self._u_size, ocp.horizon), self._u_size, self._u_size])
        w, self._code = assemble(stage, self.program, reading, given, sizes)
        self.arrays, self._address = w, w.seal()
        exact = stage.affine and stage.continuous
        self._convex = exact and not w.terms
        self._certified = Proof.GLOBAL_OPTIMUM if self._convex else Proof.LOCAL_OPTIMUM if exact else Proof.STATIONARY
        self._shape, self._staged = (ocp.horizon + 1, stage.size), (ocp.horizon + 1) * stage.size
        self._parts = (np.s_[:-1, -stage.m :], np.s_[:, stage.n : stage.n + stage.p], np.s_[:, : stage.n])
        symbols = [self.program.z, reading.given, reading.parameters]
        self._extra_values = ca.Function("extras", symbols, [self.program.extra_values])
        self._outcome = w.state[["objective", "violation", "iterations"]]
        self._parameters: list[float] | None = None
        self._read_parameters()
        entry.solve(self._address, False, 0, 0.0, False)  # loads the loops now, and not in the first solve

    def stale(self) -> bool:
        """Whether the Pyomo model has changed in more than its Params. Those are taken up here."""
        if self._reading.watch.changed():
            return True
        self._read_parameters()
        return False

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        """From the guess, and if asked or if that fails, from other starts too."""
        plan, rank = self._run(deadline)
        if self._convex or not (explore or plan.proof is Proof.NOTHING):
            return plan
        for guess in self._other_starts():
            if deadline is not None and time.perf_counter() > deadline:
                break
            self._given.guess[:] = guess
            other, other_rank = self._run(deadline)
            other.iterations = plan.iterations = plan.iterations + other.iterations
            if other_rank[0] < 0.99 * rank[0] or (
                other_rank[0] <= rank[0] and other_rank[1] < rank[1] - 1e-7 * abs(rank[1])
            ):
                plan, rank = other, other_rank
        return plan

    def check(self, u: Array, *, prove: bool = True) -> Plan:
        """The plan of these inputs, with what the local-optimality check proves of it. No step is taken."""
        w = self.arrays
        self._given.guess[:] = u
        if self.program.extras:
            w.extras[:] = self._reading.extra_values()[self.program.extras]
        plan = self._plan(entry.solve(self._address, True, int(prove), _CHECK_TOLERANCE, True), 10 * FEASIBLE)[0]
        w.extras[:] = 0.0
        return plan

    def load(self, plan: Plan) -> None:
        """Give the extra variables of the Pyomo model their values in this plan."""
        values = self._extra_values(
            plan.x.base, self._given.values[: self._given.start["guess"]], self.arrays.parameters
        )
        for variable, value in zip(self._reading.extra_variables, values.nonzeros(), strict=False):
            variable.set_value(value, skip_validation=True)

    def _run(self, deadline: float | None) -> tuple[Plan, tuple[float, float]]:
        settings, w = self._settings, self.arrays
        if deadline is None:
            stop, limit = entry.solve(self._address, True, settings.max_iterations, settings.tolerance, False), None
        else:
            stop, limit = entry.solve(self._address, True, 0, settings.tolerance, False), Status.TIME_LIMIT
            while stop == RUNNING and limit and time.perf_counter() < deadline:
                stop = entry.solve(self._address, False, 1, settings.tolerance, False)
                limit = limit if w.state["iterations"][0] < settings.max_iterations else None
        if stop != RUNNING:
            return self._plan(stop, FEASIBLE)
        if np.isfinite(w.state["best_objective"][0]):
            w.z[:], w.state["objective"], w.state["violation"] = w.best, w.state["best_objective"], 0.0
        plan, rank = self._plan(stop, FEASIBLE)
        runaway = np.abs(w.z[w.q_row] / w.scale[w.q_row]).max() > 1e6 and limit is None
        plan.status = Status.UNBOUNDED if runaway else limit or Status.ITERATION_LIMIT
        if runaway:
            plan.proof, plan.objective = Proof.NOTHING, -np.inf
        return plan, rank

    def _plan(self, stop: int, allowed: float) -> tuple[Plan, tuple[float, float]]:
        """The plan in the workspace, and (violation, objective) to rank it by."""
        if stop == BAD_INPUT:
            self._given.check()
        objective, violation, iterations = self._outcome.item(0)
        stages = self.arrays.z.copy()[: self._staged].reshape(self._shape)
        u, y, x = self._parts
        proof = self._certified if stop == CERTIFIED else Proof.FEASIBLE
        plan = Plan(
            stages[u],
            stages[y],
            stages[x],
            self._reading.sense * objective,
            Status.CONVERGED,
            proof,
            iterations,
            self.setting,
        )
        if stop == DIVERGED:
            plan.status, plan.proof, plan.objective = Status.INVALID_NUMBER, Proof.NOTHING, np.nan
            plan.u = self._ocp.admissible(self._given.guess, self._given.last_input)
            return plan, (np.inf, np.inf)
        if violation <= allowed:
            if stop == FAILED:
                plan.status = Status.FAILED
            return plan, (0.0, objective)
        plan.status, plan.proof, plan.violated = Status.LOCALLY_INFEASIBLE, Proof.NOTHING, self._most_violated()
        return plan, (violation, objective)

    def _most_violated(self) -> str:
        w = self.arrays
        excess = np.maximum.reduceat(w.value[: w.static_rows], w.group_start[: w.static_groups])
        g = int(np.argmax(np.where(w.kind == SOFT, -np.inf, excess / w.length[: w.static_groups])))
        return f"{self._ocp.statement.describe(self.program.groups[g].source)} by {excess[g]:.4g}"

    def _other_starts(self) -> Array:
        """Held levels that cover the inputs' range, then random sequences. The same on every call."""
        if self._starts is None:
            now, mean = self._ocp.statement.get, self._ocp.dynamics.u_mean
            span = 4 * self._u_size
            low = np.where(np.isfinite(now("u_min")), now("u_min"), np.minimum(mean - span / 2, now("u_max") - span))
            high = np.where(np.isfinite(now("u_max")), now("u_max"), np.maximum(mean + span / 2, low + span))
            rng, count = np.random.default_rng(0), self._settings.starts - 1
            shares = rng.random((count, *self._given.guess.shape))
            held = (count + 1) // 2
            shares[:held] = rng.permuted(np.tile(np.linspace(0.02, 0.98, held)[:, None], len(mean)), axis=0)[:, None]
            self._starts: Any = low + shares * (high - low)
        return self._starts

    def _read_parameters(self) -> None:
        values = self._reading.parameter_values()
        if values != self._parameters:
            self.arrays.parameters[:] = values
            self._check_convex()
            self._parameters, self._starts = values, None
            self.setting = Setting.of(self._ocp, self._name)

    def _check_convex(self) -> None:
        w, free = self.arrays, self.arrays.free
        if np.isnan(w.parameters).any():
            raise ValueError(f"{self._reading.parameter_objects[np.isnan(w.parameters).argmax()].name} is NaN.")
        entry.read_data(self._address)
        if (negative := w.cap[: w.static_groups] < 0).any():
            raise Unsupported(
                f"{self.program.groups[negative.argmax()].source.name}, which the cost drives to infinity"
            )
        (rows, columns), values = self.program.q_entries, w.q_value[free:]
        slack = np.bincount(rows, np.where(rows == columns, values, -np.abs(values)), minlength=1)
        if slack.min() >= -1e-12 * np.abs(values).max(initial=0.0):
            return  # diagonally dominant, as the OCP's own costs are
        used, index = np.unique([rows, columns], return_inverse=True)
        matrix = np.zeros((len(used), len(used)))
        matrix[tuple(index)] = values * w.scale[rows] * w.scale[columns]
        if np.linalg.eigvalsh(matrix)[0] < -1e-10 * np.abs(matrix).max():
            raise Unsupported("the cost, which is not convex")
