"""A stepwise search for the structure of each output, and the model of them all."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mpcc_hybrid.models.families.process import Process
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.models.uncertainty import Uncertainty
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.process.dead_time import with_mean_delays
from mpcc_hybrid.training.process.loop import HELD, Log, Loop, lag_of
from mpcc_hybrid.training.process.scan import errors_from_dropping, forms_of, scanned
from mpcc_hybrid.training.task import LONGEST_DELAY, Task
from mpcc_hybrid.training.validation import Trial, judged

_SWEEPS = 4
_LASTING = 0.99  # the pole of a disturbance
_CLOSE = 30.0  # in score: integrators that begin further behind the lags are given up
_MORE_DELAY = 20  # samples that the last look at a dead time may add for a slow pair


@dataclass(frozen=True, eq=False)
class Stepwise:
    """The entrant of a `Process` in a race. It is done at its first advance."""

    family: Process
    loops: tuple[Loop, ...] = ()
    trials: tuple[Trial, ...] = ()
    progress: float = 0.0

    def work(self, task: Task, goal: float) -> float:
        return 0.0

    def advanced(self, task: Task, goal: float) -> Stepwise:
        samples = task.samples.predicting
        loops = tuple(searched(self.family, _log(task, samples, i, self.family)) for i in range(samples.y.shape[1]))
        return replace(self, loops=loops, trials=(_trial(task, samples, self.family, loops),), progress=1.0)

    def finished(self, task: Task, trial: Trial) -> tuple[Trial, tuple[float, ...]]:
        """With the structure looked at again on all samples, of which fewer are now needed to fill the delay lines."""
        whole, loops, errors = task.samples.predicting.whole, [], []
        for i, loop in enumerate(self.loops):
            longest = max(1.5 * pair.delay + min(lag_of(pair, loop.values) / 2, _MORE_DELAY) for pair in loop.pairs)
            log = _log(task, whole, i, self.family, 5 + int(longest))
            loops.append(with_mean_delays(log, _improved(self.family, log, replace(loop, x0=None).trained(log))))
            errors.append(errors_from_dropping(log, loops[-1]))
        trial = min(_trial(task, whole, self.family, tuple(loops)), trial, key=lambda found: bool(found.fault))
        history: tuple[float, ...] = ()
        if task.penalties or task.trainers or not task.noise:
            start = trial if task.noise else trial.model
            candidate = Candidate(start.equations, start.theta).advanced(task, 1.0)
            trial, history = candidate.finished(task, candidate.trials[0])
        nothing = np.empty((0, len(trial.model.theta)))
        dropped = Uncertainty(nothing, nothing, np.array(errors)) if task.noise else None
        return trial._replace(model=replace(trial.model, uncertainty=dropped)), history


def searched(family: Process, log: Log) -> Loop:
    """First each input as one lag, or as an integrator. The better of those is then improved."""
    starts = []
    for integrates in (False, True) if family.integrator is None else (family.integrator,):
        loop = Loop(values={"offset1": 0.0, "L": 0.5 * (not integrates), "a": 0.9, "K s1": 0.5})
        loop = loop if integrates else loop.trained(log)
        for j in np.flatnonzero(np.ptp(log.samples.u[:, : log.inputs], axis=0)).tolist() or [0]:
            loop = _best(log, scanned(family, log, loop, j, integrates))
        starts.append(_best(log, _other_loops(family, loop), loop))
    # An integrator often leads at first only because it can follow drift, so the lags are improved in any case.
    close = [loop for loop in starts if loop.score <= starts[0].score + _CLOSE]
    return min((_improved(family, log, loop) for loop in close), key=_score)


def _improved(family: Process, log: Log, loop: Loop) -> Loop:
    """Changes of one pair at a time, and of the pole and the noise, for as long as the score falls."""
    settled: set[int | None] = set()
    for _, j in product(range(_SWEEPS), [None, *range(log.inputs)]):
        if j not in settled:
            changes = _other_loops(family, loop) if j is None else _other_pairs(family, log, loop, j)
            best = _best(log, changes, loop)
            settled = settled | {j} if best.score > loop.score - 2 else set() if j is None else settled - {None}
            loop = best
    return loop


def _other_loops(family: Process, loop: Loop) -> Iterator[Loop]:
    yield replace(loop.unloaded(), loaded=not loop.loaded)
    if loop.integrates and family.integrator is None:
        yield replace(loop, unstable=not loop.unstable)


def _other_pairs(family: Process, log: Log, loop: Loop, j: int) -> Iterator[Loop]:
    """Without the pair, with a lag or its zero more or less, with more dead time, and the best of a scan."""
    pair, others = loop.pair(j), [other for other in loop.pairs if other.input != j]
    if not np.ptp(log.samples.u[:, j]):
        return
    if pair and others:
        yield loop.with_pair(j, None)
    mixed = family.integrator is None and any(other.integrates for other in others)
    for integrates in (False, True) if mixed else ((pair or others[0]).integrates,):
        yield from scanned(family, log, loop, j, integrates)
    if pair is None:
        return
    # Under feedback a slow pair often has one minimum near no dead time, where the scan stays, and a better one beyond.
    if family.delay is None and (later := pair.delay + round(lag_of(pair, loop.values) / 4)) > pair.delay + 1:
        yield loop.with_pair(j, pair._replace(delay=min(later, log.delays[1])))
    own = HELD | {kind: loop.values[pair.named(kind)] for kind in pair.kinds}
    for lags, zero in forms_of(family, pair.integrates):
        if (lags - pair.lags, zero - pair.zero) in ((1, 0), (-1, 0), (0, 1), (0, -1), (-1, -1)):
            # One lag starts with the pair's mean lag, less that of a zero which may have cancelled the other.
            cancelled = own["lead"] / (own["gain"] or 1.0) * (pair.zero and not zero)
            rate = 1 / max(own["damping"] / own["rate"] - max(cancelled, 0.0), 1.0) if pair.lags else 0.5
            lagging = {"rate": rate} if lags == 1 else {"rate": rate / 2, "damping": 0.5} if lags > pair.lags else {}
            yield loop.with_pair(j, pair._replace(lags=lags, zero=zero), **lagging)


def _best(log: Log, changes: Iterable[Loop], best: Loop | None = None) -> Loop:
    for change in changes:
        trained = change.trained(log, best.score if best else math.inf)
        best = trained if best is None or trained.score < best.score else best
    assert best is not None
    return best


def _score(loop: Loop) -> float:
    return loop.score


def _log(task: Task, samples: Samples, output: int, family: Process, longest: int = LONGEST_DELAY) -> Log:
    """Dead times up to a tenth of a run are tried, or as far as the samples in front of one at rest go."""
    m, p, length = len(task.data.input_names), samples.y.shape[1], int(np.median(np.diff(samples.runs)))
    own = replace(
        samples, u=samples.u[:, [*range(m), m + output, m + p + output]], y=samples.y[:, [output]], weight=np.ones(1)
    )
    most = max(0, min(longest, LONGEST_DELAY - 2, length // 4 - 3 if samples.at_rest else length // 10))
    delays = (0, most) if family.delay is None else (family.delay, family.delay)
    log = Log(own, delays[1], delays, task.loss_address)
    if not len(log.record.spans):
        raise ValueError(f"Too few samples: no run is longer than the dead time of {family}.")
    return log


def _trial(task: Task, samples: Samples, family: Process, loops: tuple[Loop, ...]) -> Trial:
    pairs = tuple(pair._replace(output=i) for i, loop in enumerate(loops) for pair in loop.pairs)
    inner = task.equations(
        replace(family, pairs=pairs, unstable=tuple(i for i, loop in enumerate(loops) if loop.unstable))
    )
    equations = task.predictor(inner)
    theta = np.zeros(equations.parameters)
    named = equations.unpack(theta)
    for i, loop in enumerate(loops):
        named["noise_L"][i], named["noise_a"][i] = loop.values["L"], loop.values["a"]
        for name in set(loop.free()) - {"L", "a"}:
            own, value = name.replace("1", str(i + 1), 1), loop.values.get(name, 0.0)
            if own.startswith("K "):
                named["noise_K"][inner.layout.index(own[2:]), i] = value
            else:
                named[own][...] = value
    record = samples.record(equations, task.phase(1.0).window, task.phase(0.3).samples, task.loss_address)

    def statistics() -> Statistics:
        return samples.statistics(equations, theta, record.spans, samples.initial_states(equations, theta, record))

    # A disturbance that hardly decays can stand in for any offset. A free run needs the one that leaves it no mean.
    seen = statistics()
    lasting = [i for i, loop in enumerate(loops) if loop.values["a"] > _LASTING and not loop.integrates]
    for i in lasting:
        named[f"offset{i + 1}"][...] += seen.state_mean[i]
    return judged(task, samples, equations, theta, statistics() if lasting else seen)
