"""Speed and quality of the control solvers, each beside its baseline."""

import os
import subprocess
import tempfile
import time
from contextlib import chdir
from functools import cache

import casadi as ca
import numba
import numpy as np
import psutil
from scipy.optimize import Bounds, minimize

import mpcc_hybrid as mh
from mpcc_hybrid import plants
from mpcc_hybrid.models.by_hand import pieces_of
from mpcc_hybrid.symbolic.jit.machine import Compiled, at, call
from scripts.common import ROOT, clocked, peer_python, run_sections, show

MOVE_WEIGHT, LIMIT = 0.01, 2.0
SEEDS = range(int(os.environ.get("SEED", "0")), int(os.environ.get("SEED", "0")) + 5)


def stated(model, horizon, **more):
    """With the weights that `Baseline` has."""
    move_weight = MOVE_WEIGHT / model.inputs.scale ** more.get("norm", 2)
    return mh.OCP(model, horizon, u_bounds=(-LIMIT, LIMIT), move_weight=move_weight, terminal_weight=0, **more)


@cache
def clip_model(seed):
    """A clip system, and the model of 4 states, 2 inputs and 7 pieces that is fitted to it."""
    plant = plants.clip(seed)
    return plant, mh.fit(plant.data(seed)[0], mh.PWA(pieces=7, output_lags=1, input_lags=1), seed=0).model


@numba.njit
def _cost_and_gradient(forward, backward, flat, x0, u_prev, reference, weight, move_weight):
    n, m = len(x0), len(u_prev)
    horizon = len(flat) // m
    x, costate, pulled = np.empty((horizon + 1, n)), np.zeros(n), np.empty(n)
    gradient, cost = np.empty(len(flat)), 0.0
    x[0] = x0
    for t in range(horizon):
        call(forward, (at(x, t * n), at(flat, t * m), at(x, (t + 1) * n)))
    for t in range(horizon - 1, -1, -1):
        for i in range(n):
            error = x[t + 1, i] - reference[i]
            cost += weight[i] * error**2
            pulled[i] = costate[i] + 2 * weight[i] * error
        call(backward, (at(x, t * n), at(flat, t * m), pulled, costate, at(gradient, t * m)))
    for k in range(len(flat)):
        move = flat[k] - (flat[k - m] if k >= m else u_prev[k])
        cost += move_weight[k % m] * move**2
        gradient[k] += 2 * move_weight[k % m] * move
        if k >= m:
            gradient[k - m] -= 2 * move_weight[k % m] * move
    return cost, gradient


class Baseline:
    """SciPy's SLSQP on the OCP's default cost, with a compiled exact gradient and ftol=1e-9."""

    def __init__(self, model, horizon):
        x, u = model.graph.sx_in()
        following, costate = model.graph(x, u)[0], ca.SX.sym("costate", x.numel())
        pulls = ca.vertsplit(
            ca.gradient(ca.dot(costate, following), ca.vertcat(x, u)), [0, x.numel(), x.numel() + u.numel()]
        )
        self.code = Compiled([x, u], [following]), Compiled([x, u, costate], [ca.densify(pull) for pull in pulls])
        self.weights = 1 / model.outputs.scale**2, MOVE_WEIGHT / model.inputs.scale**2
        self.bounds = Bounds(np.full(horizon * u.numel(), -LIMIT), np.full(horizon * u.numel(), LIMIT))

    def solve(self, x0, reference, u_prev, guess):
        fixed = (x0, u_prev, reference, *self.weights)
        forward, backward = (code.address for code in self.code)
        return minimize(
            lambda flat: _cost_and_gradient(forward, backward, flat, *fixed),
            guess.ravel(),
            jac=True,
            method="SLSQP",
            bounds=self.bounds,
            options={"ftol": 1e-9, "maxiter": 1000},
        )


def replayed_cost(model, x0, reference, u_prev, u):
    y = model.simulate(np.vstack([u, u[-1]]), x0=x0).y[1:]
    moves = np.diff(u, axis=0, prepend=[u_prev])
    return (((y - reference) / model.outputs.scale) ** 2).sum() + MOVE_WEIGHT * (
        (moves / model.inputs.scale) ** 2
    ).sum()


