"""The solvers that are particular to control. `Ipopt`, `Highs`, `Scip` and any other `Solver` work on an OCP too."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.engines.engine import Engine
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.mpcc.solver import PyomoSolver, Solver
from mpcc_hybrid.signals.arrays import as_count, as_positive
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

if TYPE_CHECKING:
    from mpcc_hybrid.control.engines.search import SearchEngine

SolverChoice: TypeAlias = str | Solver | PyomoSolver | None
"""A name, a solver object of this package or of Pyomo, or None for the one that suits the problem."""


@dataclass(frozen=True)
class OCPSolver(Solver):
    """A solver that works on the stages of an OCP, and not on any Pyomo model."""

    name: ClassVar[str] = ""

    def bind(self, functions: Any) -> Any:
        raise UnsupportedError(f"The {self.name} solver takes an OCP only. Use ocp.solve(...), or solver='ipopt'.")

    @abstractmethod
    def engine(self, statement: Statement, data: StepData) -> Engine:
        """Refuse a problem that this solver cannot take, or get ready for any number of solves of it."""


@dataclass(frozen=True)
class SQP(OCPSolver):
    """Sequential quadratic programming in the inputs, with the model's kinks kept exact.

    It is the default solver of an OCP, and the one that exports to C. It takes smooth constraints and costs, convex
    uses of abs, and extra continuous variables. Give it as `solver=` to change these settings.

    Attributes:
        max_iterations: The limit for each start.
        tolerance: It stops when a step could lower the cost by no more than this share.
        starts: How many starts a solve without a guess tries on a nonlinear model.
    """

    max_iterations: int = 300
    tolerance: float = 1e-8
    starts: int = 12
    name: ClassVar[str] = "sqp"

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.max_iterations, "max_iterations")
        as_count(self.starts, "starts")
        as_positive(self.tolerance, "tolerance")
        if self.options:
            raise ValueError(f"SQP has no back end to take the options {list(self.options)}.")

    def engine(self, statement: Statement, data: StepData) -> Engine:
        return SqpEngine(statement, data, self.name, self.max_iterations, self.tolerance, self.starts)


@dataclass(frozen=True)
class Search(OCPSolver):
    """A fast search for on/off and stepped inputs, and across the jumps of a model.

    It rounds the relaxed plan and improves it by dynamic programming, with `sqp` for all that moves smoothly.

    Attributes:
        width: The partial plans that it keeps at each step. More find better plans, in proportionally more time.
    """

    width: int = 200
    name: ClassVar[str] = "search"

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_count(self.width, "width") > 20_000:
            raise ValueError(f"width is {self.width:,}, and the limit is 20,000.")
        if self.options:
            raise ValueError(f"Search has no back end to take the options {list(self.options)}.")

    def engine(self, statement: Statement, data: StepData) -> "SearchEngine":
        from mpcc_hybrid.control.engines.search import SearchEngine

        return SearchEngine(statement, data, self.width)


@dataclass(frozen=True)
class SLSQP(OCPSolver):
    """SciPy's SLSQP on the simulated cost, with its exact gradient. Input bounds are the only constraints.

    Attributes:
        max_iterations: SciPy's `maxiter`.
        tolerance: SciPy's `ftol`, on a cost that is scaled to start at about 1.
    """

    max_iterations: int = 200
    tolerance: float = 1e-9
    name: ClassVar[str] = "slsqp"

    def engine(self, statement: Statement, data: StepData) -> Engine:
        from mpcc_hybrid.control.engines.shooting import ShootingEngine, slsqp

        options = {"ftol": self.tolerance, "maxiter": self.max_iterations, **self.options}
        return ShootingEngine(statement, data, self.name, slsqp, options)


@dataclass(frozen=True)
class DirectL(OCPSolver):
    """SciPy's locally biased DIRECT, a global search without derivatives. Finite input bounds only.

    Attributes:
        max_evaluations: How many simulations of the cost it may use.
    """

    max_evaluations: int = 5000
    name: ClassVar[str] = "direct"

    def engine(self, statement: Statement, data: StepData) -> Engine:
        from mpcc_hybrid.control.engines.shooting import ShootingEngine, direct

        options = {"maxfun": self.max_evaluations, "maxiter": self.max_evaluations, "vol_tol": 0.0, **self.options}
        return ShootingEngine(statement, data, self.name, direct, options)


@dataclass(frozen=True)
class _AsMpcc(OCPSolver):
    """The whole Pyomo model on a solver for any MPCC. None picks that by the kind of variables."""

    solver: Solver | str | None

    def engine(self, statement: Statement, data: StepData) -> Engine:
        from mpcc_hybrid.control.engines.mpcc import MpccEngine

        return MpccEngine(statement, data, self.solver)


@dataclass(frozen=True)
class _Automatic(OCPSolver):
    def engine(self, statement: Statement, data: StepData) -> Engine:
        with suppress(NotForSqpError):
            if not (statement.switches or statement.dynamics.has_jumps):
                return SQP().engine(statement, data)
            if (search := Search().engine(statement, data)).sees_all or not statement.switches:
                return search
        return _AsMpcc(None).engine(statement, data)


_NAMED: dict[str | None, OCPSolver] = {
    None: _Automatic(),
    **{solver.name: solver for solver in (SQP(), Search(), SLSQP(), DirectL())},
}
_NAMED |= {name: _AsMpcc(name) for name in ("ipopt", "highs", "scip")}


def as_ocp_solver(solver: SolverChoice) -> OCPSolver:
    """From a name, None, any solver object, or a solver that Pyomo knows."""
    if isinstance(solver, OCPSolver):
        return solver
    if solver is None or (isinstance(solver, str) and solver in _NAMED):
        return _NAMED[solver]
    if isinstance(solver, Solver):
        return _AsMpcc(solver)
    from mpcc_hybrid.mpcc.plain.external import External

    try:
        return _AsMpcc(External(solver))
    except ValueError:
        names = list(_NAMED)[1:]
        raise ValueError(
            f"solver must be one of {names}, a solver object, or a solver that Pyomo can run here, not {solver!r}."
        ) from None
