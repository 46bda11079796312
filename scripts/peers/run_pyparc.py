"""Fit PyPARC as the paper does, and simulate it. Run in PyPARC's environment: run_pyparc.py JOB.npz ANSWER.npz"""

import sys
import time
import warnings

import numpy as np
from pyparc.parc import PARC

warnings.simplefilter("ignore", FutureWarning)
job = np.load(sys.argv[1])
np.random.seed(int(job["seed"]))  # noqa: NPY002 (its k-means takes no seed of its own)
predictor = PARC(K=20, maxiter=25, verbose=0)
wall, cpu = time.perf_counter(), time.process_time()
predictor.fit(job["regressors"], job["targets"], np.zeros(job["targets"].shape[1], dtype=bool))
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu

state, predicted = job["state"], []
for u in job["u"]:
    predicted.append(predictor.predict(np.concatenate([state, u]))[0])
    state = np.concatenate([predicted[-1], state])[: len(state)]
np.savez(sys.argv[2], predicted=predicted, seconds=wall, cpu_seconds=cpu)
