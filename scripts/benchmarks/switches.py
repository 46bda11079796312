"""On/off inputs and jumps: `python -m scripts.benchmarks.switches heat_pump|plans|relay|enumeration [seed]`."""

import itertools
import sys
import time

import numpy as np
from scipy import linalg, optimize, signal

import mpcc_hybrid as mh

DAY, NAMES = 96, {"input_names": ["pump", "outside", "sun"], "output_names": ["room"]}
ENERGY = 2.3 * 0.25  # kWh in a sample at full power


def house(rng=None):
    """Room air and building mass, sampled each quarter of an hour. With a generator, a random one."""
    air, mass, between, walls, power = np.array([2, 12, 1.2, 0.1, 7]) * (rng.uniform(0.7, 1.4, 5) if rng else 1)
    flows = np.array(
        [
            [-between - 0.8 * walls, between, power, 0.8 * walls, 1],
            [between, -between - 1.2 * walls, 0, 1.2 * walls, 0.5],
        ]
    )
    sampled = linalg.expm(0.25 * np.vstack([flows / [[air], [mass]], np.zeros((3, 5))]))
    return mh.LinearModel(sampled[:2, :2], sampled[:2, 2:], [[1, 0]], dt=900, **NAMES)


def days(rng, samples):
    """(weather, unmeasured gains, the price of a sample at full power, the lowest room temperature)."""
    hours = np.arange(samples) / 4
    drift = [signal.lfilter([np.sqrt(1 - a * a)], [1, -a], rng.normal(size=samples)) for a in (0.995, 0.99, 0.95)]
    outside = 3 + 4 * np.sin(2 * np.pi * (hours - 9) / 24) + 2.5 * drift[0]
    sun = np.maximum(0, np.sin(2 * np.pi * (hours - 6) / 24)) * np.clip(1 + 0.5 * drift[1], 0, 2)
    hour = hours % 24
    tariff = np.select([hour < 6, (hour >= 16) & (hour < 21)], [0.1, 0.45], 0.22)
    return (
        np.column_stack([outside, sun]),
        0.3 + 0.2 * drift[2],
        ENERGY * tariff,
        np.where((hour >= 7) & (hour < 22), 20.5, 17),
    )


def heat_pump_ocp(model):
    switching = {"on_off": "pump", "min_on": 4, "min_off": 4}
    return mh.OCP(model, DAY, disturbances=["outside", "sun"], price=0, excess_weight=2, norm=1, **switching)


def heat_pump(seed, *solvers):
    """A day in closed loop, with a forecast that is up to a degree too warm and gains that are not measured."""
    for solver in solvers or ("search", "highs"):
        rng, plant = np.random.default_rng(seed), house()
        weather, gains, price, lowest = days(rng, 2 * DAY + 1)
        mpc = mh.MPC(heat_pump_ocp(plant), solver, u_prev=0, deadline=5)
        x, bill, cold, seconds, inputs, gaps = np.array([19.0, 18.5]), 0.0, 0.0, [], [], []
        for k in range(DAY):
            y, start = round(x[0] + 0.05 * rng.normal(), 1), (time.perf_counter(), time.process_time())
            forecast = weather[k : k + DAY] + np.outer(np.linspace(0, 1, DAY), [1, 0])
            step = mpc.step(y, disturbance=forecast, price=price[k : k + DAY], y_bounds=(lowest[k + 1 :][:DAY], 24))
            seconds.append([time.perf_counter() - start[0], time.process_time() - start[1]])
            inputs.append(step.u[0]), gaps.append(step.plan.gap)
            x = plant.simulate([[step.u[0], weather[k, 0], weather[k, 1] + gains[k]]], x0=x).final_state
            bill, cold = bill + price[k] * step.u[0], cold + max(lowest[k + 1] - x[0], 0) + max(x[0] - 24, 0)
        print(
            f"{solver}: bill {bill:.3f}, with the penalty {bill + 2 * cold:.3f}, end state {x.round(2)}, shortest run "
            f"{np.diff(np.flatnonzero(np.diff(inputs))).min()}, median gap {np.nanmedian(gaps):.1%}, median step "
            f"{1e3 * np.median(seconds, axis=0).round(4)} ms (wall, CPU)",
            flush=True,
        )


def plans(seed, count=8):
    """Single plans for random houses, days and times of day, against HiGHS for 5 s from the search's plan."""
    rng = np.random.default_rng(seed)
    for _ in range(int(count)):
        ocp, (weather, _, price, lowest), k = heat_pump_ocp(house(rng)), days(rng, 2 * DAY + 1), rng.integers(DAY)
        given = {"disturbance": weather[k:][:DAY], "price": price[k:][:DAY], "y_bounds": (lowest[k + 1 :][:DAY], 24)}
        found = [ocp.solve([21, 20], u_prev=0, solver=name, time_limit=5, **given) for name in ("search", "highs")]
        print(*(f"{plan.solver} {plan.objective:.4f} (bound {plan.bound:.4f})" for plan in found), flush=True)


