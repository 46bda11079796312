"""Square complementarity problems in real units, and a plain active-set Newton method as an oracle."""

import numpy as np
import pyomo.core as pyo
from pyomo.mpec import Complementarity, complements
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve


def obstacle(k):
    """M, q and the floor of a loaded membrane on a grid of k by k."""
    line, at = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(k, k)), np.arange(1, k + 1) / (k + 1)
    floor = 0.3 * np.outer(np.sin(3.2 * at), np.sin(3.3 * at)) - 0.25
    return sparse.csr_array(sparse.kronsum(line, line) * (k + 1) ** 2), np.full(k * k, 8.0), floor.ravel()


def string(n):
    """The same for a loaded string, on which the active set grows by one point a step."""
    M = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr") * (n + 1) ** 2
    return M, np.full(n, 8.0), 0.3 * np.sin(3.2 * np.arange(1, n + 1) / (n + 1)) - 0.25


def american_put(prices, dates, strike=50.0, volatility=0.3, rate=0.05):
    """M, q and the payoff of implicit Euler on the Black-Scholes equation, all dates at once."""
    i = np.arange(1.0, prices + 1)
    spread, drift = (volatility * i) ** 2 / (2 * dates), rate * i / (2 * dates)
    bands = [(drift - spread)[1:], 1 + 2 * spread + rate / dates, -(spread + drift)[:-1]]
    step, payoff = sparse.diags_array(bands, offsets=[-1, 0, 1]), strike * np.maximum(1 - 3 * i / (prices + 1), 0)
    M = sparse.csr_array(sparse.kronsum(step, -sparse.eye_array(dates, k=-1)))
    M.eliminate_zeros()
    q = np.zeros((dates, prices))
    q[0] -= payoff
    q[:, 0] -= strike * (spread - drift)[0]
    return M, q.ravel(), np.tile(payoff, dates)


def lcp_model(M, q, floor):
    """u >= floor _|_ M u + q >= 0."""
    m = pyo.ConcreteModel()
    m.u = pyo.Var(range(len(q)))

    def pair(m, i):
        row = slice(M.indptr[i], M.indptr[i + 1])
        force = sum(a * m.u[j] for a, j in zip(M.data[row].tolist(), M.indices[row].tolist(), strict=True))
        return complements(m.u[i] >= float(floor[i]), force + float(q[i]) >= 0)

    m.pair = Complementarity(range(len(q)), rule=pair)
    return m


def plain_newton(M, q, floor):
    """The primal-dual active-set method, which solves the problem of `lcp_model` for an M-matrix."""
    held = np.zeros(len(q), bool)
    while True:
        u, rows = floor.copy(), M[~held]
        u[~held] = spsolve(rows[:, ~held].tocsc(), -q[~held] - rows[:, held] @ floor[held])
        before, held = held, M @ u + q > (u - floor) * M.diagonal()
        if (before == held).all():
            return u


