"""A truncated branch and bound on the pairs, which looks for better branches far from the local solution.

The root drops complementarity. Each node holds one more side at zero, that of the pair which is violated most. Nodes
are solved locally and the tree is cut short, so the search proves nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.attempt import CLOSE, EXACT, Attempt
from mpcc_hybrid.mpcc.local.nlp import NlpResult
from mpcc_hybrid.mpcc.local.subproblems import Subproblems
from mpcc_hybrid.mpcc.problem.instance import Instance, Point
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

_MEAN_ITERATIONS = 4  # allowed for each node, in a nonlinear problem that has a solution already
_NODE_ITERATIONS = 30  # Most nodes take a third of this. One that takes more is seldom feasible.


@dataclass(frozen=True, eq=False)
class BranchSearch:
    """The tree of one instance.

    Attributes:
        incumbent: Returns the best attempt so far. The caller improves it between two candidates.
        report: Logs the outcome of a node.
    """

    subproblems: Subproblems
    instance: Instance
    budget: Budget
    incumbent: Callable[[], Attempt]
    report: Callable[[str, NlpResult, Point], None]

    def candidates(self, x: Array, weight: float, nodes: int) -> Iterator[Point]:
        """The solutions of nodes that are nearly complementary, and that may beat the incumbent.

        At most `nodes` are solved, lowest bound first, each from x and with the objective times `weight`.
        """
        instance, subproblems = self.instance, self.subproblems
        sides = np.array([instance.functions.G, instance.functions.H])
        if self._solves_the_root(sides):
            return
        queue: list[tuple[float, list[int]]] = [(-np.inf, [])]
        # The bounds are valid only on convex branches, so only there is the whole tree worth its cost.
        limit = np.inf if instance.functions.affine else subproblems.iterations + _MEAN_ITERATIONS * nodes
        for _ in range(nodes):
            if self.incumbent().solved and (subproblems.iterations > limit or instance.functions.degree == 0):
                return
            if not queue or self._is_pruned(queue[0][0], weight) or self.budget.spent():
                return
            bound, held = heappop(queue)
            with self.budget.limited_to(_NODE_ITERATIONS):
                outcome = subproblems.partly_held(np.array(held, int), x, weight)
            point = instance.relaxed_point(outcome.iterate.x)
            self.report(f"node, {len(held)} held", outcome, point)
            if outcome.status is Status.CONVERGED:
                bound = point.f
            elif held and outcome.status is not Status.UNBOUNDED and point.violation > 10 * CLOSE:
                continue
            if self._is_pruned(bound, weight):
                continue
            distance = np.where(np.isin(sides, held).any(axis=0), 0.0, point.c[sides].min(axis=0))
            if distance.max() > CLOSE:
                for row in sides[:, distance.argmax()].tolist():
                    heappush(queue, (bound, [*held, row]))
            else:
                yield point

    def _solves_the_root(self, sides: np.ndarray) -> bool:
        """Whether the incumbent stays a solution when complementarity is dropped."""
        best = self.incumbent()
        signs_hold = best.solved and best.duals is not None and best.duals[sides].min() >= -EXACT
        return bool(signs_hold and self.instance.has_convex_objective())

    def _is_pruned(self, bound: float, weight: float) -> bool:
        best = self.incumbent()
        return best.solved and bound >= best.point.f - 1e-5 * (abs(best.point.f) + min(1.0, 1 / weight))
