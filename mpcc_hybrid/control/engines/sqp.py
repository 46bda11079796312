"""The compiled solver for one OCP, and the plan that it leaves."""

from functools import cached_property

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core import entry
from mpcc_hybrid.control.core.assembly import assemble
from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import NotForSqpError, Reading
from mpcc_hybrid.control.core.search import NO_OTHERS
from mpcc_hybrid.control.core.stage import stage_of
from mpcc_hybrid.control.core.workspace import STATUSES
from mpcc_hybrid.control.plan import Plan, Setting
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

_CHECK_TOLERANCE = 1e-6  # another solver's plan is only as exact as that solver
_SETTLING = 8  # the iterations that try to better it
_NEAR = 1e-2  # a move of the inputs, in their scales, that only polishes it
_DESCENT = 1e-5  # the share of its cost that they must gain to refute it
_WIDE = 1e5  # the range of an input, in its scales, from which it counts as unbounded


class _NotConvexError(NotForSqpError):
    """A cost that was taken for a convex quadratic is none."""


class SqpEngine:
    """Solves the problem whose numbers are in `data`. Raises `NotForSqpError` for what it cannot take.

    With `relaxed` it takes integer variables as continuous, which serves to check another solver's plan.

    Attributes:
        arrays: The workspace.
        address: What the core takes for it.
        in_core: Whether the core's own solve is that of this engine.
    """

    in_core = True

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
        self.reading = Reading(statement, data, relaxed)
        try:
            self._set_up(starts, convex=True)
        except _NotConvexError:
            self._set_up(starts, convex=False)
        w = self.arrays
        self._limits = w.state[["max_iterations", "tolerance", "check_only"]]
        self._limits[0], w.state["all_iterations"] = (max_iterations, tolerance, False), 2**31 - 1
        w.remember()
        if w.invariant and self.in_core and not relaxed:  # factorises now, and not in the first solve
            data.has_prev[:] = 1.0
            self._from_guess(0, tolerance, False)

    def _set_up(self, starts: int, *, convex: bool) -> None:
        statement, horizon = self._statement, self._statement.horizon
        stage = stage_of(statement.dynamics.model.parametric, tuple(statement.dynamics.measured))
        self.program = Program(self.reading, stage.size, stage.m, stage.movable(horizon)[0], convex=convex)
        w, self._code = assemble(stage, self.program, self.reading, statement, self._data, starts)
        self.arrays, self.address = w, w.seal()
        self.continuous, exact = stage.continuous, w.affine and stage.continuous
        self._provable = Proof.STATIONARY if not exact else Proof.LOCAL_OPTIMUM if w.terms else Proof.GLOBAL_OPTIMUM
        self._stages = w.z[: (horizon + 1) * stage.size].reshape(horizon + 1, stage.size)
        self._parts = (np.s_[:-1, -stage.m :], np.s_[:, stage.n : stage.n + stage.p], np.s_[:, : stage.n])
        self._parameters: list[float] | None = None
        self._read_parameters()

    @cached_property
    def _extra_values(self) -> ca.Function:
        reading, symbols = self.reading, [self.program.z, self.reading.step_data, self.reading.parameters]
        return ca.Function("extras", symbols, [self.program.epigraphs.values(reading.extras)])

    def stale(self) -> bool:
        """Whether the Pyomo model has changed in more than its Params. Those are taken up here."""
        if self.reading.watch.changed() or (self._statement.shared and self._statement.block.edited()):
            return True
        self._read_parameters()
        return False

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        """From the guess, and if asked or if that fails, from other starts too."""
        entry.run(entry.SEARCH, 0, self.address, int(explore), np.inf if deadline is None else deadline)
        return self.plan()

    def check(self, u: Array, *, prove: bool = True) -> Plan:
        """The plan of these inputs, with what the local-optimality check proves of it. No step is taken."""
        w = self.arrays
        self._data.guess[:] = u
        if self.program.extras:
            w.extras[:] = self.reading.extra_values()[self.program.extras]
        plan = self._from_guess(int(prove), _CHECK_TOLERANCE, True)
        w.extras[:] = 0.0
        return plan

    def settled(self, plan: Plan) -> Plan:
        """After `check` of a plan that its solver calls converged: what a few steps from it show.

        If they only take out that solver's tolerance, their plan replaces it. If they better it, it has failed.
        """
        if plan.proof not in (Proof.FEASIBLE, Proof.NOTHING) or self.reading.has_integers or self._statement.switches:
            return plan
        w, sense = self.arrays, self.reading.sense
        better = self._from_guess(_SETTLING, w.state["tolerance"][0], False)
        if not better.feasible:
            return plan
        if better.proof is self._certified and (np.abs(better.u - plan.u) <= _NEAR * w.scale[w.n + w.p :][: w.m]).all():
            return better
        gain = sense * (plan.objective - better.objective)
        if plan.feasible and gain > _DESCENT * (abs(plan.objective) + 1e-2 * w.state["unit"][0]):
            plan.status, plan.detail = Status.FAILED, f"A few steps of sqp from this plan reach {better.objective:.6g}."
        return plan

    def load(self, plan: Plan) -> None:
        """Give the extra variables of the Pyomo model their values in this plan."""
        z = np.append(np.asarray(plan.x.base), self.arrays.z[self._stages.size :])
        values = self._extra_values(z, self._data.values[: self._data.start["guess"]], self.arrays.parameters)
        for variable, value in zip(self.reading.extra_variables, values.nonzeros(), strict=False):
            variable.set_value(value, skip_validation=True)

    def plan(self) -> Plan:
        """That of the last solve."""
        status, objective, iterations, feasible, certified, refused, worst, excess, _ = self.arrays.outcome.item(0)
        if refused:
            self._data.check()
        stages, (u, y, x) = self._stages.copy(), self._parts
        proof = Proof.NOTHING if not feasible else self._certified if certified else Proof.FEASIBLE
        objective *= self.reading.sense
        plan = Plan(stages[u], stages[y], stages[x], objective, STATUSES[status], proof, iterations, self.setting)
        if worst >= 0:
            plan.violated = f"{self._statement.describe(self.program.groups.sources[worst])} by {excess:.4g}"
        return plan

    def _from_guess(self, iterations: int, tolerance: float, check_only: bool) -> Plan:
        limits, self._limits[0] = self._limits.item(0), (iterations, tolerance, check_only)
        try:
            entry.run(entry.SEARCH, 0, self.address, NO_OTHERS, np.inf)
        finally:
            self._limits[0] = limits
        return self.plan()

    def _read_parameters(self) -> None:
        values = self.reading.parameter_values()
        if values != self._parameters:
            self.arrays.parameters[:] = values
            self._check_convex()
            self._parameters, self.setting = values, Setting.of(self._statement, self._name)
            unproved = self._provable is Proof.GLOBAL_OPTIMUM and self._has_free_input()
            self._certified = Proof.STATIONARY if unproved else self._provable

    def _has_free_input(self) -> bool:
        """Whether an input costs nothing and has no limit.

        A slope within the tolerance then proves little: behind an unstable zero, inputs that grow exponentially along
        the horizon can reach a far lower cost.
        """
        statement, now = self._statement, self._statement.get
        if statement.priced or (weighted := now("move_weight") + now("input_weight") > 0).all():
            return False
        reach = np.minimum(now("u_max") - now("u_min"), statement.horizon * now("move_limit", np.inf))
        return bool((~weighted & (reach > _WIDE * statement.scales.u)).any())

    def _check_convex(self) -> None:
        w = self.arrays
        if np.isnan(w.parameters).any():
            raise ValueError(f"{self.reading.parameter_objects[np.isnan(w.parameters).argmax()].name} is NaN.")
        entry.run(entry.LOAD, 0, self.address, 0, np.inf)
        if (negative := w.cap[: w.static_groups] < 0).any():
            raise NotForSqpError(
                f"{self.program.groups.sources[negative.argmax()].name}, which the cost drives to infinity"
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
            raise _NotConvexError("a negative weight")
