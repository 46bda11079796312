"""Piecewise-affine models: a difference of two max-affine functions per output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.families.lags import Lags
from mpcc_hybrid.models.families.state_space import StateSpace
from mpcc_hybrid.models.family import MAX_LAG, Hints, Sample, Shapes
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count, as_finite

SIDES = ("alpha", "beta")
_KINK = 0.1


@dataclass(frozen=True)
class PWA(StateSpace):
    """y[k+1, i] = max(alpha_i @ z) - max(beta_i @ z), with z the lagged outputs, the lagged inputs and 1.

    `fit` chooses the settings that are left as None on held-out data.

    With `states`, the state is hidden and z = [x, u, 1]. Each entry of x+ is such a difference, and so is each
    output, on [x, 1] unless there is feedthrough. Their parameters are numbered in that order.

    Attributes:
        pieces: The rows of alpha_i and beta_i (the paper's n_r): one number, a pair (alpha, beta), or one
            pair per difference. With `states` it is 2 by default.
        output_lags: How many past outputs z holds. With 1, y is the state.
        input_lags: How many past inputs z holds.
        delay: Samples of dead time. It is 0 if left out where `input_lags` or `states` is given.
        feedthrough: Whether u[k] already shows in y[k].
        states: The order of a hidden state, in place of lags.
    """

    pieces: Any = None
    output_lags: int | None = None
    input_lags: int | None = None
    states: Any = field(default=None, kw_only=True)
    delay: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_counts(output_lags=(1, MAX_LAG), input_lags=(1, MAX_LAG))
        if self.states and (self.output_lags or self.input_lags):
            raise ValueError("A PWA model has either a hidden state (states) or lags (output_lags, input_lags).")
        if self.encoder and not self.states:
            raise ValueError("An encoder gives a hidden state, so it needs states.")
        if (self.input_lags or self.states) and self.delay is None:
            object.__setattr__(self, "delay", 0)
        if self.pieces is not None or self.states:
            object.__setattr__(self, "pieces", _checked_pieces(2 if self.pieces is None else self.pieces))

    @property
    def lags(self) -> Lags:
        if self.output_lags is None or self.input_lags is None or self.delay is None:
            raise ValueError(f"{self} has lags that are not set. Give them, or let fit choose them.")
        return Lags(self.output_lags, self.input_lags, self.delay, self.feedthrough)

    def piece_counts(self, rows: int) -> tuple[tuple[int, int], ...]:
        """The pieces of (alpha, beta) for each of `rows` functions."""
        if self.pieces is None:
            raise ValueError(f"{self} has no number of pieces. Give it, or let fit choose it.")
        if np.ndim(self.pieces) == 2 and len(self.pieces) != rows:
            raise ValueError(f"pieces has {len(self.pieces)} pairs, but {rows} are needed.")
        return tuple((int(a), int(b)) for a, b in np.broadcast_to(self.pieces, (rows, 2)))

    def state_layout(self, inputs: int, outputs: int) -> tuple[Sample | str, ...]:
        return super().state_layout(inputs, outputs) if self.states else self.lags.layout(inputs, outputs)

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        if self.states:
            return super().shapes(inputs, outputs)
        return self._shapes([self.lags.output_lags * outputs + self.lags.input_lags * inputs] * outputs)

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        if self.states:
            return super().step(x, u, p, outputs)
        return self.lags.step(x, u, outputs, lambda z: _differences(z, p, range(outputs)))

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        n = self.states
        return self._shapes([n + inputs] * n + [n + inputs * self.feedthrough] * outputs)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        n = self.states
        following = _differences(ca.vertcat(x, u), p, range(n))
        return following, _differences(self.seen_by_output(x, u), p, range(n, n + outputs))

    def core_start(self, hints: Hints) -> dict[str, Array]:
        """An affine model, with the same slight kinks added to both sides of each difference."""
        if self.states:
            p = hints.linear()
            affine = [row for keys in ("ABb", "CDd") for row in np.column_stack([p[key] for key in keys if key in p])]
        else:
            affine = list(hints.regression(self.lags))
        start = {}
        for i, (row, counts) in enumerate(zip(affine, self.piece_counts(len(affine)), strict=True)):
            kinks = hints.rng.normal(0, _KINK / np.sqrt(len(row)), (max(counts), len(row)))
            kinks[min(counts) :] *= 0.01
            kinks[: min(counts)] *= min(counts) > 1
            start[f"alpha{i}"] = row + kinks[: counts[0]]
            start[f"beta{i}"] = kinks[: counts[1]] * hints.rng.normal(1, 1e-3, (counts[1], len(row)))
        return start

    def keeping_states(self, kept: Sequence[int]) -> Self:
        if np.ndim(self.pieces) < 2:
            return replace(self, states=len(kept))
        return replace(self, states=len(kept), pieces=(*(self.pieces[i] for i in kept), *self.pieces[self.states :]))

    def _shapes(self, arguments: Sequence[int]) -> Shapes:
        """Of differences that have these numbers of arguments."""
        return {
            f"{side}{i}": (count, arguments[i] + 1)
            for i, counts in enumerate(self.piece_counts(len(arguments)))
            for side, count in zip(SIDES, counts, strict=True)
        }


def PWAModel(alpha: ArrayLike, beta: ArrayLike, dt: float = 1.0, **names: Any) -> Model:
    """The model x+[i] = max(alpha[i] @ z) - max(beta[i] @ z), y = x, with z = [x, u, 1].

    Args:
        alpha: (states, pieces, states + inputs + 1). A piece that is given twice counts once.
        beta: The same, with its own number of pieces.
        dt: Sample time.
        names: `input_names` and `output_names`.
    """
    sides = as_finite(alpha, "alpha"), as_finite(beta, "beta")
    if any(side.ndim != 3 or not side.size for side in sides) or sides[0].shape[::2] != sides[1].shape[::2]:
        raise ValueError(
            "alpha and beta must both have shape (states, pieces, states + inputs + 1), "
            f"not {sides[0].shape} and {sides[1].shape}."
        )
    states, _, width = sides[0].shape
    if width < states + 2:
        raise ValueError(f"With {states} states, a piece needs at least {states + 2} entries [x, u, 1], not {width}.")
    named = {
        f"{name}{i}": side[i][np.sort(np.unique(side[i], axis=0, return_index=True)[1])]
        for name, side in zip(SIDES, sides, strict=True)
        for i in range(states)
    }
    pieces = [[len(named[f"{side}{i}"]) for side in SIDES] for i in range(states)]
    return Model.by_hand(PWA(pieces, output_lags=1, input_lags=1), named, width - states - 1, states, dt, **names)


def pieces_of(model: Model) -> tuple[Array, Array]:
    """(alpha, beta) of a lagged PWA model in the user's units, each (outputs, pieces, regressors + 1).

    An output with fewer pieces than the others repeats its last one.
    """
    if not isinstance(model.family, PWA) or not model.equations.lagged:
        raise TypeError(f"Only a PWA model on measured states or lags has alpha and beta, not {model.family}.")
    offset, scale = model.scaling_of(model.family.lags.regressors(len(model.inputs), len(model.outputs)))
    sides = []
    for side in SIDES:
        rows = [model.parameters[f"{side}{i}"] for i in range(len(model.outputs))]
        most = max(map(len, rows))
        pieces = np.array([np.pad(row, ((0, most - len(row)), (0, 0)), mode="edge") for row in rows])
        pieces[..., :-1] /= scale
        pieces[..., -1] -= pieces[..., :-1] @ offset
        sides.append(pieces * model.outputs.scale[:, None, None])
    sides[0][..., -1] += model.outputs.mean[:, None]
    return sides[0], sides[1]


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
