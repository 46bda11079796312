"""A model with pairs as a plain Pyomo model, under the same names."""

from dataclasses import dataclass
from math import inf
from typing import Any

import casadi as ca
import numpy as np
import pyomo.core as pyo
from pyomo.common.collections import ComponentSet
from pyomo.common.modeling import unique_component_name
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core.base.block import BlockData
from pyomo.mpec import Complementarity
from pyomo.mpec.complementarity import ComplementarityData

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import LARGEST_M, BigM, LinearPart, derive, missing_bound
from mpcc_hybrid.mpcc.local.reformulations import BY_NAME, Reformulation
from mpcc_hybrid.mpcc.plain.statement import expressions, state_big_m, state_signs, state_sos1
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import is_marked, read_problem
from mpcc_hybrid.mpcc.problem.scaling import scaled
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError
from mpcc_hybrid.symbolic.tape import take

EXACT = ("big-m", "sos1")


@dataclass(frozen=True, eq=False)
class WayBack:
    """Calling it gives each free Var of the original model the value of its copy."""

    originals: list[Any]
    copies: list[Any]

    def __call__(self) -> None:
        for original, copy in zip(self.originals, self.copies, strict=True):
            if not original.fixed:
                original.set_value(copy.value, skip_validation=True)


def transform(model: BlockData, method: Reformulation | str = "big-m", *, t: float | None = None) -> BlockData:
    """A copy of the model without pairs, which any Pyomo solver takes and `.write("file.lp")` writes.

    Every component keeps its name, and each pair becomes a block. After a solve, `plain.load_back()` gives the
    original model the values.

    Args:
        model: A ConcreteModel. It is not changed.
        method: "big-m" or "sos1", which are exact; or "scholtes", "penalty", "fischer-burmeister", "product" or
            another reformulation, for an NLP solver. Each big-M is derived at the present values of the Params.
        t: The value of a reformulation's mutable Param `plain.mpcc.t`. The default suits a single solve: 1e-8, or 10
            for a penalty.
    """
    if not hasattr(model, "component_data_objects"):
        raise TypeError(f"Expected a Pyomo ConcreteModel or Block, not {type(model).__name__}.")
    plain = model.clone()
    within = pyo.Block, Complementarity
    way_back = WayBack(*(list(each.component_data_objects(pyo.Var, descend_into=within)) for each in (model, plain)))
    transform_in_place(plain, method, t=t)
    plain.load_back = way_back
    return plain


def transform_in_place(model: Any, method: Reformulation | str = "big-m", *, t: float | None = None) -> None:
    """`transform`, on the model itself. If it raises, the model is unchanged."""
    method = BY_NAME[method]() if isinstance(method, str) and method in BY_NAME else method
    if not (isinstance(method, Reformulation) or method in EXACT):
        raise ValueError(f"method must be a reformulation or one of {[*EXACT, *BY_NAME]}, not {method!r}.")
    if t is not None and (method in EXACT or not 0 <= t < inf):
        raise ValueError(f"t must be at least 0, and only a reformulation takes it; got {t!r} for {method!r}.")
    problem = read_problem(model)
    with np.errstate(all="ignore"):
        start = problem.variable_values()
        instance = scaled(Instance(Functions(problem)), start)
        if bad := instance.bad_data():
            raise ValueError(bad.message)
        added = pyo.Block(concrete=True)
        meanings = instance.unscaled(instance.point(start / instance.scales.x).x)[len(problem.variables) :]
        added.z = pyo.Var(range(len(meanings)), initialize=dict(enumerate(np.nan_to_num(meanings).tolist())))
        values = [*problem.variables, *added.z.values()], problem.parameters
        sides = list(zip(*expressions([problem.x, problem.p], values, problem.G, problem.H), strict=True))
        most = _big_m(instance, sides) if method == "big-m" else []
    model.add_component(unique_component_name(model, "mpcc"), added)
    blocks = _blocks(model, instance, added)
    objective = _restate(instance, values, added)
    if isinstance(method, Reformulation):
        _reformulate(method, t, instance, added, objective, blocks, sides)
    for k, block in enumerate(blocks):
        if method == "big-m":
            state_big_m(block, sides[k], most[k])
        elif method == "sos1":
            state_sos1(block, sides[k])


