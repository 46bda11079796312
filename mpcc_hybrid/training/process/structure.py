"""A stepwise search for the structure of each output, and the model of them all."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import fft

from mpcc_hybrid.models.families.process import Pair, Process
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.models.uncertainty import Uncertainty
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.regression import lagged, least_squares
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.process.loop import HELD, Log, Loop, charge, lag_of
from mpcc_hybrid.training.task import LONGEST_DELAY, Task
from mpcc_hybrid.training.validation import Trial, judged

_SWEEPS = 4
_LASTING = 0.99  # the pole of a disturbance
_STANDARD_ERRORS = 1.96  # to either side, in a 95 % interval
_CLOSE = 30.0  # in score: integrators that begin further behind the lags are given up
_WHITENING = 6  # lags
_RATES = 10  # how many time constants a scan tries
_DAMPINGS = (1.5, 0.9, 0.3)  # of the second-order lags that it tries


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
        whole, loops, hidden = task.samples.predicting.whole, [], []
        for i, loop in enumerate(self.loops):
            log = _log(task, whole, i, self.family, 5 + 3 * max(pair.delay for pair in loop.pairs) // 2)
            loops.append(_improved(self.family, log, loop.trained(log)))
            hidden.append([_hidden_gain(log, loops[-1], j) for j in range(log.inputs)])
        trial = min(_trial(task, whole, self.family, tuple(loops)), trial, key=lambda found: bool(found.fault))
        history: tuple[float, ...] = ()
        if task.penalties or task.trainers or not task.noise:
            start = trial if task.noise else trial.model
            candidate = Candidate(start.equations, start.theta).advanced(task, 1.0)
            trial, history = candidate.finished(task, candidate.trials[0])
        nothing = np.empty((0, len(trial.model.theta)))
        dropped = Uncertainty(nothing, nothing, np.array(hidden) / _STANDARD_ERRORS) if task.noise else None
        return trial._replace(model=replace(trial.model, uncertainty=dropped)), history


def searched(family: Process, log: Log) -> Loop:
    """First each input as one lag, or as an integrator. The better of those is then improved."""
    starts = []
    for integrates in (False, True) if family.integrator is None else (family.integrator,):
        loop = Loop(values={"offset1": 0.0, "L": 0.5 * (not integrates), "a": 0.9, "K s1": 0.5})
        loop = loop if integrates else loop.trained(log)
        for j in np.flatnonzero(np.ptp(log.samples.u[:, : log.inputs], axis=0)).tolist() or [0]:
            loop = _best(log, _scanned(family, log, loop, j, integrates))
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
        yield from _scanned(family, log, loop, j, integrates)
    if pair is None:
        return
    # Under feedback a slow pair often has one minimum near no dead time, where the scan stays, and a better one beyond.
    if family.delay is None and (later := pair.delay + round(lag_of(pair, loop.values) / 4)) > pair.delay + 1:
        yield loop.with_pair(j, pair._replace(delay=min(later, log.delays[1])))
    own = HELD | {kind: loop.values[pair.named(kind)] for kind in pair.kinds}
    for lags, zero in _forms(family, pair.integrates):
        if (lags - pair.lags, zero - pair.zero) in ((1, 0), (-1, 0), (0, 1), (0, -1), (-1, -1)):
            # One lag starts with the pair's mean lag, less that of a zero which may have cancelled the other.
            cancelled = own["lead"] / (own["gain"] or 1.0) * (pair.zero and not zero)
            rate = 1 / max(own["damping"] / own["rate"] - max(cancelled, 0.0), 1.0) if pair.lags else 0.5
            lagging = {"rate": rate} if lags == 1 else {"rate": rate / 2, "damping": 0.5} if lags > pair.lags else {}
            yield loop.with_pair(j, pair._replace(lags=lags, zero=zero), **lagging)


def _forms(family: Process, integrates: bool) -> list[tuple[int, bool]]:
    """The (lags, zero) that a pair may have."""
    forms = [(lags, zero) for lags in range(not integrates, family.order + 1) for zero in (False, True)]
    forms = [(lags, zero) for lags, zero in forms if lags + integrates > zero and not (zero and family.zero is False)]
    return [form for form in forms if form[1]] or forms if family.zero else forms


def _scanned(family: Process, log: Log, loop: Loop, j: int, integrates: bool) -> list[Loop]:
    """For input j, the best of a grid of lags and of every dead time, with one lag and with two."""
    driven, targets = _regression(log, loop.unloaded(), j, integrates)
    loop = loop.unloaded() if loop.pair(j) else loop
    forms, found = _forms(family, integrates), []
    for lags in sorted({lags for lags, _ in forms} - {0}):
        grid = _grid(lags, targets.shape[1] / 4)
        zero = (lags, True) in forms and (lags == 2 or (lags, False) not in forms)
        rate, damping, delay, gain, lead = _best_on_grid(driven, targets, grid, log.delays, zero)
        new = Pair(0, j, lags, zero, delay, integrates)
        moved = loop.with_pair(
            j, new, rate=rate, damping=damping, fraction=0.3 * (delay < log.delays[1]), gain=gain, lead=lead
        )
        found.append(moved)
    return found


def _regression(log: Log, loop: Loop, j: int, integrates: bool) -> tuple[Array, Array]:
    """With the other pairs and the noise model as they are, the innovations are linear in a pair's gain and lead.

    Returns what input j does to the prediction with no lag, and the `targets` of `_best_on_grid`.
    """
    plain = replace(loop.with_pair(j, Pair(0, j, 1, False, 0, integrates), **HELD), loaded=False)
    equations, record = plain.equations(log), plain.record(log)
    rest = plain.innovations(log, record, plain.theta(equations), plain.start(log, record))
    # What the input alone, and an offset alone, do to the prediction.
    alone = Loop(
        tuple(p._replace(lags=1, zero=False) for p in plain.pairs), plain.values | {"offset1": 0.0}, plain.unstable
    )
    for pair in alone.pairs:
        alone = alone.with_pair(pair.input, pair, **HELD | {"gain": float(pair.input == j)})
    u, seen = np.zeros_like(record.u), np.zeros(len(rest))
    u[:, -1], u[:, j] = record.u[:, -1], record.u[:, j] - record.u[record.spans[0, 0], j]
    quiet = record._replace(u=u, y=np.zeros_like(record.y), spans=log.samples.runs)
    level = replace(alone, values=alone.values | {"offset1": 1.0}).with_pair(j, alone.pair(j), gain=0.0)
    driven, offset = (-each.innovations(log, quiet, each.theta(equations)) for each in (alone, level))
    for first, end in record.spans:
        seen[first:end] = ~np.isnan(record.y[first:end, 0])
    rest, driven, offset = _whitened(rest, driven, offset)
    rest *= seen
    offset *= seen / (np.linalg.norm(offset * seen) or 1.0)
    kept = slice(max(record.spans[0, 0] - log.delays[1], 0), record.spans[-1, 1])
    return driven[kept], np.array([rest - offset * (offset @ rest), offset, seen])[:, kept]


def _whitened(errors: Array, *others: Array) -> list[Array]:
    """All through the autoregressive filter that makes the errors white. Smooth drift would match any slow pair."""
    times = np.arange(_WHITENING, len(errors))
    weights = least_squares(lagged(errors[:, None], times, 1, _WHITENING), errors[times])
    return [np.convolve(signal, np.append(1, -weights))[: len(signal)] for signal in (errors, *others)]


def _hidden_gain(log: Log, loop: Loop, j: int) -> float:
    """The gain from which the score would have kept a pair for input j, if it is as slow as the slowest other."""
    if loop.pair(j):
        return 0.0
    lags = [lag_of(pair, loop.values) for pair in loop.pairs]
    driven, (rest, _, seen) = _regression(log, loop.unloaded(), j, False)
    [x], n = _through_lags(driven, np.array([(1 / max(lags), 1.0)])), seen.sum()
    return math.sqrt(len(Pair(0, j).kinds) * charge(n) * (rest @ rest) / n / max(seen @ x**2, 1e-12))


def _grid(lags: int, longest: float) -> list[tuple[float, float]]:
    """(rate, damping) of lags from half a sample to the longest."""
    speeds = 1 / np.geomspace(0.5, max(longest, 2), _RATES * lags)
    if lags == 1:
        return [(-math.expm1(-speed), 1.0) for speed in speeds]
    poles = [np.exp(np.roots([1, 2 * damping * speed, speed**2])) for speed in speeds for damping in _DAMPINGS]
    return [(float(np.prod(1 - pair).real), float(1 - np.prod(pair).real)) for pair in poles]


def _best_on_grid(
    driven: Array, targets: Array, grid: list[tuple[float, float]], delays: tuple[int, int], zero: bool
) -> tuple[float, float, int, float, float]:
    """(rate, damping, delay, gain, lead) that explain most of targets[0], along with targets[1], where targets[2]."""
    x = _through_lags(driven, np.array(grid))
    size = fft.next_fast_len(len(driven) + delays[1] + 2, real=True)
    spectra, wanted = fft.rfft(targets, size), np.arange(delays[0], delays[1] + 2)

    def sums(signals: Array, target: int) -> Array:
        return fft.irfft(spectra[target] * fft.rfft(signals, size).conj(), size)[:, wanted]

    # The lead takes x less x one sample before, so all sums follow from those of x at neighbouring delays.
    fitted, shared = sums(x, 0), sums(x, 1)
    energy = sums(x * x, 2) - shared**2 + 1e-300
    a, g = energy[:, :-1], fitted[:, :-1]
    b, c, h = np.zeros_like(a), np.ones_like(a), np.zeros_like(a)
    if zero:
        change = np.diff(x, prepend=0.0)
        c = (1 + 1e-6) * sums(change * change, 2)[:, :-1] - np.diff(shared) ** 2 + 1e-300
        b, h = (a + c - energy[:, 1:]) / 2, -np.diff(fitted)
    determinant = np.maximum(a * c - b * b, 1e-6 * np.abs(a * c)) + 1e-300
    gain, lead = (c * g - b * h) / determinant, (a * h - b * g) / determinant
    explained = np.where(a > 1e-6 * a.max(axis=1, keepdims=True), np.nan_to_num(gain * g + lead * h), 0.0)
    i, k = np.unravel_index(explained.argmax(), explained.shape)
    return *grid[i], int(wanted[k]), float(np.nan_to_num(gain[i, k])), float(np.nan_to_num(lead[i, k]))


@kernel
def _through_lags(signal: Array, grid: Array) -> Array:
    x = np.empty((len(grid), len(signal)))
    for i, (rate, damping) in enumerate(grid):
        value = change = 0.0
        for k in range(len(signal)):
            change += rate * (signal[k] - value) - damping * change
            x[i, k] = value = value + change
    return x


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
