"""Pyomo expressions as a CasADi graph.

The walk only lists operations. They are then done in bulk, one CasADi call for all those of one kind and depth,
because a call costs far more than an operation.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain
from math import log
from typing import Any

import casadi as ca
import numpy as np
from pyomo.common.numeric_types import native_types, value
from pyomo.core.expr import numeric_expr, relational_expr
from scipy import sparse

from mpcc_hybrid.symbolic.tape import JUMPS, UNARY, take

Term = tuple[float, int]
"""A factor and the node that it multiplies. Node 0 is the number one."""

ZERO: Term = (0.0, 0)
_SHALLOW = 8  # Each level of nested sums costs `slopes` a product of matrices.


class UnsupportedError(ValueError):
    """A part of a model that cannot be read, or that the chosen solver cannot take."""


class Reader:
    """Reads expressions into one graph, in linear time and without recursion. What they share is read once.

    Attributes:
        variables: The free Vars met so far.
        parameters: The mutable Params and fixed Vars met so far. They stay symbolic.
        named: The named Expressions met so far.
        kinks: Pairs (G, H) with 0 <= G _|_ H >= 0. Each abs, max or min of variables adds one, with a variable.
        jumps: How many conditions on variables were met.
    """

    def __init__(self) -> None:
        self.variables: list[Any] = []
        self.parameters: list[Any] = []
        self.named: list[Any] = []
        self.kinks: list[tuple[Term, Term]] = []
        self.jumps = 0
        self._leaves: dict[str, list[int]] = {"variable": [], "parameter": [], "auxiliary": []}
        self._steps: dict[tuple[int, str], list[tuple[Any, ...]]] = defaultdict(list)
        self._depth = [0]
        self._varies = [False]
        self._known: dict[int, Term] = {}
        self._roots: list[Any] = []  # kept alive, since nodes are known by their id

    def variable(self, component: Any) -> Term:
        """Make a Var the next entry of x, even if it is fixed."""
        self.variables.append(component)
        self._known[id(component)] = term = self._leaf("variable")
        return term

    def parameter(self, component: Any) -> Term:
        """Give a Param or a Var the next entry of p. A Var that is in x stays there in expressions."""
        self.parameters.append(component)
        term = self._leaf("parameter")
        self._known.setdefault(id(component), term)
        return term

    def auxiliary(self, meaning: Term) -> Term:
        """A variable that the model does not have. The caller's constraints must tie it to `meaning`."""
        node = self._add("auxiliary", [self._node(meaning)])
        self._varies[node] = True
        self._leaves["auxiliary"].append(node)
        return 1.0, node

    def read(self, root: Any) -> Term:
        """Add an expression, a component or a number to the graph."""
        if root.__class__ in native_types:
            return float(root), 0
        known = self._known
        if term := known.get(id(root)):
            return term
        self._roots.append(root)
        stack = [root]
        while stack:
            node = stack[-1]
            if id(node) in known:
                stack.pop()
            elif node.__class__ is numeric_expr.LinearExpression:
                known[id(node)] = self.sum(list(map(self._linear_term, node.args)))
            elif not node.is_expression_type():
                self._read_leaf(node)
            elif unread := [a for a in node.args if a.__class__ not in native_types and id(a) not in known]:
                stack += reversed(unread)
            else:
                known[id(node)] = self._read_operation(node)
        return known[id(root)]

    def _linear_term(self, term: Any) -> Term:
        """A shortcut for a number times a variable, of which most models mainly consist."""
        if term.__class__ is numeric_expr.MonomialTermExpression:
            factor, variable = term.args
            if factor.__class__ in native_types and (leaf := self._known.get(id(variable))):
                return float(factor), leaf[1]
        return self.read(term)

    def varies(self, term: Term) -> bool:
        """Whether a term depends on a variable."""
        return self._varies[term[1]]

    def sum(self, terms: Sequence[Term]) -> Term:
        """The sum of the terms."""
        terms = [term for term in terms if term[0] != 0]
        if len(terms) < 2:
            return terms[0] if terms else ZERO
        factors, nodes = zip(*terms, strict=True)
        return (1.0, self._add("sum", nodes, factors)) if any(nodes) else (sum(factors), 0)

    def difference(self, a: Term, b: Term) -> Term:
        """a - b."""
        if b[0] == 0 and a[0] != 0:
            return a
        return self.sum([a, (-b[0], b[1])])

    def apply(self, operation: str, *operands: Term) -> Term:
        """The CasADi function of this name, on the operands."""
        return 1.0, self._add(operation, [self._node(term) for term in operands])

    def build(self, *columns: Sequence[Term]) -> tuple[ca.SX, ca.SX, ca.SX, list[ca.SX]]:
        """Returns x, p, x with each auxiliary variable replaced by its meaning, and the given columns.

        The auxiliary variables are the last entries of x.
        """
        free, auxiliary = self._leaves["variable"], self._leaves["auxiliary"]
        x, p = ca.SX.sym("x", len(free) + len(auxiliary)), ca.SX.sym("p", len(self.parameters))
        nodes = self._evaluate(x, p, lifted=True)
        completed = take(self._evaluate(x, p, lifted=False), free + auxiliary) if auxiliary else x
        results = [ca.DM([t[0] for t in terms]) * take(nodes, [t[1] for t in terms]) for terms in columns]
        return x, p, completed, [ca.densify(ca.vec(result)) for result in results]

    def slopes(self, terms: Sequence[Term]) -> tuple[np.ndarray, sparse.csr_array]:
        """Which terms are plain sums of variables times numbers, and the Jacobian of those, with no differentiation."""
        count, leaves = len(self._depth), self._leaves["variable"] + self._leaves["auxiliary"]
        varies = np.array(self._varies)
        plain = ~varies
        plain[leaves] = True
        known = sparse.csr_array((np.ones(len(leaves)), (leaves, range(len(leaves)))), shape=(count, len(leaves)))
        for depth in range(1, _SHALLOW):
            if steps := self._steps.get((depth, "sum")):
                targets, operands, factors = zip(*steps, strict=True)
                rows = np.repeat(targets, list(map(len, operands)))
                columns = np.fromiter(chain.from_iterable(operands), int)
                plain[list(targets)] = True
                plain[rows[~plain[columns]]] = False
                weights = np.fromiter(chain.from_iterable(factors), float)
                known += sparse.csr_array((weights, (rows, columns)), shape=(count, count)) @ known
        scale, nodes = np.array([t[0] for t in terms], float), np.array([t[1] for t in terms], int)
        chosen = plain[nodes]
        return chosen, sparse.csr_array(sparse.diags_array(scale[chosen]) @ known[nodes[chosen]]).sorted_indices()

    def _evaluate(self, x: ca.SX, p: ca.SX, *, lifted: bool) -> ca.SX:
        """The value of every node."""
        nodes = ca.SX.ones(len(self._depth))
        _put(nodes, self._leaves["variable"] + self._leaves["auxiliary"], x)
        _put(nodes, self._leaves["parameter"], p)
        for (_, operation), steps in sorted(self._steps.items()):
            targets, operands, factors = zip(*steps, strict=True)
            if operation == "sum":
                starts = [0, *accumulate(map(len, operands))]
                pattern = ca.Sparsity(starts[-1], len(steps), starts, list(range(starts[-1])))
                weights = ca.DM(pattern, list(chain.from_iterable(factors)))
                _put(nodes, targets, ca.mtimes(weights.T, take(nodes, list(chain.from_iterable(operands)))))
            elif operation != "auxiliary":
                columns = [take(nodes, column) for column in zip(*operands, strict=True)]
                _put(nodes, targets, getattr(ca, operation)(*columns))
            elif not lifted:
                _put(nodes, targets, take(nodes, [meaning for (meaning,) in operands]))
        return nodes

    def _leaf(self, kind: str) -> Term:
        self._leaves[kind].append(len(self._depth))
        self._depth.append(0)
        self._varies.append(kind == "variable")
        return 1.0, len(self._depth) - 1

    def _add(self, operation: str, operands: Sequence[int], factors: Sequence[float] = ()) -> int:
        node, depth = len(self._depth), 1 + max(map(self._depth.__getitem__, operands))
        self._depth.append(depth)
        self._varies.append(any(map(self._varies.__getitem__, operands)))
        self._steps[depth, operation].append((node, tuple(operands), factors))
        return node

    def _node(self, term: Term) -> int:
        """A node with the term's value, factor included."""
        return term[1] if term[0] == 1 else self._add("sum", term[1:], term[:1])

    def _read_leaf(self, leaf: Any) -> None:
        if not leaf.is_numeric_type():
            raise UnsupportedError(f"{leaf} is not a number")
        if leaf.is_variable_type() and not leaf.fixed:
            self.variable(leaf)
        elif leaf.is_variable_type() or (leaf.is_parameter_type() and not leaf.is_constant()):
            self.parameter(leaf)
        else:
            self._known[id(leaf)] = float(value(leaf)), 0

    def _read_operation(self, node: Any) -> Term:
        if node.is_named_expression_type():
            self.named.append(node)
            if node.expr is None:
                raise UnsupportedError(f"{node.name} has no expression")
            return self.read(node.expr)
        if isinstance(node, numeric_expr.ExternalFunctionExpression):
            raise UnsupportedError(f"it calls the external function {node.getname()}, which has no graph")
        terms = [(float(a), 0) if a.__class__ in native_types else self._known[id(a)] for a in node.args]
        if isinstance(node, numeric_expr.SumExpression):
            return self.sum(terms)
        if isinstance(node, numeric_expr.ProductExpression):
            (a, i), (b, j) = terms
            return a * b, self._add("times", (i, j)) if i and j else i or j
        if isinstance(node, numeric_expr.NegationExpression):
            return -terms[0][0], terms[0][1]
        if isinstance(node, numeric_expr.DivisionExpression):
            (a, i), (b, j) = terms
            return (a / b, i) if b and not j else self.apply("rdivide", *terms)
        if isinstance(node, numeric_expr.PowExpression):
            return self.apply("power", *terms)
        if isinstance(node, relational_expr.RelationalExpression):
            return self._read_condition(node, terms)
        return self._read_function(node, terms)

    def _read_condition(self, node: Any, terms: list[Term]) -> Term:
        if isinstance(node, relational_expr.InequalityExpression):
            return self.apply("lt" if node.strict else "le", *terms)
        if isinstance(node, relational_expr.RangedExpression):
            sides = [self.apply("lt" if strict else "le", *terms[k : k + 2]) for k, strict in enumerate(node.strict)]
            return self.apply("logic_and", *sides)
        return self.apply("eq" if isinstance(node, relational_expr.EqualityExpression) else "ne", *terms)

    def _read_function(self, node: Any, terms: list[Term]) -> Term:
        name = node.getname()
        if name in UNARY and (name not in JUMPS or not self.varies(terms[0])):
            return self.apply(name, *terms)
        if name == "log10":
            return 1 / log(10), self.apply("log", *terms)[1]
        if name == "abs":
            return self._extreme(1.0, [terms[0], (-terms[0][0], terms[0][1])])
        if name in ("max", "min"):
            return self._extreme(1.0 if name == "max" else -1.0, terms)
        if isinstance(node, numeric_expr.Expr_ifExpression):
            self.jumps += self.varies(terms[0])
            return self.apply("if_else", *terms)
        raise UnsupportedError(f"it applies {name} to a variable")

    def _extreme(self, sign: float, terms: list[Term]) -> Term:
        """The largest of the terms, or for sign -1 the smallest, as a chain of two-way kinks."""
        best, *others = [(sign * factor, node) for factor, node in terms]
        for other in others:
            larger = self.apply("fmax", best, other)
            if self.varies(larger):
                larger = self.auxiliary(larger)
                self.kinks.append((self.difference(larger, best), self.difference(larger, other)))
            best = larger
        return sign * best[0], best[1]


def _put(column: ca.SX, entries: Sequence[int], values: ca.SX) -> None:
    if entries:
        column.nz[list(entries)] = ca.densify(values)
