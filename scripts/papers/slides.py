"""The tables of Bemporad's slides on quasi-Newton training, and the accuracy of default fits on the public records.

Figures are medians over seeds. Test data pick nothing: where several families are tried, the held-out error on the
training data picks one. QUICK=1 in the environment takes fewer seeds.
"""

import os
import time

import numpy as np
import pandas as pd

import mpcc_hybrid as mh
from scripts.common import run_sections, show
from scripts.data import records

QUICK = bool(os.environ.get("QUICK"))


def seeds(quick, full):
    return range(quick if QUICK else full)


def medians(label, record, family, over, **options):
    """One row of a table: the medians over seeds, and the worst test BFR."""
    rows = []
    for seed in over:
        begun = time.perf_counter()
        fit = mh.fit(record.train, family, seed=seed, **options)
        seconds, test = time.perf_counter() - begun, record.score(fit.model)
        row = {"held out": fit.held_out_error, "train BFR": fit.score.bfr, "test BFR": test.bfr, "test R2": test.r2}
        row |= {"RMSE": test.rmse, "zeros %": 100 * np.mean(fit.model.theta == 0), "states": len(fit.model.state_names)}
        rows.append(row | {"s": seconds})
    table = pd.DataFrame(rows)
    return {"": label, **table.median(), "worst BFR": table["test BFR"].min()}


def table(title, rows, *columns):
    show(title, pd.DataFrame(rows)[["", *columns, "s"]])


def best_family(title, record, families, over, scale=1.0):
    """Each seed takes the family with the least held-out error."""
    rows = pd.DataFrame([medians(str(f), record, f, [seed]) | {"seed": seed} for seed in over for f in families])
    rows["RMSE"] *= scale
    picked = rows.loc[rows.groupby("seed")["held out"].idxmin(), "RMSE"].median()
    by_family = rows.groupby("", sort=False).median().reset_index()
    table(f"{title}; with the family picked on training data: {picked:.4g}", by_family, "held out", "RMSE")


def slides_rnn(neurons, states=4):
    return mh.RNN(states, neurons, activation="atan", residual=False, feedthrough=True)


def tanks_linear():
    rows = [medians(f"{n} states", records.cascaded_tanks(), mh.Linear(n), seeds(1, 5)) for n in range(1, 11)]
    table("Cascaded Tanks, Linear (slides: test R2 0.9216 with x0 fitted to the whole test)", rows, "test R2")


def tanks():
    families = [mh.RNN(2), mh.RNN(3), mh.LPV(2), mh.LSTM(3), mh.NARX(), mh.PWA(states=2), mh.PWA(states=3)]
    best_family("Cascaded Tanks, RMSE in V (published: 0.306)", records.cascaded_tanks(), families, seeds(1, 5))


def damper():
    families = {
        "RNN(4, 6)": mh.RNN(4, 6, feedthrough=True),
        "the slides' plain RNN, atan": slides_rnn(6),
        "LSTM(4)": mh.LSTM(4, output_hidden=6, activation="atan", feedthrough=True),
    }
    rows = [medians(label, records.damper(), family, seeds(3, 5)) for label, family in families.items()]
    table("Damper, default fits (slides: RNN 0.898, LSTM 0.890)", rows, "train BFR", "test BFR", "worst BFR")


