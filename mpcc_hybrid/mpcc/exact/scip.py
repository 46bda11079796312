"""Global solutions of quadratic and nonlinear problems with pairs, on SCIP."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from math import pi
from typing import Any, ClassVar

import casadi as ca
import numpy as np
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import BigM, LinearPart, derive
from mpcc_hybrid.mpcc.exact.global_solver import GlobalSolver, LocalSearch
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.problem.rescaling import FAR
from mpcc_hybrid.mpcc.result import BackendError, Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError
from mpcc_hybrid.symbolic.tape import Tape

_STATUSES = {
    "optimal": Status.CONVERGED,
    "gaplimit": Status.CONVERGED,
    "infeasible": Status.INFEASIBLE,
    "unbounded": Status.UNBOUNDED,
    "timelimit": Status.TIME_LIMIT,
    **dict.fromkeys(("nodelimit", "totalnodelimit", "stallnodelimit", "sollimit"), Status.ITERATION_LIMIT),
    **dict.fromkeys(("bestsollimit", "memlimit", "restartlimit", "primallimit", "duallimit"), Status.ITERATION_LIMIT),
}
_BINARY_UP_TO = 1e4  # A larger M would multiply SCIP's tolerances, and an SOS1 set is the safer form.
_LOOSE = 1e-3  # more than SCIP's tolerances leave
# With these on, the LP solver writes warnings to the terminal, which no setting hides.
_QUIET = {"constraints/nonlinear/tightenlpfeastol": False, "lp/presolving": False, "propagating/obbt/dualfeastol": 1e-7}


@dataclass(frozen=True, kw_only=True)
class Scip(GlobalSolver):
    """The global solver for quadratic and smooth nonlinear models, with pairs or integers. Needs `mpcc-hybrid[scip]`.

    SCIP runs a spatial branch and bound, and the local solver then polishes its point.

    Attributes:
        sos1: Whether every pair is an SOS1 set. Otherwise a pair with a small derived big-M gets a binary.
        gap: The relative distance between the objective and its bound at which to stop.
        time_limit: Seconds for one solve. None is no limit.
        verbose: Whether to print SCIP's log.
        options: SCIP's own parameters, such as `{"limits/nodes": 1000}`.
    """

    sos1: bool = False

    _starts_locally: ClassVar = True
    _gap_options: ClassVar = ("limits/gap", "limits/absgap")
    _objective_options: ClassVar = ("limits/absgap", "limits/primal", "limits/dual")
    _careful_options: ClassVar[dict[str, Any]] = {"presolving/maxrounds": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        if find_spec("pyscipopt") is None:
            raise ImportError("SCIP is not installed. Install mpcc-hybrid[scip].")

    @property
    def name(self) -> str:
        return "scip"

    def _check(self, functions: Functions) -> None:
        if jumps := functions.problem.jumps:
            raise UnsupportedError(f"SCIP cannot take the Expr_if in {jumps[0].name}. State it with a pair.")

    def _search(self, local: LocalSearch, x0: Array, weight: float, budget: Budget) -> Answer:
        instance = local.instance
        part = LinearPart.of(instance)
        big_m = derive(part, budget)
        if big_m.infeasible:
            return Answer(Status.INFEASIBLE)
        options = {"limits/gap": self.gap, "limits/absgap": self.gap} | self._scaled_options(weight / instance.scales.f)
        # Huge bounds lead SCIP to false proofs. Dropping them is a relaxation, so they are added only if violated.
        for far in (FAR, np.inf):
            model = _Model(instance, part, big_m, weight, x0, far, sos1=self.sos1)
            if instance.point(x0).feasible:
                model.suggest(x0)
            status = model.solve(options, budget, verbose=bool(self.verbose))
            passed = model.scip.getNSols() and instance.relaxed_point(model.best()).violation > _LOOSE
            if not (model.relaxed and (passed or status is Status.UNBOUNDED)):
                break
        scip, answer = model.scip, Answer(status)
        if scip.getNSols() and status is not Status.UNBOUNDED:
            answer = local.polish(model.best(), weight, budget)
        bound = scip.getDualbound()
        bound = bound / weight if abs(bound) < scip.infinity() else np.nan
        message = f"SCIP ended with the status '{scip.getStatus()}'." if status is Status.FAILED else ""
        return replace(
            answer, status=status, message=message, bound=bound, details={"iterations": scip.getNTotalNodes()}
        )


class _Model:
    """An instance as a SCIP model. `near` is a point that may be close to the optimum.

    Bounds further away than `far` are left out, and then the model is `relaxed`.
    """

    def __init__(
        self, instance: Instance, part: LinearPart, big_m: BigM, weight: float, near: Array, far: float, *, sos1: bool
    ) -> None:
        import pyscipopt

        self._sum, self._far, self.relaxed = pyscipopt.quicksum, far, False
        self.scip = scip = pyscipopt.Model()
        scip.hideOutput()
        problem, functions = instance.problem, instance.functions
        self._has_integers = problem.integer.any()
        self.x = [
            self._variable(low, high, "I" if whole else "C")
            for low, high, whole in zip(*big_m.columns, problem.integer, strict=True)
        ]
        nonlinear = np.flatnonzero(functions.nonlinear).tolist()
        scaled = functions.scaled
        graph = ca.vertcat(scaled.f if functions.degree > 2 else 0, ca.vec(scaled.rows.nz[nonlinear]))
        cost, *curved = self._translate(problem.x, ca.substitute(graph, scaled.p, ca.DM(instance.p)))
        rows = self._linear(part.A)
        lower = np.where(functions.nonlinear, instance.lower, part.rows[0])
        upper = np.where(functions.nonlinear, instance.upper, part.rows[1])
        for index, expression in zip(nonlinear, curved, strict=True):
            rows[index] = expression
        for index in range(len(problem.rows)):
            self._constrain(rows[index], lower[index], upper[index])
        for G, H, most in zip(functions.G, functions.H, big_m.sides.T, strict=False):
            self._add_pair(rows[G] - lower[G], rows[H] - lower[H], most, sos1 or most.max() > _BINARY_UP_TO)
        if (root := instance.hessian_root) is not None:
            objective = weight * self._tangent(instance, near) + self._squares((weight / 2) ** 0.5 * root, near)
        elif functions.degree > 1:  # SCIP's objective is linear.
            objective = self._variable()
            self._constrain(
                weight * (cost if functions.degree > 2 else self._quadratic(instance)) - objective, -np.inf, 0.0
            )
        else:
            objective = weight * self._tangent(instance, 0 * near)
        scip.setObjective(objective)

    def best(self) -> Array:
        return np.array([self.scip.getVal(variable) for variable in self.x])

    def suggest(self, x: Array) -> None:
        from pyscipopt import SCIP_PARAMSETTING

        if not self._has_integers:  # x is a local solution, and then the costly heuristics seldom repay their time.
            self.scip.setHeuristics(SCIP_PARAMSETTING.FAST)
        solution = self.scip.createPartialSol()
        for variable, value in zip(self.x, x, strict=True):
            self.scip.setSolVal(solution, variable, value)
        self.scip.addSol(solution)

    def solve(self, options: dict[str, Any], budget: Budget, *, verbose: bool) -> Status:
        scip = self.scip
        scip.hideOutput(not verbose)
        seconds = min(budget.remaining(), options.get("limits/time", 1e20))
        for name, value in {**_QUIET, **options, "limits/time": seconds}.items():
            try:
                scip.setParam(name, value)
            except (LookupError, ValueError):
                raise ValueError(f"SCIP does not take the option {name}={value!r}.") from None
        try:
            scip.optimizeNogil()
        except Exception as error:  # PySCIPOpt raises this very class.
            raise BackendError(str(error)) from None
        status = scip.getStatus()
        if status == "inforunbd":  # Any feasible point tells which.
            scip.freeTransform()
            scip.setObjective(self._sum([]))
            return {Status.CONVERGED: Status.UNBOUNDED}.get(
                found := self.solve(options, budget, verbose=verbose), found
            )
        if status == "userinterrupt":
            raise KeyboardInterrupt
        return _STATUSES.get(status, Status.FAILED)

    def _variable(self, low: float = -np.inf, high: float = np.inf, kind: str = "C") -> Any:
        return self.scip.addVar("", kind, *self._ends(low, high))

    def _ends(self, low: float, high: float) -> tuple[float | None, float | None]:
        """An interval as SCIP takes it."""
        self.relaxed |= bool(-np.inf < low <= -self._far or self._far <= high < np.inf)
        return float(low) if low > -self._far else None, float(high) if high < self._far else None

    def _constrain(self, expression: Any, low: float, high: float) -> None:
        from pyscipopt import ExprCons

        if (ends := self._ends(low, high)) != (None, None):
            self.scip.addCons(ExprCons(self._sum([]) + expression, *ends))

    def _named(self, expression: Any, low: float = -np.inf, high: float = np.inf) -> Any:
        """A variable that equals the expression."""
        variable = self._variable(low, high)
        self._constrain(variable - expression, 0.0, 0.0)
        return variable

    def _add_pair(self, G: Any, H: Any, most: Array, sos1: bool) -> None:
        G, H = self._named(G, 0.0, most[0]), self._named(H, 0.0, most[1])
        if sos1:
            self.scip.addConsSOS1([G, H])
        else:
            binary = self._variable(0.0, 1.0, "B")
            self.scip.addCons(float(most[0]) * (1 - binary) >= G)
            self.scip.addCons(float(most[1]) * binary >= H)

    def _linear(self, A: sparse.csr_array) -> list[Any]:
        terms = [value * self.x[column] for value, column in zip(A.data.tolist(), A.indices, strict=True)]
        return [self._sum(terms[start:end]) for start, end in zip(A.indptr, A.indptr[1:], strict=False)]

    def _tangent(self, instance: Instance, x: Array) -> Any:
        """The objective to first order at x."""
        slope = instance.gradient(x)
        (linear,) = self._linear(sparse.csr_array(slope[None]))
        return linear + float(instance.values(x)[0] - slope @ x)

    def _squares(self, root: sparse.csr_array, x: Array) -> Any:
        """|root (variables - x)|^2, with a bound of its own on each square.

        SCIP approximates by tangents, and one bound on the whole sum would take exponentially many.
        """
        bounds = [self._variable(0.0) for _ in range(root.shape[0])]
        for bound, row, there in zip(bounds, self._linear(root), (root @ x).tolist(), strict=True):
            self._constrain(self._named(row - there) ** 2 - bound, -np.inf, 0.0)
        return self._sum(bounds)

    def _quadratic(self, instance: Instance) -> Any:
        hessian = instance.hessian().tocoo()
        entries = zip(hessian.data.tolist(), *hessian.coords, strict=True)
        curved = self._sum(value / 2 * self.x[i] * self.x[j] for value, i, j in entries)
        return self._tangent(instance, np.zeros(len(self.x))) + curved

    def _translate(self, x: ca.SX, graph: ca.SX) -> list[Any]:
        """A value that is read twice, or is nested deeply, gets a variable, so that no expression grows unchecked."""
        from pyscipopt.scip import buildGenExprObj

        tape = Tape.of(ca.Function("f", [x], [ca.densify(graph)], {"cse": True}))
        uses, depth = tape.uses(), [0] * len(tape.nodes)

        def apply(index: int, op: str, *operands: Any) -> Any:
            if op in _INVERSES:
                low, high, residual = _INVERSES[op]
                angle = self._variable(low, high)
                self._constrain(residual(_functions(), angle, *operands), 0.0, 0.0)
                return buildGenExprObj(angle)
            if op not in _functions():
                raise UnsupportedError(f"SCIP cannot take the function {op}. Use solver='ipopt'.")
            result = _functions()[op](*operands)
            depth[index] = 1 + max(depth[operand] for operand in tape.nodes[index][1:])
            # A variable times its size is in the user's units, to which SCIP's tolerances must not apply.
            rescales = op == "mul" and any(isinstance(operand, float) for operand in operands)
            if (uses[index] > 1 and not rescales) or depth[index] > 50:
                result, depth[index] = buildGenExprObj(self._named(result)), 0
            return result

        return tape.replay([[buildGenExprObj(variable) for variable in self.x]], apply, float)[0]


# SCIP has no inverse trigonometric functions. For v = atan(a) and the others: the range of v, and its equation.
_INVERSES: dict[str, tuple[float, float, Callable[..., Any]]] = {
    "atan": (-pi / 2, pi / 2, lambda f, v, a: f["sin"](v) - a * f["cos"](v)),
    "asin": (-pi / 2, pi / 2, lambda f, v, a: f["sin"](v) - a),
    "acos": (0.0, pi, lambda f, v, a: f["cos"](v) - a),
}


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    """The operations of a tape, in terms of the few that SCIP has."""
    from pyscipopt import cos, exp, log, sin, sqrt

    def power(a: Any, b: Any) -> Any:
        return a**b if isinstance(b, float) else exp(b * (float(np.log(a)) if isinstance(a, float) else log(a)))

    return {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "neg": operator.neg,
        "exp": exp,
        "log": log,
        "sqrt": sqrt,
        "sin": sin,
        "cos": cos,
        "pow": power,
        "constpow": power,
        "sq": lambda a: a**2,
        "twice": lambda a: 2 * a,
        "inv": lambda a: 1 / a,
        "tan": lambda a: sin(a) / cos(a),
        "sinh": lambda a: (exp(a) - exp(-a)) / 2,
        "cosh": lambda a: (exp(a) + exp(-a)) / 2,
        "tanh": lambda a: 1 - 2 / (exp(2 * a) + 1),
        "asinh": lambda a: log(a + sqrt(a**2 + 1)),
        "acosh": lambda a: log(a + sqrt(a**2 - 1)),
        "atanh": lambda a: (log(1 + a) - log(1 - a)) / 2,
    }
