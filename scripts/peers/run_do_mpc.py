"""A closed loop under do-mpc. Arguments: a model saved as a CasADi function, the job and the answer (.npz).

do-mpc is given the true state, so its time holds no observer.
"""

import sys
import time

import casadi as ca
import do_mpc
import numpy as np

step, job = ca.Function.load(sys.argv[1]), dict(np.load(sys.argv[2]))
model = do_mpc.model.Model("discrete")
x, u = model.set_variable("_x", "x", (len(job["x0"]), 1)), model.set_variable("_u", "u", (len(job["u_prev"]), 1))
reference = model.set_variable("_tvp", "r", (job["reference"].shape[1], 1))
model.set_rhs("x", step(x, u)[0])
model.setup()

mpc = do_mpc.controller.MPC(model)
mpc.settings.n_horizon, mpc.settings.t_step, mpc.settings.store_full_solution = int(job["horizon"]), 1.0, False
mpc.settings.supress_ipopt_output()
tracking = ca.dot(job["output_weight"], (step(model.x["x"], 0)[1] - model.tvp["r"]) ** 2)
mpc.set_objective(mterm=tracking, lterm=tracking)
mpc.set_rterm(u=job["move_weight"])
mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = job["u_min"], job["u_max"]
held = mpc.get_tvp_template()
mpc.set_tvp_fun(lambda _: held)
mpc.setup()
mpc.x0, mpc.u0 = job["x0"], job["u_prev"]
mpc.set_initial_guess()

state, inputs, outputs, seconds = job["x0"], [], [], []
for target in job["reference"]:
    held["_tvp", :, "r"] = target
    start = time.perf_counter()
    move = mpc.make_step(state)
    seconds.append(time.perf_counter() - start)
    state, y = (value.full().ravel() for value in step(state, move))
    inputs.append(move.ravel())
    outputs.append(y)
np.savez(sys.argv[3], u=inputs, y=outputs, seconds=seconds, version=do_mpc.__version__)
