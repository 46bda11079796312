"""An OCP on the solvers for any MPCC: IPOPT, HiGHS, SCIP."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.engines.search import SearchEngine
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.plan import Plan, Setting
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.mpcc.local.reformulations import Path, Penalty
from mpcc_hybrid.mpcc.local.solvers import NLP, Ipopt, LocalSolver
from mpcc_hybrid.mpcc.result import Proof, Result, Status
from mpcc_hybrid.mpcc.solve import Prepared, prepare, problem_of
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

_STARTS = 12  # of sqp, where there is no guess
_AGREEMENT = 1e-4  # of an output's size: how far a solver's trajectory may lie from the simulation of its inputs


class _OwnBranch(Path):
    """No relaxation at all: only the last solve, on the branch that the start lies on."""

    def schedule(self) -> list[float]:
        return []


def _outer_variables(model: Any) -> Iterator[Any]:
    for block in model.block_data_objects():
        if block.parent_block() is not model.dynamics:
            yield from block.component_data_objects(pyo.Var, descend_into=False)


class MpccEngine:
    """It starts from the guess or from the search's plan, and judges the answer by a simulation of its inputs.

    Where `sqp` can read the problem, that gives the plan its local-optimality check, and a failure its cause.
    """

    def __init__(self, statement: Statement, data: StepData, solver: Any) -> None:
        self._statement, self._data, m = statement, data, statement.model
        local = solver == "ipopt" or isinstance(solver, LocalSolver)
        discrete = statement.dynamics.has_jumps or statement.switches
        integers = any(v.is_integer() and not v.fixed for v in _outer_variables(m))
        before = m.dynamics
        statement.block.fill(binaries=not local and (solver is not None or integers))
        self._block = m.dynamics
        statement.revision += before is not m.dynamics  # The OCP's other solvers have to read it again.
        if statement.block.has_binaries:  # refuses now what cannot be bounded
            data.has_prev[:], data.x0[:] = 1.0, statement.dynamics.typical_point()[0]
            data.store(m)
            statement.block.bound(data, statement.get("move_limit"))
        self._search: SearchEngine | None = None
        with suppress(NotForSqpError):
            self._search = SearchEngine(statement, data) if discrete and not local else None
        try:
            self._checker: SqpEngine | None = SqpEngine(statement, data, starts=_STARTS, relaxed=True)
        except NotForSqpError:
            self._checker = None
        self._on_branch: Prepared | None = None
        if solver is None and integers:
            try:
                self._prepared = prepare(m, "highs")
            except UnsupportedError:
                self._prepared = prepare(m, "scip")
        else:
            rising = Ipopt(method=(Path(), Penalty(0.1, 1e4)), certify=self._checker is None, nodes=0)
            self._prepared = prepare(m, rising if solver in (None, "ipopt") else solver)
            if solver in (None, "ipopt") and self._checker and problem_of(self._prepared).pairs:
                self._on_branch = self._prepared.for_solver(Ipopt(method=_OwnBranch(), certify=False, nodes=0))
        # sqp works on the stages, and finds a good region sooner than a search over all the pairs does.
        problem = problem_of(self._prepared)
        given_method = isinstance(solver, Ipopt | NLP)
        self._sqp_first = bool(problem.pairs) and not (given_method or problem.integer.any())
        self.setting = Setting.of(statement, self._prepared.solver.name)

    def stale(self) -> bool:
        self.setting = Setting.of(self._statement, self._prepared.solver.name)
        helpers = [each for each in (self._checker, self._search) if each]
        replaced = self._block is not self._statement.model.dynamics
        return replaced or problem_of(self._prepared).watch.changed() or any(each.stale() for each in helpers)

    def load(self, plan: Plan) -> None:
        """A solve has loaded its variables already."""

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        with self._statement.lock:  # The solve goes through the Pyomo model, which every solver of the OCP shares.
            return self._solve(explore, deadline)

    def _solve(self, explore: bool, deadline: float | None) -> Plan:
        data = self._data
        data.check()
        data.store(self._statement.model)
        if self._statement.block.has_binaries:
            self._statement.block.bound(data, self._statement.get("move_limit"))
        start = self._simulated(self._search.solve(explore, deadline).u if self._search else data.guess)
        if not np.isfinite(start.y).all():
            start.status = Status.INVALID_NUMBER
            return start
        if self._checker and self._sqp_first and (found := self._checker.solve(explore, deadline)).feasible:
            start, explore = self._simulated(found.u), False
        if self._on_branch and not explore:
            # A good guess lies in the region of its optimum, and then the rising penalty has nothing to find.
            plan = self._solve_from(start, self._on_branch, deadline)
            if plan.success and plan.proof is not Proof.FEASIBLE:
                return plan
        plan = self._solve_from(start, self._prepared, deadline)
        if self._checker and plan.status is Status.FAILED and plan.feasible:
            data.guess[:] = plan.u  # It has stopped short of a better plan, so it starts again from that.
            again = self._solve_from(self._simulated(self._checker.solve(False, deadline).u), self._prepared, deadline)
            return again if again.success else plan
        return plan

    def _solve_from(self, start: Plan, prepared: Prepared, deadline: float | None) -> Plan:
        self._statement.load(start.x, start.y, start.u)
        if self._checker:
            self._checker.load(self._checker.check(start.u, prove=False))
        result = prepared.solve(time_limit=None if deadline is None else max(deadline - time.perf_counter(), 1e-6))
        plan = self._judged(result) if result.feasible else self._failed(result, start, deadline)
        plan.iterations, plan.setting, plan.bound = result.iterations, self.setting, result.bound
        return plan

    def _simulated(self, u: Array) -> Plan:
        """The plan of the nearest admissible inputs, with nothing proved."""
        data = self._data
        u = self._statement.admissible(u, data.last_input, data.scheduled)
        x, y = self._statement.dynamics.replay(data.x0, u, data.disturbance, data.offset)
        return Plan(u, y, x, np.nan, Status.FAILED, Proof.NOTHING, 0, self.setting)

    def _judged(self, result: Result) -> Plan:
        result.load()
        m, shape = self._statement.model, self._data.guess.shape
        plan = self._simulated(np.reshape([entry.value for entry in m.u.values()], shape))
        claimed = np.reshape([entry.value for entry in m.y.values()], plan.y.shape)
        agrees = self._agrees(plan, claimed)
        if self._search and self._statement.block.has_binaries and not agrees:
            plan = self._simulated(self._search.nudged(plan.u))
            agrees = self._agrees(plan, claimed)
        if self._checker:
            plan = self._checker.check(plan.u)
            within_a_gap = np.isfinite(result.bound) and result.proof is not Proof.GLOBAL_OPTIMUM
            if result.status is Status.CONVERGED and not within_a_gap:
                plan = self._checker.settled(plan)
            if plan.detail:
                return plan
            if agrees and plan.feasible and result.proof is Proof.GLOBAL_OPTIMUM:
                plan.proof = result.proof
        elif agrees:
            # At a tie, the paper's form can be stationary in its multipliers and still not be in the inputs.
            exact = self._statement.block.is_chain or result.proof is Proof.GLOBAL_OPTIMUM
            plan.objective, plan.proof = result.objective, result.proof if exact else Proof.FEASIBLE
        plan.status = result.status if plan.feasible and agrees else Status.FAILED
        if plan.status is Status.FAILED and plan.proof not in (Proof.FEASIBLE, Proof.NOTHING):
            plan.status = Status.CONVERGED  # The plan is certified, although degeneracy stalled the back end.
        elif not agrees:
            plan.detail = "The solver's outputs are not those of a simulation of its inputs."
        return plan

    def _agrees(self, plan: Plan, claimed: Array) -> bool:
        return bool((np.abs(plan.y - claimed) <= _AGREEMENT * self._output_sizes(plan)).all())

    def _output_sizes(self, plan: Plan) -> Array:
        dynamics, scales = self._statement.dynamics, self._statement.scales
        moved = scales.reach[dynamics.n :] @ np.abs(plan.u).max(axis=0)
        largest = np.abs(np.vstack([plan.y, self._data.reference])).max(axis=0)
        return scales.y + 1e-3 * largest if dynamics.fitted else np.maximum(largest, moved)

    def _failed(self, result: Result, start: Plan, deadline: float | None) -> Plan:
        """The plan that violates least, or else the start."""
        plan = replace(start)
        if self._checker and result.status in (Status.INFEASIBLE, Status.LOCALLY_INFEASIBLE):
            self._data.guess[:] = start.u
            nearest = self._checker.solve(False, deadline)
            if nearest.feasible and not self._statement.switches:  # which contradicts the solver
                plan.status, plan.detail = Status.FAILED, "The solver found no feasible point, but sqp finds one."
                return plan
            if nearest.violated:
                plan = self._simulated(nearest.u)
                plan.objective, plan.violated = nearest.objective, nearest.violated
        plan.status, plan.detail = result.status, "" if plan.violated else result.message
        return plan
