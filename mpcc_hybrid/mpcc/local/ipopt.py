"""IPOPT's options and return codes, and its adapter through cyipopt."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from pyomo.common.tee import capture_output

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.nlp import Bounds, Iterate, Nlp, NlpResult
from mpcc_hybrid.mpcc.problem.functions import Evaluator
from mpcc_hybrid.mpcc.result import BackendError, Status
from mpcc_hybrid.signals.arrays import Array

# Every option here exists in IPOPT 3.11 too, which is what Debian ships.
_ALWAYS = {
    "print_level": 0,
    "sb": "yes",
    "option_file_name": "",
    "max_iter": 500,
    "mu_strategy": "adaptive",
    "bound_relax_factor": 0.0,  # Relaxed by 1e-8, a product G H would let both sides be 1e-4.
    "kappa_d": 1e-3,  # Along a ray of solutions, a variable drifts to about the inverse of this.
    "mumps_pivot_order": 6,  # Made for a few dense rows, such as those of parameters that all samples share.
    "mumps_permuting_scaling": 0,
    "mumps_mem_percent": 100,
    "min_refinement_steps": 0,
    "acceptable_constr_viol_tol": 1e-7,
}
_ROUGH = {"tol": 1e-6, "max_iter": 300}
_FINAL = {"tol": 1e-9, "constr_viol_tol": 1e-8, "compl_inf_tol": 1e-8, "dual_inf_tol": 1e-5}
_FINAL |= dict.fromkeys(("bound_push", "bound_frac", "slack_bound_push", "slack_bound_frac"), 1e-4)
_WARM = {
    "warm_start_init_point": "yes",
    **{f"warm_start_{name}": 1e-6 for name in ("bound_push", "slack_bound_push", "mult_bound_push")},
}

RETURNS = {
    0: ("Solve_Succeeded", Status.CONVERGED),
    1: ("Solved_To_Acceptable_Level", Status.CONVERGED),
    2: ("Infeasible_Problem_Detected", Status.LOCALLY_INFEASIBLE),
    3: ("Search_Direction_Becomes_Too_Small", Status.FAILED),
    4: ("Diverging_Iterates", Status.UNBOUNDED),
    5: ("User_Requested_Stop", Status.ITERATION_LIMIT),
    6: ("Feasible_Point_Found", Status.CONVERGED),
    -1: ("Maximum_Iterations_Exceeded", Status.ITERATION_LIMIT),
    -2: ("Restoration_Failed", Status.FAILED),
    -3: ("Error_In_Step_Computation", Status.FAILED),
    -4: ("Maximum_CpuTime_Exceeded", Status.TIME_LIMIT),
    -5: ("Maximum_WallTime_Exceeded", Status.TIME_LIMIT),
    -13: ("Invalid_Number_Detected", Status.INVALID_NUMBER),
}
BREAKDOWNS = {
    -11: "Invalid_Problem_Definition",
    -12: "Invalid_Option",
    -100: "Unrecoverable_Exception",
    -101: "NonIpopt_Exception_Thrown",
    -102: "Insufficient_Memory",
    -199: "Internal_Error",
}
"""These say nothing about the problem, and another start would not help."""


def breakdown(word: str, options: Mapping[str, Any]) -> BackendError:
    """The error for one of `BREAKDOWNS`, with the user's options, which are the likely cause."""
    given = f" with the options {dict(options)}" if options else ""
    return BackendError(f"IPOPT stopped with {word}{given}. verbose=2 shows its log.")


def ipopt_options(user: Mapping[str, Any], *, final: bool, warm: bool) -> dict[str, Any]:
    """The options of one solve. The user's come last, so they hold."""
    return {**_ALWAYS, **(_FINAL if final else _ROUGH), **(_WARM if warm else {}), **user}


@cache
def _typed(name: str, value: Any) -> Any:
    """A whole number as the type that IPOPT wants for this option. It says so only by an error, which it prints."""
    import cyipopt

    if not isinstance(value, int | float) or value % 1 != 0:
        return value
    probe = cyipopt.Problem(1, 0, SimpleNamespace(objective=abs, gradient=abs), [0.0], [1.0])
    with capture_output(capture_fd=True):
        try:
            probe.add_option(name, float(value))
        except TypeError:
            return int(value)
    return float(value)


class Cyipopt:
    """The adapter, and the callbacks that cyipopt looks up on it by name."""

    def __init__(self, nlp: Nlp, options: Mapping[str, Any]) -> None:
        typed = {name: _typed(name, value) if np.isscalar(value) else value for name, value in options.items()}
        # MUMPS crashes on NaN. CasADi looks for it by itself, and there this option would make IPOPT crash.
        self._options, self._given = {"check_derivatives_for_naninf": "yes", **typed}, options
        sigma, multipliers, hessian = nlp.hessian
        self._f, self._g, self._gradient, self._jacobian = (
            Evaluator([nlp.x, nlp.p], [result]) for result in (nlp.f, nlp.g, nlp.gradient, nlp.jacobian)
        )
        self._hessian = Evaluator([nlp.x, nlp.p, sigma, multipliers], [hessian])
        self._jacobian_entries = np.array(nlp.jacobian.sparsity().get_triplet(), dtype=np.int32)
        self._hessian_entries = np.array(hessian.sparsity().get_triplet()[::-1], dtype=np.int32)  # lower triangle

    def solve(self, start: Iterate, p: Array, bounds: Bounds, budget: Budget, *, final: bool) -> NlpResult:
        import cyipopt

        self._p, self._budget, self._iterations = p, budget, 0
        solver = cyipopt.Problem(len(bounds[0]), len(bounds[2]), self, *bounds)
        for name, value in ipopt_options(self._options, final=final, warm=start.lam_x is not None).items():
            try:
                solver.add_option(name, value)
            except TypeError:
                raise ValueError(f"IPOPT does not take the option {name}={value!r}.") from None
        warm = () if start.lam_x is None else (start.lam_g, np.maximum(-start.lam_x, 0), np.maximum(start.lam_x, 0))
        with budget.native():
            x, info = solver.solve(start.x, *warm)
        solver.close()
        if info["status"] in BREAKDOWNS:
            raise breakdown(BREAKDOWNS[info["status"]], self._given)
        message, status = RETURNS.get(info["status"], (info["status_msg"].decode(), Status.FAILED))
        return NlpResult(
            Iterate(x, info["mult_x_U"] - info["mult_x_L"], info["mult_g"]), status, self._iterations, message
        )

    def objective(self, x: Array) -> float:
        return self._f(x, self._p)[0][0]

    def gradient(self, x: Array) -> Array:
        return self._gradient(x, self._p)[0]

    def constraints(self, x: Array) -> Array:
        return self._g(x, self._p)[0]

    def jacobian(self, x: Array) -> Array:
        return self._jacobian(x, self._p)[0]

    def hessian(self, x: Array, multipliers: Array, sigma: float) -> Array:
        return self._hessian(x, self._p, sigma, multipliers)[0]

    def jacobianstructure(self) -> tuple[Any, ...]:
        return tuple(self._jacobian_entries)

    def hessianstructure(self) -> tuple[Any, ...]:
        return tuple(self._hessian_entries)

    def intermediate(self, _mode: int, iteration: int, *_: Any) -> bool:
        self._iterations = iteration
        return self._budget.take_iteration()
