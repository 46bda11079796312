"""The paper's Conditions 1 to 3, in block form, and its inequalities (12)."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike
from scipy.linalg import null_space
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

from mpcc_hybrid.models.lc.model import LCModel
from mpcc_hybrid.models.lc.qp_layer import QPLayer
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.mpcc.solve import solve
from mpcc_hybrid.signals.arrays import Array, as_floats

_TOLERANCE = 1e-9
_MINORS_UP_TO = 12
_SEARCHED = 1e3  # The box around zero in which two different next states are looked for.
_SEARCH_SECONDS = 2.0


@dataclass(frozen=True)
class Conditions:
    """What `check_conditions` found. It is truthy if Conditions 1 to 3 hold and the inequalities (12) do not fail.

    The numbers are those of Fabiani, Stellato, Masti and Goulart (arXiv 2404.01814).

    Attributes:
        unique_successor: Condition 1: every solution w gives the same x+. None if neither shown nor refuted.
        decomposes: Condition 2 in block form: each block of E_w is m m' with m > 0.
        diagonal: Condition 2 as printed: each such block has one entry.
        nonzero: Condition 3 for each block: w = 0 solves it nowhere.
        strictly_below: (12): psi and phi lie below their side everywhere. None for a model that has no such sides.
        blocks: The entries of w in each block.
    """

    unique_successor: bool | None
    decomposes: bool
    diagonal: bool
    nonzero: bool
    strictly_below: bool | None
    blocks: tuple[tuple[int, ...], ...]

    def __bool__(self) -> bool:
        return bool(self.unique_successor and self.decomposes and self.nonzero and self.strictly_below is not False)


def check_conditions(
    model: LCModel | QPLayer | Model, bounds: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf)
) -> Conditions:
    """Check the conditions under which a model's next state is unique and its optimal control problem is regular.

    Args:
        model: An LC model, a QP layer, or a PWA model on measured states or lags.
        bounds: (lower, upper) of the box of [x, u] to check, the paper's Omega. Each is a number or one per entry.
    """
    layer = QPLayer.from_pwa(model) if isinstance(model, Model) else model
    lc = layer.to_lc() if isinstance(layer, QPLayer) else layer
    box = _box(bounds, len(lc.A) + len(lc.inputs))
    count, labels = connected_components(abs(lc.E_w) > _TOLERANCE * _sizes(lc.E_w), directed=False)
    blocks = [np.flatnonzero(labels == k) for k in range(count)]
    squares = [lc.E_w[np.ix_(block, block)] for block in blocks]
    decomposes = all((M > 0).all() and np.allclose(M, _sizes(M), rtol=_TOLERANCE, atol=0) for M in squares)
    effect = np.vstack([lc.B_w, lc.D_w])
    shown = all(_acts_uniquely(M, effect[:, block]) for M, block in zip(squares, blocks, strict=True))
    q = np.column_stack([lc.E_x, lc.E_u, lc.e])
    return Conditions(
        True if shown else False if _has_two_successors(lc, box) else None,
        decomposes,
        decomposes and count == len(lc.e),
        all(_is_always_positive(-q[block], box) for block in blocks),
        _strictly_below(layer, box) if isinstance(layer, QPLayer) else None,
        tuple(tuple(block.tolist()) for block in blocks),
    )


def _box(bounds: tuple[ArrayLike, ArrayLike], size: int) -> Array:
    """(size, 2)."""
    try:
        box = np.column_stack([np.broadcast_to(as_floats(side, "bounds"), size) for side in bounds])
    except (ValueError, TypeError):
        box = np.empty((0, 0))
    if box.shape != (size, 2) or not (box[:, 0] <= box[:, 1]).all():
        raise ValueError(f"bounds must be (lower, upper) in that order, each a number or {size} numbers for [x, u].")
    return box


def _sizes(M: Array) -> Array:
    root = np.sqrt(abs(M.diagonal()))
    return np.outer(root, root)


def _acts_uniquely(M: Array, effect: Array) -> bool:
    """Sufficient tests. With M + M' semidefinite, solutions differ only in its null space. A P-matrix has just one."""
    symmetric = M + M.T
    semidefinite = np.linalg.eigvalsh(symmetric)[0] >= -_TOLERANCE * abs(M).max()
    if semidefinite and (abs(effect @ null_space(symmetric, _TOLERANCE)) <= _TOLERANCE * abs(effect).max()).all():
        return True
    subsets = (np.ix_(s, s) for size in range(len(M)) for s in combinations(range(len(M)), size + 1))
    return len(M) <= _MINORS_UP_TO and all(np.linalg.det(M[s]) > _TOLERANCE * M[s].diagonal().prod() for s in subsets)


def _has_two_successors(lc: LCModel, box: Array) -> bool:
    """Look for a counterexample to Condition 1, as a MILP over two solutions at one state and input."""
    m, n = pyo.ConcreteModel(), len(lc.A)
    m.y = pyo.Var(range(len(box)), bounds=lambda _, k: tuple(np.clip([-_SEARCHED, _SEARCHED], *box[k]).tolist()))
    m.copy = pyo.Block(range(2))
    y, results = list(m.y.values()), []
    for block in m.copy.values():
        following, outputs = lc.step.add(block, y[:n], y[n:])
        results.append(following + outputs)
        block.w.setub(_SEARCHED)
    m.apart = pyo.Objective(expr=0.0, sense=pyo.maximize)
    for first, second in zip(*results, strict=True):
        m.apart.expr = first - second
        result = solve(m, "highs", load=False, time_limit=_SEARCH_SECONDS)
        if result.feasible and result.objective > 1e-5:
            return True
    return False


def _is_always_positive(pieces: Array, box: Array) -> bool:
    """Whether max(pieces @ [y, 1]) > 0 for every y in the box."""
    pieces = pieces / (abs(pieces).max() or 1.0)
    rows = np.column_stack([pieces[:, :-1], -np.ones(len(pieces))])
    lowest = linprog(np.eye(len(box) + 1)[-1], rows, -pieces[:, -1], bounds=[*box, (-1.0, np.inf)])
    return bool(lowest.success and lowest.fun > 1e-12)


def _strictly_below(layer: QPLayer, box: Array) -> bool | None:
    """(12), for a layer in which each row of F is a lower bound on one entry of z, and Q is diagonal."""
    weights, F = layer.Q.diagonal(), layer.F
    if np.count_nonzero(layer.Q) > len(weights) or (F > 0).any() or (np.count_nonzero(F, axis=1) != 1).any():
        return None
    owner = F.argmin(axis=1)
    pieces = np.column_stack([layer.G, -layer.h]) / -F.min(axis=1, keepdims=True)
    centre = -np.column_stack([layer.R, layer.p]) / weights[:, None]
    return all(_is_always_positive(pieces[owner == k] - centre[k], box) for k in np.unique(owner))
