"""A battery on spot prices. At a negative price it would waste energy by charging and discharging at once."""

import numpy as np
from pyomo.mpec import Complementarity, complements

import mpcc_hybrid as mh

HOURS = 24
spot = np.array([9, 8, 7, 7, 8, 12, 21, 26, 18, 6, -2, -6, -9, -7, -3, 4, 15, 28, 34, 27, 19, 14, 11, 10]) / 100
price = np.tile(np.column_stack([spot, -spot]), (2, 1))  # per kWh that is bought, and that is sold

# kW in and out for an hour, each with an efficiency of 92 %.
battery = mh.LinearModel(1, [[0.92, -1 / 0.92]], 1, dt=3600, input_names=["charge", "discharge"], output_names=["kWh"])
ocp = mh.OCP(battery, HOURS, price=price[:HOURS], u_bounds=(0, 5), y_bounds=(1, 10), terminal_bounds=(5, 10), norm=1)
plan = ocp.solve([5])
print(f"Without the pair it earns {-plan.objective:.2f}, and does both in {(plan.u.min(axis=1) > 1e-6).sum()} hours.")

m = ocp.pyomo
m.one_way = Complementarity(range(HOURS), rule=lambda m, t: complements(m.u[t, 0] >= 0, m.u[t, 1] >= 0))
plan = ocp.solve([5], solver="highs")
print(f"With it, {-plan.objective:.2f} and {(plan.u.min(axis=1) > 1e-6).sum()} hours. {plan.message}")

run = mh.closed_loop(mh.MPC(ocp, "highs", u_prev=[0, 0]), x0=[5], price=price, steps=HOURS)
print(run.to_frame()[["charge", "discharge", "kWh"]].round(2).assign(spot=spot))
print(f"A day in closed loop earns {-run.cost:.2f}.")
