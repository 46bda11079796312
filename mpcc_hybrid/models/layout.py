"""What a model's state holds: hidden states by name, and past samples that move down a delay line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca

from mpcc_hybrid.signals.arrays import as_count
from mpcc_hybrid.symbolic.tape import column_of

MAX_STATES = 2_000
MAX_LAG = 1_000


class Sample(NamedTuple):
    """A state that is a sample: `signal[k - lag]` of one channel, with `signal` "u" or "y"."""

    signal: str
    channel: int
    lag: int


Layout = tuple[Sample | str, ...]


class DelayLine:
    """The samples among the states x, and the present inputs u, each found by what it is."""

    def __init__(self, layout: Sequence[Sample | str], x: ca.SX, u: ca.SX) -> None:
        self._samples = [entry for entry in layout if isinstance(entry, Sample)]
        now = [Sample("u", j, 0) for j in range(u.numel())]
        self.known = dict(zip([*layout, *now], ca.vertsplit(column_of([x, u])), strict=True))

    def take(self, entries: Sequence[Sample | str]) -> ca.SX:
        """These entries, as a column."""
        return column_of([self.known[entry] for entry in entries])

    def shifted(self, newest: Mapping[Sample, ca.SX] | None = None) -> ca.SX:
        """The samples of the state one step later. `newest` has those that enter and are no input."""
        known: dict[Any, ca.SX] = {**self.known, **(newest or {})}
        return column_of([known[sample._replace(lag=sample.lag - 1)] for sample in self._samples])


@dataclass(frozen=True)
class Lags:
    """y[k+1] = f(y[k], ..., y[k-output_lags+1], u[k-delay], ..., u[k-delay-input_lags+1]).

    With feedthrough every output comes one sample sooner: y[k] = f(y[k-1], ..., u[k-delay], ...).
    """

    output_lags: int
    input_lags: int
    delay: int = 0
    feedthrough: bool = False

    def layout(self, inputs: int, outputs: int) -> tuple[Sample, ...]:
        """The state: outputs, newest first, and then inputs from u[k-1] back."""
        return (*self._past_outputs(outputs), *past_inputs([self.delay + self.input_lags - 1] * inputs))

    def regressors(self, inputs: int, outputs: int) -> tuple[Sample, ...]:
        """The arguments of f."""
        lags = range(self.delay, self.delay + self.input_lags)
        return (*self._past_outputs(outputs), *(Sample("u", j, lag) for lag in lags for j in range(inputs)))

    def step(self, x: ca.SX, u: ca.SX, outputs: int, f: Callable[[ca.SX], ca.SX]) -> tuple[ca.SX, ca.SX]:
        """The next state and the present output, given f as a function of the column of regressors."""
        line = DelayLine(self.layout(u.numel(), outputs), x, u)
        newest = f(line.take(self.regressors(u.numel(), outputs)))
        following = line.shifted({Sample("y", i, self.feedthrough - 1): newest[i] for i in range(outputs)})
        return following, newest if self.feedthrough else x[:outputs]

    def _past_outputs(self, outputs: int) -> list[Sample]:
        return [Sample("y", i, lag + self.feedthrough) for lag in range(self.output_lags) for i in range(outputs)]


def hidden_states(count: int) -> tuple[str, ...]:
    """The layout of a state that has no physical meaning."""
    return tuple(f"x{i + 1}" for i in range(count))


def past_inputs(lags: Sequence[int]) -> tuple[Sample, ...]:
    """The layout of u[k-1] back to u[k-lags[j]] of each input j."""
    count_within(sum(lags), "the number of past inputs in the state", 0, MAX_STATES)
    return tuple(Sample("u", j, lag + 1) for lag in range(max(lags)) for j, most in enumerate(lags) if lag < most)


def count_within(value: Any, what: str, least: int, most: int) -> int:
    """A whole number from least to most."""
    if as_count(value, what, least) > most:
        raise ValueError(f"Too large to compile: {what} is {value:,}, and the limit is {most:,}.")
    return int(value)
