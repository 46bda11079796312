"""Whether any answer to an OCP is false, or depends on the units: random problems against independent oracles."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from tests.random_ocps import Stated, draw_case, draw_start, verdicts

SEED = int(os.environ.get("SEED", "2029"))
HORIZONS = {1: 0.06, 2: 0.06, 3: 0.1, 5: 0.16, 10: 0.22, 20: 0.2, 30: 0.1, 50: 0.06, 100: 0.025, 200: 0.01, 500: 0.005}
VERDICTS = ("right", "ill-posed", "failed", "false success", "false optimum", "false cost", "false feasibility")


def compared(solver, plants, starts, horizons, large=False, **more):
    """One row of counts. Each problem is solved as drawn, and in other units with wide bounds for absent ones."""
    counts = Counter(dict.fromkeys((*VERDICTS, "false infeasibility", "other status", "other proof"), 0))
    shares, apart = np.array([HORIZONS[horizon] for horizon in horizons]), 0.0
    for k in range(plants):
        rng = np.random.default_rng([SEED, k])
        sizes = tuple(rng.integers([6, 1, 1], [32, 5, 5])) if large else None
        case = draw_case(rng, int(rng.choice(horizons, p=shares / shares.sum())), sizes)
        statements = Stated(case), Stated(case, rng)
        for start in range(starts):
            found, (plain, other) = verdicts(case, draw_start(rng, case), statements, solver, **more)
            counts.update(found)
            if set(found) - {"right", "ill-posed"}:
                print(f"{solver}, plant {k}, start {start}, horizon {case.horizon}: {found}", flush=True)
            if "ill-posed" not in found:
                counts.update({"other status": plain.status != other.status, "other proof": plain.proof != other.proof})
                if plain.success and other.success and case.norm == 2 and case.move_weight.all():
                    apart = max(apart, np.abs(plain.u - other.u).max() / max(1, np.abs(plain.u).max()))
    return {"solver": solver, "OCPs": plants * starts, **counts, "unique plans apart by": apart}


def convex():
    show("Convex OCPs on sqp, each in two sets of units", [compared("sqp", 1250, 4, list(HORIZONS))])


def larger():
    horizons = [horizon for horizon in HORIZONS if 5 <= horizon <= 50]
    show("The same with 6 to 31 states, and up to 4 inputs and outputs", [compared("sqp", 125, 4, horizons, True)])


def other_solvers():
    short = [horizon for horizon in HORIZONS if horizon <= 20]
    rows = [compared(solver, 100, 2, short, time_limit=5) for solver in ("ipopt", "highs", "scip")]
    show("The first of those plants, at horizons up to 20, on the other solvers", rows)


def cascade(x, u, p):
    flows = p.outlet * np.sqrt(np.maximum(x / p.level, 0))
    return p.level * (np.array([p.inlet * u[0] / p.flow, *flows[:-1]]) - flows), x[-1:]


def sampled_cascade(x, u, p):
    return x + cascade(x, u, p)[0], x[-1:]


@cache
def tank_family(n, continuous):
    guesses = dict.fromkeys(("outlet", "inlet", "level", "flow"), 1.0)
    return mh.GreyBox(cascade if continuous else sampled_cascade, n, 1, guesses, continuous=continuous).model(1.0)


def draw_tanks(rng):
    """The model in any units, and (x0, reference, u_prev). Half of the references are at or near empty."""
    n, continuous = int(rng.integers(1, 3)), bool(rng.integers(2))
    sizes = {"outlet": rng.uniform(0.05, 0.5), "inlet": rng.uniform(0.1, 0.5)}

    def model(level, flow):
        family = tank_family(n, continuous)
        return replace(family, theta=family.equations.pack(sizes | {"level": level, "flow": flow}))

    reference = rng.choice([0, 0.01, *rng.uniform(0, 2, 2)])
    return model, (rng.uniform(0, 2, n) * (rng.random(n) < 0.6), reference, rng.choice([0, rng.uniform(0, 3)]))


def draw_pwa(rng):
    alpha, beta = rng.normal(0, 0.4, (2, 1, 3, 3))
    return (
        lambda level, flow: mh.PWAModel(*(side * level / [level, flow, 1] for side in (alpha, beta))),
        (rng.normal(size=1), rng.normal(), rng.uniform(0, 3)),
    )


def nonsmooth():
    """The oracle is a search near each plan, by the model's own simulator."""
    rows = []
    for draw in (draw_tanks, draw_pwa):
        counts = Counter()
        for k in range(300):
            rng = np.random.default_rng([SEED, k])
            model, (x0, reference, u_prev) = draw(rng)
            horizon, norm, weight = int(rng.choice([5, 10, 20, 40])), rng.choice([2, 2, 1]), 10 ** rng.uniform(-3, 0)
            plain, plans = model(1.0, 1.0), []
            for level, flow in (1.0, 1.0), 10 ** rng.uniform(-6, 6, 2):
                weights = {"output_weight": level**-norm, "move_weight": weight * flow**-norm}
                ocp = mh.OCP(model(level, flow), horizon, u_bounds=(0, 3 * flow), norm=norm, **weights)
                plan = ocp.prepare("sqp").solve(x0 * level, reference=reference * level, u_prev=u_prev * flow)
                moves = 10 ** rng.uniform(-6, -3, (60, 1)) * rng.normal(size=(60, horizon))
                near = np.clip(plan.u[:, 0] / flow + moves * (rng.random(moves.shape) < 0.3), 0, 3)
                least = min(
                    (np.abs(plain.simulate([*u, u[-1]], x0=x0).y[1:] - reference) ** norm).sum()
                    + weight * (np.abs(np.diff(u, prepend=u_prev)) ** norm).sum()
                    for u in near
                )
                bettered = plan.success and least < plan.objective - 1e-4 * (plan.objective + 0.01)
                counts.update({"solves": 1, "failed": not plan.success, "bettered nearby": bettered})
                plans.append(plan)
            apart = abs(plans[0].objective - plans[1].objective) / (plans[0].objective + 0.01)
            counts.update({"other proof": plans[0].proof != plans[1].proof})
            counts.update({"cost apart by 1e-4": apart > 1e-4, "by 1 %": apart > 1e-2})
        rows.append({"models": draw.__name__.removeprefix("draw_"), **{name: int(n) for name, n in counts.items()}})
    show("Nonsmooth OCPs on sqp, each in two sets of units", rows)


if __name__ == "__main__":
    run_sections(__doc__, convex, larger, other_solvers, nonsmooth)
