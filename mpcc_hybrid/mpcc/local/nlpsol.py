"""The adapter for the NLP solvers inside CasADi, IPOPT among them."""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.ipopt import BREAKDOWNS, RETURNS, breakdown, ipopt_options
from mpcc_hybrid.mpcc.local.nlp import Bounds, Iterate, Nlp, NlpResult
from mpcc_hybrid.mpcc.result import BackendError, Status
from mpcc_hybrid.signals.arrays import Array

_COMMON = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False, "error_on_fail": False}
_SILENT = dict.fromkeys(("print_header", "print_iteration", "print_status"), False)
_SILENT_QP = dict.fromkeys(("print_header", "print_iter", "print_info", "error_on_fail"), False)
_QUIET: dict[str, dict[str, Any]] = {
    "sqpmethod": {**_SILENT, "qpsol": "qrqp", "qpsol_options": _SILENT_QP, "tol_pr": 1e-8, "tol_du": 1e-8},
    "fatrop": {"fatrop": {"print_level": 0}},
    "uno": {"uno": {"logger": "SILENT"}},
}
_STATUSES = dict(RETURNS.values()) | {
    "SOLVER_RET_SUCCESS": Status.CONVERGED,
    "SOLVER_RET_LIMITED": Status.ITERATION_LIMIT,
    "SOLVER_RET_NAN": Status.INVALID_NUMBER,
    "SOLVER_RET_INFEASIBLE": Status.LOCALLY_INFEASIBLE,
}


class Nlpsol:
    """One of CasADi's `nlpsol` plugins. `options` are IPOPT's own for "ipopt", and those of `nlpsol` otherwise."""

    def __init__(self, nlp: Nlp, plugin: str, options: Mapping[str, Any], *, quiet: bool = True) -> None:
        self._nlp, self._plugin = nlp, plugin
        self._options = {**(_QUIET.get(plugin, {}) if quiet else {}), **options}
        self._stop = _Stop()
        self._solvers: dict[tuple[bool, bool], ca.Function] = {}
        self._derivatives = _derivatives(nlp) if plugin == "ipopt" else {}

    def solve(self, start: Iterate, p: Array, bounds: Bounds, budget: Budget, *, final: bool) -> NlpResult:
        warm = start.lam_x is not None
        solver = self._solver(final, warm)
        arguments = dict(zip(("lbx", "ubx", "lbg", "ubg"), bounds, strict=True), x0=start.x, p=p)
        if warm:
            arguments |= {"lam_x0": start.lam_x, "lam_g0": start.lam_g}  # type: ignore[dict-item]
        self._stop.budget = budget
        with budget.native():
            try:
                found = solver(**{name: values.tolist() for name, values in arguments.items()})
            except RuntimeError as error:
                raise BackendError(f"CasADi's {self._plugin} stopped: {error}") from None
        stats = solver.stats()
        message = str(stats.get("return_status", stats["unified_return_status"]))
        if message in BREAKDOWNS.values():
            raise breakdown(message, self._options)
        status = _STATUSES.get(message) or _STATUSES.get(stats["unified_return_status"], Status.FAILED)
        iterate = Iterate(*(np.array(found[name].nonzeros()) for name in ("x", "lam_x", "lam_g")))
        return NlpResult(iterate, status, max(stats.get("iter_count", 0), 0), message)

    def _solver(self, final: bool, warm: bool) -> ca.Function:
        """CasADi fixes the options when it makes a solver, so there is one for each set."""
        ipopt = self._plugin == "ipopt"
        key = final and ipopt, warm and ipopt
        if key not in self._solvers:
            if ipopt:
                own = {"ipopt": ipopt_options(self._options, final=final, warm=warm), "no_nlp_grad": True}
            else:
                own = self._options
            nlp = {name: getattr(self._nlp, name) for name in "xpfg"}
            options = {**_COMMON, **self._derivatives, "iteration_callback": self._stop, **own}
            try:
                self._solvers[key] = ca.nlpsol("nlp", self._plugin, nlp, options)
            except RuntimeError as error:
                raise ValueError(f"CasADi's {self._plugin} did not start: {error}") from None
        return self._solvers[key]


def _derivatives(nlp: Nlp) -> dict[str, ca.Function]:
    sigma, multipliers, hessian = nlp.hessian
    return {
        "grad_f": ca.Function("grad_f", [nlp.x, nlp.p], [nlp.f, nlp.gradient]),
        "jac_g": ca.Function("jac_g", [nlp.x, nlp.p], [nlp.g, nlp.jacobian]),
        "hess_lag": ca.Function("hess_lag", [nlp.x, nlp.p, sigma, multipliers], [hessian]),
    }


class _Stop(ca.Callback):
    """Called at each iteration with no data, to say whether to stop."""

    def __init__(self) -> None:
        super().__init__()
        self.budget = Budget()
        self.construct("stop", {})

    def get_n_in(self) -> int:
        return ca.nlpsol_n_out()

    def get_sparsity_in(self, _: int) -> ca.Sparsity:
        return ca.Sparsity(0, 0)

    def eval(self, _: Any) -> list[int]:
        return [int(not self.budget.take_iteration())]
