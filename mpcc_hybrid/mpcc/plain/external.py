"""Any solver that Pyomo knows, on the scaled problem in a plain form. Its answers are checked as any others."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import casadi as ca
import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import LARGEST_M, LinearPart, derive, missing_bound
from mpcc_hybrid.mpcc.exact.global_solver import GlobalSolver, LocalSearch
from mpcc_hybrid.mpcc.exact.highs import Highs
from mpcc_hybrid.mpcc.local.ipopt import ipopt_options
from mpcc_hybrid.mpcc.local.nlp import Backend, Bounds, Iterate, Nlp, NlpResult
from mpcc_hybrid.mpcc.local.solvers import LocalSolver
from mpcc_hybrid.mpcc.plain.driver import name_of, pyomo_solver, run
from mpcc_hybrid.mpcc.plain.statement import expressions, state_big_m, state_sos1
from mpcc_hybrid.mpcc.plain.transform import EXACT
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.mpcc.result import BackendError, Status
from mpcc_hybrid.mpcc.solver import PyomoSolver
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

_GLOBAL = ("highs", "gurobi", "cplex", "xpress", "mosek", "copt", "cbc", "glpk", "scip", "baron", "couenne", "maingo")
_WITHOUT_SOS = ("highs", "glpk", "baron", "maingo")


@dataclass(frozen=True)
class External(LocalSolver):
    """Any solver that Pyomo knows, with settings: `External("gurobi", options={"MIPGap": 0.01})`.

    A known global solver, such as Gurobi or CPLEX, gets a binary or an SOS1 set for each pair, and can prove an optimum
    or infeasibility. Any other is used as the NLP solver of a homotopy, unless the model has integers. The settings
    are those of `Ipopt` except `adapter`, and `options` go to the Pyomo solver.

    Attributes:
        solver: Its name for `SolverFactory`, or the object.
        method: As for `Ipopt`, or "big-m" or "sos1".
    """

    solver: str | PyomoSolver = field(kw_only=False, hash=False)

    def __post_init__(self) -> None:
        LocalSolver.__post_init__(self)
        pyomo_solver(self.solver)

    def __deepcopy__(self, _: Any) -> "External":
        """A copy shares the Pyomo solver, which may hold handles that cannot be copied."""
        return self

    def _methods(self) -> list[Any]:
        return [] if self.method in EXACT else LocalSolver._methods(self)

    @property
    def name(self) -> str:
        return f"{name_of(self.solver)} (pyomo)"

    def backend(self, nlp: Nlp) -> Backend:
        return _Nlp(nlp, self)

    def bind(self, functions: Functions) -> Session:
        proves = any(name in self.name for name in _GLOBAL)
        if self.method in EXACT or (self.method is None and (proves or functions.problem.integer.any())):
            return _MixedInteger(external=self, proves=proves, options=self.options).bind(functions)
        return LocalSolver.bind(self, functions)


def _variables(count: int) -> Any:
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(count))
    return model


def _set_point(model: Any, x: Array, low: Array, high: Array) -> None:
    for variable, value, *ends in zip(model.x.values(), x.tolist(), low.tolist(), high.tolist(), strict=True):
        variable.bounds = ends
        variable.set_value(min(max(value, ends[0]), ends[1]), skip_validation=True)


def _state_rows(model: Any, bodies: list[Any], lower: Array, upper: Array) -> None:
    """State the rows, except constant or free ones, which some interfaces refuse. The answer's check covers them."""
    rows = {
        k: (body, low) if low == high else (low, body, high)
        for k, (body, low, high) in enumerate(zip(bodies, lower.tolist(), upper.tolist(), strict=False))
        if pyo.is_potentially_variable(body) and (low > -np.inf or high < np.inf)
    }
    model.del_component("rows")
    model.rows = pyo.Constraint(list(rows), rule=rows)


def _point(model: Any) -> Array:
    return np.array([variable.value for variable in model.x.values()], float)


