"""The compiled solver for one OCP: its starts, its deadline, and the plan that it leaves."""

import time
from functools import cached_property

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core import entry
from mpcc_hybrid.control.core.assembly import assemble
from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import NotForSqpError, Reading
from mpcc_hybrid.control.core.stage import stage_of
from mpcc_hybrid.control.core.workspace import (
    BAD_INPUT,
    CERTIFIED,
    DIVERGED,
    FAILED,
    FEASIBLE,
    RUNNING,
    SOFT,
    UNBOUNDED,
)
from mpcc_hybrid.control.plan import Plan, Setting
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

_CHECK_TOLERANCE = 1e-6  # another solver's plan is only as exact as that solver
_SETTLING = 8  # the iterations that try to better it
_NEAR = 1e-2  # a move of the inputs, in their scales, that only polishes it
_DESCENT = 1e-5  # the share of its cost that they must gain to refute it
_WIDE = 100  # bounds this many times wider than the plan and its reference call for say nothing of where to start


class SqpEngine:
    """Solves the problem whose numbers are in `data`. Raises `NotForSqpError` for what it cannot take.

    With `relaxed` it takes integer variables as continuous, which serves to check another solver's plan.
    """

    def __init__(
        self,
        statement: Statement,
        data: StepData,
        name: str = "sqp",
        max_iterations: int = 300,
        tolerance: float = 1e-8,
        starts: int = 1,
        *,
        relaxed: bool = False,
    ) -> None:
        self._statement, self._data, self._name = statement, data, name
        self._max_iterations, self._tolerance, self._starts = max_iterations, tolerance, starts
        reading = self._reading = Reading(statement, data, relaxed)
        dynamics, horizon = statement.dynamics, statement.horizon
        stage = stage_of(dynamics.model.parametric, tuple(dynamics.measured))
        self.program = Program(reading, stage.size, stage.m, stage.movable(horizon)[0])
        w, self._code = assemble(stage, self.program, reading, statement, data)
        self.arrays, self._address = w, w.seal()
        exact = stage.affine and stage.continuous
        self._convex = exact and not w.terms
        self._certified = Proof.GLOBAL_OPTIMUM if self._convex else Proof.LOCAL_OPTIMUM if exact else Proof.STATIONARY
        self._shape, self._staged = (horizon + 1, stage.size), (horizon + 1) * stage.size
        self._parts = (np.s_[:-1, -stage.m :], np.s_[:, stage.n : stage.n + stage.p], np.s_[:, : stage.n])
        symbols = [self.program.z, reading.step_data, reading.parameters]
        self._extra_values = ca.Function("extras", symbols, [self.program.extra_values])
        self._outcome = w.state[["objective", "violation", "iterations"]]
        self._parameters: list[float] | None = None
        self._read_parameters()
        entry.solve(self._address, False, 0, 0.0, False)  # loads the loops now, and not in the first solve

    def stale(self) -> bool:
        """Whether the Pyomo model has changed in more than its Params. Those are taken up here."""
        if self._reading.watch.changed() or (self._statement.shared and self._statement.block.edited()):
            return True
        self._read_parameters()
        return False

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        """From the guess, and if asked or if that fails, from other starts too."""
        plan, rank = self._run(deadline)
        if self._convex or not (explore or plan.proof is Proof.NOTHING):
            return plan
        for guess in self._other_starts(plan):
            if deadline is not None and time.perf_counter() > deadline:
                break
            self._data.guess[:] = guess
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
        self._data.guess[:] = u
        if self.program.extras:
            w.extras[:] = self._reading.extra_values()[self.program.extras]
        plan = self._plan(entry.solve(self._address, True, int(prove), _CHECK_TOLERANCE, True), 10 * FEASIBLE)[0]
        w.extras[:] = 0.0
        return plan

    def settled(self, plan: Plan) -> Plan:
        """After `check` of a plan that its solver calls converged: what a few steps from it show.

        If they only take out that solver's tolerance, their plan replaces it. If they better it, it has failed.
        """
        if plan.proof not in (Proof.FEASIBLE, Proof.NOTHING) or self._reading.has_integers:
            return plan
        w, sense = self.arrays, self._reading.sense
        stop = entry.solve(self._address, True, _SETTLING, self._tolerance, False)
        better = self._plan(stop, FEASIBLE)[0]
        if not better.feasible:
            return plan
        if stop == CERTIFIED and (np.abs(better.u - plan.u) <= _NEAR * w.scale[w.n + w.p :][: w.m]).all():
            return better
        gain = sense * (plan.objective - better.objective)
        if plan.feasible and gain > _DESCENT * (abs(plan.objective) + 1e-2 * w.state["unit"][0]):
            plan.status, plan.detail = Status.FAILED, f"A few steps of sqp from this plan reach {better.objective:.6g}."
        return plan

    def load(self, plan: Plan) -> None:
        """Give the extra variables of the Pyomo model their values in this plan."""
        values = self._extra_values(plan.x.base, self._data.values[: self._data.start["guess"]], self.arrays.parameters)
        for variable, value in zip(self._reading.extra_variables, values.nonzeros(), strict=False):
            variable.set_value(value, skip_validation=True)

    def _run(self, deadline: float | None) -> tuple[Plan, tuple[float, float]]:
        tolerance, w = self._tolerance, self.arrays
        if deadline is None:
            stop, limit = entry.solve(self._address, True, self._max_iterations, tolerance, False), None
        else:
            stop, limit = entry.solve(self._address, True, 0, tolerance, False), Status.TIME_LIMIT
            while stop == RUNNING and limit and time.perf_counter() < deadline:
                stop = entry.solve(self._address, False, 1, tolerance, False)
                limit = limit if w.state["iterations"][0] < self._max_iterations else None
        if stop not in (RUNNING, UNBOUNDED):
            return self._plan(stop, FEASIBLE)
        if np.isfinite(w.state["best_objective"][0]):
            w.z[:], w.state["objective"], w.state["violation"] = w.best, w.state["best_objective"], 0.0
        plan, rank = self._plan(stop, FEASIBLE)
        # Along a direction without curvature, each step goes only as far as the damping lets it.
        runaway = stop == UNBOUNDED or (limit is None and rank[1] < 0 and w.state["spread"][0] > 1e6)
        plan.status = Status.UNBOUNDED if runaway else limit or Status.ITERATION_LIMIT
        if runaway:
            plan.proof, plan.objective = Proof.NOTHING, -np.inf
        return plan, rank

    def _plan(self, stop: int, allowed: float) -> tuple[Plan, tuple[float, float]]:
        """The plan in the workspace, and (violation, objective) to rank it by."""
        if stop == BAD_INPUT:
            self._data.check()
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
            plan.u = self._statement.admissible(self._data.guess, self._data.last_input)
            return plan, (np.inf, np.inf)
        if violation <= allowed:
            if stop == FAILED:
                plan.status = Status.FAILED
            return plan, (0.0, objective)
        if self.arrays.unstable:  # its start may have left the bounds
            plan.u = self._statement.admissible(plan.u, self._data.last_input)
        plan.status, plan.proof, plan.violated = Status.LOCALLY_INFEASIBLE, Proof.NOTHING, self._most_violated()
        return plan, (violation, objective)

    def _most_violated(self) -> str:
        w = self.arrays
        excess = np.maximum.reduceat(w.value[: w.static_rows], w.group_start[: w.static_groups])
        g = int(np.argmax(np.where(w.kind == SOFT, -np.inf, excess / w.length[: w.static_groups])))
        return f"{self._statement.describe(self.program.groups[g].source)} by {excess[g]:.4g}"

    def _other_starts(self, plan: Plan) -> Array:
        """Held levels that cover the inputs' range, then random sequences. The same for the same call."""
        dynamics, (lowest, highest) = self._statement.dynamics, self._bounds
        middle, span = dynamics.u_mean, 4 * self._statement.scales.u
        if not dynamics.fitted:
            wanted = np.abs(np.vstack([plan.y[0], self._data.reference])).max(axis=0)
            called_for = np.fmax(np.abs(self._data.u_prev), self.arrays.to_input @ wanted)
            span = np.where(called_for > 0, 4 * called_for, span)
        narrow = highest - lowest <= _WIDE * span
        low = np.where(narrow, lowest, np.maximum(lowest, np.minimum(middle - span / 2, highest - span)))
        high = np.where(narrow, highest, np.minimum(highest, low + span))
        return low + self._shares * (high - low)

    @cached_property
    def _shares(self) -> Array:
        rng, count, held = np.random.default_rng(0), self._starts - 1, self._starts // 2
        shares = rng.random((count, *self._data.guess.shape))
        shares[:held] = rng.permuted(np.tile(np.linspace(0.02, 0.98, held)[:, None], self.arrays.m), axis=0)[:, None]
        return shares

    def _read_parameters(self) -> None:
        values = self._reading.parameter_values()
        if values != self._parameters:
            self.arrays.parameters[:] = values
            self._check_convex()
            self._parameters, now = values, self._statement.get
            self._bounds = now("u_min"), now("u_max")
            self.arrays.span[:], self.arrays.tracked[:] = now("u_max") - now("u_min"), self._statement.tracked
            self.setting = Setting.of(self._statement, self._name)

    def _check_convex(self) -> None:
        w = self.arrays
        if np.isnan(w.parameters).any():
            raise ValueError(f"{self._reading.parameter_objects[np.isnan(w.parameters).argmax()].name} is NaN.")
        entry.read_data(self._address)
        if (negative := w.cap[: w.static_groups] < 0).any():
            raise NotForSqpError(
                f"{self.program.groups[negative.argmax()].source.name}, which the cost drives to infinity"
            )
        (rows, columns), values = self.program.q_entries, w.q_value[w.damped :][: len(self.program.q_index)]
        own = np.bincount(rows, np.where(rows == columns, values, 0.0), minlength=1)
        if (np.bincount(rows, np.abs(values), minlength=1) <= (2 + 1e-12) * own).all():
            return  # diagonally dominant, as the OCP's own costs are
        used, index = np.unique([rows, columns], return_inverse=True)
        matrix = np.zeros((len(used), len(used)))
        root = np.sqrt(np.where(own > 0, own, 1.0))
        matrix[tuple(index)] = values / root[rows] / root[columns]
        if (values[own[rows] <= 0] != 0).any() or np.linalg.eigvalsh(matrix)[0] < -1e-10 * len(used):
            raise NotForSqpError("the cost, which is not convex")
