import casadi as ca
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpcc_models import two_variables
from pyomo.core.base.matrix_constraint import MatrixConstraint
from pyomo.core.expr import MaxExpression, MinExpression
from pyomo.dae import ContinuousSet, DerivativeVar
from pyomo.gdp import Disjunction
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh
from mpcc_hybrid.mpcc.problem.functions import Functions, jacobian_of
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import read_problem
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

OPERATIONS = [
    lambda a, b: a + b - 2,
    lambda a, b: a * b,
    lambda a, b: -3 * a / (2 + b**2),
    lambda a, b: pyo.sin(a) - pyo.atan(b) / 4,
    lambda a, b: (1.5 + pyo.tanh(a)) ** pyo.cos(b),
    lambda a, b: pyo.log10(1 + a**2) * pyo.exp(-(b**2)),
    lambda a, b: abs(a) - pyo.sqrt(1 + b**2),
    lambda a, b: MaxExpression((a, b, 0.1)) + MinExpression((a, -b)),
    lambda a, b: pyo.Expr_if(a <= 0.123, b, 2 * a),
]


def value_of(model):
    problem = read_problem(model)
    return Instance(Functions(problem)).point(problem.variable_values())


@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), max_size=7))
def test_the_graph_has_the_value_that_pyomo_gives(steps):
    m = two_variables(pair=False, start=(0.7, -0.4))
    m.p, m.held = pyo.Param(initialize=1.3, mutable=True), pyo.Var(initialize=-0.2)
    m.held.fix()
    m.named = pyo.Expression(expr=m.x * m.p)
    nodes = [m.x, m.y, m.p, m.held, m.named]
    for operation, i, j in steps:
        nodes.append(operation(nodes[i % len(nodes)], nodes[j % len(nodes)]))
    m.cost = pyo.Objective(expr=nodes[-1] + nodes[-2])
    point = value_of(m)
    assert point.f == pytest.approx(pyo.value(m.cost), rel=1e-9, abs=1e-12)
    assert point.feasible


def test_a_deep_expression_does_not_overflow_the_stack():
    m = two_variables(pair=False)
    expression, expected = m.x, 0.5
    for _ in range(3000):
        expression, expected = pyo.cos(expression), np.cos(expected)
    m.cost = pyo.Objective(expr=expression)
    assert value_of(m).f == pytest.approx(expected)


def test_what_is_shared_is_read_once():
    m = two_variables(pair=False, start=(1.0, 0))
    expression = m.x
    for _ in range(200):  # written out, this has 2^200 leaves
        expression = expression * expression
    m.cost = pyo.Objective(expr=0)
    m.cost.expr = expression
    assert value_of(m).f == 1


def test_pyomo_still_keeps_the_sides_of_a_pair_in_args():
    m = two_variables()
    assert [str(side) for side in m.pair._args] == ["0  <=  x", "0  <=  y"]


def test_long_and_short_rows_have_casadis_own_jacobian():
    x = ca.SX.sym("x", 40)
    rows = ca.vertcat(x[0] * x[3], ca.sumsqr(ca.sin(x)), 1, ca.dot(x[5:], x[:35]), x[7])
    ours, theirs = ca.Function("f", [x], [jacobian_of(rows, x), ca.jacobian(rows, x)])(np.linspace(0, 1, 40))
    np.testing.assert_allclose(ours.full(), theirs.full())


def test_blocks_can_be_skipped_and_variables_ordered():
    m = two_variables(lambda x, y: x + y, pair=False)
    m.unused, m.b = pyo.Var(initialize=2), pyo.Block()
    m.b.c = pyo.Constraint(expr=m.x <= 1)
    m.unused.fix()
    problem = read_problem(m, skip=[m.b], parameters=[m.x], variables=[m.unused])
    assert [v.name for v in problem.variables] == ["unused", "y"]
    assert problem.parameter_values().tolist() == [0.5, 2]
    assert not problem.rows
    assert [bound[0] for bound in Instance(Functions(problem)).columns] == [2, 2]


