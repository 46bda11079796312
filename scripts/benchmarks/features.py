"""Every feature at a usual size and at ten times that, on inputs that no default was tuned to.

Each feature runs in a process of its own. "first" is the small case with the imports and the compilation of its
graphs, "small" is the same again, and "growth" is the time of the large case over that. The baseline is linear
growth, 10.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import product

import numpy as np

import mpcc_hybrid as mh
from scripts.common import run_sections, show


def log(samples):
    """Two mixing tanks with a valve that saturates and a sensor that bends."""
    rng = np.random.default_rng(11)
    u = np.repeat(rng.uniform(0, 1, (samples // 8 + 1, 2)), 8, axis=0)[:samples]
    x, y = np.zeros(2), np.empty(samples)
    for k, (valve, pump) in enumerate(u):
        y[k] = x[1] + 0.2 * x[1] ** 2
        x = [0.8 * x[0] + 0.2 * min(valve, 0.7), 0.85 * x[1] + 0.15 * x[0] + 0.1 * pump]
    return mh.Dataset(u, y + 0.005 * rng.standard_normal(samples))


def grey_box():
    def tanks(x, u, p):
        change = [p.a * (np.minimum(u[0], p.top) - x[0]), p.b * (x[0] - x[1]) + p.c * u[1]]
        return x + change, [x[1] + p.bend * x[1] ** 2]

    return mh.GreyBox(tanks, 2, 2, {"a": 0.1, "b": 0.1, "c": 0.2, "top": 0.6, "bend": 0.1})


FAMILIES = {
    "Linear": lambda: mh.Linear(2),
    "Process": mh.Process,
    "PWA": lambda: mh.PWA(3, 2, 2),
    "PWA(states)": lambda: mh.PWA(states=2),
    "RNN": lambda: mh.RNN(2, (4,)),
    "LSTM": lambda: mh.LSTM(2),
    "LPV": lambda: mh.LPV(2),
    "NARX": lambda: mh.NARX(2, 2, (4,)),
    "Polynomial": lambda: mh.Polynomial(2, 2),
    "GreyBox": grey_box,
}


def model_of(name):
    return mh.fit(log(600), FAMILIES[name](), effort=0.1).model


def fitting(name, scale):
    return partial(mh.fit, log(1000 * scale), FAMILIES[name]() if name in FAMILIES else None)


def training(name, scale):
    penalty = mh.L1(1e-5) if name == "ADMM" else ()
    return partial(mh.fit, log(1000 * scale), FAMILIES["RNN"](), trainer=getattr(mh, name)(), penalty=penalty, starts=1)


def using(name, scale):
    model, data, path = model_of("RNN"), log(20_000 * scale), f"{sys.argv[-1]}/file"
    return {
        "simulate": lambda: model.simulate(data.u, x0=[0, 0]),
        "evaluate": lambda: mh.evaluate(model, data).bfr,
        "predict": lambda: mh.predict(model, data, steps=10).bfr,
        "OnlineEKF": lambda: mh.OnlineEKF(model, history=data[:50]).run(data[50:]),
        "write_report": lambda: mh.write_report(model, data[600:], path),
        "assess": lambda: mh.assess(model, data[600:]).verdict,
        "design_experiment": lambda: mh.design_experiment(model, samples=len(data)),
        "to_pyomo": lambda: mh.to_pyomo(model, steps=50 * scale),
        "save, load, to_c": lambda: [(model.save(path), mh.to_c(mh.load(path))) for _ in range(5 * scale)],
    }[name]


def loop(model, horizon, solver, steps, norm=2):
    """A closed loop through two set-points. The controller is made once."""
    ocp = mh.OCP(model, horizon, u_bounds=(0, 1), move_limit=0.2, y_bounds=(None, 1.3), norm=norm)
    mpc = mh.MPC(ocp, solver)

    def run():
        mpc.reset(u_prev=[0.3, 0.3])
        assert mh.closed_loop(mpc, reference=np.repeat([1.2, 0.6], steps // 2), preview=False).success.all()

    return run


def controlling(name, scale):
    return loop(model_of(name), 10 * scale, "sqp", 100)


def solving_ocps(name, scale):
    return loop(model_of("Linear"), (2 if name == "scip" else 10) * scale, name, 10, norm=1 if name == "highs" else 2)


def stating(name, scale):
    model = model_of(name)
    return lambda: mh.MPC(mh.OCP(model, 10 * scale, u_bounds=(0, 1), move_limit=0.2, y_bounds=(None, 1.3)))


def deploying(name, scale):
    """A linear plant with two inputs and two outputs, of 3 or 30 states."""
    rng, n, path = np.random.default_rng(3), 3 * scale, f"{sys.argv[-1]}/file"
    model = mh.LinearModel(np.diag(rng.uniform(0.6, 0.95, n)), rng.normal(size=(n, 2)), rng.normal(size=(2, n)) / n)

    def controller():
        return mh.MPC(mh.OCP(model, u_bounds=(-1, 1)), u_prev=[0, 0])

    mpc = controller()
    return {
        "default tuning": controller,
        "check_loop": lambda: str(mh.check_loop(mpc)),
        "save, load": lambda: (mpc.save(f"{path}.json"), mh.load(f"{path}.json")),
        "export": lambda: mpc.export(path, name="plant"),
        "to_fmu": lambda: mpc.to_fmu(f"{path}.fmu"),
    }[name]


def scheduling(name, scale):
    """50 steps of a store that is filled at a varying price."""
    store, horizon = mh.LinearModel(0.97, 0.1, 1), 24 * scale
    price = 1.2 + np.sin(np.arange(horizon + 50) / 5)
    switches = {"on_off": "u1", "min_on": 3} if name == "on/off" else {}
    mpc = mh.MPC(mh.OCP(store, horizon, u_bounds=(0, 1), y_bounds=(1, 2), price=price[:horizon], **switches))

    def run():
        mpc.reset(u_prev=[0])
        level = 1.5
        for k in range(50):
            level = 0.97 * level + 0.1 * mpc.step(level, price=price[k : k + horizon]).u[0]

    return run


def solving_mpccs(name, scale):
    """A chain of one-way valves, each with a leader's cost."""
    import pyomo.environ as pyo
    from pyomo.mpec import Complementarity, complements

    interface, solver = name.split()
    count = (20 if solver in ("highs", "scip") else 100) * scale
    wanted = np.random.default_rng(5).uniform(0, 2, count).tolist()
    m = pyo.ConcreteModel()
    m.drive, m.flow = pyo.Var(range(count), bounds=(-1, 1)), pyo.Var(range(count), bounds=(0, 3))
    m.valve = Complementarity(
        range(count),
        rule=lambda m, k: complements(m.flow[k] >= 0, m.flow[k] >= m.drive[k] + (0.5 * m.flow[k - 1] if k else 0)),
    )
    m.cost = pyo.Objective(expr=sum((wanted[k] - 1) * m.flow[k] + 0.3 * m.drive[k] for k in range(count)))
    if solver == "newton":  # with the drives fixed, it is a square problem
        m.cost.deactivate()
        m.flow.setlb(None), m.flow.setub(None)
        m.drive.set_values(dict(enumerate(np.subtract(wanted, 1.3).clip(-1, 1).tolist())))
        m.drive.fix()
    if interface == "transform":
        return partial(mh.transform, m, solver)
    solve = {
        "solve": lambda: partial(mh.solve, m, solver),
        "prepare": lambda: mh.prepare(m, solver).solve,
        "SolverFactory": lambda: partial(pyo.SolverFactory("mpcc_hybrid").solve, m, solver=solver),
    }[interface]()

    def run():
        for variable in m.component_data_objects(pyo.Var):
            variable.value = variable.value if variable.fixed else 0
        result = solve()
        assert getattr(result, "result", result).success

    return run


