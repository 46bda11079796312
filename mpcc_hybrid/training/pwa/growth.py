"""One-step regression of one output: from an affine function, pieces are split where the residual bends most."""

from collections.abc import Iterator

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import POSV
from mpcc_hybrid.training.pwa.kernels import descend
from mpcc_hybrid.training.pwa.pieces import Pieces

_GROWTH = 0.3  # the share of the pieces that are split at once
_STEPS, _TOLERANCE, _PASSES = 25, 1e-3, 4
_REGION_SAMPLES = 600  # on which the splits of one piece are compared
_EXACT = 1e-20  # a mean squared residual


def affine(table: Array, weight: float = 0.0) -> Pieces:
    """The affine function that minimises the mean squared residual + weight * |theta|^2."""
    f = Pieces(np.zeros((2, len(table) - 1)), 1)
    descend(POSV, table, f.theta, 1, 0.0, weight * table.shape[1], _STEPS, 1e-9)
    return f


def grown(table: Array, most: tuple[int, int], weight: float, rng: np.random.Generator) -> Iterator[Pieces]:
    """Fits with more and more pieces, from the affine one up to `most` for (alpha, beta).

    Each piece is pulled towards the mean of its side, as by about one sample, so that one which rests on few samples
    has no wild slope. That pull fades with the residual, so it leaves an exact fit exact.
    """
    width, count = len(table) - 1, table.shape[1]
    f = affine(table, weight)
    first_error = f.error(table)
    yield f
    for _ in range(sum(most)):
        error = f.error(table)
        if error < _EXACT or (larger := _split(f, table, most, rng)) is f:
            return
        for _ in range(_PASSES):
            descend(POSV, table, larger.theta, larger.alphas, error / first_error, weight * count, _STEPS, _TOLERANCE)
            before, error = error, larger.error(table)
            if error > 0.2 * before:  # so the pull was about right
                break
        yield (f := larger.pruned(table, width))


def grown_white(table: Array, most: tuple[int, int], rng: np.random.Generator) -> Iterator[Pieces]:
    """As `grown`, on whitened regressors.

    That finds kinks along directions in which they hardly vary, such as the speed of a finely sampled position. It
    also lets noise shape the pieces there, so both ways are worth a try.
    """
    change = np.eye(len(table))
    change[:-2, :-2] = _whitening(table[:-2] / np.sqrt(table.shape[1]), 1e-12)
    for f in grown(change @ table, most, 0.0, rng):
        yield f._replace(theta=f.theta @ change[:-1, :-1])


def _whitening(z: Array, floor: float) -> Array:
    """W for which the rows of W z are orthonormal, but for those whose share of the spread is under the floor."""
    spread, axes = np.linalg.eigh(z @ z.T)
    return axes.T / np.sqrt(np.abs(spread) + floor * spread[-1] + 1e-12)[:, None]


def _split(f: Pieces, table: Array, most: tuple[int, int], rng: np.random.Generator) -> Pieces:
    """With the pieces split that promise most, or f itself if none can be."""
    (active, residual), found = f.on(table), []
    for piece in range(len(f.theta)):
        side = int(piece >= f.alphas)
        region = np.flatnonzero(active[side] == piece)
        if f.counts[side] < most[side] and len(region) >= 4 * f.theta.shape[1]:
            some = region[rng.integers(len(region), size=_REGION_SAMPLES)] if len(region) > _REGION_SAMPLES else region
            gain, hinge = _best_hinge(table[:-2, some], residual[some] * (1 - 2 * side), f, rng)
            if gain > 0:
                found.append((gain * len(region) / len(some), piece, side, hinge))
    best = sorted(found, key=lambda split: -split[0])[: max(1, round(_GROWTH * len(f.theta)))]
    # From the last row back, so that a new row moves none that is still to be split.
    for _, piece, side, hinge in sorted(best, key=lambda split: -split[1]):
        if f.counts[side] < most[side]:
            f = f.split(piece, 0.3 * hinge)  # damped: the new piece may reach into other regions
    return f


def _best_hinge(z: Array, residual: Array, f: Pieces, rng: np.random.Generator) -> tuple[float, Array]:
    """The h, of a few dozen, for which max(0, h @ [z, 1]) explains most of the residual, and how much that is.

    The directions tried are the one along which the residual curves most, those of the kinks that f has already
    (a plant's kink runs through many regions), single regressors, and random ones.
    """
    size, count = z.shape
    centred = z - z.mean(axis=1, keepdims=True)
    whitening = _whitening(centred, 1e-4)
    white = whitening @ centred
    residual = residual - residual.mean() - (white @ residual) @ white
    bend = np.linalg.eigh((white * residual) @ white.T)[1][:, -1] @ whitening
    one, other = rng.integers(len(f.theta), size=(2, 12))
    kinks = (f.theta[one] - f.theta[other])[(one < f.alphas) == (other < f.alphas), :-1]
    singles, anywhere = np.eye(size)[rng.integers(size, size=6)], rng.standard_normal((6, size))
    directions = np.vstack([np.tile(bend, (4, 1)), kinks, singles, anywhere])
    along = directions @ z
    cuts = along[np.arange(len(along)), rng.integers(count, size=len(along))]
    hinges = np.maximum(along - cuts[:, None], 0)
    hinges -= hinges.mean(axis=1, keepdims=True)
    # What of each hinge is not affine, kept away from zero.
    news = 1.001 * np.square(hinges).sum(axis=1) - np.square(hinges @ white.T).sum(axis=1) + 1e-12
    slopes = np.maximum(hinges @ residual, 0) / news
    best = np.argmax(slopes**2 * news)
    return slopes[best] ** 2 * news[best], slopes[best] * np.append(directions[best], -cuts[best])
