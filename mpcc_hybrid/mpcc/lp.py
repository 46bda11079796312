"""Linear and mixed-integer programs on HiGHS."""

from typing import Any

import highspy
import numpy as np
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

_MODEL = highspy.HighsModelStatus
_WHOLE = highspy.HighsOptionType.kInt
_STATUSES = {
    _MODEL.kOptimal: Status.CONVERGED,
    _MODEL.kModelEmpty: Status.CONVERGED,
    _MODEL.kInfeasible: Status.INFEASIBLE,
    _MODEL.kUnbounded: Status.UNBOUNDED,
    _MODEL.kTimeLimit: Status.TIME_LIMIT,
    _MODEL.kInterrupt: Status.TIME_LIMIT,
    **dict.fromkeys(
        (
            _MODEL.kIterationLimit,
            _MODEL.kSolutionLimit,
            _MODEL.kMemoryLimit,
            _MODEL.kObjectiveBound,
            _MODEL.kObjectiveTarget,
        ),
        Status.ITERATION_LIMIT,
    ),
}
PRECISE: dict[str, Any] = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
Interval = tuple[Array, Array]


class LinearProgram:
    """minimise cost' x + offset, with x within `columns` and A x within `rows`. After a change, a solve is warm."""

    def __init__(
        self,
        cost: Array,
        A: Any,
        columns: Interval,
        rows: Interval,
        budget: Budget,
        /,
        offset: float = 0.0,
        **options: Any,
    ) -> None:
        self.highs, self._budget = highspy.Highs(), budget
        self._seconds = options.get("time_limit", np.inf)
        if "threads" in options:  # HiGHS keeps its pool of threads, and fails on a model that asks for another size.
            highspy.Highs.resetGlobalScheduler(True)
        for name, value in {"output_flag": False, "small_matrix_value": 1e-12, **options}.items():
            if isinstance(value, float) and value % 1 == 0 and self.highs.getOptionType(name)[1] == _WHOLE:
                value = int(value)
            if self.highs.setOptionValue(name, value) != highspy.HighsStatus.kOk:
                raise ValueError(f"HiGHS does not take the option {name}={value!r}.")
        A = sparse.csc_array(A)
        sizes = A.shape[1], A.shape[0], A.nnz, int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize)
        continuous = np.zeros(len(cost), np.int32)
        passed = self.highs.passModel(*sizes, offset, cost, *columns, *rows, A.indptr, A.indices, A.data, continuous)
        self._refused = passed == highspy.HighsStatus.kError
        for callback in (self.highs.cbMipInterrupt, self.highs.cbSimplexInterrupt, self.highs.cbIpmInterrupt):
            callback.subscribe(lambda event: event.interrupt(budget.spent()))

    def set_integer(self, columns: np.ndarray, integer: bool = True) -> None:
        self.highs.changeColsIntegrality(len(columns), columns, np.full(len(columns), integer, np.uint8))

    def add_rows(self, rows: sparse.csr_array, upper: Array) -> None:
        """Add rows x <= upper."""
        self.highs.addRows(
            len(upper), np.full(len(upper), -np.inf), upper, rows.nnz, rows.indptr, rows.indices, rows.data
        )

    def suggest(self, x: Array) -> None:
        """Give branch and bound a feasible point."""
        self.highs.setSolution(len(x), np.arange(len(x)), x)

    def set_rows(self, rows: np.ndarray, lower: Array, upper: Array) -> None:
        for row, low, high in zip(rows.tolist(), lower.tolist(), upper.tolist(), strict=True):
            self.highs.changeRowBounds(row, low, high)

    def set_cost(self, cost: Array) -> None:
        self.highs.changeColsCost(len(cost), np.arange(len(cost)), cost)

    def set_hessian(self, hessian: Any) -> None:
        """Add x' hessian x / 2 to the objective."""
        lower = sparse.tril(hessian, format="csc")
        # The QP solver can cycle, and polls no callback, so not even Ctrl-C would stop it.
        given = self.highs.getOptionValue("qp_iteration_limit")[1]
        most = min(given, 1000 + 10 * (lower.shape[0] + self.highs.getNumRow()))
        self.highs.setOptionValue("qp_iteration_limit", most)
        triangular = int(highspy.HessianFormat.kTriangular)
        self.highs.passHessian(lower.shape[0], lower.nnz, triangular, lower.indptr, lower.indices, lower.data)

    def solve(self) -> Status:
        if self._budget.spent():
            return Status.TIME_LIMIT
        if self._refused:
            return Status.FAILED
        self.highs.setOptionValue("time_limit", self.highs.getRunTime() + min(self._budget.remaining(), self._seconds))
        with self._budget.native():
            self.highs.run()
        status = self.highs.getModelStatus()
        if status == _MODEL.kUnboundedOrInfeasible:  # Any feasible point tells which.
            cost = np.array(self.highs.getLp().col_cost_)
            if cost.any():
                self.set_cost(0 * cost)
                found = self.solve()
                self.set_cost(cost)
                return Status.UNBOUNDED if found is Status.CONVERGED else found
        return _STATUSES.get(status, Status.FAILED)

    @property
    def message(self) -> str:
        """HiGHS's words for how the last solve ended."""
        if self._refused:
            return "HiGHS refused the problem's coefficients or bounds. verbose=True shows its log."
        return f"HiGHS ended with the status '{self.highs.modelStatusToString(self.highs.getModelStatus())}'."

    @property
    def has_point(self) -> bool:
        return self.highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible

    @property
    def x(self) -> Array:
        return np.array(self.highs.getSolution().col_value)

    @property
    def duals(self) -> Array:
        """The derivative of the objective by the active bound of each row."""
        return np.array(self.highs.getSolution().row_dual)

    @property
    def objective(self) -> float:
        return self.highs.getObjectiveValue()


def either_is_zero(G: Any, H: Any, G0: Array, H0: Array, most_G: Array, most_H: Array) -> tuple[Any, Array]:
    """Rows over [x, b] and their upper bounds:  G x + G0 <= most_G (1 - b)  and  H x + H0 <= most_H b."""
    rows = sparse.block_array([[G, sparse.diags_array(most_G)], [H, sparse.diags_array(-most_H)]])
    return rows, np.concatenate([most_G - G0, -H0])


def with_binaries(
    cost: Array, A: Any, columns: Interval, rows: Interval, links: tuple[Any, Array]
) -> tuple[Array, Any, Interval, Interval]:
    """A program's data with the rows of `either_is_zero` and their columns, which lie between 0 and 1."""
    link, upper = links
    zeros = np.zeros(link.shape[1] - len(cost))
    matrix = sparse.vstack([sparse.hstack([A, sparse.csr_array((A.shape[0], len(zeros)))]), link])
    columns = np.append(columns[0], zeros), np.append(columns[1], zeros + 1)
    rows = np.append(rows[0], np.full(len(upper), -np.inf)), np.append(rows[1], upper)
    return np.append(cost, zeros), matrix, columns, rows