class _Nlp:
    """The adapter of an NLP solver."""

    def __init__(self, nlp: Nlp, settings: External) -> None:
        self._solver, self._settings = pyomo_solver(settings.solver), settings
        self._nlp, self._stated = nlp, np.empty(0)

    def _state(self, p: Array) -> None:
        """Build the Pyomo model. Only the last two parameters, the weight and t, stay mutable."""
        nlp, self._stated = self._nlp, p[:-2]
        self._model = model = _variables(nlp.x.numel())
        model.p = pyo.Param([0, 1], initialize=0.0, mutable=True)
        symbols = [nlp.x, nlp.p[-2:]]
        columns = ca.substitute([nlp.f, nlp.g], [nlp.p[:-2]], [ca.SX(ca.DM(p[:-2]))])
        (cost,), self._rows = expressions(symbols, [list(model.x.values()), list(model.p.values())], *columns)
        model.cost, model.dual = pyo.Objective(expr=cost), pyo.Suffix(direction=pyo.Suffix.IMPORT)

    def solve(self, start: Iterate, p: Array, bounds: Bounds, budget: Budget, *, final: bool) -> NlpResult:
        if not np.array_equal(p[:-2], self._stated):
            self._state(p)
        model, settings = self._model, self._settings
        model.p.store_values(dict(enumerate(p[-2:].tolist())), check=False)
        model.dual.clear()
        _set_point(model, start.x, *bounds[:2])
        _state_rows(model, self._rows, *bounds[2:])
        options = settings.options
        if "ipopt" in settings.name:
            ours = ipopt_options({"print_level": 5}, final=final, warm=False)
            del ours["option_file_name"]
            options = {name: value for name, value in ours.items() if name not in self._solver.options} | {**options}
        outcome = run(self._solver, model, options, budget, tee=settings.verbose > 1)
        duals = np.zeros(len(self._rows))
        duals[list(model.rows)] = [model.dual.get(row, 0.0) for row in model.rows.values()]
        status = Status.LOCALLY_INFEASIBLE if outcome.status is Status.INFEASIBLE else outcome.status
        return NlpResult(Iterate(_point(model), None, -duals), status, 0, outcome.message)


@dataclass(frozen=True, kw_only=True)
class _MixedInteger(GlobalSolver):
    """A Pyomo solver on the mixed-integer form.

    Attributes:
        proves: Whether the solver's bound and its claim of infeasibility hold for the whole problem.
    """

    external: External
    proves: bool

    _starts_locally: ClassVar = True
    _objective_options: ClassVar = ()
    _careful_options: ClassVar[dict[str, Any]] = {}

    @property
    def name(self) -> str:
        return self.external.name

    def _has_own_gap(self) -> bool:
        return True

    def _check(self, functions: Functions) -> None:
        if "highs" in self.name:  # Through Pyomo, what it cannot take looks like infeasibility.
            Highs()._check(functions)

    def _search(self, local: LocalSearch, x0: Array, weight: float, budget: Budget) -> Answer:
        instance, known = local.instance, local.instance.point(x0).feasible
        if (model := self._model(instance, x0, weight, budget)) is None:
            return Answer(Status.INFEASIBLE)
        solver, tee = pyomo_solver(self.external.solver), bool(self.external.verbose)
        outcome = run(solver, model, self.options, budget, tee=tee, warm=known)
        status, bound, answer = outcome.status, outcome.bound, Answer(outcome.status)
        if outcome.loaded and status not in (Status.UNBOUNDED, Status.INFEASIBLE):
            answer = local.polish(_point(model), weight, budget)
            if status is Status.CONVERGED and np.isnan(bound):
                bound = pyo.value(model.cost)
        elif status is Status.CONVERGED:
            raise BackendError(f"{outcome.message} It gave no point.")
        if not self.proves:
            status, bound = Status.LOCALLY_INFEASIBLE if status is Status.INFEASIBLE else status, np.nan
        return replace(answer, status=status, bound=bound / weight, message=outcome.message * (status is Status.FAILED))

    def _model(self, instance: Instance, x0: Array, weight: float, budget: Budget) -> Any:
        """The mixed-integer Pyomo model. None if the linear rows alone are infeasible."""
        functions, problem, graph = instance.functions, instance.problem, instance.functions.scaled
        part = LinearPart.of(instance)
        if functions.degree == 1 and instance.point(x0).feasible:
            part = part.no_worse_than(weight * instance.gradient(x0), x0)
        if (big_m := derive(part, budget)).infeasible:
            return None
        model = _variables(len(x0))
        for entry in np.flatnonzero(problem.integer).tolist():
            model.x[entry].domain = pyo.Integers
        _set_point(model, x0, *big_m.columns)
        columns = ca.substitute([weight * graph.f, graph.rows], [graph.p], [ca.SX(ca.DM(instance.p))])
        (cost,), rows = expressions([problem.x], [list(model.x.values())], *columns)
        model.cost, model.pair = pyo.Objective(expr=cost), pyo.Block(range(len(problem.pairs)))
        _state_rows(model, rows[: len(problem.rows)], instance.lower, instance.upper)
        has_sets = not any(name in self.name for name in _WITHOUT_SOS)
        if not has_sets and (self.external.method == "sos1" or np.isinf(big_m.sides[:, : len(problem.pairs)]).any()):
            advice = f"{self.name} has no SOS1 sets. Use method='big-m'."
            raise UnsupportedError(advice if self.external.method == "sos1" else missing_bound(instance, part, big_m))
        for block, G, H, most in zip(model.pair.values(), functions.G, functions.H, big_m.sides.T, strict=False):
            if has_sets and (self.external.method == "sos1" or most.max() > LARGEST_M):
                state_sos1(block, (rows[G], rows[H]))
            else:
                state_big_m(block, (rows[G], rows[H]), most)
        return model