def traffic(k, destinations, seed=0):
    """Wardrop's equilibrium on a grid of k by k, in vehicles an hour and minutes, and its relative gap."""
    rng, nodes = np.random.default_rng(seed), range(k * k)
    roads = [(i, j) for i in nodes for j in nodes if abs(i // k - j // k) + abs(i % k - j % k) == 1]
    free, capacity = rng.uniform(2, 8, len(roads)), rng.uniform(4e3, 12e3, len(roads))
    ends = rng.choice(k * k, destinations, replace=False).tolist()
    trips = {(i, d): rng.uniform(800, 9600) / destinations * min(1, 5 / k) for d in ends for i in nodes if i != d}
    used = [(a, d) for a, (tail, _) in enumerate(roads) for d in ends if tail != d]
    m = pyo.ConcreteModel()
    m.x, m.flow = pyo.Var(used, bounds=(0, None)), pyo.Var(range(len(roads)), bounds=(0, None))
    m.time = pyo.Var(list(trips))
    net = dict.fromkeys(trips, 0)
    for a, d in used:
        net[roads[a][0], d] += m.x[a, d]
        if roads[a][1] != d:
            net[roads[a][1], d] -= m.x[a, d]

    def delay(a, flow):
        return free[a] * (1 + 0.15 * (flow / capacity[a]) ** 4)

    def route(m, a, d):
        tail, head = roads[a]
        return complements(
            m.x[a, d] >= 0, delay(a, m.flow[a]) + (m.time[head, d] if head != d else 0) >= m.time[tail, d]
        )

    m.total = pyo.Constraint(
        range(len(roads)), rule=lambda m, a: m.flow[a] == sum(m.x[a, d] for d in ends if roads[a][0] != d)
    )
    m.balance = pyo.Constraint(list(trips), rule=lambda m, i, d: net[i, d] == trips[i, d])
    m.route = Complementarity(used, rule=route)

    def gap():
        flows = np.array([flow.value for flow in m.flow.values()])
        times = delay(np.arange(len(roads)), flows)
        shortest = dijkstra(sparse.csr_array((times, np.array(roads, np.int32).T)))
        return abs(1 - sum(count * shortest[trip] for trip, count in trips.items()) / (times @ flows))

    return m, gap


def market(regions, seed=0):
    """A spatial price equilibrium in tonnes and euros, with capacities, and its largest relative error."""
    rng, every = np.random.default_rng(seed), range(regions)
    places = rng.uniform(0, 100, (2, regions, 2))
    freight = np.linalg.norm(places[0][:, None] - places[1], axis=2)
    cost, capacity, need = rng.uniform([[100], [2e4], [2e4]], [[300], [9e4], [6e4]], (3, regions))
    m = pyo.ConcreteModel()
    m.ship, m.make = pyo.Var(every, every), pyo.Var(every)
    m.offer, m.price = pyo.Var(every, initialize=200), pyo.Var(every, bounds=(1, None), initialize=200)
    m.trade = Complementarity(
        every, every, rule=lambda m, i, j: complements(m.ship[i, j] >= 0, m.offer[i] + freight[i, j] >= m.price[j])
    )
    m.plant = Complementarity(
        every,
        rule=lambda m, i: complements(
            pyo.inequality(0, m.make[i], capacity[i]), cost[i] + 1e-3 * m.make[i] - m.offer[i]
        ),
    )
    m.supply = pyo.Constraint(every, rule=lambda m, i: m.make[i] == sum(m.ship[i, j] for j in every))
    m.demand = pyo.Constraint(
        every, rule=lambda m, j: sum(m.ship[i, j] for i in every) == need[j] * (m.price[j] / 250) ** -0.7
    )

    def error():
        ship, make, offer, price = (np.array([v.value for v in x.values()]) for x in (m.ship, m.make, m.offer, m.price))
        ship, best = ship.reshape(regions, regions) / 1e4, np.clip(1e3 * (offer - cost), 0, capacity)
        errors = np.minimum(ship, (offer[:, None] + freight - price) / 100).ravel(), (make - best) / 1e4
        balances = ship.sum(axis=1) - make / 1e4, ship.sum(axis=0) - need * (price / 250) ** -0.7 / 1e4
        return abs(np.concatenate([*errors, *balances])).max()

    return m, error


def ncp_model(force, start):
    """x >= 0 _|_ force(x) >= 0."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(len(start)), initialize=dict(enumerate(start)))
    forces = force(*m.x.values())
    m.pair = Complementarity(range(len(start)), rule=lambda m, i: complements(m.x[i] >= 0, forces[i] >= 0))
    return m


def cournot(*q):
    """The five firms of Murphy, Sherali and Soyster (1982)."""
    price = (5000 / sum(q)) ** (1 / 1.1)
    firms = zip(q, (10, 8, 6, 4, 2), (1.2, 1.1, 1.0, 0.9, 0.8), strict=True)
    return [cost + (own / 5) ** (1 / beta) - price * (1 - own / (1.1 * sum(q))) for own, cost, beta in firms]


def kojima_shindo(a, b, c, d, third=(10, 9, 9)):
    return [
        3 * a**2 + 2 * a * b + 2 * b**2 + c + 3 * d - 6,
        2 * a**2 + a + b**2 + third[0] * c + 2 * d - 2,
        3 * a**2 + a * b + 2 * b**2 + 2 * c + third[1] * d - third[2],
        a**2 + 3 * b**2 + 2 * c + 3 * d - 3,
    ]


def josephy(*x):
    return kojima_shindo(*x, third=(3, 3, 1))


CLASSICS = {
    cournot: [[36.9325, 41.8181, 43.7066, 42.6592, 39.1790]],
    kojima_shindo: [[1, 0, 3, 0], [1.5**0.5, 0, 0, 0.5]],
    josephy: [[1.5**0.5, 0, 0, 0.5]],
}
"""Each with its published solutions."""
