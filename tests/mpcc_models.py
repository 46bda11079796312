"""Small MPCCs with known answers, and an oracle that tries every branch."""

from importlib.util import find_spec
from itertools import product
from shutil import which

import numpy as np
import pyomo.core as pyo
import pytest
from pyomo.mpec import Complementarity, complements
from scipy.optimize import linprog

import mpcc_hybrid as mh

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


def qpcc(seed, pairs=20, leaders=10):
    """A leader steers the solution of a monotone LCP towards a target, which moves with the Param p."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    m.p, m.x, m.y = (
        pyo.Param(initialize=0.0, mutable=True),
        pyo.Var(range(leaders), bounds=(-2, 2)),
        pyo.Var(range(pairs)),
    )
    x, y = (np.array(list(each.values())) for each in (m.x, m.y))
    root, N = rng.normal(size=(pairs, pairs)), rng.normal(size=(pairs, leaders))
    force = (root @ root.T / pairs + np.eye(pairs)) @ y + N @ x + rng.normal(size=pairs)
    m.pair = Complementarity(range(pairs), rule=lambda m, i: complements(y[i] >= 0, force[i] >= 0))
    targets = zip([*x, *y], *rng.normal(size=(2, leaders + pairs)).tolist(), strict=True)
    m.cost = pyo.Objective(expr=sum((each - start - m.p * rate) ** 2 for each, start, rate in targets))
    return m


def bidding(buses, hours, seed):
    """The owner of generator 0 bids into a DC market that clears at least cost, in MW and euros."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    lines = [(i, (i + 1) % buses) for i in range(buses)] + [
        rng.choice(buses, 2, False).tolist() for _ in range(buses // 3)
    ]
    count = max(buses // 2, 3)
    site, cost, size = rng.integers(buses, size=count), rng.uniform(20, 70, count), rng.uniform(150, 400, count)
    size[0], share = 0.3 * size.sum(), rng.uniform(0.3, 1, buses)
    load = np.outer(0.85 + 0.15 * np.cos(np.arange(hours) * np.pi / 12), 0.62 * size.sum() * share / share.sum())
    admittance, limit = rng.uniform([[500], [120]], [[1500], [300]], (2, len(lines)))
    T, G, N, L = range(hours), range(count), range(buses), range(len(lines))
    m.bid, m.market = pyo.Var(T, bounds=(0, 100), initialize=15), pyo.Block()
    b = m.market
    b.power, b.shed = (
        pyo.Var(T, G, bounds=lambda _, t, g: (0, size[g])),
        pyo.Var(T, N, bounds=lambda _, t, n: (0, load[t, n])),
    )
    b.flow, b.angle = pyo.Var(T, L, bounds=lambda _, t, k: (-limit[k], limit[k])), pyo.Var(T, N)
    b.angle[:, 0].fix(0)

    def balance(b, t, n):
        arriving = sum(
            b.flow[t, k] * (1 if end == n else -1) for k, (start, end) in enumerate(lines) if n in (start, end)
        )
        return sum(b.power[t, g] for g in G if site[g] == n) + b.shed[t, n] + arriving == load[t, n]

    b.balance = pyo.Constraint(T, N, rule=balance)
    b.law = pyo.Constraint(
        T, L, rule=lambda b, t, k: b.flow[t, k] == admittance[k] * (b.angle[t, lines[k][0]] - b.angle[t, lines[k][1]])
    )
    others = sum(cost[g] * b.power[t, g] for t in T for g in G[1:]) + 150 * sum(b.shed.values())
    b.cost = pyo.Objective(expr=others + sum(m.bid[t] * b.power[t, 0] for t in T))
    kkt = mh.add_kkt(b, [b.power, b.shed, b.flow, b.angle], bound=1e3)
    # By strong duality the bid times the power is linear. The price is that bid plus the rent of the capacity.
    rent = sum(size[0] * kkt.upper[b.power[t, 0].name] for t in T)
    m.profit = pyo.Objective(expr=kkt.dual_objective - others + rent - 15 * sum(b.power[:, 0]), sense=pyo.maximize)
    return m


def values_of(model):
    return [variable.value for variable in model.component_data_objects(pyo.Var)]
