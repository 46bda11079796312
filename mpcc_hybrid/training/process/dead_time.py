"""The estimate of a dead time that the log hardly determines.

Under sluggish feedback the likelihood is nearly flat in the dead time, and its maximum often lies at zero. A controller
that is designed for too little dead time goes unstable, so the mean over the likelihood is taken in its place.
"""

import numpy as np

from mpcc_hybrid.models.families.process import Pair
from mpcc_hybrid.training.process.loop import Log, Loop, delay_charge, lag_of

_RULED_OUT = 10.0  # a rise in -2 log likelihood
_STEPS = 8  # to either side, which span the pair's dead time and lag


def with_mean_delays(log: Log, loop: Loop) -> Loop:
    """Each pair in turn, with the other parameters fitted anew at each dead time."""
    for pair in loop.pairs:
        step = max(2, round((pair.delay + lag_of(pair, loop.values)) / _STEPS))
        profile = [loop, *_walk(log, loop, pair, step), *_walk(log, loop, pair, -step)]
        deviance = np.array([_deviance(each) for each in profile])
        delays = np.array([_delay(each, pair) for each in profile])
        mean = np.average(delays, weights=np.exp((deviance.min() - deviance) / 2))
        if abs(mean - delays[0]) > 1:
            moved = _moved(log, profile[np.abs(delays - mean).argmin()], pair, min(int(mean), log.delays[1]))
            loop = moved if _deviance(moved) < deviance[0] + _RULED_OUT else loop
    return loop


def _walk(log: Log, loop: Loop, pair: Pair, step: int) -> list[Loop]:
    """Fits at dead times so far apart, up to the first that the log rules out."""
    path, (least, most) = [loop], log.delays
    for delay in range(pair.delay + step, most + 1 if step > 0 else least - 1, step)[:_STEPS]:
        if not _deviance(moved := _moved(log, path[-1], pair, delay)) < _deviance(loop) + _RULED_OUT:
            break
        path.append(moved)
    return path[1:]


def _moved(log: Log, loop: Loop, pair: Pair, delay: int) -> Loop:
    return loop.with_pair(pair.input, pair._replace(delay=delay)).refitted(log).refitted(log)


def _delay(loop: Loop, pair: Pair) -> float:
    return (loop.pair(pair.input) or pair).delay + loop.values[pair.named("fraction")]


def _deviance(loop: Loop) -> float:
    return loop.score - delay_charge(loop.pairs)
