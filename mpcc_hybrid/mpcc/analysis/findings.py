"""What a result computes only on demand, in the model's units and keyed by its components."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap

from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.result import Conflict


class Findings:
    """The analyses of one answer. A copy or a pickle keeps the multipliers, and the conflict if it was computed."""

    def __init__(self, instance: Instance, answer: Answer, lock: Any) -> None:
        self._solved: tuple[Instance, Answer, Any] | None = instance, answer, lock

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_solved": None, "multipliers": self.multipliers}

    @contextmanager
    def _turn(self) -> Iterator[tuple[Instance, Answer]]:
        """The problem's evaluators serve one thread at a time."""
        if self._solved is None:
            raise ValueError("A copy of a result does not hold the problem. Ask the result that the solve returned.")
        instance, answer, lock = self._solved
        with lock, np.errstate(all="ignore"):
            yield instance, answer

    @cached_property
    def multipliers(self) -> ComponentMap:
        with self._turn() as (instance, answer):
            problem, scales, point, duals = instance.problem, instance.scales, answer.point, answer.duals
            if instance.functions.degree == 0:
                duals = np.zeros(len(scales.c))
            if duals is None or point is None or not point.feasible:
                return ComponentMap()
            reduced = instance.gradient(point.x) - instance.transposed_times(point.x, duals)
        unit = problem.sense * scales.f
        rows = (unit * duals / scales.c + 0.0).tolist()
        found = ComponentMap(zip(problem.variables, (unit * reduced / scales.x + 0.0).tolist(), strict=False))
        found.update(zip(problem.rows, rows, strict=False))
        G, H = (rows[len(problem.rows) + k * len(problem.pairs) :] for k in (0, 1))
        boxes = set(problem.boxes)
        for k, sign, swapped in problem.stated:
            sides = sign * G[k] - (G[k + 1] if k in boxes else 0.0) + 0.0, sign * H[k] + 0.0
            found[problem.pairs[k]] = sides[::-1] if swapped else sides
        return found

    def sensitivity(self, parameter: Any) -> ComponentMap | dict[Any, ComponentMap]:
        from mpcc_hybrid.mpcc.analysis.sensitivity import Tangent

        with self._turn() as (instance, answer):
            along: Callable[[Any], ComponentMap] = Tangent(instance, answer).along
            if getattr(parameter, "is_indexed", bool)():
                return {index: along(entry) for index, entry in parameter.items()}
            return along(parameter)

    @cached_property
    def conflict(self) -> Conflict:
        from mpcc_hybrid.mpcc.analysis.conflict import find_conflict

        with self._turn() as (instance, answer):
            return find_conflict(instance, answer)
