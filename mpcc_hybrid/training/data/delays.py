"""After how many samples each input first shows in the outputs."""

import numpy as np

from mpcc_hybrid.training.data.regression import bridged, lagged, whole_times
from mpcc_hybrid.training.data.samples import Samples

_MOST_COLUMNS = 300
_OUTPUT_COLUMNS = 24


def first_lags(samples: Samples, share: float = 0.05, soonest: int = 0) -> list[int]:
    """For each input that shows at all, the least l for which u[k - l] helps to predict y[k]. 0 is feedthrough.

    Under feedback u[k] answers y[k], so the `soonest` lag to look at is 1.

    The outputs are regressed on their own past and on a long past of the inputs. The newest lags of one input are
    then left out, one more at a time, until that costs more than chance would, and more than this `share` of what
    leaving out all of them does. A response that begins gently is found late rather than early.
    """
    u, y, runs = samples.u, bridged(samples.seen), samples.runs
    m, p = u.shape[1], y.shape[1]
    order = int(np.clip(min(_OUTPUT_COLUMNS // p, len(y) // (20 * p)), 1, 8))
    reach = max(2, min(_MOST_COLUMNS // m, len(y) // (8 * m), int(np.diff(runs).max()) // 4))
    times = whole_times(y, runs, order, 1)
    times = times[times - reach - soonest >= runs[np.searchsorted(runs[:, 1], times, side="right"), 0]]
    inputs = u[times[:, None] - soonest - np.arange(reach)].transpose(0, 2, 1).reshape(len(times), m * reach)
    outputs = lagged(y, times, 1, order)
    X = np.column_stack([inputs, outputs, np.ones(len(times))])
    spare = len(X) - X.shape[1]
    if spare < 5:
        return []
    root = np.linalg.inv(np.linalg.cholesky(X.T @ X + 1e-8 * len(X) * np.eye(X.shape[1])))
    inverse = root.T @ root
    weights = inverse @ (X.T @ y[times])
    weights /= np.sqrt(np.square(y[times] - X @ weights).sum(axis=0) / spare + 1e-12)
    lags = []
    for block in (slice(j * reach, (j + 1) * reach) for j in range(m)):
        # Entry l is the rise in the scaled squared error from leaving out lag l too: chi-square(p) if it is idle.
        rises = np.square(np.linalg.solve(np.linalg.cholesky(inverse[block, block]), weights[block])).sum(axis=1)
        total = np.append(0, np.cumsum(rises - 3 * p))
        evidence = total - np.minimum.accumulate(total)
        if (clear := np.flatnonzero(evidence > max(10 + p, share * evidence.max()))).size:
            lags.append(soonest + int(np.flatnonzero(evidence[: clear[0]] <= 0.1 * evidence[clear[0]])[-1]))
    return lags
