"""Nonlinear constraints and costs on sqp, against IPOPT on the Pyomo model alone."""

import numpy as np
import pyomo.environ as pyo
import pytest

import mpcc_hybrid as mh

STEPS = range(10)
PLANT = mh.LinearModel([[0.9, 0.1], [0, 0.8]], [[0.1, 0], [0.05, 0.2]], np.eye(2))


def circle(ocp, m, u, y):
    m.circle = pyo.Constraint(STEPS, rule=lambda m, t: u(t, 0) ** 2 + u(t, 1) ** 2 <= 1.5)


def obstacle(ocp, m, u, y):
    m.apart = pyo.Constraint(STEPS, rule=lambda m, t: (y(t, 0) - 0.9) ** 2 + (y(t, 1) - 0.6) ** 2 >= 0.09)


def soft_obstacle(ocp, m, u, y):
    m.hit = pyo.Var(STEPS, bounds=(0, None))
    m.apart = pyo.Constraint(STEPS, rule=lambda m, t: (y(t, 0) - 0.9) ** 2 + (y(t, 1) - 0.6) ** 2 + m.hit[t] >= 0.09)
    ocp.add_cost(0.5 * sum(m.hit.values()))


def power_limit(ocp, m, u, y):
    m.power = pyo.Constraint(STEPS, rule=lambda m, t: u(t, 0) * y(t, 1) <= 0.3)


def power_price(ocp, m, u, y):
    ocp.add_cost(sum(0.3 * u(t, 0) * y(t, 1) for t in STEPS))


def named_power(ocp, m, u, y):
    m.power = pyo.Var(STEPS)
    m.is_power = pyo.Constraint(STEPS, rule=lambda m, t: m.power[t] == u(t, 0) * y(t, 1))
    ocp.add_cost(sum(m.power[t] ** 2 for t in STEPS))


def energy(ocp, m, u, y):
    m.energy = pyo.Constraint(expr=sum(u(t, 0) ** 2 * (1 + y(t, 0)) for t in STEPS) <= 4)


def pump(ocp, m, u, y):
    ocp.add_cost(sum(0.1 * (u(t, 1) + 2) ** 3 + pyo.exp(3 * (y(t, 0) - 1)) for t in STEPS))


def barrier(ocp, m, u, y):
    ocp.add_cost(-0.1 * sum(pyo.log(0.8 - y(t, 1)) for t in STEPS))


def concave(ocp, m, u, y):
    ocp.add_cost(-0.1 * (u(0, 0) + 3) ** 2)


def curved_end(ocp, m, u, y):
    m.end = pyo.Constraint(expr=y(9, 0) * y(9, 1) == 0.4)


def stated(add, u_unit, y_unit):
    model = mh.LinearModel(PLANT.parameters["A"], PLANT.parameters["B"] / u_unit, np.diag(y_unit))
    ocp = mh.OCP(model, 10, output_weight=y_unit**-2, move_weight=0.05 / u_unit**2, u_bounds=(-2 * u_unit, 2 * u_unit))
    m = ocp.pyomo
    add(ocp, m, lambda t, j: m.u[t, j] / float(u_unit[j]), lambda t, i: m.y[t + 1, i] / float(y_unit[i]))
    return ocp


@pytest.mark.parametrize(
    "add",
    [
        circle,
        obstacle,
        soft_obstacle,
        power_limit,
        power_price,
        named_power,
        energy,
        pump,
        barrier,
        concave,
        curved_end,
    ],
    ids=lambda add: add.__name__,
)
def test_the_optimum_in_any_units(add):
    objectives = []
    for u_unit, y_unit in np.array([[[1, 1], [1, 1]], [[1e4, 1e-3], [1e-5, 1e2]]]):
        ocp = stated(add, u_unit, y_unit)
        plan = ocp.solve([0, 0], reference=[1, 0.7] * y_unit, u_prev=[0, 0], guess=[0, 0])
        assert (plan.solver, plan.success, plan.proof) == ("sqp", True, mh.Proof.STATIONARY)
        assert plan.iterations <= 25
        assert plan.objective == pytest.approx(pyo.value(ocp.pyomo.cost))
        objectives.append(plan.objective)
        if len(objectives) == 1:
            objectives.append(mh.solve(ocp.pyomo).objective)
    assert objectives == pytest.approx([objectives[1]] * 3, rel=1e-5)


def test_a_constraint_that_cannot_hold_is_named():
    ocp = stated(lambda ocp, m, u, y: None, np.ones(2), np.ones(2))
    ocp.pyomo.far = pyo.Constraint(expr=ocp.pyomo.u[3, 0] ** 2 + ocp.pyomo.u[3, 1] ** 2 >= 9)
    plan = ocp.solve([0, 0], reference=[1, 0.7])
    assert (plan.solver, plan.status, plan.violated) == ("sqp", mh.Status.LOCALLY_INFEASIBLE, "the constraint far by 1")


def test_a_param_that_makes_the_cost_concave_withdraws_the_proof():
    ocp = mh.OCP(PLANT, 5, u_bounds=(-1, 1), move_weight=0.01)
    ocp.pyomo.price = pyo.Param(initialize=1.0, mutable=True)
    ocp.add_cost(ocp.pyomo.price * ocp.pyomo.u[0, 0] ** 2)
    fast = ocp.prepare()
    assert fast.solve([0, 0]).proof is mh.Proof.GLOBAL_OPTIMUM
    ocp.pyomo.price = -5
    plan = fast.solve([0, 0])
    assert (plan.proof, abs(plan.u[0, 0])) == (mh.Proof.STATIONARY, 1)


def test_a_condition_on_a_variable_is_refused():
    ocp = mh.OCP(PLANT, 3, u_bounds=(-1, 1))
    ocp.pyomo.jump = pyo.Constraint(expr=pyo.Expr_if(ocp.pyomo.u[0, 0] >= 0, 1, 0) + ocp.pyomo.u[1, 0] <= 1)
    with pytest.raises(ValueError, match="condition on a variable in jump"):
        ocp.prepare("sqp")