def closed_loop_problems(seed, horizon, steps, reachable):
    """The solves of a closed loop against the true plant, with a new set-point every 20 steps.

    A reachable set-point is a steady state of the plant. Any other is a state that the plant passed in training.
    """
    plant, model = clip_model(seed)
    rng = np.random.default_rng(seed)
    solver = stated(model, horizon).prepare("sqp")
    x, u, guess, problems = np.array(plant.x0), np.zeros(2), np.zeros((horizon, 2)), []
    for k in range(steps):
        if k % 20 == 0:
            inputs = np.tile(rng.uniform(-1.5, 1.5, 2), (200, 1)) if reachable else rng.uniform(-LIMIT, LIMIT, (200, 2))
            reference = plant.simulate(inputs)[-1]
        problems.append((x, reference, u, guess))
        plan = solver.solve(x, reference=reference, u_prev=u, guess=guess)
        u, guess = plan.u[0].copy(), np.vstack([plan.u[1:], plan.u[-1:]])
        x = plant.step(x, u)
    return model, problems


def timed(solve, problems):
    """(answers, seconds) of each problem. The first is solved once before, untimed."""
    solve(*problems[0])
    answers, seconds = [], []
    for problem in problems:
        answer, wall, cpu = clocked(solve, *problem)
        answers.append(answer)
        seconds.append(min(wall, cpu))
    return answers, seconds


def through_prepare(model, horizon, solver):
    fast = stated(model, horizon).prepare(solver)
    return lambda x, reference, u, guess: fast.solve(x, reference=reference, u_prev=u, guess=guess)


def against_slsqp(solver, horizon, seeds, steps, reachable):
    plans, ours, theirs, their_costs, mismatch = [], [], [], [], 0.0
    for seed in seeds:
        model, problems = closed_loop_problems(seed, horizon, steps, reachable)
        found, seconds = timed(through_prepare(model, horizon, solver), problems)
        answers, baseline = timed(Baseline(model, horizon).solve, problems)
        plans, ours, theirs = plans + found, ours + seconds, theirs + baseline
        their_costs += [answer.fun for answer in answers]
        for plan, problem in zip(found, problems, strict=True):
            mismatch = max(mismatch, abs(plan.objective - replayed_cost(model, *problem[:3], plan.u)))
    (median, slow), (their_median, their_slow) = np.percentile(ours, [50, 95]), np.percentile(theirs, [50, 95])
    return {
        "set-points": "reachable" if reachable else "unreachable",
        "horizon": horizon,
        "median ms": 1e3 * median,
        "SLSQP": 1e3 * their_median,
        "ratio": their_median / median,
        "p95 ms": 1e3 * slow,
        "SLSQP p95": 1e3 * their_slow,
        "p95 ratio": their_slow / slow,
        "cost vs SLSQP %": 100 * (np.mean([plan.objective for plan in plans]) / np.mean(their_costs) - 1),
        "certified %": 100 * np.mean([plan.proof is mh.Proof.LOCAL_OPTIMUM for plan in plans]),
        "not converged": sum(not plan.success for plan in plans),
        "replay error": mismatch,
    }


def sqp():
    rows = [against_slsqp("sqp", T, SEEDS, 100, reachable) for reachable in (True, False) for T in (7, 20, 50)]
    show("sqp against SLSQP: 5 clip systems, 100 closed-loop steps each, same warm starts", rows)


def whole_step():
    """SLSQP gets the problem of each step from the controller, with its warm start."""
    rows = []
    for reachable in (True, False):
        ours, theirs = [], []
        for seed in SEEDS:
            plant, (model, problems) = clip_model(seed)[0], closed_loop_problems(seed, 7, 100, reachable)
            mpc, baseline = (
                mh.MPC(stated(model, 7), u_prev=[0, 0], offset_free=False, adaptation=0.15),
                Baseline(model, 7),
            )
            x, guess, solved = np.array(plant.x0), np.zeros((7, 2)), []
            for _, reference, _, _ in problems:
                u_prev, (step, *seconds) = mpc.u_prev, clocked(mpc.step, x, reference)
                ours.append(min(seconds))
                solved.append((step.plan.x[0].copy(), reference, u_prev, guess))
                x, guess = plant.step(x, step.u), np.vstack([step.plan.u[1:], step.plan.u[-1:]])
            theirs += timed(baseline.solve, solved)[1]
        (median, slow), (their_median, their_slow) = np.percentile(ours, [50, 95]), np.percentile(theirs, [50, 95])
        rows.append(
            {"set-points": "reachable" if reachable else "unreachable", "median ms": 1e3 * median}
            | {"ratio": their_median / median, "p95 ms": 1e3 * slow, "p95 ratio": their_slow / slow}
        )
    show("A whole MPC.step against SLSQP's solve alone, at horizon 7", rows)


