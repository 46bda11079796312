"""Three ways to a PWA model on the same samples: this package, PyPARC, and the paper's own recipe.

Each takes a standardised Record and the number of output lags, and returns its test figures and its time.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import mpcc_hybrid as mh
from mpcc_hybrid.estimation.score import Score
from scripts.common import ROOT, peer_python
from scripts.data.records import Record


def standardised(train, test, warmup=10):
    """A Record in which each training channel has mean 0 and standard deviation 1."""

    def scaled(data):
        return mh.Dataset(*((z - of.mean(0)) / of.std(0) for z, of in ((data.u, train.u), (data.y, train.y))))

    return Record(scaled(train), scaled(test), warmup)


def ours(record, lags, seed, pieces=None):
    """`fit` with its defaults, on the regressors that the others get. With lags=None it picks its own."""
    family = mh.PWA(pieces, output_lags=lags, input_lags=lags and 1)
    return _timed(record, lambda: mh.fit(record.train, family, seed=seed).model)


def pyparc(record, lags, seed):
    """PARC with 20 clusters and 25 iterations. Only its fit is timed."""
    regressors, targets = _regression(record.train, lags)
    _, test, warmup = record
    with tempfile.TemporaryDirectory() as folder:
        job, answer = Path(folder, "job.npz"), Path(folder, "answer.npz")
        state = test.y[warmup - lags : warmup][::-1].ravel()
        np.savez(job, regressors=regressors, targets=targets, state=state, u=test.u[warmup - 1 : -1], seed=seed)
        subprocess.run([peer_python("pyparc"), ROOT / "scripts/peers/run_pyparc.py", job, answer], check=True)
        with np.load(answer) as found:
            return _figures(Score(test[warmup:], found["predicted"]), found["seconds"], found["cpu_seconds"])


def paper(record, lags, seed, pieces=7, weight=0.01):
    """SLSQP from one random start on the paper's problem (15). Its psi and phi are one more piece each."""
    regressors, targets = _regression(record.train, lags)
    z = np.column_stack([regressors, np.ones(len(regressors))])
    inputs, outputs = len(record.train.input_names), targets.shape[1]
    shape = (2, outputs, pieces + 1, z.shape[1])

    def objective(theta):
        values = (theta.reshape(-1, z.shape[1]) @ z.T).reshape(*shape[:3], -1)
        highest = values.max(axis=2, keepdims=True)
        error = highest[0] - highest[1] - targets.T[:, None]
        gradient = ((values == highest) * np.array([error, -error])).reshape(-1, len(z)) @ z
        loss = np.square(error).sum() / len(z) + weight * theta @ theta
        return loss, 2 * gradient.ravel() / len(z) + 2 * weight * theta

    def train():
        start = np.random.default_rng(seed).normal(0, 0.1, shape).ravel()
        alpha, beta = minimize(objective, start, jac=True, method="SLSQP", options={"maxiter": 500}).x.reshape(shape)
        named = {f"{name}{i}": side[i] for name, side in (("alpha", alpha), ("beta", beta)) for i in range(outputs)}
        return mh.Model.by_hand(mh.PWA(pieces + 1, output_lags=lags, input_lags=1), named, inputs, outputs)

    return _timed(record, train)


def paper_light(record, lags, seed):
    """The same with a hundredth of the paper's weight, which shows what that weight costs."""
    return paper(record, lags, seed, weight=1e-4)


def _regression(data, lags):
    """Rows [y[k], ..., y[k-lags+1], u[k]], and y[k+1]."""
    k = np.arange(lags - 1, len(data) - 1)
    return np.hstack([*(data.y[k - lag] for lag in range(lags)), data.u[k]]), data.y[k + 1]


def _timed(record, train):
    wall, cpu = time.perf_counter(), time.process_time()
    model = train()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return _figures(record.score(model), wall, cpu)


def _figures(score, seconds, cpu_seconds):
    return {"bfr": score.bfr, "rms": score.rmse, "seconds": float(seconds), "cpu_seconds": float(cpu_seconds)}