def thermostat(x, u, p):
    """The input is the set-point of a relay with hysteresis."""
    on = np.where(x[0] < u[0] - p.band, 1.0, np.where(x[0] > u[0] + p.band, 0.0, x[1]))
    return [x[0] + p.gain * on - p.loss * (x[0] - 10), on], [x[0]]


def relay_box(band=0.5, gain=0.4, loss=0.02):
    return mh.GreyBox(thermostat, ["room", "on"], 1, {"band": band, "gain": gain, "loss": loss}, x0=[20, 0])


def relay(seed):
    """The summed absolute error over six set-points, under noise of 0.03."""
    plant, wanted, rng = relay_box().model(), np.repeat([20, 22, 18, 21, 19, 20.0], 60), np.random.default_rng(seed)
    u = np.repeat(rng.uniform(17, 23, 14), 60)
    drift = signal.lfilter([0.0042], [1, -0.99], rng.normal(size=len(u)))
    log = mh.Dataset(u, plant.simulate(u, x0=[20, 0]).y[:, 0] + drift + 0.03 * rng.normal(size=len(u)), dt=1)
    models = {"exact": plant, "fitted": mh.fit(log, relay_box((0.3, 0, 2), 0.3, 0.015), workers=1).model}
    print("fitted:", {name: round(float(value), 4) for name, value in models["fitted"].parameters.items()})
    models |= {"linear": mh.fit(log, mh.Linear(2), workers=1).model}
    for name, solver in (("no MPC", None), ("exact", None), ("exact", "sqp"), ("fitted", None), ("linear", None)):
        mpc = name in models and mh.MPC(mh.OCP(models[name], u_bounds=(15, 25)), solver, u_prev=20)
        x, error, noise, seconds = np.array([20.0, 0]), 0.0, np.random.default_rng(seed + 1), []
        for reference in wanted:
            start = time.process_time()
            u = mpc.step(x[0] + 0.03 * noise.normal(), reference).u if mpc else [reference]
            seconds.append(time.process_time() - start)
            x = plant.simulate([u], x0=x).final_state
            error += abs(x[0] - reference)
        print(f"{name}, {solver or 'default'}: {error:.1f}, median step {1e3 * np.median(seconds):.2f} ms", flush=True)


def enumerated(x0, reference, u_prev, horizon, move_weight):
    """The relay's least cost. Each sequence of modes fixes the temperatures, and leaves each set-point an interval."""
    best, moves = np.inf, np.eye(horizon) - np.eye(horizon, k=-1)
    for modes in itertools.product((0, 1), repeat=horizon):
        (room, was), cost, limits = x0, 0.0, []
        for on in modes:
            edge = room - 0.5 if was else room + 0.5
            limits.append((max(edge, 15), 25) if on else (15, min(edge, 25)))
            room, was = room + 0.4 * on - 0.02 * (room - 10), on
            cost += (room - reference) ** 2
        low, high = np.transpose(limits)
        if cost < best and (low < high).all():
            least = optimize.lsq_linear(moves, u_prev * np.eye(horizon)[0], (low, high), "bvls").cost
            best = min(best, cost + 2 * move_weight * least)
    return best


def enumeration(seed, count=100):
    rng = np.random.default_rng(seed)
    for horizon, weight in ((4, 0.01), (6, 0.01), (8, 0.01), (8, 0.3)):
        solvers = [
            mh.OCP(relay_box().model(), horizon, u_bounds=(15, 25), output_weight=1, move_weight=weight).prepare(name)
            for name in (None, "sqp")
        ]
        ratios = []
        for _ in range(int(count)):
            x0 = [rng.uniform(17, 23), rng.integers(2)]
            given = {"reference": x0[0] + rng.uniform(-1, 1), "u_prev": x0[0] + rng.uniform(-2, 2)}
            best = enumerated(x0, *given.values(), horizon, weight)
            ratios.append([solver.solve(x0, **given).objective / best for solver in solvers])
        print(
            f"horizon {horizon}, move weight {weight}: within 2 % (default, sqp)",
            np.mean(np.array(ratios) < 1.02, axis=0),
            "worst",
            np.max(ratios, axis=0).round(3),
        )


if __name__ == "__main__":
    name, seed, *rest = [*sys.argv[1:], "1"] if len(sys.argv) == 2 else sys.argv[1:]
    {each.__name__: each for each in (heat_pump, plans, relay, enumeration)}[name](int(seed), *rest)
