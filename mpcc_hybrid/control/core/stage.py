"""What the solver does at one stage of the horizon, as machine code for a model's sizes and sparsity.

A stage holds e = [x, y, previous u, u]. Its free part is v = [s, u] with s = [x, previous u], the state of the
Riccati recursion. An input with `live` = 0 is the one before, as at the last stage and within a block.

The code takes the numbers of the model as data, so that models of one structure share it.
"""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.parametric import Parametric
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.machine import compiled_once
from mpcc_hybrid.symbolic.jit.routine import Routine
from mpcc_hybrid.symbolic.modes import Modes, has_jumps
from mpcc_hybrid.symbolic.tape import column_of

_LARGEST_HESSIAN = 50_000  # operations of the gradient, times its length


class Stage:
    """The compiled functions of a stage, and the structure of its kinks.

    Attributes:
        term_sizes: The number of pieces of each max term.
        margin_pattern: The sparsity of the pieces' margins in [x, u], one column per piece.
        affine: Whether the model is affine within each region.
        continuous: Whether it has no jumps.
        has_cusps: Whether it takes a root of a kink.
        riccati_size: About how many operations a step of the Riccati recursion has.
        numbers: The symbols of the model's numbers.
        stored: Those of the slopes that vary along a plan.
        live: Those of 1 for an input that is free at this stage, and 0 for one that is held.
    """

    def __init__(self, parametric: Parametric, measured: tuple[int, ...]) -> None:
        x, every, numbers = parametric.graph.sx_in()
        u, disturbance = (column_of([every[j] for j in range(every.numel()) if (j in measured) == k]) for k in (0, 1))
        following, y = parametric.graph(x, every, numbers)
        offset = ca.SX.sym("offset", x.numel() + y.numel())
        results = ca.vertsplit(ca.vertcat(following, y) + offset, [0, x.numel(), offset.numel()])
        modes = Modes.of([x, u, disturbance, offset], results, numbers)
        self.numbers = numbers
        self.n, self.m, self.p = x.numel(), u.numel(), results[1].numel()
        self.size = self.n + self.p + 2 * self.m
        self.term_sizes = modes.sizes
        self.continuous = not has_jumps(parametric.graph)
        self.step = Routine(numbers, [x, u, disturbance, offset], [*results, modes.true_margins])

        def at_rest(expression: ca.SX) -> ca.SX:
            return ca.substitute(expression, modes.nudge, ca.SX.zeros(modes.nudge.shape))

        xu, point = ca.vertcat(x, u), [x, u, disturbance, modes.selected, modes.width]
        slopes = at_rest(ca.jacobian(ca.vertcat(*modes.outputs), xu))
        margin_slopes = at_rest(ca.jacobian(modes.margins, xu)).T
        self.affine = not ca.depends_on(ca.vertcat(slopes.nz[:], margin_slopes.nz[:]), xu)
        self.has_cusps = bool(modes.sizes) and ca.depends_on(ca.vertcat(*modes.outputs), modes.width)
        self.slope_pattern, self.margin_pattern = slopes.sparsity(), margin_slopes.sparsity()
        varying = [k for k, entry in enumerate(slopes.nonzeros()) if ca.depends_on(entry, ca.vertcat(xu, *point[2:]))]
        self.slope_count = len(varying)
        self.linearise = Routine(numbers, point, [slopes.nz[varying], margin_slopes])
        first_pieces = ca.DM([float(k == 0) for size in modes.sizes for k in range(size)])
        first_pieces = ca.vertcat(first_pieces, ca.DM.ones(len(modes.sizes)))
        in_first = ca.substitute(margin_slopes, ca.vertcat(*point[3:]), first_pieces) if modes.sizes else margin_slopes
        self._margin_slopes = ca.Function("margins", [x, every, numbers], [in_first])

        self.stored, live = ca.SX.sym("slopes", len(varying)), ca.SX.sym("live", self.m)
        slopes.nz[varying] = self.stored
        self._slopes, self.live = slopes, live
        expand, advance = self.maps(False)
        self.riccati_size = 4 * (expand.nnz() + advance.nnz() + self.m * advance.size2() // 2) * advance.size2()

        costate, gradient = ca.SX.sym("costate", self.n + self.m), ca.SX.sym("gradient", self.size)
        pull = ca.SX.sym("pull", sum(modes.sizes))
        previous = ca.SX.sym("previous", self.m)
        lagrangian = (
            ca.dot(costate, ca.vertcat(modes.outputs[0], u))
            + ca.dot(gradient, ca.vertcat(x, modes.outputs[1], previous, u))
            + ca.dot(pull, modes.margins)
        )
        by_x, by_u, weights = (at_rest(ca.densify(ca.gradient(lagrangian, v))) for v in (x, u, modes.nudge))
        by_previous = gradient[self.n + self.p : self.n + self.p + self.m] + (1 - live) * by_u
        self.adjoint = Routine(
            numbers, [*point, live, costate, gradient, pull], [ca.vertcat(by_x, by_previous), by_u, weights]
        )
        self._lagrangian = [*point, live, costate, gradient, pull], ca.vertcat(by_x, by_u), xu

    @cached_property
    def hessian(self) -> tuple[Routine, Any] | None:
        """The Lagrangian's, by the nonzeros of its upper triangle, and their rows and columns in the stage.

        None if the model is affine, or so large that this would take long to compile.
        """
        inputs, gradient, xu = self._lagrangian
        if self.affine or ca.n_nodes(gradient) * xu.numel() > _LARGEST_HESSIAN:
            return None
        upper = ca.triu(ca.jacobian(gradient, xu))
        entries = np.array(upper.sparsity().get_triplet(), dtype=np.int64)
        return Routine(self.numbers, inputs, [upper]), np.where(entries < self.n, entries, entries + self.p + self.m)

    def movable(self, horizon: int) -> tuple[Any, Any]:
        """Whether any input of the plan can move each entry of each stage, and each margin of each stage."""
        slopes, margins = (np.array(ca.DM(s, 1)) > 0 for s in (self.slope_pattern, self.margin_pattern))
        moved = np.ones((horizon + 2, self.n + self.m), bool)
        moved[0, : self.n] = False
        for t in range(horizon + 1):
            moved[t + 1, : self.n] = slopes[: self.n] @ moved[t]
        x, u = np.hsplit(moved[:-1], [self.n])
        return np.hstack([x, moved[:-1] @ slopes[self.n :].T, u, u]), moved[:-1] @ margins

    def term_slopes(self, x: Array, inputs: Array, numbers: Array) -> Array:
        """(terms, states + moved inputs): the steepest slope among each term's margins at this point."""
        slopes = np.abs(np.nan_to_num(self._margin_slopes(x, inputs, numbers).full().T, posinf=0.0, neginf=0.0))
        parts = np.split(slopes, np.cumsum(self.term_sizes))[:-1]
        return np.array([part.max(axis=0) for part in parts]).reshape(-1, self.n + self.m)

    def maps(self, blocks: bool) -> tuple[ca.SX, ca.SX]:
        """The matrices that take a change of v to that of e, and to that of the next s."""
        n, m = self.n, self.m
        x, previous, chosen = ca.vertsplit(ca.SX.eye(n + 2 * m), [0, n, n + m, n + 2 * m])
        slopes, u = self._slopes, ca.diag(self.live) @ chosen + ca.diag(1 - self.live) @ previous
        acting = u if blocks else chosen  # nothing follows the last stage
        expand = ca.vertcat(x, slopes[n:, :] @ ca.vertcat(x, u), previous, u)
        return expand, ca.vertcat(slopes[:n, :] @ ca.vertcat(x, acting), acting)


@compiled_once
def stage_of(parametric: Parametric, measured: tuple[int, ...]) -> Stage:
    """For the models of this structure, with these inputs as measured disturbances."""
    return Stage(parametric, measured)
