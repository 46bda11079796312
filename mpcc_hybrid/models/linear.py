"""Linear state-space models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.family import Family, Sample, Shapes, hidden_states
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import as_count, as_finite


@dataclass(frozen=True)
class Linear(Family):
    """x+ = A x + B u, y = C x + D u, with D only if there is feedthrough."""

    states: int = 2
    feedthrough: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", as_count(self.states, "states"))

    def state_layout(self, inputs: int, outputs: int) -> tuple[Sample | str, ...]:
        return hidden_states(self.states)

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        n = self.states
        direct = {"D": (outputs, inputs)} if self.feedthrough else {}
        return {"A": (n, n), "B": (n, inputs), "C": (outputs, n), **direct}

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        return p["A"] @ x + p["B"] @ u, p["C"] @ x + (p["D"] @ u if self.feedthrough else 0)


def LinearModel(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike | None = None, dt: float = 1.0, **names: Any
) -> Model:
    """The model x+ = A x + B u, y = C x + D u. `names` are `input_names` and `output_names`."""
    named = {name: np.atleast_2d(as_finite(value, name)) for name, value in zip("ABC", (A, B, C), strict=True)}
    if D is not None and as_finite(D, "D").any():
        named["D"] = np.atleast_2d(as_finite(D, "D"))
    family = Linear(len(named["A"]), feedthrough="D" in named)
    return Model.by_hand(family, named, named["B"].shape[1], len(named["C"]), dt, **names)