def _big_m(instance: Instance, sides: list[tuple[Any, ...]]) -> list[list[float]]:
    """For each pair, in the units of its sides. Those of a nonlinear side come from Pyomo's interval arithmetic."""
    part, functions = LinearPart.of(instance), instance.functions
    found, rows = derive(part, Budget()), np.array([functions.G, functions.H])
    most, sizes = found.sides[:, : len(sides)], instance.scales.c[rows]
    if found.infeasible:
        most = np.where(most <= LARGEST_M, most, 0.0)
    for side, pair in np.argwhere(np.isinf(most)).tolist():
        limit = compute_bounds_on_expr(sides[pair][side])[1]
        most[side, pair] = inf if limit is None else max(limit, 0.0) / sizes[side, pair]
    if (most > LARGEST_M).any():  # A binary that is whole within a tolerance would not hold such a side at zero.
        loose = BigM(found.columns, np.where(most > LARGEST_M, inf, most))
        raise UnsupportedError(missing_bound(instance, part, loose, "method='sos1'"))
    return (most * sizes).T.tolist()


def _blocks(model: Any, instance: Instance, added: Any) -> list[Any]:
    """The block for each pair: its own Complementarity, which becomes a Block, or one in `added.kink`."""
    problem = instance.problem
    for component in list(model.component_objects(Complementarity, descend_into=(pyo.Block, Complementarity))):
        component.parent_block().reclassify_component_type(component, pyo.Block)
    for pair in [*problem.rows, *problem.pairs]:
        if isinstance(pair, ComplementarityData) and is_marked(row := pair.component("c")):
            pair.del_component(row)
    blocks = {k: problem.pairs[k] for k, _, _ in problem.stated}
    for k in problem.boxes:
        blocks[k].upper = blocks[k + 1] = pyo.Block()
    added.kink = pyo.Block(range(len(problem.pairs) - len(blocks)))
    kinks = iter(added.kink.values())
    return [blocks[k] if k in blocks else next(kinks) for k in range(len(problem.pairs))]


def _restate(instance: Instance, values: Any, added: Any) -> Any:
    """Rewrite whatever contained an abs, and state pairs with an equality as rows. Returns the objective."""
    problem, (rows, columns) = instance.problem, instance.functions.entries
    kinked = set(rows[columns >= len(problem.variables)].tolist())
    chosen = [k for k, row in enumerate(problem.rows) if k in kinked or isinstance(row, ComplementarityData)]
    lifted = problem.objective in ComponentSet(problem.pairs) or ca.depends_on(
        problem.f, problem.x[len(problem.variables) :, :]
    )
    graphs = problem.sense * problem.f if lifted else ca.SX(0), take(problem.g, chosen)
    (cost,), bodies = expressions([problem.x, problem.p], values, *graphs)
    for k, body in zip(chosen, bodies, strict=True):
        row = problem.rows[k]
        if isinstance(row, ComplementarityData):
            row.holds = pyo.Constraint(expr=(body, 0.0))
        else:
            lower, _, upper = row.to_bounded_expression()
            row.set_value((body, upper) if row.equality else (lower, body, upper))
    if problem.objective is None:  # Files and solvers want one.
        added.objective = pyo.Objective(expr=0.0)
        return added.objective
    if lifted:
        problem.objective.expr = cost
    return problem.objective


def _reformulate(
    method: Reformulation,
    t: float | None,
    instance: Instance,
    added: Any,
    objective: Any,
    blocks: list[Any],
    sides: list[tuple[Any, ...]],
) -> None:
    """Add the method's terms. They use the scaled sides and objective, so that t means the same as in a solve."""
    added.schedule = method.schedule()
    added.t = pyo.Param(initialize=method.single if t is None else t, mutable=True)
    if not blocks:
        return
    symbols = ca.SX.sym("G", len(blocks)), ca.SX.sym("H", len(blocks)), ca.SX.sym("t")
    G, H = (ca.DM(1 / instance.scales.c[rows]) for rows in (instance.functions.G, instance.functions.H))
    terms = method.terms(G * symbols[0], H * symbols[1], symbols[2])
    (cost,), rows = expressions(symbols, [*zip(*sides, strict=True), [added.t]], *terms)
    if not isinstance(cost, float):
        objective.expr = objective.expr + int(objective.sense) * instance.scales.f / method.objective_weight * cost
    for k, block in enumerate(blocks):
        if method.keeps_signs:
            state_signs(block, sides[k])
        if own := rows[k :: len(blocks)]:
            bounded = {j: (row, 0.0) if method.lower == 0 else (method.lower, row, 0.0) for j, row in enumerate(own)}
            block.relaxed = pyo.Constraint(list(bounded), rule=bounded)
