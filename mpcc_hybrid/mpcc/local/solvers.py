"""The local solvers: reformulations on IPOPT, or on another NLP solver."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from typing import Literal

import casadi as ca
import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.ipopt import Cyipopt
from mpcc_hybrid.mpcc.local.nlp import Backend, Nlp
from mpcc_hybrid.mpcc.local.nlpsol import Nlpsol
from mpcc_hybrid.mpcc.local.reformulations import BY_NAME, Path, Penalty, PenaltyPath, Reformulation, Scholtes
from mpcc_hybrid.mpcc.local.search import Search
from mpcc_hybrid.mpcc.local.subproblems import Programs
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

Method = Reformulation | str
_MOVED = 0.2  # of a variable's size: how far the solution must move before a full search is due
_SEARCHES, _SEARCH_SHARE = 2.0, 0.25  # full searches: the most that can be saved up, and how many each solve earns


@dataclass(frozen=True, kw_only=True)
class LocalSolver(Solver):
    """A homotopy on some NLP solver, which a subclass supplies by `backend`. `Ipopt` describes the settings."""

    method: Method | Sequence[Method] | None = None
    certify: bool = True
    nodes: int = 30
    starts: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.starts, "starts")
        as_count(self.seed, "seed", least=0)
        as_count(self.nodes, "nodes", least=0)
        self._methods()

    def _methods(self) -> list[Reformulation]:
        if self.method is None:
            return [*([Path(), PenaltyPath()] if self._has_own_methods() else []), Scholtes(), Penalty(100.0)]
        given = self.method if isinstance(self.method, list | tuple) else [self.method]
        methods = [BY_NAME[method]() if isinstance(method, str) and method in BY_NAME else method for method in given]
        if not methods or not all(isinstance(method, Reformulation) for method in methods):
            raise ValueError(f"method must be a reformulation, one of {list(BY_NAME)} or a list, not {self.method!r}.")
        return methods  # type: ignore[return-value]

    def _has_own_methods(self) -> bool:
        """Whether the package's own methods come before the back end by default."""
        return False

    @abstractmethod
    def backend(self, nlp: Nlp) -> Backend:
        """For a subclass to define: the adapter that solves this NLP."""

    def bind(self, functions: Functions) -> Session:
        problem = functions.problem
        if problem.integer.any():
            raise UnsupportedError(
                f"{problem.variable_name(int(problem.integer.argmax()))} is an integer variable, which a local solver "
                "cannot take. Fix it, or use solver='highs' or solver='scip'."
            )
        return _Session(self, functions)


class _Session(Session):
    """Keeps the last solution and its duals, in the model's units, to warm-start a solve that begins there.

    As the parameters change, another branch may become better. So a small problem gets a full search again when its
    solution has moved far, but in at most `_SEARCH_SHARE` of a long series of solves.
    """

    def __init__(self, settings: LocalSolver, functions: Functions) -> None:
        super().__init__(self._run)
        self._settings, self._methods = settings, settings._methods()
        self._programs = Programs(functions, settings.backend)
        self._own = any(isinstance(method, Path | PenaltyPath) for method in self._methods)
        self._last: tuple[Array, Array] | None = None
        self._searched_at, self._credit = np.zeros(functions.problem.x.numel()), _SEARCHES

    def _run(self, instance: Instance, x0: Array, budget: Budget) -> Answer:
        if bad := instance.bad_data():
            return replace(bad, status=Status.LOCALLY_INFEASIBLE) if bad.status is Status.INFEASIBLE else bad
        settings, scales, own = self._settings, instance.scales, len(instance.problem.variables)

        def search() -> Search:
            verbose = bool(settings.verbose)
            return Search(self._programs, instance, budget, certify=settings.certify, own=self._own, verbose=verbose)

        last, answer = self._last, None
        if last and settings.starts == 1 and (abs(x0 - (x := last[0] / scales.x))[:own] <= 1e-9 * abs(x[:own])).all():
            answer = search().resumed(x, last[1] * scales.c / scales.f)
        if answer is None or self._is_due(instance, answer):
            start = answer.point.x if answer and answer.point else x0
            found = search().run(start, self._methods, settings.starts, settings.seed, settings.nodes)
            answer = found if answer is None or found.status is Status.CONVERGED else answer
            if answer.point:
                self._searched_at = instance.unscaled(answer.point.x)
        if self._own and answer.status is Status.CONVERGED and answer.point and answer.duals is not None:
            self._last = instance.unscaled(answer.point.x), answer.duals * scales.f / scales.c
        return answer

    def _is_due(self, instance: Instance, resumed: Answer) -> bool:
        """Whether to run a full search after this warm start. If so, it is counted."""
        self._credit = min(self._credit + _SEARCH_SHARE, _SEARCHES)
        if not (resumed.point and 0 < len(instance.problem.pairs) <= self._settings.nodes and self._credit >= 1):
            return False
        if due := bool(abs(resumed.point.x - self._searched_at / instance.scales.x).max() > _MOVED):
            self._credit -= 1
        return due


