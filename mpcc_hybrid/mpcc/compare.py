"""Run several solvers on several problems."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from pyomo.core.base.block import BlockData

from mpcc_hybrid.mpcc.result import Result, Status
from mpcc_hybrid.mpcc.solve import solve
from mpcc_hybrid.mpcc.solver import PyomoSolver, Solver
from mpcc_hybrid.signals.arrays import as_positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = (
    *("success", "status", "proof", "objective", "violation", "complementarity", "stationarity"),
    *("bound", "gap", "iterations", "time", "read_time", "message"),
)


class ControlProblem(Protocol):
    """An `OCP`, which this layer cannot import."""

    def prepare(self, solver: Any) -> Any: ...


AnyProblem: TypeAlias = BlockData | ControlProblem | tuple[ControlProblem, Mapping[str, object]]
AnySolver: TypeAlias = str | Solver | PyomoSolver


class Comparison(pd.DataFrame):
    """What `compare` returns: a DataFrame with one row for each problem and solver.

    The columns are `problem`, `solver`, the main fields of `Result`, and `minimised`, which is the objective with its
    sign changed for a maximum.
    """

    @property
    def _constructor(self) -> type["Comparison"]:
        return Comparison

    def plot_profile(self, ax: "Axes | None" = None, *, by: str = "time", tolerance: float | None = 1e-3) -> "Axes":
        """Dolan and More's performance profile: the share of problems solved within a factor of the best solver.

        Args:
            ax: The Matplotlib axes to draw on, which are returned. None makes a figure.
            by: The column to compare, such as "time" or "iterations".
            tolerance: A success counts only with an objective this close, relatively, to the best found. None for any.
        """
        import matplotlib.pyplot as plt

        solved = self[self["success"]]
        if tolerance is not None:
            best = solved.groupby("problem")["minimised"].transform("min")
            solved = solved[solved["minimised"] <= best + tolerance * (best.abs() + 1e-2)]
        cost = solved[by].clip(lower=1 if by == "iterations" else 1e-9)
        ratios = cost / cost.groupby(solved["problem"]).transform("min")
        end = 1.2 * max(ratios.to_numpy().max(initial=1.0), 2.0)
        ax = ax or plt.subplots(layout="constrained")[1]
        lines, names = [], self["solver"].unique()
        for name in names:
            own = np.sort(ratios[solved["solver"] == name])
            shares = np.arange(len(own) + 1) / self["problem"].nunique()
            lines += ax.step([1.0, *own, end], [*shares, shares[-1]], where="post")
        ax.set(xscale="log", xlim=(1, end), ylim=(0, 1.02), xlabel=f"{by} over the best", ylabel="share solved")
        ax.legend(lines, [str(name).replace("$", r"\$") for name in names], loc="lower right")
        return ax


def compare(
    problems: AnyProblem | Iterable[AnyProblem] | Mapping[Hashable, AnyProblem],
    solvers: AnySolver | Iterable[AnySolver] | Mapping[Hashable, AnySolver],
    *,
    time_limit: float | None = None,
    **given: object,
) -> Comparison:
    """Solve each problem with each solver. No model is changed, so every solver has the same start.

    Args:
        problems: Pyomo models or OCPs, or a dictionary that names them. An OCP may come as (ocp, arguments of its
            `solve`).
        solvers: Names or objects as for `solve`, or for an OCP as for its `prepare`, or a dictionary that names them.
        time_limit: Seconds for each solve, in place of the solvers' own limits.
        given: For the `solve` of every OCP, such as `x0` and `reference`.

    Returns:
        A row for each solve. One that raises has the status "failed", with the error as its message.
    """
    if time_limit is not None:
        as_positive(time_limit, "time_limit")
    several = isinstance(problems, Iterable) and not (hasattr(problems, "component_objects") or _is_posed(problems))
    named = _named(problems if several else [problems])
    if given and not any(_is_posed(problem) or _is_ocp(problem) for problem in named.values()):
        raise TypeError(f"Only an OCP takes {', '.join(given)}.")
    named_solvers = _named(solvers if isinstance(solvers, Iterable) and not isinstance(solvers, str) else [solvers])
    rows = []
    for label, problem in named.items():
        model, own = problem if _is_posed(problem) else (problem, given)
        for name, solver in named_solvers.items():
            began = perf_counter()
            try:
                if _is_ocp(model):
                    result = _planned(model, solver, {"time_limit": time_limit, **given, **own})
                else:
                    result = solve(model, solver, load=False, time_limit=time_limit)
            except Exception as error:
                result = Result(Status.FAILED, message=f"{type(error).__name__}: {error}", time=perf_counter() - began)
            values = [getattr(result, column) for column in _COLUMNS]
            rows.append([label, name, *values, result.sense * result.objective])
    table = Comparison(rows, columns=["problem", "solver", *_COLUMNS, "minimised"])
    return table.astype({"success": bool, "status": str, "proof": str})


def _is_ocp(problem: Any) -> bool:
    return hasattr(problem, "statement") and hasattr(problem, "prepare")


def _is_posed(problem: Any) -> bool:
    return isinstance(problem, tuple) and len(problem) == 2 and _is_ocp(problem[0]) and isinstance(problem[1], Mapping)


def _planned(ocp: Any, solver: Any, arguments: dict[str, Any]) -> Result:
    """The plan of a copy, since some solvers work in the OCP's Pyomo model. Setting up counts as reading."""
    copy, began = deepcopy(ocp), perf_counter()
    prepared, ready = copy.prepare(solver), perf_counter()
    plan = prepared.solve(**arguments)
    return Result(
        *(plan.status, plan.proof, plan.solver, "" if plan.success else plan.message),
        objective=plan.objective if plan.feasible else np.nan,
        iterations=plan.iterations,
        time=perf_counter() - ready,
        read_time=ready - began,
    )


def _name(item: Any) -> str:
    if hasattr(item, "available"):
        from mpcc_hybrid.mpcc.plain.driver import name_of

        return name_of(item)
    return str(item[0] if _is_posed(item) else getattr(item, "name", item))


def _named(items: Any) -> dict[Any, Any]:
    """The items by their own names. Those that share one are numbered."""
    if isinstance(items, Mapping):
        return dict(items)
    items = list(items)
    names = list(map(_name, items))
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{k}": item
        for k, (name, item) in enumerate(zip(names, items, strict=True), start=1)
    }
