"""How a solution moves with a parameter: the KKT conditions, differentiated on the cone of the active constraints."""

from typing import Any

import casadi as ca
import numpy as np
from pyomo.common.collections import ComponentMap

from mpcc_hybrid.mpcc.local.active_set import ActiveSet, Model, Working
from mpcc_hybrid.mpcc.problem.functions import Evaluator
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Answer, Instance
from mpcc_hybrid.mpcc.problem.scaling import scaled
from mpcc_hybrid.signals.arrays import Array

_STEP = 1e-6  # of the scaled data: so short that a multiplier changes its sign only where it must jump
_UNCLEAR = (
    "The solution has no derivative with respect to {}: it is not a strict minimum, or it jumps or becomes infeasible "
    "as that value rises."
)


class Tangent:
    """The directional derivatives of one solution."""

    def __init__(self, instance: Instance, answer: Answer) -> None:
        assert answer.point is not None
        x, duals, functions = answer.point.x, answer.duals, instance.functions
        if functions.degree == 0:  # An equilibrium may have been solved without scaling.
            x, duals = instance.unscaled(x), np.zeros(len(instance.lower))
            instance = scaled(Instance(functions, instance.parameters), x)
            x = x / instance.scales.x
        if duals is None:
            raise ValueError("The solver gave no multipliers for this point. Solve from it with solver='ipopt'.")
        self._instance = instance = instance.with_integers_at(x)
        self._method = method = ActiveSet(functions)
        start = method.guess(instance, x, duals)
        self._at = method.solve(instance, start) or start
        problem, rows = instance.problem, functions.rows
        weight, multipliers, move = ca.SX.sym("w"), ca.SX.sym("y", rows.numel()), ca.SX.sym("move", problem.p.numel())
        gradient = ca.gradient(weight * problem.f - ca.dot(multipliers, rows), problem.x)
        moving = problem.f, gradient, rows, problem.lbx, problem.ubx, problem.lbg, problem.ubg
        rates = [
            ca.densify(ca.jtimes(each, problem.p, move)) if each.numel() * move.numel() else 0 * ca.SX(each.numel(), 1)
            for each in moving
        ]
        self._rates = Evaluator([problem.x, problem.p, weight, multipliers, move], list(map(ca.densify, rates)))

    def along(self, parameter: Any) -> ComponentMap:
        """The derivatives of the Vars and of the Objective."""
        instance, (x, y, working) = self._instance, self._at
        problem, scales, n = instance.problem, instance.scales, len(x)
        move = np.array([each is parameter for each in problem.parameters], float)
        if not move.any():
            name = getattr(parameter, "name", repr(parameter))
            raise ValueError(f"{name} is no mutable Param or fixed Var that the model uses.")
        arguments = x * scales.x, instance.parameters, 1 / scales.f, y[n:] / scales.c, move
        (f,), gradient, c, lbx, ubx, lbg, ubg = self._rates(*arguments)
        sides, sizes = np.zeros(2 * len(problem.pairs)), np.append(scales.x, scales.c)
        low, high = (
            np.append(np.where(problem.integer, 0.0, on_x), np.append(on_g, sides) - c) / sizes
            for on_x, on_g in ((lbx, lbg), (ubx, ubg))
        )
        gradient = gradient * scales.x
        unit = np.nan_to_num(abs(np.concatenate([gradient, low, high]))).max() or 1.0
        values, (floor, ceiling) = np.append(x, instance.values(x)[1]), self._method.bounds(instance)
        low = np.where(values - floor <= 0.1 * FEASIBILITY, low / unit, -np.inf)
        high = np.where(ceiling - values <= 0.1 * FEASIBILITY, high / unit, np.inf)
        model = Model(instance.lagrangian(x, 1.0, -y[n:]), instance.slopes(x), gradient / unit, low, high)
        d = unit * self._step(model, working, y / _STEP, parameter)
        found = ComponentMap(zip(problem.variables, (d * scales.x + 0.0).tolist(), strict=False))
        if problem.objective is not None:
            found[problem.objective] = problem.sense * float(f + scales.f * instance.gradient(x) @ d) + 0.0
        return found

    def _step(self, model: Model, working: Working, base: Array, parameter: Any) -> Array:
        if (step := self._method.pivot(model, working, base)) is None:
            raise ValueError(_UNCLEAR.format(parameter.name))
        return step.x
