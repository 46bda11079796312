"""The solver sqp beside acados, each in its own closed loop on the same references and noise.

acados must be built, with `acados_template` on the path. It is tried with every entry of `settings`, and its best
median and its best 95th percentile count, among the `contenders` of a short trial. Its time is that
of its own timer. Ours is that of `prepare().solve`, Python included. Each is capped by the CPU time of the call, so
that other processes do not count. SEED draws other models, and MPCC_HYBRID_PEERS is where the generated solvers stay.
"""

import os
import shutil
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import casadi as ca
import numpy as np
import pyomo.environ as pyo

import mpcc_hybrid as mh
from scripts.common import ROOT, clocked, run_sections, show

SEED, STEPS = int(os.environ.get("SEED", "1")), int(os.environ.get("STEPS", "300"))
HOLD, NOISE = 15, 0.005  # samples between new references; of each state
RADIUS, SIDE, LAP, TRESPASS = 2.0, 0.4, 36.0, 1e3  # an obstacle, how far off the lane, how often, the price of a hit


@dataclass
class Case:
    name: str
    model: object
    horizon: int
    weight: float = 0.01
    limit: float | None = None
    start: tuple | None = None
    obstacle: bool = False

    def reference(self, rng):
        drawn = 0.5 * rng.normal(size=len(self.model.outputs))
        if self.obstacle:
            return np.array([0.3 * drawn[0], 6 + drawn[1]])
        return drawn * (np.arange(len(drawn)) == 0) if self.start else drawn


def linear(n, m, horizon, limit=None):
    rng = np.random.default_rng([SEED, n])
    A, B, C = rng.normal(size=(n, n)), rng.normal(size=(n, m)) / n**0.5, rng.normal(size=(m, n)) / n**0.5
    model = mh.LinearModel(A * 0.95 / max(abs(np.linalg.eigvals(A))), B, C)
    return Case(f"linear {n}x{m}" + (", output bounds" if limit else ""), model, horizon, limit=limit)


def network(n, m, hidden, horizon):
    rng = np.random.default_rng([SEED, n])
    A, B, W, V = (rng.normal(size=shape) for shape in ((n, n), (n, m), (hidden, n + m), (n, hidden)))
    A *= 0.8 / np.linalg.norm(A, 2)

    def step(x, u, p):
        return A @ x + 0.4 * B @ u + 0.3 / hidden**0.5 * V @ np.tanh(0.5 * (W[:, :n] @ x + W[:, n:] @ u)), x[:m]

    return Case(f"network {n}x{m}, {hidden} neurons", mh.GreyBox(step, n, m, {}).model(1.0), horizon)


def cart_pole():
    mass, length = np.array([0.1, 0.8]) * np.random.default_rng(SEED).uniform(0.7, 1.4, 2)

    def rates(x, u, p):
        s, c = np.sin(x[1]), np.cos(x[1])
        inertia, push = 1 + mass * s * s, 40 * u[0] - mass * length * s * x[3] ** 2
        turn = (push * c + (1 + mass) * 9.81 * s) / (length * inertia)
        return [x[2], x[3], (push + mass * 9.81 * c * s) / inertia, turn], [x[0], x[1], 0.1 * x[2], 0.1 * x[3]]

    model = mh.GreyBox(rates, 4, 1, {}, continuous=True, substeps=1).model(0.05)
    return Case("cart-pole", model, 40, weight=0.1, start=(0, 0.3, 0, 0))


def vehicle():
    wheelbase = np.random.default_rng(SEED).uniform(2, 3)

    def rates(x, u, p):
        return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[3] * np.tan(0.5 * u[1]) / wheelbase, 3 * u[0]], x[1::2]

    model = mh.GreyBox(rates, 4, 2, {}, continuous=True, substeps=1).model(0.1)
    return Case("vehicle, obstacle", model, 25, weight=1.0, start=(-24, 0, 0, 6), obstacle=True)


def problem(case):
    bounds = {"y_bounds": (-case.limit, case.limit), "soft": False} if case.limit else {}
    weights = {"output_weight": 1.0, "input_weight": case.weight, "move_weight": 0.0, "terminal_weight": 0.0}
    ocp = mh.OCP(case.model, case.horizon, u_bounds=(-1, 1), **weights, **bounds)
    if case.obstacle:
        m, times = ocp.pyomo, range(1, case.horizon + 1)
        m.hit = pyo.Var(times, bounds=(0, None))
        m.apart = pyo.Constraint(
            times, rule=lambda m, t: m.x[t, 0] ** 2 + (m.x[t, 1] - SIDE) ** 2 + m.hit[t] >= RADIUS**2
        )
        ocp.add_cost(TRESPASS * sum(m.hit.values()))
    return ocp


