"""Linear and PWA models from their matrices in the user's units, and a PWA model's matrices back."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.families.linear import of_matrices
from mpcc_hybrid.models.families.pwa import PWA, SIDES, LaggedPWA
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_finite


def LinearModel(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    D: ArrayLike | None = None,
    dt: float = 1.0,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Model:
    """The discrete-time model x+ = A x + B u, y = C x + D u, in the user's units.

    Args:
        A: (states, states). A number will do for a matrix with one entry.
        B: (states, inputs).
        C: (outputs, states).
        D: (outputs, inputs). By default zero.
        dt: Sample time.
        input_names: By default u1, u2, ...
        output_names: By default y1, y2, ...
    """
    names = {"input_names": input_names, "output_names": output_names}
    given = zip("ABCD", (A, B, C, 0 if D is None else D), strict=True)
    family, named = of_matrices(*(np.atleast_2d(as_finite(value, name)) for name, value in given))
    return Model.by_hand(family, named, named["B"].shape[1], len(named["C"]), dt, **names)


def PWAModel(
    alpha: ArrayLike,
    beta: ArrayLike,
    dt: float = 1.0,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Model:
    """The model x+[i] = max(alpha[i] @ z) - max(beta[i] @ z), y = x, with z = [x, u, 1].

    Args:
        alpha: (states, pieces, states + inputs + 1). A piece that is given twice counts once.
        beta: The same, with its own number of pieces.
        dt: Sample time.
        input_names: By default u1, u2, ...
        output_names: By default y1, y2, ...
    """
    names = {"input_names": input_names, "output_names": output_names}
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
    if not isinstance(model.family, LaggedPWA):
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