def trainers():
    """One start each, as in the slides."""
    lstm = mh.LSTM(4, output_hidden=6, activation="atan", feedthrough=True)
    cases = [
        ("4 neurons, line search (0.8935)", slides_rnn(4), mh.GaussNewton()),
        ("4 neurons, Levenberg-Marquardt (0.8964)", slides_rnn(4), mh.LevenbergMarquardt()),
        ("4 neurons, AMSGrad (0.8056)", slides_rnn(4), mh.Adam(amsgrad=True)),
        ("4 neurons, EKF (0.8717)", slides_rnn(4), mh.EKF()),
        ("4 neurons, L-BFGS-B", slides_rnn(4), mh.LBFGS()),
        ("6 neurons, Adam (0.8551)", slides_rnn(6), mh.Adam()),
        ("6 neurons, EKF (0.8978)", slides_rnn(6), mh.EKF()),
        ("LSTM, Adam (0.8556)", lstm, mh.Adam()),
        ("LSTM, EKF (0.8897)", lstm, mh.EKF()),
    ]
    rows = [medians(label, records.damper(), f, seeds(2, 5), trainer=t, starts=1) for label, f, t in cases]
    table("Damper, by trainer (in brackets the slides' test BFR)", rows, "train BFR", "test BFR")


def sparsity():
    """The slides' weight of 0.2 is on a sum over 2,000 samples."""
    cases = {
        "NAILS (0.8771, 65 %)": mh.ADMM(mh.GaussNewton()),
        "NAILM (0.8780, 64 %)": mh.ADMM(mh.LevenbergMarquardt()),
        "AMSGrad (0.8832, 17 %)": mh.Adam(amsgrad=True),
        "Adam (0.8779, 8 %)": mh.Adam(),
        "EKF (0.8667, 48 %)": mh.EKF(),
        "L-BFGS-B": mh.LBFGS(),
    }
    options = {"penalty": mh.L1(0.2 / 2000), "starts": 1}
    rows = [medians(k, records.damper(), slides_rnn(6), seeds(2, 5), trainer=t, **options) for k, t in cases.items()]
    table("Damper under L1 (in brackets the slides' test BFR and zeros)", rows, "train BFR", "test BFR", "zeros %")


def order():
    rows = [
        medians(f"{weight:g}", records.damper(), slides_rnn(6, 8), seeds(1, 5), penalty=mh.GroupLasso(weight), starts=2)
        for weight in (1e-5, 1e-4, 1e-3, 1e-2)
    ]
    table("Damper from 8 states, by the weight of the group Lasso (slides: 3 is best)", rows, "states", "test BFR")


def silverbox():
    """All have feedthrough: without it the held-out error on the training data is more than twice as large."""
    families = [
        mh.RNN(3, 8, output_hidden=(), activation="swish", feedthrough=True),
        mh.RNN(3, 16, output_hidden=(), activation="swish", feedthrough=True),
        mh.LPV(3, activation="swish", feedthrough=True),
        mh.Polynomial(2, 3, feedthrough=True),
        mh.Polynomial(3, 3, feedthrough=True),
    ]
    title = "Silverbox arrow, RMSE in mV (slides: RNN 0.35, LPV 0.397; published polynomial: 0.26)"
    best_family(title, records.silverbox(), families, seeds(1, 3), scale=1e3)
    best_family(
        "The same on all ten multisines, as in the slides", records.silverbox(127_400), families, seeds(1, 3), 1e3
    )


def noisy_run(A, B, u, sigma, rng):
    """The states of x+ = A x + B u + noise."""
    n = len(A)
    plant = mh.LinearModel(A, np.hstack([B, np.eye(n)]), np.eye(n))
    return plant.simulate(np.hstack([u, rng.normal(0, sigma, (len(u), n))]), x0=np.zeros(n)).y


