"""The pairs of one output, trained by prediction error. All structures share one compiled model.

That is a `Process` in which each pair has two lags and a zero. Unwanted parameters are fixed, and the inputs are
delayed before they reach it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mpcc_hybrid.models.families.process import Pair, Process
from mpcc_hybrid.models.family import Equations, equations_of
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.sweeps import Record
from mpcc_hybrid.models.state import known_states
from mpcc_hybrid.models.wrappers.predictor import predictor_equations
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt
from mpcc_hybrid.training.validation import EXACT

HELD = {"gain": 0.0, "fraction": 0.0, "rate": 1.0, "damping": 1.0, "lead": 0.0}
"""What each parameter of a pair is where the pair does not have it."""
_WINDOW, _SAMPLES = 4_000, 8_000
_ITERATIONS, _STRETCHES = 5, 10
# The charge for a lag that outlasts the log, and for an output that integrates only some inputs. Drift looks like both.
_LIKE_DRIFT = 20.0
_SLOWEST_ZERO = 0.1  # of an integrating pair, as a share of the samples. A slower one cancels the integrator.


@dataclass(frozen=True, eq=False)
class Log:
    """The samples of one output, for a predictor. The first `reach` samples of each run only fill the delay lines.

    Attributes:
        delays: The least and the most whole samples of dead time.
    """

    samples: Samples
    reach: int
    delays: tuple[int, int]
    loss: int

    @property
    def inputs(self) -> int:
        return self.samples.u.shape[1] - 2

    @cached_property
    def record(self) -> Record:
        samples = self.samples
        begun = np.arange(len(samples.u)) - windows.runs_of(samples.runs, np.arange(len(samples.u)))[:, 0] > self.reach
        spans = windows.thinned(windows.usable(windows.cut(samples.runs, _WINDOW), samples.seen, begun), _SAMPLES)
        return Record(samples.u, samples.seen, samples.weight, spans, self.loss)

    @cached_property
    def rests(self) -> Record | None:
        return self.samples.rests(self.record)

    def delayed(self, delays: Sequence[int]) -> Record:
        u = self.samples.u.copy()
        for j, delay in enumerate(delays):
            u[:, j] = np.roll(u[:, j], delay)
        return self.record._replace(u=u)


@dataclass(frozen=True, eq=False)
class Loop:
    """A structure of one output with its parameters. Pairs are numbered as if this were the first output.

    Attributes:
        values: The parameters by name. Those of the noise are "L", "a", and "K " with the name of a state.
        unstable: Whether the integrator is a free pole.
        loaded: Whether disturbances also pass through the lags, as a load at the input does.
        plain_noise: The noise parameters from when it was last trained without that.
        score: The Hannan-Quinn information criterion, once it is trained.
        gained: By how much the last two iterations lowered that.
        x0: The initial state of each window that goes with the values.
    """

    pairs: tuple[Pair, ...] = ()
    values: dict[str, float] = field(default_factory=lambda: {"offset1": 0.0, "L": 0.5, "a": 0.9})
    unstable: bool = False
    loaded: bool = False
    plain_noise: dict[str, float] = field(default_factory=dict)
    score: float = math.inf
    gained: float = 0.0
    x0: Array | None = None

    @property
    def integrates(self) -> bool:
        return any(pair.integrates for pair in self.pairs)

    def pair(self, j: int) -> Pair | None:
        return next((pair for pair in self.pairs if pair.input == j), None)

    def with_pair(self, j: int, new: Pair | None, **values: float) -> Loop:
        """With that pair for input j, or none. The values, by kind, replace the old pair's."""
        pairs = sorted([pair for pair in self.pairs if pair.input != j] + ([new] if new else []))
        named = self.values | {Pair(0, j).named(kind): value for kind, value in values.items()}
        kept = new and (old := self.pair(j)) and new[2:4] == old[2:4] and set(values) <= {"fraction"}
        changed = replace(self, pairs=tuple(pairs), values=named, x0=self.x0 if kept else None)
        return replace(changed, unstable=self.unstable and changed.integrates)

    def unloaded(self) -> Loop:
        """With its noise model as it was before it took in a load. That is stable whatever the pairs become."""
        values = {name: value for name, value in self.values.items() if not name.startswith(("K x", "K w"))}
        return replace(self, values=values | self.plain_noise)

    def free(self) -> list[str]:
        """The names of its parameters."""
        names = ["offset1", "L", "a", *["K s1"] * self.integrates, *["growth1"] * self.unstable]
        for pair in self.pairs:
            names += map(pair.named, pair.kinds)
            names += [f"K {pair.named(state)}" for state in "xw"[: pair.lags * self.loaded]]
        return names

    def trained(self, log: Log, to_beat: float = math.inf) -> Loop:
        """A fraction of a sample may leave its range, and the whole samples then follow it.

        Training ends early once its progress shows that it will not reach the score `to_beat`.
        """
        loop, (least, most) = replace(self, score=math.inf), log.delays
        for _ in range(_STRETCHES):
            before, loop = loop.score, loop._descended(log, [(least - p.delay, most + 1 - p.delay) for p in loop.pairs])
            outside = 0.0
            for pair in loop.pairs:
                fraction = loop.values[pair.named("fraction")]
                shift, outside = min(math.floor(fraction), most - pair.delay), max(outside, abs(fraction - 0.5) - 0.5)
                loop = loop.with_pair(pair.input, pair._replace(delay=pair.delay + shift), fraction=fraction - shift)
            if loop.score - 3 * loop.gained > to_beat or loop.score == math.inf:
                return replace(loop, score=math.inf)
            if outside < 0.5 and (loop.gained < 0.2 or before - loop.score < 0.5):
                break
        return loop.refitted(log) if outside else loop

    def refitted(self, log: Log) -> Loop:
        """After a few iterations in which the whole samples of dead time stay as they are."""
        return self._descended(log, [(0, 1)] * len(self.pairs))

    def equations(self, log: Log) -> Equations:
        through = [(self.pair(j) or Pair(0, j)).integrates for j in range(log.inputs)]
        pairs = tuple(Pair(0, j, 2, True, 0, integrates) for j, integrates in enumerate(through))
        return predictor_equations(
            equations_of(Process(pairs=pairs, unstable=(0,) * any(through)), log.inputs, 1), np.ones(1)
        )

    def theta(self, equations: Equations) -> Array:
        free = {name: self.values.get(name, 0.0) for name in self.free()}
        return np.array([free.get(name, HELD.get(name.rstrip("0123456789_"), 0.0)) for name in _names(equations)])

    def record(self, log: Log) -> Record:
        return log.delayed([(self.pair(j) or Pair(0, j)).delay for j in range(log.inputs)])

    def innovations(self, log: Log, record: Record, theta: Array, x0: Array | None = None) -> Array:
        """Measured less predicted, with zero outside the windows and where nothing is seen. By default from zero."""
        equations, errors = self.equations(log), np.zeros(len(record.y))
        for w, (first, end) in enumerate(record.spans):
            start = np.zeros(equations.states) if x0 is None else x0[w]
            errors[first:end] = (record.y[first:end] - run(equations, theta, start, record.u[first:end])[1])[:, 0]
        return np.nan_to_num(errors, posinf=0.0, neginf=0.0)

    def start(self, log: Log, record: Record) -> Array:
        """For each window, the lags at rest, and the rest of the first output in the integrator or the disturbance."""
        equations, first = self.equations(log), record.spans[:, 0]
        x0 = known_states(equations, record.u, record.y, first)
        left = record.y[first, 0] - (0.0 if self.integrates else self.values["offset1"])
        for j in range(log.inputs):
            x0[:, 1 + 2 * j] = record.u[first, j]
            if (pair := self.pair(j)) and not pair.integrates:
                left = left - self.values[pair.named("gain")] * record.u[first, j]
        x0[:, equations.hidden - 1 if self.integrates else 0] = left
        return x0

    def _descended(self, log: Log, fractions: list[tuple[int, int]]) -> Loop:
        equations, record = self.equations(log), self.record(log)
        names, theta, free = _names(equations), self.theta(equations), self.free()
        variables = Variables.of(equations, theta)
        bounds = regulariser_of([], variables)
        for pair, (lower, upper) in zip(self.pairs, fractions, strict=True):
            bounds.lower[names.index(pair.named("fraction"))] = lower
            bounds.upper[names.index(pair.named("fraction"))] = upper
            if pair.lags == 1:
                bounds.upper[names.index(pair.named("rate"))] = 1.0
        held = ~np.isin(names, free)
        bounds.lower[held] = bounds.upper[held] = theta[held]
        objective = Objective(variables, record, bounds, log.rests)
        z = objective.feasible(objective.pack(theta, self.start(log, record) if self.x0 is None else self.x0))
        if not (objective.is_stable(theta) and objective.loss(z) < 1e30):
            again = self.unloaded()
            return replace(self, score=math.inf) if again.values == self.values else again._descended(log, fractions)
        trainer = LevenbergMarquardt(tolerance=0.1 / objective.samples, scaled=True)
        z, path, _, _ = trainer.run(objective, z, _ITERATIONS, 1e-4)
        n, (theta, x0) = objective.samples, objective.unpack(z)
        found = dict(zip(names, theta.tolist(), strict=True))
        *_, earlier, _, last = n * np.log(np.abs([objective.loss(z)] * 3 + path) + EXACT)
        count = len(free) + (log.rests is None) * sum(pair.lags for pair in self.pairs) / 2
        cancelled = any(
            pair.integrates and abs(found[pair.named("lead")]) > _SLOWEST_ZERO * n * abs(found[pair.named("gain")])
            for pair in self.pairs
        )
        # A zero or an unstable pole changes the kind of plant, and needs the stronger evidence of Schwarz's criterion.
        kinds = self.unstable + sum(pair.zero for pair in self.pairs)
        score = last + (count - kinds) * charge(n) + kinds * math.log(n) + delay_charge(self.pairs)
        values = {name: found[name] for name in free}
        slow = any(lag_of(pair, values) > n for pair in self.pairs)
        score += _LIKE_DRIFT * (slow + (len({pair.integrates for pair in self.pairs}) > 1))
        plain = self.plain_noise if self.loaded else {name: found[name] for name in free if name[0] in "LaK"}
        return replace(
            self, values=values, plain_noise=plain, score=math.inf if cancelled else score, gained=earlier - last, x0=x0
        )


def charge(samples: float) -> float:
    """For one parameter, by Hannan and Quinn. Schwarz's higher one drops weak couplings that a controller does feel."""
    return 2 * math.log(math.log(samples + 3))


def delay_charge(pairs: Sequence[Pair]) -> float:
    """A dead time is the best of many, so it is charged for its digits too."""
    return 2 * sum(math.log1p(pair.delay) for pair in pairs)


def lag_of(pair: Pair, values: dict[str, float]) -> float:
    """About the longest time constant of a pair, in samples."""
    rate, damping = (values.get(pair.named(kind), 1.0) for kind in ("rate", "damping"))
    return max(damping / rate, rate**-0.5)


def _names(equations: Equations) -> list[str]:
    """Of each entry of theta."""
    own = [name for name, shape in equations.shapes.items() if not shape]
    return [*own, *(f"K {state}" for state in equations.layout[1 : equations.hidden]), "L", "a"]
