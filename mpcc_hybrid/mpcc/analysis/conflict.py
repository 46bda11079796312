"""The least-infeasible point of a problem, from its elastic form, whose multipliers show what conflicts."""

from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import casadi as ca
import numpy as np
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.mpec.complementarity import ComplementarityData
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.highs import Highs
from mpcc_hybrid.mpcc.exact.scip import Scip
from mpcc_hybrid.mpcc.local.solvers import Ipopt
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Answer, Instance, Scales
from mpcc_hybrid.mpcc.result import Conflict
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

_SECONDS = 10.0  # for each solver. A search that is cut short still has a point.
_ROUNDS = 8
_LIGHT = 1e-3  # the cost of violating a row that is not yet known to be in conflict
_TAKES_PART = 1e-5  # A row with a larger multiplier is part of the conflict. That of a violated row is 1.


def find_conflict(instance: Instance, answer: Answer) -> Conflict:
    """Minimise the sum of the scaled violations of the constraints and pairs. The Vars keep their bounds."""
    problem, n = instance.problem, len(instance.lbx)
    own, owners = problem.variables, [*problem.rows, *problem.pairs, *problem.pairs]
    x = answer.point.x if answer.point and np.isfinite(answer.point.residual) else np.zeros(n)
    x = instance.point(np.clip(x, *instance.columns)).x
    crossed = np.append(instance.lbx > instance.ubx, instance.lower > instance.upper)
    if crossed.any():
        takes_part = crossed
    else:
        x, takes_part = _least_infeasible(instance, x, np.ones(len(owners)))
        if problem.pairs or problem.integer.any():
            takes_part = _completed(instance, x, takes_part)
    violations, excess = ComponentMap(), instance.excess(instance.point(x))[: len(owners)]
    for row in np.flatnonzero(excess > FEASIBILITY).tolist():
        violations[owners[row]] = max(float(excess[row] * instance.scales.c[row]), violations.get(owners[row], 0.0))
    named = [*(owners[row] for row in np.flatnonzero(takes_part[n:])), *violations]
    named += [own[entry] for entry in np.flatnonzero(takes_part[: len(own)])]
    point = ComponentMap(zip(own, instance.unscaled(x).tolist(), strict=False))
    return Conflict(point, violations, list(ComponentSet(named)) if violations or crossed.any() else [])


def _completed(instance: Instance, x: Array, takes_part: np.ndarray) -> np.ndarray:
    """Multipliers show the conflict of one branch only. Add what rules out the other branches and integer values.

    While the rows found so far can all hold, the rows that they then violate or press against are added.
    """
    n, G, H, budget = len(x), instance.functions.G, instance.functions.H, Budget(_SECONDS)

    def violated(x: Array) -> np.ndarray:
        return instance.excess(instance.point(x))[: len(instance.lower)] > FEASIBILITY

    takes_part = takes_part | np.append(np.zeros(n, bool), violated(x))
    for _ in range(_ROUNDS if violated(x).any() else 0):
        found = takes_part[n:].copy()
        found[G] = found[H] = found[G] | found[H]
        if found.all() or budget.spent():
            break
        x, further = _least_infeasible(instance, x, np.where(found, 1.0, _LIGHT))
        if (violated(x) & found).any():
            break
        takes_part |= further | np.append(np.zeros(n, bool), violated(x))
    return takes_part


def _least_infeasible(instance: Instance, x: Array, costs: Array) -> tuple[Array, np.ndarray]:
    """The point with the least sum of each row's violation times its cost, and the entries of [x, c] that hold it."""
    problem, n = instance.problem, len(x)
    stated = [isinstance(pair, ComplementarityData) for pair in problem.pairs]  # A kink only defines its variable.
    soft = np.flatnonzero([True] * len(problem.rows) + 2 * stated)
    elastic, point = _elastic(instance, soft, costs[soft]), instance.relaxed_point(x)
    wanted = np.clip(point.c, instance.lower, instance.upper)
    wanted[np.where(instance.nearest_branch(point), instance.functions.G, instance.functions.H)] = 0.0
    moves = np.nan_to_num(wanted - point.c)[soft]
    start = np.concatenate([x, np.maximum(moves, 0.0), np.maximum(-moves, 0.0)])
    solvers: list[Solver] = [Highs(), *([Scip()] if problem.integer.any() and find_spec("pyscipopt") else []), Ipopt()]
    for solver in solvers:
        try:
            found = solver.bind(elastic.functions).run(elastic, start, Budget(_SECONDS))
        except UnsupportedError:
            continue
        if found.point and found.feasible:
            duals = np.zeros(len(point.c)) if found.duals is None else found.duals
            reduced = elastic.transposed_times(found.point.x, duals)[:n]
            return found.point.x[:n], abs(np.append(reduced, duals)) > _TAKES_PART
    return x, np.zeros(n + len(point.c), bool)


def _elastic(instance: Instance, soft: np.ndarray, costs: Array) -> Instance:
    """With two more variables for each of the `soft` rows, which raise and lower it at these costs."""
    problem, scales, count = instance.problem, instance.scales, len(soft)
    slacks, rows = ca.SX.sym("slack", 2 * count), ca.SX(instance.functions.rows)
    if count:
        rows[soft.tolist()] += ca.DM(scales.c[soft]) * (slacks[:count] - slacks[count:])
    x, start, pairs = ca.vertcat(problem.x, slacks), len(problem.rows), len(problem.pairs)
    g, G, H = ca.vertsplit(rows, [0, start, start + pairs, start + 2 * pairs])
    stated = replace(
        problem,
        x=x,
        completed=x,
        f=ca.densify(ca.sum1(ca.DM(np.tile(costs, 2)) * slacks)),
        g=g,
        G=G,
        H=H,
        lbx=ca.vertcat(problem.lbx, ca.DM.zeros(2 * count)),
        ubx=ca.vertcat(problem.ubx, ca.DM.inf(2 * count)),
        plain=np.zeros(rows.numel(), bool),
        slopes=sparse.csr_array((0, x.numel())),
        integer=np.append(problem.integer, np.zeros(2 * count, bool)),
        variables=problem.variables + [SimpleNamespace(name="a slack")] * (x.numel() - len(problem.variables)),
        objective=SimpleNamespace(name="the sum of the violations"),
        sense=1.0,
        boxes=[],
    )
    sizes = Scales(np.append(scales.x, np.ones(2 * count)), scales.c, 1.0)
    return Instance(Functions(stated), instance.parameters).scaled(sizes)
