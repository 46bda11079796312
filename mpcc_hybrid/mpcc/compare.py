"""Run several solvers on several problems."""

from collections import Counter
from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from mpcc_hybrid.mpcc.result import Result, Status
from mpcc_hybrid.mpcc.solve import as_solver, solve
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import as_positive

_COLUMNS = (
    *("success", "status", "proof", "objective", "violation", "complementarity", "stationarity"),
    *("bound", "gap", "iterations", "time", "read_time", "message"),
)


class Comparison(pd.DataFrame):
    """A DataFrame with one row for each problem and solver. `minimised` is the objective, negated for a maximum."""

    @property
    def _constructor(self) -> type["Comparison"]:
        return Comparison

    def plot_profile(self, ax: Any = None, *, by: str = "time", tolerance: float | None = 1e-3) -> Any:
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
    problems: Mapping[Any, Any] | Iterable[Any],
    solvers: Mapping[Any, Solver | str] | Iterable[Solver | str],
    *,
    time_limit: float | None = None,
) -> Comparison:
    """Solve each problem with each solver. No model is changed, so every solver has the same start.

    Args:
        problems: Pyomo models, or a dictionary that names them.
        solvers: Solver names or objects, or a dictionary that names them.
        time_limit: Seconds for each solve, in place of the solvers' own limits.

    Returns:
        A row for each solve. One that raises has the status "failed", with the error as its message.
    """
    if time_limit is not None:
        as_positive(time_limit, "time_limit")
    named_solvers = _named([solvers] if isinstance(solvers, str | Solver) else solvers)
    rows = []
    for problem, model in _named([problems] if hasattr(problems, "component_objects") else problems).items():
        for name, solver in named_solvers.items():
            began = perf_counter()
            try:
                result = solve(model, as_solver(solver), load=False, time_limit=time_limit)
            except Exception as error:
                result = Result(Status.FAILED, message=f"{type(error).__name__}: {error}", time=perf_counter() - began)
            values = [getattr(result, column) for column in _COLUMNS]
            rows.append([problem, name, *values, result.sense * result.objective])
    table = Comparison(rows, columns=["problem", "solver", *_COLUMNS, "minimised"])
    return table.astype({"success": bool, "status": str, "proof": str})


def _named(items: Any) -> dict[Any, Any]:
    """The items by their own names. Those that share one are numbered."""
    if isinstance(items, Mapping):
        return dict(items)
    items = list(items)
    names = [str(getattr(item, "name", item)) for item in items]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{k}": item
        for k, (name, item) in enumerate(zip(names, items, strict=True), start=1)
    }