def binary():
    """The slides do not give the input. Here it is uniform on [-1, 1], and drawn anew with probability 0.9."""
    A, B, rows = [[0.8, 0.2, -0.1], [0, 0.9, 0.1], [0.1, -0.1, 0.7]], [[-1], [0.5], [1]], []
    for sigma in (0.0, 0.001, 0.01, 0.1, 0.2):
        found = {"default": [], "EKF": []}
        for seed in seeds(1, 5):
            rng = np.random.default_rng(seed)
            u = rng.uniform(-1, 1, (2000, 1))[np.maximum.accumulate(np.arange(2000) * (rng.random(2000) < 0.9))]
            y = noisy_run(A, B, u, sigma, rng) @ [-2, 1.5, 0.5] - 2 + rng.normal(0, sigma, 2000) >= 0
            train, test = mh.Dataset(u, y).split(0.5)
            for name, trainer in (("default", ()), ("EKF", mh.EKF())):
                fit = mh.fit(train, mh.Linear(3), loss=mh.CrossEntropy(), trainer=trainer, seed=seed)
                score = mh.evaluate(fit.model, test)
                found[name].append(100 * np.mean((score.predicted > 0.5) == score.measured))
        rows.append({"sigma": sigma, "ones %": 100 * y.mean()} | {k: np.median(v) for k, v in found.items()})
    show("Binary outputs, test accuracy in % (slides: 98.0, 95.3, 98.0, 94.6, 93.7)", rows)


def by_weight(title, make_data, family, over, weights, size, others=()):
    """The size of the model at each weight, and at the largest one whose held-out error is within 10 % of the best."""
    rows = []
    for seed in seeds(1, 5):
        data = make_data(np.random.default_rng(seed))
        for weight in weights:
            fit = mh.fit(data, family, penalty=[mh.GroupLasso(weight, over), *others], seed=seed)
            rows.append({"seed": seed, "weight": weight, over: size(fit.model), "held out": fit.held_out_error})
    rows = pd.DataFrame(rows)
    good = rows[rows["held out"] <= 1.1 * rows.groupby("seed")["held out"].transform("min")]
    picked = good.groupby("seed")[over].last().tolist()
    show(f"{title}. Picked, by seed: {picked}", rows.groupby("weight").median().drop(columns="seed").reset_index())


def idle_inputs():
    def make_data(rng):
        A, B, u = rng.normal(size=(3, 3)), rng.normal(size=(3, 10)), rng.normal(size=(10_000, 10))
        x = noisy_run(0.9 * A / np.abs(np.linalg.eigvals(A)).max(), B * np.repeat([1, 1e-3], 5), u, 0.1, rng)
        return mh.Dataset(u, x @ rng.normal(size=3) + rng.normal(0, 0.1, len(u)))

    def numbers(model):
        assert set(model.ignored) <= {f"u{j}" for j in range(6, 11)} or len(model.ignored) > 5, (
            "a real input went first"
        )
        return len(model.inputs)

    # The slides' L2 weight. Without a fixed one, B shrinks as C grows, and the group penalty loses its grip.
    weights, ridge = (1e-5, 1e-3, 3e-3, 1e-2), [mh.L2(1e-3)]
    by_weight("Ten inputs, five of them idle", make_data, mh.Linear(3), "inputs", weights, numbers, ridge)


def cascade():
    """B is garbled in the copy of the slides at hand, so this one is our own, as is the noise of 0.01."""
    A = np.zeros((6, 6))
    A[0, :3], A[1, :3], A[2, 2:5] = (0.96, 0.26, 0.04), (-0.26, 0.70, 0.26), (0.93, 0.32, 0.07)
    A[3, 2:5], A[4, 4:], A[5, 4:] = (-0.32, 0.61, 0.32), (0.90, 0.38), (-0.38, 0.52)
    B = np.zeros((6, 2))
    B[2:4, 0], B[4:, 1] = (0.07, 0.32), (0.20, 0.38)

    def make_data(rng):
        u = rng.normal(size=(2000, 2))
        return mh.Dataset(u, noisy_run(A, B, u, 0.01, rng)[:, [0, 2]] + rng.normal(0, 0.01, (2000, 2)))

    weights = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
    by_weight(
        "The cascade of order 6, from 10 states", make_data, mh.Linear(10), "states", weights, lambda m: m.family.states
    )


SECTIONS = tanks_linear, tanks, damper, trainers, sparsity, order, silverbox, binary, idle_inputs, cascade

if __name__ == "__main__":
    run_sections(__doc__, *SECTIONS)
