"""A room with an on/off heater: a minimum run time in Pyomo, a weather forecast, and HiGHS at every step."""

import numpy as np
import pyomo.environ as pyo

import mpcc_hybrid as mh

room = mh.LinearModel(0.9, [[2.5, 0.1]], 1, dt=900, input_names=["heater", "outside"], output_names=["room"])
ocp = mh.OCP(room, 8, norm=1, on_off=["heater"], disturbances=["outside"], output_weight=0, y_bounds=(19, 24))
m = ocp.pyomo
ocp.add_cost(sum(m.u[t, 0] for t in range(8)))  # energy

# Once switched on, the heater stays on for the next step too.
m.started = pyo.Param(initialize=0, mutable=True)
m.stay_on = pyo.Constraint(range(1, 7), rule=lambda m, t: m.u[t + 1, 0] >= m.u[t, 0] - m.u[t - 1, 0])
m.stay_on_next = pyo.Constraint(expr=m.u[1, 0] >= m.u[0, 0] - m.u_prev[0])
m.stay_on_now = pyo.Constraint(expr=m.u[0, 0] >= m.started)

outside = 8 + 4 * np.sin(np.arange(32) / 5)
mpc, temperature, before = mh.MPC(ocp, x0=[21], u_prev=0), np.array([21.0]), 0.0
for k in range(24):
    step = mpc.step(temperature, disturbance=outside[k : k + 8])
    print(f"{k:2d}  {temperature[0]:.1f} degrees, heater {'on' if step.u[0] else 'off'}: {step.message}")
    m.started, before = float(step.u[0] > before), step.u[0]
    temperature = room.simulate([[step.u[0], outside[k]]], x0=temperature).final_state
