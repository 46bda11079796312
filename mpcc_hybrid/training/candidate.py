"""A model on its way through training."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Equations, Family
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array


@dataclass(frozen=True, eq=False)
class Candidate:
    """One start of one family. It can be pickled, and a `Task` turns it into the next.

    Attributes:
        theta: The parameters that training has got to.
        model: The best that it has been on the held-out samples, or None before it has been judged.
        error: That model's mean loss per output there, which is 1 - R2 or so for the squared loss.
        runs_away: Whether that model's outputs grow without bound under inputs like the record's, but new.
        best_at: The progress at which it had that model.
        progress: The share of a full training that it has had. At 1 it is done.
        history: The objective after each iteration.
        window: Once it has drifted, the length that its windows need. Their initial states then come from warm-ups.
        spans: The windows that it was last trained on.
        x0: The initial state of each of them.
        ridge: The weight of the default L2 penalty so far.
        memory: The trainer's.
    """

    equations: Equations
    theta: Array = field(repr=False)
    model: Model | None = None
    error: float = np.inf
    runs_away: bool = False
    best_at: float = 0.0
    progress: float = 0.0
    history: tuple[float, ...] = field(default=(), repr=False)
    window: int = 0
    spans: Indices | None = field(default=None, repr=False)
    x0: Array | None = field(default=None, repr=False)
    ridge: float = np.inf
    memory: Any = field(default=None, repr=False)

    @property
    def merit(self) -> float:
        """The error, with a handicap for running away. That is bounded, since the plant itself may do so."""
        return self.error + (99 * abs(self.error) if self.runs_away else 0.0)

    @property
    def family(self) -> Family:
        return self.equations.family
