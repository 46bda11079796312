"""A Pyomo model read into one standard form, on which every solver works."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import copysign, inf
from operator import attrgetter
from typing import Any

import casadi as ca
import numpy as np
import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.core.base.global_set import GlobalSetBase
from pyomo.core.base.matrix_constraint import MatrixConstraint
from pyomo.core.expr import EqualityExpression, InequalityExpression, RangedExpression
from pyomo.mpec import Complementarity
from pyomo.mpec.complementarity import ComplementarityData
from scipy import sparse

from mpcc_hybrid.mpcc.problem.watch import Watch
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import ZERO, Reader, Term, UnsupportedError

INFINITE = 1e20
"""A bound of at least this size is no bound."""
_VALUE = attrgetter("_value")
_NO_LOWER: Term = (-inf, 0)
_NO_UPPER: Term = (inf, 0)


@dataclass(frozen=True, eq=False)
class Problem:
    """minimise f(x, p)  over  lbx(p) <= x <= ubx(p),  lbg(p) <= g(x, p) <= ubg(p),  0 <= G(x, p) _|_ H(x, p) >= 0.

    The symbols and expressions are dense CasADi columns. A missing bound is infinite.

    Attributes:
        variables: The Var of each of the first entries of x. The other entries are auxiliary: one for each box pair,
            and one for each abs, max or min of variables.
        completed: x, with each auxiliary entry written as the function of the Vars that it stands for.
        plain: For each entry of the stack [g, G, H], whether its slopes are known as numbers.
        slopes: The Jacobian of those entries.
        integer: For each entry of x, whether it must be whole.
        parameters: The mutable Param or fixed Var of each entry of p.
        objective: The Objective, if there is one. f is its expression times `sense`, which is -1 for a maximum.
        rows: The Constraint of each entry of g, or a Complementarity that holds an equality.
        pairs: The component that each pair came from.
        stated: For each Complementarity: its first pair, the sign that turns G and H into its sides, and whether
            it has them in the other order.
        boxes: Where each box pair starts. It is two pairs, whose H are complementary too.
        jumps: The components with an Expr_if on a variable, which may be discontinuous.
        watch: `watch.changed()` tells whether the model must be read again.
    """

    x: ca.SX
    p: ca.SX
    f: ca.SX
    g: ca.SX
    G: ca.SX
    H: ca.SX
    lbx: ca.SX
    ubx: ca.SX
    lbg: ca.SX
    ubg: ca.SX
    completed: ca.SX
    plain: np.ndarray
    slopes: sparse.csr_array
    integer: np.ndarray
    variables: list[Any]
    parameters: list[Any]
    objective: Any
    sense: float
    rows: list[Any]
    pairs: list[Any]
    stated: list[tuple[int, float, bool]]
    boxes: list[int]
    jumps: list[Any]
    watch: Watch

    def parameter_values(self) -> Array:
        """The present value of p."""
        try:
            return np.fromiter(map(float, map(_VALUE, self.parameters)), np.float64, len(self.parameters))
        except (TypeError, ValueError):  # A Param takes its default only when it is first asked for its value.
            return np.array(list(map(_value_of, self.parameters)))

    def variable_values(self) -> Array:
        """The present value of x. A Var without a value gives 0, and so does an auxiliary entry."""
        x = np.zeros(self.x.numel())
        x[: len(self.variables)] = [value or 0.0 for value in map(_VALUE, self.variables)]
        return x

    def variable_name(self, entry: int) -> str:
        """What to call an entry of x in a message."""
        return self.variables[entry].name if entry < len(self.variables) else "an auxiliary variable"

    def row_name(self, entry: int) -> str:
        """What to call an entry of the stack [g, G, H] in a message."""
        rows = len(self.rows)
        return (self.rows[entry] if entry < rows else self.pairs[(entry - rows) % len(self.pairs)]).name


def read_problem(
    model: Any, *, skip: Iterable[Any] = (), parameters: Iterable[Any] = (), variables: Iterable[Any] = ()
) -> Problem:
    """Read the active part of a model, which is left as it is.

    Args:
        model: A constructed Pyomo model or block.
        skip: Blocks or other components that are neither read nor watched, but for being switched on or off.
        parameters: Params, or Vars to treat as such. They are the first entries of p, in this order.
        variables: Vars to be the first entries of x, in this order, even if unused. A fixed one gets equal bounds.
            Any other Var is in x only if it is free and an active component uses it.
    """
    if not isinstance(model, BlockData):
        raise TypeError(f"Expected a Pyomo ConcreteModel or Block, not {type(model).__name__}.")
    if not model.parent_component().is_constructed():
        raise ValueError("The model is abstract. Solve the result of its create_instance().")
    with PauseGC():  # Nothing made here is garbage, and each collection would walk the whole model.
        watch, statement = Watch(), _Statement()
        found = _active_components(model, list(skip), watch)
        for parameter in parameters:
            statement.reader.parameter(parameter)
        for variable in variables:
            statement.reader.variable(variable)
        if len(found[pyo.Objective]) > 1:
            names = ", ".join(objective.name for objective in found[pyo.Objective][:5])
            raise UnsupportedError(f"The model has more than one active objective: {names}.")
        statement.add_each(found[pyo.Objective], statement.add_objective)
        statement.add_each(found[pyo.Constraint], statement.add_constraint)
        statement.add_each(found[Complementarity], statement.add_complementarity)
        return statement.finish(watch)


def _value_of(parameter: Any) -> float:
    try:
        return float(pyo.value(parameter, exception=False))
    except (TypeError, ValueError):
        raise ValueError(f"{parameter.name} is a mutable Param or a fixed Var, and has no numeric value.") from None


def _active_components(model: Any, skip: list[Any], watch: Watch) -> dict[Any, list[Any]]:
    """The active objectives, constraints and pairs. All that decides which they are is put under watch."""
    met: dict[Any, dict[int, Any]] = {kind: {} for kind in (pyo.Block, pyo.Objective, pyo.Constraint, Complementarity)}
    skipped = set(map(id, skip))
    blocks, containers, matrix_rows = [model], [], []
    for block in blocks:
        watch.contents(block._decl_order)
        for component in block.component_objects(descend_into=False):
            if id(component) in skipped:
                continue
            if component.ctype not in met:
                _check_passive(component, watch)
                continue
            if component.is_indexed():
                containers.append(component)
                if not component.active:  # That holds for entries added since, too.
                    continue
            if isinstance(component, MatrixConstraint):
                watch.result(partial(_matrix_data, component))
                matrix_rows += component.values()
                continue
            if not component.is_reference():
                watch.contents(component._data)
            seen = met[component.ctype]
            new = {id(data): data for data in component.values() if id(data) not in skipped and id(data) not in seen}
            seen.update(new)
            if component.ctype in (pyo.Block, Complementarity):
                plain = component.ctype is pyo.Block
                blocks += [data for data in new.values() if (plain or data._decl_order) and data.active]
    every = {kind: list(seen.values()) for kind, seen in met.items()}
    watch.attributes(every[pyo.Block] + containers + matrix_rows + skip, "_active")
    watch.attributes(every[pyo.Objective], "_active", "expr", "sense")
    watch.attributes(every[pyo.Constraint], "_active", "_expr")
    # Pyomo's mpec.standard_form and mpec.nl turn a pair into a block, and only mark its row `c` as complementary.
    # That row is not always right, so the pair is read as it was stated.
    for block in blocks:
        if isinstance(block, ComplementarityData) and is_marked(row := block.component("c")):
            met[pyo.Constraint].pop(id(row), None)
            if row.active:
                met[Complementarity][id(block)] = block
    every[Complementarity] = [pair for pair in met[Complementarity].values() if hasattr(pair, "_args")]
    every[pyo.Constraint] = [*met[pyo.Constraint].values(), *matrix_rows]
    watch.attributes(every[Complementarity], "_active", "_args")
    return {kind: [data for data in found if data.active] for kind, found in every.items()}


def is_marked(row: Any) -> bool:
    return hasattr(row, "_complementarity") or hasattr(row, "_complementarity_type")


def _matrix_data(matrix: Any) -> list[list[Any]]:
    arrays = matrix._A_data, matrix._A_indices, matrix._A_indptr, matrix._lower, matrix._upper
    return [*map(list, arrays), list(map(id, matrix._x))]


def _check_passive(component: Any, watch: Watch) -> None:
    """Refuse a component that says something about the problem, other than through an expression."""
    kind = component.ctype.__name__
    if kind in ("DerivativeVar", "Integral"):
        raise UnsupportedError(f"{component.name} is a {kind}. Discretise the model first.")
    if component.ctype is pyo.Suffix:
        if component.local_name == "sosno":
            if _states_sets(component):
                raise UnsupportedError(f"{component.name} states SOS constraints, which are not supported. Use pairs.")
            watch.result(partial(_states_sets, component))
    elif isinstance(component, ActiveComponent):
        entries = list(component.values())
        if any(entry.active for entry in entries):
            raise UnsupportedError(f"{component.name} is a {kind}, which is not supported. Transform or deactivate it.")
        watch.attributes(entries, "_active")
        watch.contents(component._data)


def _states_sets(suffix: Any) -> bool:
    return suffix.active and suffix.export_enabled() and any(suffix.values())


class _Statement:
    """The parts of a Problem, while they are being read."""

    def __init__(self) -> None:
        self.reader = Reader()
        self.objective: Any = None
        self.f = ZERO
        self.stated: list[tuple[int, float, bool]] = []
        self.boxes: list[int] = []
        self.jumps: list[Any] = []
        self.rows: list[tuple[Any, Term, Term, Term]] = []
        self.pairs: list[tuple[Any, Term, Term]] = []

    def add_each(self, components: list[Any], add: Callable[[Any], None]) -> None:
        kinks = self.reader.kinks
        for component in components:
            jumps = self.reader.jumps
            try:
                add(component)
            except UnsupportedError as error:
                raise UnsupportedError(f"Cannot read {component.name}: {error}.") from None
            if self.reader.jumps > jumps:
                self.jumps.append(component)
            while kinks:
                self.pairs.append((component, *kinks.pop()))

    def add_objective(self, objective: Any) -> None:
        factor, node = self.reader.read(objective)
        self.objective, self.f = objective, (int(objective.sense) * factor, node)

    def add_constraint(self, constraint: Any) -> None:
        if is_marked(constraint):
            raise UnsupportedError("it is marked as one side of a pair. State the pair as a Complementarity")
        if hasattr(constraint, "_expr"):
            lower, body, upper = constraint.to_bounded_expression()
        else:  # a row of a MatrixConstraint
            lower, body, upper = constraint.lower, constraint.body, constraint.upper
        self.rows.append((constraint, self._bound(lower, _NO_LOWER), self.reader.read(body), self._bound(upper)))

    def add_complementarity(self, pair: Any) -> None:
        a, b = sorted(pair._args, key=lambda side: isinstance(side, RangedExpression))
        if equalities := [side for side in pair._args if isinstance(side, EqualityExpression)]:
            # As in Pyomo: the first equality holds, and the other side is free, whatever it says.
            self.rows.append((pair, ZERO, self.reader.difference(*map(self.reader.read, equalities[0].args)), ZERO))
        elif any(isinstance(side, bool | np.bool_) for side in (a, b)):
            raise UnsupportedError("one side is a plain True or False")
        elif isinstance(b, RangedExpression) and not _is_relation(a):
            self._add_box(pair, b, self.reader.read(a))
        else:
            first, second = self._slacks(a), self._slacks(b)
            if len(first) != 1 or len(second) != 1:
                raise UnsupportedError(
                    "a pair takes two inequalities, a two-sided inequality and an expression, or an equality"
                )
            self.stated.append((len(self.pairs), 1.0, a is not pair._args[0]))
            self.pairs.append((pair, first[0], second[0]))

    def _add_box(self, pair: Any, box: Any, force: Term) -> None:
        """lower <= body <= upper _|_ F, as  body - lower _|_ F + w  and  upper - body _|_ w,  with w = max(-F, 0)."""
        reader = self.reader
        lower, upper = self._bound(box.args[0], _NO_LOWER), self._bound(box.args[2])
        body = reader.read(box.args[1])
        negated = (-force[0], force[1])
        above, below = reader.difference(body, lower), reader.difference(upper, body)
        if lower == _NO_LOWER and upper == _NO_UPPER:
            self.rows.append((pair, ZERO, force, ZERO))
            return
        self.stated.append((len(self.pairs), -1.0 if lower == _NO_LOWER else 1.0, box is not pair._args[0]))
        if upper == _NO_UPPER:
            self.pairs.append((pair, above, force))
        elif lower == _NO_LOWER:
            self.pairs.append((pair, below, negated))
        else:
            w = reader.auxiliary(reader.apply("fmax", negated, ZERO))
            self.boxes.append(len(self.pairs))
            self.pairs.append((pair, self._unless_infinite(lower, above), reader.sum([force, w])))
            self.pairs.append((pair, self._unless_infinite(upper, below), w))

    def _unless_infinite(self, bound: Term, slack: Term) -> Term:
        """The slack, or the constant 1 while a mutable bound is infinite, so that this side is never tight."""
        if bound[1] == 0 or self.reader.varies(bound):
            return slack
        infinite = self.reader.apply("ge", self.reader.apply("fabs", bound), (INFINITE, 0))
        return self.reader.apply("if_else", infinite, (1.0, 0), slack)

    def _slacks(self, side: Any) -> list[Term]:
        """The slack of each finite inequality in one side of a pair. A side with none gets the constant 1."""
        if not _is_relation(side):
            return []
        terms = [None if argument is None else self._bound(argument) for argument in side.args]
        slacks = []
        for smaller, larger in pairwise(terms):
            if smaller and larger and smaller != _NO_LOWER and larger != _NO_UPPER:
                slack = self.reader.difference(larger, smaller)
                slacks.append(self._unless_infinite(smaller, self._unless_infinite(larger, slack)))
        return slacks or [(1.0, 0)]

    def _bound(self, bound: Any, missing: Term = _NO_UPPER) -> Term:
        factor, node = missing if bound is None else self.reader.read(bound)
        return (copysign(inf, factor), 0) if not node and abs(factor) >= INFINITE else (factor, node)

    def _variable_bounds(self, variable: Any, domain: tuple[Any, ...]) -> tuple[Term, Term]:
        if variable.fixed:
            value = self.reader.parameter(variable)
            return value, value
        lower, upper = self._bound(variable._lb, _NO_LOWER), self._bound(variable._ub)
        if domain[0] is not None:
            lower = self.reader.apply("fmax", lower, (domain[0], 0)) if lower[1] else (max(lower[0], domain[0]), 0)
        if domain[1] is not None:
            upper = self.reader.apply("fmin", upper, (domain[1], 0)) if upper[1] else (min(upper[0], domain[1]), 0)
        return lower, upper

    def finish(self, watch: Watch) -> Problem:
        reader = self.reader
        domains = _domains(reader.variables, watch)
        bounds = list(map(self._variable_bounds, reader.variables, domains))
        rows, lower, bodies, upper = _columns(self.rows, 4)
        pairs, first, second = _columns(self.pairs, 3)
        x, p, completed, columns = reader.build([self.f], bodies, first, second, *_columns(bounds, 2), lower, upper)
        f, g, G, H, lbx, ubx, lbg, ubg = columns
        auxiliary = x.numel() - len(domains)
        lbx, ubx = ca.vertcat(lbx, -inf * ca.DM.ones(auxiliary)), ca.vertcat(ubx, inf * ca.DM.ones(auxiliary))
        integer = np.array([domain[2] == 1 for domain in domains] + [False] * auxiliary, dtype=bool)
        fixed = [parameter for parameter in reader.parameters if parameter.is_variable_type()]
        watch.attributes(reader.variables + fixed, "_fixed", "_lb", "_ub", "_domain")
        watch.attributes([named for named in reader.named if named is not self.objective], "expr")
        sense = 1.0 if self.objective is None else float(self.objective.sense)
        symbols = x, p, f, g, G, H, lbx, ubx, lbg, ubg, completed
        components = reader.variables, reader.parameters, self.objective, sense, rows, pairs
        plain, slopes = reader.slopes(bodies + first + second)
        return Problem(*symbols, plain, slopes, integer, *components, self.stated, self.boxes, self.jumps, watch)


def _domains(variables: list[Any], watch: Watch) -> list[tuple[Any, ...]]:
    """For each Var, its domain's (lower, upper, step). The step is 0 for reals and 1 for integers."""
    intervals = {}
    for variable in variables:
        if id(variable.domain) not in intervals:
            lower, _, step = intervals[id(variable.domain)] = variable.domain.get_interval() or (None, None, None)
            if step not in (0, 1) or (step == 1 and lower is not None and lower % 1):
                raise UnsupportedError(f"The domain of {variable.name} is not an interval of reals or of integers.")
            if not isinstance(variable.domain, GlobalSetBase):
                watch.result(variable.domain.get_interval)
    return [intervals[id(variable.domain)] for variable in variables]


def _is_relation(side: Any) -> bool:
    return isinstance(side, EqualityExpression | InequalityExpression | RangedExpression)


def _columns(records: list[Any], width: int) -> list[list[Any]]:
    return [[record[k] for record in records] for k in range(width)]