def ours(case):
    solver, guess = problem(case).prepare("sqp"), np.zeros((case.horizon, len(case.model.inputs)))

    def control(x, reference):
        plan, wall, cpu = clocked(solver.solve, x, reference=reference, guess=guess, refresh=False)
        guess[:-1], guess[-1] = plan.u[1:], plan.u[-1]
        return plan.u[0], min(wall, cpu), plan.success

    return control


def settings(case):
    partial = {"qp_solver": "PARTIAL_CONDENSING_HPIPM"}
    kinds = {
        "no condensing": partial,
        "blocks of 2": partial | {"qp_solver_cond_N": case.horizon // 2},
        "blocks of 5": partial | {"qp_solver_cond_N": case.horizon // 5},
        "full condensing": {"qp_solver": "FULL_CONDENSING_HPIPM"},
    }
    for kind in ("blocks of 5", "full condensing"):
        kinds[f"{kind}, warm"] = kinds[kind] | {"qp_solver_warm_start": 2, "nlp_solver_warm_start_first_qp": True}
    if not case.model.family.linear:
        for method in ("MERIT_BACKTRACKING", "FUNNEL_L1PEN_LINESEARCH"):
            for kind in ("blocks of 5", "full condensing"):
                kinds[f"{kind}, {method.split('_')[0].lower()}"] = kinds[kind] | {"globalization": method}
    return kinds


def statement(case, folder, options):
    from acados_template import AcadosOcp

    step, ocp = mh.to_casadi(case.model), AcadosOcp()
    (n, m), p = (step.size1_in(k) for k in (0, 1)), step.size1_out(1)
    x, u = ca.SX.sym("x", n), ca.SX.sym("u", m)
    ocp.model.name, ocp.model.x, ocp.model.u, ocp.model.disc_dyn_expr = "plant", x, u, ca.cse(step(x, u)[0])
    cost, limits, C = ocp.cost, ocp.constraints, np.array(ca.evalf(ca.jacobian(step(x, u)[1], x)))
    if case.model.family.linear and n > 30:  # As loops: gcc takes minutes on the unrolled products, for no gain.
        (A, B, *_), x, u = case.model.slopes(np.zeros(n), np.zeros(m)), ca.MX.sym("x", n), ca.MX.sym("u", m)
        ocp.model.x, ocp.model.u, ocp.model.disc_dyn_expr = x, u, ca.DM(A) @ x + ca.DM(B) @ u
    cost.cost_type = cost.cost_type_e = "LINEAR_LS"
    cost.Vx, cost.Vu, cost.Vx_e = np.vstack([C, np.zeros((m, n))]), np.eye(p + m, m, -p), C
    cost.W, cost.W_e = np.diag([1.0] * p + [case.weight] * m), np.eye(p)
    cost.yref, cost.yref_e = np.zeros(p + m), np.zeros(p)
    limits.x0, limits.idxbu, limits.lbu, limits.ubu = np.zeros(n), np.arange(m), -np.ones(m), np.ones(m)
    if case.limit:
        limits.C, limits.D, limits.C_e = C, np.zeros((p, m)), C
        limits.lg = limits.lg_e = np.full(p, -case.limit)
        limits.ug = limits.ug_e = np.full(p, case.limit)
    for end in ("", "_e") if case.obstacle else ():
        setattr(ocp.model, f"con_h_expr{end}", x[0] ** 2 + (x[1] - SIDE) ** 2)
        for name, value in {"lh": RADIUS**2, "uh": 1e10, "idxsh": 0}.items():
            setattr(limits, name + end, np.array([value]))
        for name, value in {"zl": TRESPASS / 2, "zu": 0.0, "Zl": 0.0, "Zu": 0.0}.items():  # It halves the other costs.
            setattr(cost, name + end, np.array([value]))
    common = {"N_horizon": case.horizon, "tf": float(case.horizon), "integrator_type": "DISCRETE", "tol": 1e-5}
    for name, value in (common | {"nlp_solver_type": "SQP", "hpipm_mode": "SPEED"} | options).items():
        setattr(ocp.solver_options, name, value)
    generated = ocp.code_gen_options
    generated.code_export_directory, generated.json_file = str(folder), str(folder / "ocp.json")
    generated.ext_fun_compile_flags = "-O2 -march=native" if step.n_instructions() < 3000 else "-O1 -march=native"
    return ocp


def theirs(case, name, options):
    from acados_template import AcadosOcpSolver

    home = Path(os.environ.get("MPCC_HYBRID_PEERS", ROOT / ".venv-peers")) / "acados-solvers"
    folder = home / "".join(filter(str.isalnum, f"{case.name} {name} {SEED}"))
    new = not any(folder.glob("libacados_ocp_solver*"))
    if shutil.which("ccache"):  # The model's code is the same for every setting.
        os.environ["CC"] = "ccache cc"
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        solver = AcadosOcpSolver(statement(case, folder, options), generate=new, build=new, verbose=False)
    horizon, p, first = case.horizon, len(case.model.outputs), [True]
    for field, sign in (("lg", -1), ("ug", 1)) if case.limit else ():  # No input can move y[0].
        solver.constraints_set(0, field, np.full(p, sign * 1e10))

    def control(x, reference):
        states, inputs = solver.get_flat("x").reshape(horizon + 1, -1), solver.get_flat("u").reshape(horizon, -1)
        states = np.vstack([states[1:], states[-1]])
        if first.pop() if first else solver.status:
            solver.reset()
            states[:], inputs = x, 0 * inputs
        states[:, 0] += (x[0] - states[0, 0]) * case.obstacle
        solver.set_flat("x", states.ravel()), solver.set_flat("u", np.append(inputs[1:], inputs[-1]))
        for t in range(horizon + 1):
            solver.set(t, "yref", np.append(reference, np.zeros(inputs.shape[1] * (t < horizon))))
        u, _, cpu = clocked(solver.solve_for_x0, x, fail_on_nonzero_status=False, print_stats_on_failure=False)
        return np.clip(np.nan_to_num(u), -1, 1), min(solver.get_stats("time_tot"), cpu), not solver.status

    return control


def closed_loop(case, control, steps=STEPS):
    """(median seconds, 95th percentile, share of steps that converged, cost).

    A quick loop is run three times, and each step counts with its least time: other processes spoil the caches.
    """
    runs = [_run(case, control, steps)]
    runs += [_run(case, control, steps) for _ in range(2 * (np.median(runs[0][0]) < 1e-3))]
    return *np.percentile(np.min([run[0] for run in runs], axis=0), [50, 95]), *runs[0][1:]


def _run(case, control, steps):
    rng, step, cost, rows = np.random.default_rng(SEED), mh.to_casadi(case.model), 0.0, []
    x = np.array(case.start or np.zeros(step.size1_in(0)), dtype=float)
    for k in range(steps + 1):
        if k % HOLD == 0:
            reference = case.reference(rng)
        u, *row = control(x, reference)
        rows.append(row)
        x = step(x, u)[0].full().ravel() + NOISE * rng.normal(size=len(x))
        cost += ((step(x, u)[1].full().ravel() - reference) ** 2).sum() + case.weight * (u**2).sum()
        if case.obstacle and x[0] > 12:
            x[0] -= LAP
    seconds, converged = np.array(rows[1:]).T
    return seconds, converged.mean(), cost


def contenders(case, kinds, steps):
    """The runs of the settings that converge about as often as any, and are then near the best in median or tail."""
    runs = {name: closed_loop(case, theirs(case, name, options), steps) for name, options in kinds.items()}
    sound = {name: run for name, run in runs.items() if run[2] >= max(run[2] for run in runs.values()) - 0.04}
    least = np.min(list(sound.values()), axis=0)[:2]
    return {name: run for name, run in sound.items() if (run[:2] <= 1.2 * least).any()}


def race(case):
    kinds = settings(case)
    sound = contenders(case, kinds, 2 * HOLD + 1)
    sound = contenders(case, {name: kinds[name] for name in sound}, STEPS)
    median, tail, converged, cost = closed_loop(case, ours(case))
    best = min(sound, key=sound.get)
    kind = best.removesuffix(", merit").removesuffix(", funnel")
    single = closed_loop(case, theirs(case, f"{kind} rti", kinds[kind] | {"nlp_solver_type": "SQP_RTI"}))
    return {
        "problem": case.name,
        "horizon": case.horizon,
        "median ms": 1e3 * median,
        "95 % ms": 1e3 * tail,
        "converged": converged,
        "acados: best": best,
        "its converged": sound[best][2],
        "median ratio": sound[best][0] / median,
        "95 % ratio": min(run[1] for run in sound.values()) / tail,
        "its cost": sound[best][3] / cost,
        "RTI median ratio": single[0] / median,
        "RTI 95 % ratio": single[1] / tail,
        "RTI cost": single[3] / cost,
    }


def small_linear():
    cases = [linear(n, m, 20, limit) for n, m in ((4, 2), (10, 3)) for limit in (None, 0.4)]
    show("Small linear models", map(race, cases))


def large_linear():
    show("Large linear models", (race(linear(n, m, 30, 0.4)) for n, m in ((16, 4), (24, 6), (60, 12), (100, 20))))


def networks():
    show("Networks", (race(network(*sizes)) for sizes in ((4, 2, 8, 20), (12, 4, 32, 30), (24, 6, 48, 30))))


def mechanical():
    show("Mechanical systems", (race(case()) for case in (cart_pole, vehicle)))


if __name__ == "__main__":
    run_sections(__doc__, small_linear, large_linear, networks, mechanical)
