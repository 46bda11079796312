"""The parameters that belong to one state, input or piece, and the smaller model that is left without them."""

from functools import lru_cache

from mpcc_hybrid.models.derivatives import Indices
from mpcc_hybrid.models.family import Equations

KINDS = ("states", "inputs", "pieces")


@lru_cache(maxsize=32)
def groups_of(equations: Equations, kind: str) -> tuple[Indices, ...]:
    """For each state, input or piece, the indices of its parameters in theta."""
    raise NotImplementedError