def measure(maker, name):
    """In the child process."""
    warnings.simplefilter("ignore")
    seconds = []
    for scale in (1, 10):
        run = globals()[maker](name, scale)
        for _ in range(2 if scale == 1 else 1):
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = dict(zip(("what", "first s", "small s", "large s"), (name, *seconds), strict=True))
    print(json.dumps(row | {"growth": seconds[2] / seconds[1], "peak MB": peak}))


def table(title, maker, names):
    with tempfile.TemporaryDirectory() as folder:
        commands = [[sys.executable, "-m", __spec__.name, "--measure", maker.__name__, name, folder] for name in names]
        show(title, [json.loads(subprocess.check_output(command)) for command in commands])


def families():
    table("fit with defaults, on 1,000 and 10,000 samples", fitting, [*FAMILIES, "the search"])


def trainers():
    names = ("LevenbergMarquardt", "GaussNewton", "ADMM", "LBFGS", "Adam", "EKF")
    table("One start of RNN(2, 4), on 1,000 and 10,000 samples", training, names)


def uses():
    names = ("simulate", "evaluate", "predict", "OnlineEKF", "assess", "write_report", "design_experiment")
    names += ("to_pyomo", "save, load, to_c")
    table("An RNN on 20,000 and 200,000 samples; blocks of 50 and 500 steps; 5 and 50 files", using, names)


def control():
    table("100 closed-loop steps on sqp, at horizons 10 and 100", controlling, FAMILIES)
    table(
        "10 closed-loop steps of a linear model, at horizons 10 and 100 (SCIP: 2 and 20)",
        solving_ocps,
        ("ipopt", "highs", "scip"),
    )
    table("Making the OCP and the MPC, at horizons 10 and 100", stating, ("Linear", "PWA", "RNN"))


def deployment():
    names = ("default tuning", "check_loop", "save, load", "export", "to_fmu")
    table("A linear controller of 3 and 30 states", deploying, names)
    table("50 steps with prices, at horizons 24 and 240", scheduling, ("continuous", "on/off"))


def mpccs():
    names = ("solve ipopt", "prepare ipopt", "SolverFactory ipopt", "solve newton", "transform big-m")
    names += ("solve highs", "solve scip")
    table("An MPCC of 100 and 1,000 pairs, and of 20 and 200 on the global solvers", solving_mpccs, names)


def cores():
    data, rows = log(5000), []
    for family, starts in product((mh.RNN(2, 4), mh.PWA(), FAMILIES["PWA"]()), (16, 64)):
        row = {"family": str(family), "starts": starts}
        mh.fit(data, family, starts=starts)
        for workers in (1, 2):
            start = time.perf_counter()
            mh.fit(data, family, starts=starts, workers=workers)
            row[f"{workers} workers, s"] = time.perf_counter() - start
        rows.append(row | {"speed-up": row["1 workers, s"] / row["2 workers, s"]})
    show("A whole fit on 5,000 samples, on one core and on two", rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:4])
    else:
        run_sections(__doc__, families, trainers, uses, control, deployment, mpccs, cores)
