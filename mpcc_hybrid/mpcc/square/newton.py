"""The solver for square problems."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.solvers import Ipopt
from mpcc_hybrid.mpcc.local.starts import same, start_points
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance, Point
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.mpcc.square.methods import Methods
from mpcc_hybrid.mpcc.square.system import System, why_not_square
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

_LARGE = 500  # With more variables than this, an interior-point run costs less than a slow semismooth one.
_SOLVED = 1e-8


@dataclass(frozen=True, kw_only=True)
class Newton(Solver):
    """The solver for square problems, such as equilibria: no objective, and as many pairs and equations as variables.

    It tries an active-set, a semismooth and an interior-point Newton method, then random restarts, and last `Ipopt`.

    Attributes:
        restarts: How many random start points are tried after a failure, on a model with at most 500 variables.
        starts: How many start points are tried in any case, for `result.solutions`.
        seed: Of the random start points.
        fallback: Whether IPOPT takes over after all those have failed.
        time_limit: Seconds for one solve. None is no limit.
        verbose: Whether to print the residual of each iteration.
        options: IPOPT's own, for the fallback.
    """

    restarts: int = 10
    starts: int = 1
    seed: int = 0
    fallback: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.restarts, "restarts", least=0)
        as_count(self.starts, "starts")
        as_count(self.seed, "seed", least=0)

    @property
    def name(self) -> str:
        return "newton"

    def bind(self, functions: Functions) -> Session:
        if reason := why_not_square(functions):
            raise UnsupportedError(f"Newton takes square problems, and {reason}. Use solver='ipopt'.")
        return _Session(self, functions)


class _Session(Session):
    def __init__(self, settings: Newton, functions: Functions) -> None:
        super().__init__(self._run)
        self._settings, self._system = settings, System(functions)
        self._ipopt = Ipopt(verbose=settings.verbose, options=settings.options).bind(functions).run

    def _methods(self, instance: Instance, budget: Budget) -> Methods:
        return Methods(self._system, instance, budget, verbose=bool(self._settings.verbose))

    def solve(self, model: Instance, x: Array, budget: Budget) -> tuple[Instance, Answer]:
        methods = self._methods(model, budget)
        if self._settings.starts == 1 and not model.bad_data() and (point := methods.active_set(x)):
            return model, _solution("active set", point, methods.iterations)
        instance, answer = super().solve(model, x, budget)
        answer.details["iterations"] += methods.iterations
        return instance, answer

    def _run(self, instance: Instance, x0: Array, budget: Budget) -> Answer:
        if instance.bad_data() or not np.isfinite(x0).all():
            return self._ipopt(instance, x0, budget)  # which names the cause
        settings, methods = self._settings, self._methods(instance, budget)
        solutions: list[tuple[str, Point]] = []
        best = "", instance.point(np.clip(x0, *methods.box))
        count = settings.starts + settings.restarts * (len(x0) <= _LARGE)
        for k, x in enumerate(start_points(x0, methods.box, count, settings.seed)):
            if budget.spent() or (solutions and k >= settings.starts):
                break
            for method, point in _attempts(methods, instance, instance.point(x).x):
                best = (method, point) if point.residual < best[1].residual else best
                if point.residual <= _SOLVED:
                    solutions += [] if any(same(point.x, other.x) for _, other in solutions) else [(method, point)]
                    break
        if best[1].feasible:
            first, *others = (_solution(*found, methods.iterations) for found in solutions or [best])
            return replace(first, others=others)
        details = {"iterations": methods.iterations}
        if budget.spent():
            return Answer(Status.TIME_LIMIT, best[1], details=details)
        if not settings.fallback:
            message = f"The best point violates {instance.worst(best[1])}."
            return Answer(Status.LOCALLY_INFEASIBLE, best[1], message=message, details=details)
        answer = self._ipopt(instance, x0, budget)
        details["iterations"] += answer.details.get("iterations", 0)
        message = f"Newton's method failed, so IPOPT ran. {answer.message}"
        return replace(answer, message=message, details=answer.details | details)


def _attempts(methods: Methods, instance: Instance, x: Array) -> Iterator[tuple[str, Point]]:
    linear = not instance.functions.nonlinear.any()
    if len(x) <= _LARGE or not instance.problem.pairs:
        yield "semismooth", instance.point(methods.semismooth(x))
    elif not methods.is_cold(instance.values(x)[1]):
        yield "semismooth", instance.point(methods.semismooth(x, 2))
    for own_products in (False, True) if instance.problem.pairs else ():
        end = methods.interior(x, own_products=own_products)
        if linear and (exact := methods.active_set(end)):
            yield "interior point", instance.point(exact.x)
        yield "interior point", instance.point(np.clip(end, *methods.box))
        yield "interior point", instance.point(methods.semismooth(end))
    if linear and (exact := methods.active_set(x, np.inf)):
        yield "active set", instance.point(exact.x)


def _solution(method: str, point: Point, iterations: int) -> Answer:
    return Answer(Status.CONVERGED, point, Proof.GLOBAL_OPTIMUM, details={"iterations": iterations, "method": method})
