"""Piecewise-affine models: a difference of two max-affine functions per output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import casadi as ca
import numpy as np

from mpcc_hybrid.models.families.state_space import StateSpace
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.models.layout import MAX_LAG, Lags, Layout, Sample
from mpcc_hybrid.signals.arrays import Array, as_count

SIDES = ("alpha", "beta")
_KINK = 0.1

Pieces = int | Sequence[int] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class PWA(Family):
    """Piecewise affine: y[k+1, i] = max(alpha_i @ z) - max(beta_i @ z), with z the past outputs, past inputs and 1.

    Any continuous piecewise-affine function has this form. `fit` chooses the settings that are left as None, on
    held-out data.

    With `states`, the state is hidden and z = [x, u, 1]. Each entry of x+ is such a difference, and so is each
    output, on [x, 1] unless there is feedthrough. Their parameters are numbered in that order.

    Attributes:
        pieces: The rows of alpha_i and beta_i (the paper's n_r): one number, a pair (alpha, beta), or one
            pair per difference. With `states` it is 2 by default.
        output_lags: How many past outputs z holds. With 1, y is the state.
        input_lags: How many past inputs z holds.
        states: The order of a hidden state, in place of lags.
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time. It is 0 if left out where `input_lags` or `states` is given.
        encoder: With `states`: if not 0, a network estimates the state from this many past samples.
    """

    pieces: Pieces | None = None
    output_lags: int | None = None
    input_lags: int | None = None
    states: int | None = field(default=None, kw_only=True)
    feedthrough: bool = field(default=False, kw_only=True)
    delay: int | None = field(default=None, kw_only=True)
    encoder: int = field(default=0, kw_only=True)

    def __new__(cls, *_: Any, **settings: Any) -> Any:
        """Make a `StatePWA` if `states` is given, and otherwise a `LaggedPWA`."""
        return super().__new__(cls if cls is not PWA else LaggedPWA if settings.get("states") is None else StatePWA)

    if TYPE_CHECKING:  # both have these, so the name is not abstract

        def state_layout(self, inputs: int, outputs: int) -> Layout: ...
        def shapes(self, inputs: int, outputs: int) -> Shapes: ...
        def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]: ...

    def __post_init__(self) -> None:
        self.check_counts(output_lags=(1, MAX_LAG), input_lags=(1, MAX_LAG), delay=(0, MAX_LAG), encoder=(0, MAX_LAG))
        if self.states and (self.output_lags or self.input_lags):
            raise ValueError("A PWA model has either a hidden state (states) or lags (output_lags, input_lags).")
        if self.encoder and not self.states:
            raise ValueError("An encoder gives a hidden state, so it needs states.")
        if (self.input_lags or self.states) and self.delay is None:
            object.__setattr__(self, "delay", 0)
        if self.pieces is not None or self.states:
            object.__setattr__(self, "pieces", _checked_pieces(2 if self.pieces is None else self.pieces))

    @property
    def name(self) -> str:
        return "PWA"

    @property
    def linear(self) -> bool:
        return self.pieces is not None and bool(np.max(self.pieces) == 1)

    def arguments(self, inputs: int, outputs: int) -> Layout:
        """What z holds before its last entry, the 1. A difference with fewer arguments takes the first of them."""
        raise NotImplementedError

    def maxima(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name.startswith(SIDES)]

    def piece_counts(self, rows: int) -> tuple[tuple[int, int], ...]:
        """The pieces of (alpha, beta) for each of `rows` functions."""
        if self.pieces is None:
            raise ValueError(f"{self} has no number of pieces. Give it, or let fit choose it.")
        if np.ndim(self.pieces) == 2 and (pairs := np.shape(self.pieces)[0]) != rows:
            raise ValueError(f"pieces has {pairs} pairs, but {rows} are needed.")
        return tuple((int(a), int(b)) for a, b in np.broadcast_to(self.pieces, (rows, 2)))

    def _shapes(self, arguments: Sequence[int]) -> Shapes:
        """Of differences that have these numbers of arguments."""
        return {
            f"{side}{i}": (count, arguments[i] + 1)
            for i, counts in enumerate(self.piece_counts(len(arguments)))
            for side, count in zip(SIDES, counts, strict=True)
        }

    def _kinked(self, affine: Sequence[Array], rng: np.random.Generator) -> dict[str, Array]:
        """Affine functions, with the same slight kinks added to both sides of each difference."""
        start = {}
        for i, (row, counts) in enumerate(zip(affine, self.piece_counts(len(affine)), strict=True)):
            kinks = rng.normal(0, _KINK / np.sqrt(len(row)), (max(counts), len(row)))
            kinks[min(counts) :] *= 0.01
            kinks[: min(counts)] *= min(counts) > 1
            start[f"alpha{i}"] = row + kinks[: counts[0]]
            start[f"beta{i}"] = kinks[: counts[1]] * rng.normal(1, 1e-3, (counts[1], len(row)))
        return start


class LaggedPWA(PWA):
    """A `PWA` on measured states or lags."""

    @property
    def lags(self) -> Lags:
        if self.output_lags is None or self.input_lags is None or self.delay is None:
            raise ValueError(f"{self} has lags that are not set. Give them, or let fit choose them.")
        return Lags(self.output_lags, self.input_lags, self.delay, self.feedthrough)

    def arguments(self, inputs: int, outputs: int) -> Layout:
        return self.lags.regressors(inputs, outputs)

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        return self.lags.layout(inputs, outputs)

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        return self._shapes([self.lags.output_lags * outputs + self.lags.input_lags * inputs] * outputs)

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        return self.lags.step(x, u, outputs, lambda z: _differences(z, p, range(outputs)))

    def start(self, hints: Hints) -> dict[str, Array]:
        return self._kinked(list(hints.regression(self.lags)), hints.rng)


class StatePWA(PWA, StateSpace):
    """A `PWA` with a hidden state."""

    pieces: Any
    states: int
    delay: int

    def __post_init__(self) -> None:
        PWA.__post_init__(self)
        StateSpace.__post_init__(self)

    def arguments(self, inputs: int, outputs: int) -> Layout:
        return (*self.hidden_names(), *(Sample("u", j, self.delay) for j in range(inputs)))

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n = self.states
        return self._shapes([n + inputs] * n + [n + inputs * self.feedthrough] * outputs)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        n = self.states
        following = _differences(ca.vertcat(x, u), p, range(n))
        return following, _differences(self.seen_by_output(x, u), p, range(n, n + outputs))

    def core_start(self, hints: Hints) -> dict[str, Array]:
        p = self.linear_start(hints)
        affine = [row for keys in ("ABb", "CDd") for row in np.column_stack([p[key] for key in keys if key in p])]
        return self._kinked(affine, hints.rng)

    def keeping_states(self, kept: Sequence[int]) -> Self:
        if np.ndim(self.pieces) < 2:
            return replace(self, states=len(kept))
        return replace(self, states=len(kept), pieces=(*(self.pieces[i] for i in kept), *self.pieces[self.states :]))

    def larger(self) -> list[Family]:
        return [*super().larger(), replace(self, pieces=self.pieces + 1)]


def _differences(z: ca.SX, p: Mapping[str, ca.SX], rows: Sequence[int]) -> ca.SX:
    def highest(pieces: ca.SX) -> ca.SX:
        return reduce(ca.fmax, ca.vertsplit(pieces @ ca.vertcat(z, 1)))

    return ca.vertcat(*(highest(p[f"alpha{i}"]) - highest(p[f"beta{i}"]) for i in rows))


def _checked_pieces(pieces: Any) -> Any:
    """A number, a pair or pairs of counts, as nested tuples."""
    counts = np.array(pieces, dtype=object)
    if counts.ndim > 2 or (counts.ndim and counts.shape[-1] != 2):
        raise ValueError(f"pieces must be a number, a pair (alpha, beta) or one pair per output, not {pieces!r}.")
    return tuple(map(_checked_pieces, pieces)) if counts.ndim else as_count(pieces, "pieces")