@dataclass(frozen=True, kw_only=True)
class Ipopt(LocalSolver):
    """The default local solver, for smooth models with or without pairs, and without integers.

    It follows a reformulation from the Vars' values, and then solves the branch that this leads to, on which the pairs
    hold exactly. By default the package's own interior-point method comes first, and IPOPT runs where that fails.

    Attributes:
        method: A `Reformulation`, its name ("path", "penalty-path", "scholtes", "penalty", "product",
            "fischer-burmeister"), or a list of them, which is tried in order until one gives a solution. None is
            `[Path(), PenaltyPath(), Scholtes(), Penalty(100)]`, without the first two if there are `options`.
        certify: Whether to test the point's stationarity, and to move on if it has a direction of descent.
        nodes: The node limit of a branch and bound that looks for a better branch. It runs only on a model with at most
            this many pairs, so 0 turns it off.
        starts: The number of start points. All but the first are random. See `Result.solutions`.
        seed: Of the random start points.
        time_limit: Seconds for one solve. None is no limit.
        verbose: True prints a line for each outer step, and 2 adds IPOPT's log.
        options: IPOPT's own, such as `{"max_iter": 200}`. Tolerances refer to the scaled problem.
        adapter: "cyipopt", or "casadi" for the IPOPT inside CasADi. None takes cyipopt where it is installed.
    """

    adapter: Literal["cyipopt", "casadi"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.adapter not in (None, "cyipopt", "casadi"):
            raise ValueError(f"adapter must be 'cyipopt', 'casadi' or None, not {self.adapter!r}.")
        if self.adapter == "cyipopt" and not _has_cyipopt():
            raise ImportError("cyipopt is not installed. Install mpcc-hybrid[cyipopt], or use adapter='casadi'.")

    def _has_own_methods(self) -> bool:
        return not self.options  # A user who sets IPOPT's options expects IPOPT to run.

    @property
    def _adapter(self) -> str:
        return self.adapter or ("cyipopt" if _has_cyipopt() else "casadi")

    @property
    def name(self) -> str:
        return f"ipopt ({self._adapter})"

    def backend(self, nlp: Nlp) -> Backend:
        options = {"print_level": 5, **self.options} if self.verbose > 1 else self.options
        return Cyipopt(nlp, options) if self._adapter == "cyipopt" else Nlpsol(nlp, "ipopt", options)


@dataclass(frozen=True)
class NLP(LocalSolver):
    """A local solver on another of CasADi's NLP solvers, such as `NLP("sqpmethod")`.

    It has the settings of `Ipopt` except `adapter`. `options` go to `casadi.nlpsol`, and the default `method` is
    `[Scholtes(), Penalty(100)]`.

    Attributes:
        plugin: CasADi's name for the solver.
    """

    plugin: str = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.plugin, str) and self.plugin.isidentifier() and ca.has_nlpsol(self.plugin)):
            raise ValueError(f"CasADi has no NLP solver {self.plugin!r}.")

    @property
    def name(self) -> str:
        return f"{self.plugin} (casadi)"

    def backend(self, nlp: Nlp) -> Backend:
        return Nlpsol(nlp, self.plugin, self.options, quiet=self.verbose < 2)


@cache
def _has_cyipopt() -> bool:
    return find_spec("cyipopt") is not None
