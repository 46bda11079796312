"""Many starts, of which the weak ones are dropped early."""

import math
from collections.abc import Sequence

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.jobs import Pool
from mpcc_hybrid.training.task import Task

ROUNDS = (0.1, 0.3, 0.6, 1.0)
"""The progress of the candidates that are left at the end of each round."""
_FINALISTS = 2


def starts_of(task: Task, family: Family, count: int, pool: Pool) -> list[Candidate]:
    """That many starts of the family."""
    return pool.map(task.start, [(family, index) for index in range(count)], f"{family}: starting")


def race(task: Task, candidates: Sequence[Candidate], pool: Pool) -> Candidate:
    """Train, and go on with the better half. Returns the best candidate after the last round.

    A field of three or fewer all goes to the end.
    """
    ranked, left = list(candidates), len(candidates)
    for progress in ROUNDS if left > _FINALISTS + 1 else ROUNDS[-1:]:
        running = [candidate for candidate in ranked[:left] if candidate.progress < progress]
        jobs = [(candidate, progress - candidate.progress) for candidate in running]
        advanced = pool.map(task.advance, jobs, f"{ranked[0].family}: {left} starts to {progress:.0%}")
        # Under a user's penalty a start that was dropped half way has not minimised it, and may not come back.
        waiting = [c for c in ranked[: None if task.stops_early else left] if c not in running]
        ranked = sorted([*advanced, *waiting], key=lambda candidate: candidate.merit)
        left = max(math.ceil(left / 2), _FINALISTS)
    return ranked[0]
