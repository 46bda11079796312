"""Small MPCCs with known answers, and an oracle that tries every branch."""

from importlib.util import find_spec
from itertools import product
from shutil import which

import numpy as np
import pyomo.core as pyo
import pytest
from pyomo.mpec import Complementarity, complements
from scipy.optimize import linprog

needs_cyipopt = pytest.mark.skipif(find_spec("cyipopt") is None, reason="cyipopt is not installed")
needs_scip = pytest.mark.skipif(find_spec("pyscipopt") is None, reason="pyscipopt is not installed")
needs_ipopt_program = pytest.mark.skipif(which("ipopt") is None, reason="there is no ipopt executable")
ADAPTERS = [pytest.param("cyipopt", marks=needs_cyipopt), "casadi"]
GLOBAL = ["highs", pytest.param("scip", marks=needs_scip)]


def two_variables(cost=None, bounds=(-10, 10), *, pair=True, start=(0.5, 0.5)):
    """A model in x and y, by default with 0 <= x _|_ y >= 0."""
    m = pyo.ConcreteModel()
    m.x, m.y = (pyo.Var(bounds=bounds, initialize=value) for value in start)
    if cost:
        m.cost = pyo.Objective(expr=cost(m.x, m.y))
    if pair:
        m.pair = Complementarity(expr=complements(m.x >= 0, m.y >= 0))
    return m


def bard():
    """Bard's bilevel example, whose global minimum is 17 at (1, 0). It has a local one of 25."""
    m = pyo.ConcreteModel()
    m.x, m.y, m.l = pyo.Var(bounds=(0, None)), pyo.Var(bounds=(0, None)), pyo.Var(range(3))
    m.cost = pyo.Objective(expr=(m.x - 5) ** 2 + (2 * m.y + 1) ** 2)
    m.kkt = pyo.Constraint(expr=2 * (m.y - 1) - 1.5 * m.x + m.l[0] - 0.5 * m.l[1] + m.l[2] == 0)
    slacks = [3 * m.x - m.y - 3, -m.x + 0.5 * m.y + 4, -m.x - m.y + 7]
    m.pair = Complementarity(range(3), rule=lambda m, i: complements(slacks[i] >= 0, m.l[i] >= 0))
    return m


def random_linear(seed, pairs=4, size=5):
    """A random LPCC on a box, with its optimum from one LP for each branch. That is None if it is infeasible."""
    rng = np.random.default_rng(seed)
    cost, (G, H) = rng.normal(size=size), rng.integers(-3, 4, (2, pairs, size + 1)) + np.eye(size + 1)[-1] * 0.5
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(size), bounds=(-3, 3))
    z = np.array([*m.x.values(), 1.0], dtype=object)
    m.cost = pyo.Objective(expr=cost @ z[:-1])
    m.pair = Complementarity(range(pairs), rule=lambda m, i: complements(G[i] @ z >= 0, H[i] @ z >= 0))
    both, values = np.vstack([G, H]), []
    for branch in product([True, False], repeat=pairs):
        held = np.where(np.array(branch)[:, None], G, H)
        found = linprog(cost, -both[:, :-1], both[:, -1], held[:, :-1], -held[:, -1], bounds=(-3, 3))
        values += [found.fun] if found.success else []
    return m, min(values, default=None)


def max_chain(horizon):
    """x+ = max(0.5 x + u, -0.3 x) - 0.2 x from a Param, in which only u has bounds. The last x is to be large."""
    m = pyo.ConcreteModel()
    m.x0 = pyo.Param(initialize=1.0, mutable=True)
    m.u, m.z, m.x = pyo.Var(range(horizon), bounds=(-1, 1)), pyo.Var(range(horizon)), pyo.Var(range(horizon + 1))
    m.first = pyo.Constraint(expr=m.x[0] == m.x0)
    m.next = pyo.Constraint(range(horizon), rule=lambda m, t: m.x[t + 1] == m.z[t] - 0.2 * m.x[t])
    m.kink = Complementarity(
        range(horizon), rule=lambda m, t: complements(m.z[t] - 0.5 * m.x[t] - m.u[t] >= 0, m.z[t] + 0.3 * m.x[t] >= 0)
    )
    m.cost = pyo.Objective(expr=m.x[horizon], sense=pyo.maximize)
    return m


def hard_linear(size=40):
    """A market-split problem in pairs, which branch and bound cannot finish soon. All zeros is feasible."""
    weights = np.random.default_rng(0).integers(0, 100, (5, size))
    m = pyo.ConcreteModel()
    m.x, m.miss = pyo.Var(range(size), bounds=(0, 1), initialize=0), pyo.Var(range(5), bounds=(0, 1e4), initialize=1e4)
    m.pair = Complementarity(range(size), rule=lambda m, j: complements(m.x[j] >= 0, m.x[j] <= 1))
    errors = weights @ np.array(list(m.x.values()), dtype=object) - weights.sum(axis=1) // 2
    m.near = pyo.Constraint(range(5), [-1, 1], rule=lambda m, i, sign: sign * errors[i] <= m.miss[i])
    m.cost = pyo.Objective(expr=sum(m.miss.values()))
    return m


def values_of(model):
    return [variable.value for variable in model.component_data_objects(pyo.Var)]