def ipopt():
    rows = [against_slsqp("ipopt", T, range(3), 25, reachable) for reachable in (True, False) for T in (7, 20)]
    show("IPOPT against SLSQP: 3 clip systems, 25 closed-loop steps each, same warm starts", rows)


def do_mpc():
    plant, rows = plants.clip(0), []
    train = plant.data(0)[0]
    rng = np.random.default_rng(0)
    reference = np.repeat([plant.simulate(np.tile(rng.uniform(-1.5, 1.5, 2), (200, 1)))[-1] for _ in range(8)], 25, 0)
    for family in (mh.Linear(4), mh.RNN(4, (8,))):
        model = mh.fit(train[:2000], family, seed=0).model
        x0, u_prev = model.state_from(train[:100]), train.u[99]
        for horizon in (10, 30):
            ocp = stated(model, horizon)
            ours = mh.closed_loop(mh.MPC(ocp, x0=x0, u_prev=u_prev), x0=x0, reference=reference, preview=False)
            settings = {name: ocp.statement.get(name) for name in ("output_weight", "move_weight", "u_min", "u_max")}
            with tempfile.TemporaryDirectory() as folder:
                files = [f"{folder}/{name}" for name in ("model.casadi", "job.npz", "answer.npz")]
                mh.to_casadi(model).save(files[0])
                np.savez(files[1], x0=x0, u_prev=u_prev, reference=reference, horizon=horizon, **settings)
                script = ROOT / "scripts" / "peers" / "run_do_mpc.py"
                subprocess.run(
                    [peer_python("do_mpc"), "-W", "ignore", script, *files], check=True, stdout=subprocess.DEVNULL
                )
                theirs = dict(np.load(files[2]))
            costs = [
                (settings["output_weight"] * (y[1:] - reference[:-1]) ** 2).sum()
                + (settings["move_weight"] * np.diff(u, axis=0, prepend=[u_prev]) ** 2).sum()
                for u, y in ((ours.u, ours.y), (theirs["u"], theirs["y"]))
            ]
            median, their_median = np.median(ours.seconds), np.median(theirs["seconds"])
            rows.append(
                {"model": type(family).__name__, "horizon": horizon, "median ms": 1e3 * median}
                | {"do-mpc": 1e3 * their_median, "ratio": their_median / median}
                | {
                    "mean ratio": theirs["seconds"].mean() / ours.seconds.mean(),
                    "cost": costs[0],
                    "do-mpc cost": costs[1],
                }
            )
    show(f"MPC.step, observer included, against do-mpc {theirs['version']}: 4 states, 2 inputs, 200 steps", rows)


@cache
def small_model(seed):
    """A model of 2 states and 3 pieces, fitted to a clip system of that size, with its training data."""
    train = plants.clip(seed, states=2).data(seed, train=1000)[0]
    return mh.fit(train, mh.PWA(pieces=3, output_lags=1, input_lags=1), seed=0).model, train


def small_problems(seed, count):
    """(x0, reference) pairs, each drawn from the states seen in training."""
    states = small_model(seed)[1].y
    return states[np.random.default_rng(seed).integers(len(states), size=(count, 2))]


def crosses_regions(model, plan):
    z = np.column_stack([plan.x[:-1], plan.u, np.ones(len(plan.u))])
    regions = np.hstack([np.einsum("ipk,tk->tip", side, z).argmax(axis=2) for side in pieces_of(model)])
    return len(np.unique(regions, axis=0)) > 1


