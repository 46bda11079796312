"""A bilevel problem: a seller sets two prices, and a buyer then covers a demand at the least cost.

The buyer's problem becomes its KKT conditions. The script solves the model, follows it as the rival's price changes,
and compares the reformulations.
"""

import pyomo.environ as pyo

import mpcc_hybrid as mh

UNIT_COST, CAPACITY, DEMAND = {"base": 1.0, "peak": 3.0}, {"base": 4.0, "peak": 5.0}, 8.0

m = pyo.ConcreteModel()
m.rival = pyo.Param(initialize=2.5, mutable=True)
m.price = pyo.Var(list(UNIT_COST), bounds=(0, 20), initialize=2.0)

# The buyer pays price * amount + 0.1 * amount^2 to each source, and the rival's capacity is unlimited.
m.buyer = buyer = pyo.Block()
buyer.ours = pyo.Var(list(UNIT_COST), bounds=lambda _, k: (0, CAPACITY[k]), initialize=1.0)
buyer.theirs = pyo.Var(bounds=(0, None), initialize=1.0)
purchases = [(m.rival, buyer.theirs), *((m.price[k], buyer.ours[k]) for k in UNIT_COST)]
buyer.cost = pyo.Objective(expr=sum(price * amount + 0.1 * amount**2 for price, amount in purchases))
buyer.demand = pyo.Constraint(expr=sum(amount for _, amount in purchases) == DEMAND)
mh.add_kkt(buyer, [buyer.ours, buyer.theirs])

m.profit = pyo.Objective(expr=sum((m.price[k] - UNIT_COST[k]) * buyer.ours[k] for k in UNIT_COST), sense=pyo.maximize)

prepared = mh.prepare(m)
for rival in (2.5, 4.0, 8.0):
    m.rival = rival
    result = prepared.solve()
    sales = ", ".join(f"{buyer.ours[k].value:.2f} {k} at {m.price[k].value:.2f}" for k in UNIT_COST)
    print(f"rival at {rival}: {sales}; profit {result.objective:.2f} ({result.proof})")
    print(f"  d(profit) / d(rival's price) = {result.sensitivity(m.rival)[m.profit]:.2f}")

methods = ("path", "scholtes", "penalty", "fischer-burmeister", "product")
table = mh.compare({"pricing": m}, {method: mh.Ipopt(method=method) for method in methods})
print(table[["solver", "status", "objective", "complementarity", "iterations"]].to_string(index=False))
