"""The paper's QP layer (4), and the way from a PWA model through it to an LC model."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.by_hand import pieces_of
from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.models.lc.lcp import solve_lcp
from mpcc_hybrid.models.lc.model import LCModel, shaped
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_finite, as_samples


@dataclass(frozen=True, eq=False)
class QPLayer:
    """A state update that is the solution of a quadratic program. With y = [x, u]:

        x+ = W z + c,  where z minimises  z' Q z / 2 + (p + R y)' z  subject to  F z + G y <= h

    Q is symmetric and positive definite. A PWA model gives such a layer through `QPLayer.from_pwa`.
    """

    Q: Array
    p: Array
    R: Array
    F: Array
    G: Array
    h: Array
    W: Array
    c: Array

    def __post_init__(self) -> None:
        s, width = np.atleast_2d(as_finite(self.R, "R")).shape
        rows, n = np.size(self.h), np.size(self.c)
        shapes = (s, s), (s,), (s, width), (rows, s), (rows, width), (rows,), (n, s), (n,)
        for field, shape in zip(fields(self), shapes, strict=True):
            object.__setattr__(self, field.name, shaped(getattr(self, field.name), shape, field.name))
        if width <= n:
            raise ValueError(f"R needs a column for each of the {n} states and for each input, and has {width}.")
        if not np.allclose(self.Q, self.Q.T) or np.linalg.eigvalsh(self.Q)[0] <= 0:
            raise ValueError("Q must be symmetric and positive definite.")

    @classmethod
    def from_pwa(cls, model: Model) -> QPLayer:
        """The layer with the state update of a PWA model on measured states or lags, in the user's units.

        z holds alpha, beta and then any states that are only shifted. psi and phi are the first piece of their side,
        lowered by the output's scale, so that (12) holds everywhere and the function stays as it is.
        """
        family = model.family
        if not isinstance(family, LaggedPWA) or family.binary:
            raise ValueError(f"This conversion needs a PWA model on measured states or lags, not {family}.")
        m, outputs, layout = len(model.inputs), len(model.outputs), model.equations.layout
        place: dict[Any, int] = {
            entry: k for k, entry in enumerate([*layout, *(Sample("u", j, 0) for j in range(m)), 1])
        }
        unit = np.eye(len(place))
        spread = unit[[place[entry] for entry in (*family.lags.regressors(m, outputs), 1)]]
        counts = family.piece_counts(outputs)
        sides = [side[i, : counts[i][k]] @ spread for k, side in enumerate(pieces_of(model)) for i in range(outputs)]
        below = [pieces[0] - eta * unit[-1] for pieces, eta in zip(sides, np.tile(model.outputs.scale, 2), strict=True)]
        shifted = [unit[place[entry._replace(lag=entry.lag - 1)]] for entry in layout[outputs:]]  # type: ignore[union-attr]
        centre, pieces = np.array(below + shifted), np.vstack(sides)
        Q = np.eye(len(centre))
        F = -Q[np.repeat(np.arange(2 * outputs), list(map(len, sides)))]
        W = np.vstack([Q[:outputs] - Q[outputs : 2 * outputs], Q[2 * outputs :]])
        return cls(Q, -centre[:, -1], -centre[:, :-1], F, pieces[:, :-1], -pieces[:, -1], W, np.zeros(len(W)))

    def predict(self, x: ArrayLike, u: ArrayLike) -> Array:
        """x+ for each row of x, (samples, states), and of u, (samples, inputs)."""
        return self._solve(self._joined(x, u))[0] @ self.W.T + self.c

    def gradient(self, x: ArrayLike, u: ArrayLike, weights: ArrayLike) -> dict[str, Array]:
        """The gradient of sum(weights * predict(x, u)) by each parameter, from the KKT conditions (5).

        On the border of two regions it is that of one of them. With A the active rows and v = W' weights,

            [Q    F_A'] [dz]   [v]
            [F_A  0   ] [dl] = [0]

        is solved once for each set of active rows.
        """
        y = self._joined(x, u)
        z, multipliers = self._solve(y)
        weights = shaped(weights, (len(y), len(self.c)), "weights")
        dz, dl, size = np.empty_like(z), np.zeros_like(multipliers), len(self.Q)
        active = multipliers > 0
        keys = np.packbits(np.column_stack([active, np.ones(len(y), bool)]), axis=1)
        _, first, region = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True)
        for k, sample in enumerate(first):
            inside, rows = np.flatnonzero(region == k), np.flatnonzero(active[sample])
            kkt = np.block([[self.Q, self.F[rows].T], [self.F[rows], np.zeros((len(rows), len(rows)))]])
            solved = weights[inside] @ self.W @ np.linalg.pinv(kkt, hermitian=True)[:size]
            dz[inside], dl[np.ix_(inside, rows)] = solved[:, :size], solved[:, size:]
        return {
            "Q": -(dz.T @ z + z.T @ dz) / 2,
            "p": -dz.sum(axis=0),
            "R": -dz.T @ y,
            "F": -(multipliers.T @ dz + dl.T @ z),
            "G": -dl.T @ y,
            "h": dl.sum(axis=0),
            "W": weights.T @ z,
            "c": weights.sum(axis=0),
        }

    def to_lc(self, dt: float = 1.0, **settings: Any) -> LCModel:
        """The equivalent `LCModel`, whose w are the QP's multipliers. `settings` are further arguments of `LCModel`."""
        n = len(self.c)
        free, pull = self._responses()
        following, slack = self.W @ free, -self.F @ free - np.column_stack([self.G, -self.h])
        dynamics = following[:, :n], following[:, n:-1], self.W @ pull, following[:, -1] + self.c
        return LCModel(*dynamics, -self.F @ pull, slack[:, :n], slack[:, n:-1], slack[:, -1], dt, **settings)

    def _responses(self) -> tuple[Any, Any]:
        """z = first @ [y, 1] + second @ multipliers."""
        return -np.linalg.solve(self.Q, np.column_stack([self.R, self.p])), -np.linalg.solve(self.Q, self.F.T)

    def _joined(self, x: ArrayLike, u: ArrayLike) -> Array:
        x, n = as_samples(x, "x"), len(self.c)
        return np.hstack([shaped(x, (len(x), n), "x"), shaped(u, (len(x), self.R.shape[1] - n), "u")])

    def _solve(self, y: Array) -> tuple[Array, Array]:
        """z and the multipliers for each row of y."""
        free, pull = self._responses()
        unconstrained = y @ free[:, :-1].T + free[:, -1]
        multipliers = solve_lcp(-self.F @ pull, self.h - y @ self.G.T - unconstrained @ self.F.T)
        if (failed := np.isnan(multipliers).any(axis=1)).any():
            raise ValueError(f"The layer's QP has no feasible point in row {failed.argmax()} of x and u.")
        return unconstrained + multipliers @ pull.T, multipliers


def to_lc(model: Model) -> LCModel:
    """A PWA model on measured states or lags as an LC model with the same state, channels and predictions."""
    layer = QPLayer.from_pwa(model)
    lc, p = layer.to_lc(), len(model.outputs)
    if model.family.feedthrough:  # type: ignore[attr-defined]
        output = {"C": lc.A[:p], "D_u": lc.B_u[:p], "D_w": lc.B_w[:p], "f": lc.d[:p]}
    else:
        output = {"C": np.eye(p, len(lc.A))}
    names = {"input_names": model.inputs, "output_names": model.outputs, "state_names": model.state_names}
    return layer.to_lc(model.dt, units=model.units, **output, **names)