def global_optimum():
    rows = []
    for seed in range(10):
        model = small_model(seed)[0]
        ocp = stated(model, 3)
        for x0, reference in small_problems(seed, 10):
            given = {"reference": reference, "u_prev": [0, 0]}
            cold, single = ocp.solve(x0, **given), ocp.solve(x0, **given, explore=False)
            best = ocp.solve(x0, **given, solver="scip", time_limit=60)
            proved = best.proof is mh.Proof.GLOBAL_OPTIMUM
            near = [proved and plan.objective <= 1.01 * best.objective + 1e-8 for plan in (cold, single)]
            rows.append([proved, crosses_regions(model, best), *near])
    names = ("proved by SCIP", "cross regions", "sqp within 1 %", "from one start")
    show(
        "100 problems of horizon 3 on 10 models of 2 states and 3 pieces",
        [dict(zip(names, np.sum(rows, 0), strict=True))],
    )


def horizons():
    model, rows = small_model(0)[0], []
    solvers = {"sqp": 2, "ipopt": 2, "scip": 2, "highs": 1}
    for horizon in (2, 3, 5, 10, 20, 50):
        row = {"horizon": horizon}
        for solver, norm in list(solvers.items()):
            fast = stated(model, horizon, norm=norm).prepare(solver)
            plans, seconds = timed(
                lambda x0, r, fast=fast: fast.solve(x0, reference=r, time_limit=4), small_problems(0, 3)
            )
            row[f"{solver}, norm={norm}"] = 1e3 * np.median(seconds)
            if sum(plan.status is mh.Status.TIME_LIMIT for plan in plans) > 1:
                del solvers[solver]
        rows.append(row)
    show("Median ms of 3 solves without a guess; a solver is dropped after it runs into the limit of 4 s", rows)


def iterations():
    rows = []
    for horizon in (25, 50, 100, 200, 400):
        model, problems = closed_loop_problems(0, horizon, 40, reachable=False)
        plans, seconds = timed(through_prepare(model, horizon, "sqp"), problems)
        each = np.median(np.divide(seconds, [plan.iterations for plan in plans]))
        rows.append({"horizon": horizon, "us an iteration": 1e6 * each, "and a stage": 1e6 * each / horizon})
    show("The cost of an sqp iteration against the horizon", rows)


def forms():
    model, rows = clip_model(0)[1], []
    states = clip_model(0)[0].data(1)[1].y
    problems = states[np.random.default_rng(0).integers(len(states), size=(20, 2))]
    ocp = stated(model, 7)
    best = np.array([ocp.solve(x0, reference=r).objective for x0, r in problems])
    for form in ("chain", "paper"):
        fast = stated(model, 7, form=form).prepare("ipopt")
        plans, seconds = timed(lambda x0, r, fast=fast: fast.solve(x0, reference=r), problems)
        ratios = [plan.objective for plan in plans] / best
        rows.append(
            {"form": form, "median ms": 1e3 * np.median(seconds), "solved": sum(plan.success for plan in plans)}
            | {"certified in u": sum(plan.proof is mh.Proof.LOCAL_OPTIMUM for plan in plans)}
            | {"median cost / sqp's": np.nanmedian(ratios), "worst": np.nanmax(ratios)}
        )
    show("The chain against the paper's form (7), on IPOPT: 20 problems of horizon 7 without a guess", rows)


def endurance():
    plant, model = clip_model(0)
    mpc, rng, rows = mh.MPC(stated(model, 10, move_limit=0.5)), np.random.default_rng(0), []
    targets = [plant.simulate(np.tile(rng.uniform(-1.5, 1.5, 2), (200, 1)))[-1] for _ in range(20)]
    x, seconds = np.array(plant.x0), np.empty(20_000)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for stretch in range(5):
            flagged = 0
            for k in range(len(seconds)):
                y, start = x + 0.01 * rng.standard_normal(4), time.perf_counter()
                step = mpc.step(y, reference=targets[k // 100 % 20])
                seconds[k], flagged, x = (
                    time.perf_counter() - start,
                    flagged + (not step.success),
                    plant.step(x, step.u),
                )
            rows.append(
                {"steps": (stretch + 1) * len(seconds), "median ms": 1e3 * np.median(seconds), "flagged": flagged}
                | {"p99 ms": 1e3 * np.percentile(seconds, 99), "resident MB": psutil.Process().memory_info().rss / 1e6}
                | {"files": len(os.listdir())}
            )
    show("100,000 steps against the true plant, with noise", rows)


if __name__ == "__main__":
    run_sections(__doc__, sqp, whole_step, ipopt, do_mpc, global_optimum, horizons, iterations, forms, endurance)