def watched():
    m = two_variables(lambda x, y: x + y)
    m.p, m.q = (pyo.Param(initialize=1.0, mutable=True) for _ in "pq")
    m.v, m.named = pyo.Var(range(2), bounds=(0, m.p), initialize=0), pyo.Expression(range(1), initialize=m.x)
    m.v[1].fix()
    m.b = pyo.Block(range(2))
    m.b[0].rows = pyo.ConstraintList()
    m.b[0].rows.add(m.named[0] + m.v[0] + m.v[1] <= m.p)
    m.b[0].rows.add(m.x <= 3).deactivate()
    m.b[1].deactivate()
    return m


CHANGES = {
    "row added": lambda m: m.b[0].rows.add(m.y <= 1),
    "row deleted": lambda m: m.b[0].rows.__delitem__(1),
    "row off": lambda m: m.b[0].rows[1].deactivate(),
    "row on": lambda m: m.b[0].rows[2].activate(),
    "row restated": lambda m: m.b[0].rows[1].set_value(m.named[0] + m.v[0] + m.v[1] <= m.q),
    "component added": lambda m: m.b[0].add_component("c", pyo.Constraint(expr=m.y <= 1)),
    "component deleted": lambda m: m.del_component(m.pair),
    "block off": lambda m: m.b[0].deactivate(),
    "block on": lambda m: m.b[1].activate(),
    "pair off": lambda m: m.pair.deactivate(),
    "pair restated": lambda m: m.pair.set_value(complements(m.x >= 1, m.y >= 0)),
    "cost restated": lambda m: m.cost.set_value(m.x),
    "sense": lambda m: m.cost.set_sense(pyo.maximize),
    "named": lambda m: m.named[0].set_value(m.y),
    "fixed": lambda m: m.v[0].fix(),
    "scalar fixed": lambda m: m.x.fix(),
    "unfixed": lambda m: m.v[1].unfix(),
    "bound": lambda m: m.v[0].setlb(-1),
    "bound of equal value": lambda m: m.v[0].setub(m.q),
    "bound made constant": lambda m: m.v[0].setub(1.0),
    "domain": lambda m: setattr(m.v[0], "domain", pyo.Binary),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_watch_notices_structure_and_not_values(change):
    m = watched()
    watch = read_problem(m).watch
    m.p, m.x.value, m.v[0].value, m.v[1].value = 1.0, 3, 0.5, 0.25
    assert not watch.changed()
    CHANGES[change](m)
    assert watch.changed()
    assert watch.changed()


def with_derivative(m):
    m.t = ContinuousSet(bounds=(0, 1))
    m.v = pyo.Var(m.t)
    return DerivativeVar(m.v)


def with_sos(m):
    m.v = pyo.Var(range(2))
    return pyo.SOSConstraint(var=m.v, sos=1)


def with_odd_domain(m):
    m.allowed = pyo.Set(initialize=[1, 2, 5])
    return pyo.Var(within=m.allowed)


def with_external(m):
    m.f = pyo.ExternalFunction(lambda a: a)
    return pyo.Constraint(expr=m.f(m.x) <= 1)


@pytest.mark.parametrize(
    "make",
    [
        with_derivative,
        with_sos,
        with_external,
        with_odd_domain,
        lambda m: Disjunction(expr=[[m.x <= 0], [m.x >= 1]]),
        lambda m: pyo.LogicalConstraint(expr=pyo.lor(m.x <= 0, m.x >= 1)),
        lambda m: pyo.Objective(expr=m.y),
        lambda m: pyo.Constraint(expr=pyo.floor(m.x) <= 1),
        lambda m: Complementarity(expr=complements(m.x >= 0, m.y)),
        lambda m: Complementarity(expr=complements(pyo.inequality(0, m.x, 1), m.y >= 0)),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(make):
    m = two_variables(lambda x, y: x)
    m.culprit = make(m)
    if make is with_odd_domain:
        m.cost.expr = m.culprit
    with pytest.raises(UnsupportedError, match="culprit"):
        read_problem(m)


def test_other_things_than_concrete_models_are_refused():
    with pytest.raises(ValueError, match="abstract"):
        read_problem(pyo.AbstractModel())
    with pytest.raises(TypeError, match="ConcreteModel"):
        read_problem("model.nl")


def test_a_parameter_without_a_value_is_named():
    m = two_variables()
    m.price = pyo.Param(mutable=True)
    m.cost = pyo.Objective(expr=m.price * m.x)
    with pytest.raises(ValueError, match="price"):
        read_problem(m).parameter_values()


def test_a_parameter_takes_its_default():
    m = two_variables()
    m.price = pyo.Param(default=3.0, mutable=True)
    m.cost = pyo.Objective(expr=m.price * m.x)
    assert value_of(m).f == 1.5


@pytest.mark.parametrize("transformation", ["mpec.standard_form", "mpec.nl"])
@pytest.mark.parametrize(
    ("pair", "best"),
    [
        (lambda x, y: complements(x >= 0, y >= 0), -30),
        (lambda x, y: complements(x + y <= 4, 2 * y >= 2), -24),
        (lambda x, y: complements(2 * x >= 2, y + x <= 4), -10),
        (lambda x, y: complements(pyo.inequality(-1, 2 * x, 3), y - 4), -29.5),
    ],
)
def test_a_pair_survives_pyomos_transformations(transformation, pair, best):
    m = two_variables(lambda x, y: -x - 3 * y, pair=False)
    m.pair = Complementarity(expr=pair(m.x, m.y))
    pyo.TransformationFactory(transformation).apply_to(m)
    assert mh.solve(m.clone(), "highs").objective == pytest.approx(best)


def test_a_pair_that_pyomo_has_relaxed_stays_relaxed():
    m = two_variables(lambda x, y: -x - y)
    pyo.TransformationFactory("mpec.simple_nonlinear").apply_to(m, mpec_bound=20.0)
    assert not read_problem(m).pairs


def test_beside_an_equality_the_other_side_is_free_as_in_pyomo():
    m = two_variables(lambda x, y: y, pair=False)
    m.pair = Complementarity(expr=complements(m.x == 1, m.y >= 0))
    assert mh.solve(m, "highs").objective == pytest.approx(-10)


def test_a_list_that_is_switched_off_keeps_its_later_rows_off():
    m = two_variables()
    m.rows = pyo.ConstraintList()
    m.rows.deactivate()
    m.rows.add(m.x >= 3)
    problem = read_problem(m)
    assert problem.rows == list(m.component_data_objects(pyo.Constraint, active=True)) == []
    m.rows.activate()
    assert problem.watch.changed()


def test_a_matrix_constraint_and_a_domain_are_followed():
    m = two_variables(lambda x, y: x + y, pair=False, start=(3, 3))
    m.allowed, least = pyo.Set(initialize=[1, 2, 3]), [4.0]
    m.x.domain = m.allowed
    m.rows = MatrixConstraint([2.0], [0], [0, 1], least, [None], [m.y])
    prepared = mh.prepare(m, "highs")
    assert prepared.solve().objective == pytest.approx(3)
    m.allowed.remove(1)
    assert prepared.solve().objective == pytest.approx(4)
    least[0] = 6.0
    assert prepared.solve().objective == pytest.approx(5)


def test_sos_sets_by_suffix_are_refused_even_if_added_later():
    m = two_variables(pair=False)
    m.sosno = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    prepared = mh.prepare(m)
    m.sosno[m.x] = m.sosno[m.y] = 1
    with pytest.raises(UnsupportedError, match="sosno"):
        prepared.solve()
