"""A bilevel problem: a seller sets two prices, and a buyer then covers a demand at the least cost.

The buyer's KKT conditions are complementarity pairs. The script solves the model, follows it as the rival's price
changes, and compares the reformulations.
"""

import pyomo.environ as pyo
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh

UNIT_COST, CAPACITY, DEMAND = {"base": 1.0, "peak": 3.0}, {"base": 4.0, "peak": 5.0}, 8.0

m = pyo.ConcreteModel()
m.rival = pyo.Param(initialize=2.5, mutable=True)
m.price = pyo.Var(list(UNIT_COST), bounds=(0, 20), initialize=2.0)
m.sold = pyo.Var(list(UNIT_COST), initialize=1.0)
m.from_rival, m.marginal = pyo.Var(initialize=1.0), pyo.Var(initialize=1.0)

# The buyer pays price * amount + 0.1 * amount^2 to each source, and the rival's capacity is unlimited.
m.demand = pyo.Constraint(expr=sum(m.sold.values()) + m.from_rival == DEMAND)
m.buys = Complementarity(
    list(UNIT_COST),
    rule=lambda m, k: complements(pyo.inequality(0, m.sold[k], CAPACITY[k]), m.price[k] + 0.2 * m.sold[k] - m.marginal),
)
m.buys_elsewhere = Complementarity(expr=complements(m.from_rival >= 0, m.rival + 0.2 * m.from_rival >= m.marginal))
m.profit = pyo.Objective(expr=sum((m.price[k] - UNIT_COST[k]) * m.sold[k] for k in UNIT_COST), sense=pyo.maximize)

prepared = mh.prepare(m)
for rival in (2.5, 4.0, 8.0):
    m.rival = rival
    result = prepared.solve()
    sales = ", ".join(f"{m.sold[k].value:.2f} {k} at {m.price[k].value:.2f}" for k in UNIT_COST)
    print(f"rival at {rival}: {sales}; profit {result.objective:.2f} ({result.proof})")

methods = ("scholtes", "penalty", "fischer-burmeister", "product")
table = mh.compare({"pricing": m}, {method: mh.Ipopt(method=method) for method in methods})
print(table[["solver", "status", "objective", "complementarity", "iterations"]].to_string(index=False))
