"""What the solver does at one stage of the horizon, as machine code for a model's sizes and sparsity.

A stage holds e = [x, y, previous u, u]. Its free part is v = [s, u] with s = [x, previous u], the state of the
Riccati recursion. An input with `live` = 0 is the one before, as at the last stage and within a block.

The slopes of [x+, y] in [u, x, disturbances] are kept as a `Compact` map, so a delay line adds no numbers to them. The
code takes the numbers of the model as data, so that models of one structure share it.
"""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.parametric import Parametric
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.compact import Compact
from mpcc_hybrid.symbolic.jit.layers import Layers, no_layers
from mpcc_hybrid.symbolic.jit.machine import compiled_once
from mpcc_hybrid.symbolic.jit.routine import Routine
from mpcc_hybrid.symbolic.modes import Modes, has_jumps
from mpcc_hybrid.symbolic.tape import column_of, take

LARGEST_UNROLLED = 25
"""The length of v up to which a linear model gets machine code of its own."""
_LARGEST_HESSIAN = 50_000  # operations of the gradient, times its length


class Stage:
    """The compiled functions of a stage, and the structure of its kinks. A function that is not needed is None.

    Attributes:
        compact: The layout of the slopes.
        term_sizes: The number of pieces of each max term.
        margin_pattern: The sparsity of the pieces' margins in [x, u], one column per piece.
        affine: Whether the model is affine within each region.
        invariant: Whether its slopes are the same at every stage of every plan.
        continuous: Whether it has no jumps.
        has_cusps: Whether it takes a root of a kink.
        riccati_size: About how many operations an unrolled step of the Riccati recursion has.
        numbers: The symbols of the model's numbers.
        stored: Those of the slopes.
        live: Those of 1 for an input that is free at this stage, and 0 for one that is held.
    """

    def __init__(self, parametric: Parametric, measured: tuple[int, ...]) -> None:
        x, every, self.numbers = parametric.graph.sx_in()
        self._inputs = [j for j in range(every.numel()) if j not in measured], list(measured)
        u, disturbance = (every[chosen, 0] for chosen in self._inputs)
        results, family = ca.vertcat(*parametric.graph(x, every, self.numbers)), parametric.equations.family
        n, m = self.n, self.m = x.numel(), u.numel()
        self.p, self.size = results.numel() - n, results.numel() + 2 * m
        self.compact = Compact.of(results, ca.vertcat(u, x, disturbance))
        self._pattern = _flags(ca.jacobian_sparsity(results, ca.vertcat(x, u)))
        self.riccati_size = 4 * (self._pattern.nnz + n + 3 * m + m * (n + 2 * m) // 2) * (n + 2 * m)
        self.step: Routine | None = None
        self.linearise: Routine | None = None
        self.adjoint: Routine | None = None
        self._layers: Layers | None = None
        self.term_sizes: list[int] = []
        self.margin_pattern, self.has_cusps = ca.Sparsity(n + m, 0), False
        self.affine = self.invariant = self.continuous = True
        if not family.linear or family.binary or n + 2 * m <= LARGEST_UNROLLED:
            self.compact = self.compact._replace(read=self.compact.read[self.compact.read < n + m])
            self.continuous = not has_jumps(parametric.graph)
            self._compile(x, u, disturbance, every, results)

    def _compile(self, x: ca.SX, u: ca.SX, disturbance: ca.SX, every: ca.SX, results: ca.SX) -> None:
        n, m, numbers, offset = self.n, self.m, self.numbers, ca.SX.sym("offset", results.numel())
        following, y = ca.vertsplit(results + offset, [0, n, offset.numel()])
        modes = Modes.of([x, u, disturbance, offset], [following, y], numbers)
        self.term_sizes = modes.sizes
        self.step = Routine(numbers, [x, u, disturbance, offset], [following, y, modes.true_margins], packed=True)

        def at_rest(expression: ca.SX) -> ca.SX:
            return ca.substitute(expression, modes.nudge, ca.SX.zeros(modes.nudge.shape)) if modes.sizes else expression

        xu, point = ca.vertcat(x, u), [x, u, disturbance, modes.selected, modes.width]
        slopes = at_rest(ca.jacobian(ca.vertcat(*modes.outputs), xu))
        margin_slopes = at_rest(ca.jacobian(modes.margins, xu)).T
        self.affine = not ca.depends_on(ca.vertcat(slopes.nz[:], margin_slopes.nz[:]), xu)
        self.has_cusps = bool(modes.sizes) and ca.depends_on(ca.vertcat(*modes.outputs), modes.width)
        self.margin_pattern = margin_slopes.sparsity()
        varying = np.flatnonzero(ca.which_depends(column_of([slopes.nz[:]]), ca.vertcat(*point), 1, True))
        self.invariant = self.continuous and not (len(varying) or modes.sizes)
        computed, read = self.compact.computed, (self.compact.read.astype(int) - m) % (n + m)
        if not self.invariant:
            kept = ca.densify(slopes[computed.tolist(), read.tolist()].T)
            ends = ca.vertcat(take(ca.vertcat(*modes.outputs), computed), modes.margins)
            ends = ca.substitute(ends, offset, ca.SX.zeros(offset.shape))
            both = ca.vertcat(ca.vec(kept), margin_slopes.nz[:])
            layers = self._layers = Layers.if_cheaper(both, len(read), numbers, point, xu, at_rest(ends))
            self.linearise = layers.partials if layers else Routine(numbers, point, [kept, margin_slopes], packed=True)

        self.stored, self.live = ca.SX.sym("slopes", len(computed) * len(read)), ca.SX.sym("live", m)
        places = np.zeros(slopes.shape, dtype=int)
        places[np.ix_(computed, read)] = np.arange(self.stored.numel()).reshape(len(computed), len(read))
        if len(varying):
            slopes.nz[varying.tolist()] = self.stored[places[tuple(slopes.sparsity().get_triplet())][varying].tolist()]
        self._slopes = slopes

        costate, gradient = ca.SX.sym("costate", n + m), ca.SX.sym("gradient", self.size)
        pull, previous = ca.SX.sym("pull", sum(modes.sizes)), ca.SX.sym("previous", m)
        lagrangian = (
            ca.dot(costate, ca.vertcat(modes.outputs[0], u))
            + ca.dot(gradient, ca.vertcat(x, modes.outputs[1], previous, u))
            + ca.dot(pull, modes.margins)
        )
        by_x, by_u, weights = (at_rest(ca.densify(ca.gradient(lagrangian, v))) for v in (x, u, modes.nudge))
        self._lagrangian = [*point, self.live, costate, gradient, pull], ca.vertcat(by_x, by_u), xu
        if modes.sizes:
            by_previous = gradient[n + self.p : n + self.p + m] + (1 - self.live) * by_u
            self.adjoint = Routine(numbers, self._lagrangian[0], [ca.vertcat(by_x, by_previous), by_u, weights])
            first_pieces = [float(k == 0) for size in modes.sizes for k in range(size)] + [1.0] * len(modes.sizes)
            in_first = ca.substitute(margin_slopes, ca.vertcat(*point[3:]), ca.DM(first_pieces))
            self._margin_slopes = ca.Function("margins", [x, every, numbers], [in_first])

    @cached_property
    def hessian(self) -> tuple[Routine, Any] | None:
        """The Lagrangian's, by the nonzeros of its upper triangle, and their rows and columns in the stage.

        None if the model is affine, or so large that this would take long to compile.
        """
        if self.affine:
            return None
        inputs, gradient, xu = self._lagrangian
        if ca.n_nodes(gradient) * min(xu.numel(), len(self.compact.read)) > _LARGEST_HESSIAN:
            return None
        upper = ca.triu(ca.jacobian(gradient, xu))
        entries = np.array(upper.sparsity().get_triplet(), dtype=np.int64)
        return Routine(self.numbers, inputs, [upper]), np.where(entries < self.n, entries, entries + self.p + self.m)

    def layered(self, numbers: Array) -> dict[str, Any]:
        """The fields of `Layered`. With layers, `linearise` gives their partial derivatives, and not the slopes."""
        if not self._layers:
            return no_layers()
        n, m, count = self.n, self.m, len(self.compact.computed)
        directions = np.eye(n + m)[:, (self.compact.read.astype(int) - m) % (n + m)]
        entry, piece = (np.array(part, dtype=int) for part in self.margin_pattern.get_triplet())
        wanted = (
            np.indices((count, directions.shape[1])).reshape(2, -1),
            [count + piece, directions.argmax(axis=1)[entry]],
        )
        return self._layers.arrays(numbers, directions, *np.hstack(wanted))

    def affine_map(self, model: Model) -> tuple[Array, Array]:
        """For an invariant model: the dense part of its slopes, and [x+, y] at the origin."""
        x, u = np.zeros(self.n), np.zeros(len(model.inputs))
        A, B, C, D = model.slopes(x, u)
        moved, measured = (np.vstack([B, D])[:, chosen] for chosen in self._inputs)
        origin = ca.vertcat(*model.parametric.graph(x, u, model.numbers)).full().ravel()
        return self.compact.part(np.hstack([moved, np.vstack([A, C]), measured])), origin

    def movable(self, horizon: int) -> tuple[Any, Any]:
        """Whether any input of the plan can move each entry of each stage, and each margin of each stage."""
        moved, advance = np.ones((horizon + 1, self.n + self.m), bool), self._pattern[: self.n]
        moved[0, : self.n] = False
        for t in range(horizon):
            moved[t + 1, : self.n] = advance @ moved[t]
            if (moved[t + 1] == moved[t]).all():
                moved[t:] = moved[t]
                break
        x, u = np.hsplit(moved, [self.n])
        return np.hstack([x, moved @ self._pattern[self.n :].T, u, u]), moved @ _flags(self.margin_pattern)

    def term_slopes(self, x: Array, inputs: Array, numbers: Array) -> Array:
        """(terms, states + moved inputs): the steepest slope among each term's margins at this point."""
        if not self.term_sizes:
            return np.zeros((0, self.n + self.m))
        slopes = np.abs(np.nan_to_num(self._margin_slopes(x, inputs, numbers).full().T, posinf=0.0, neginf=0.0))
        return np.array([part.max(axis=0) for part in np.split(slopes, np.cumsum(self.term_sizes))[:-1]])

    def maps(self, blocks: bool) -> tuple[ca.SX, ca.SX]:
        """The matrices that take a change of v to that of e, and to that of the next s."""
        n, m = self.n, self.m
        x, previous, chosen = ca.vertsplit(ca.SX.eye(n + 2 * m), [0, n, n + m, n + 2 * m])
        slopes, u = self._slopes, ca.diag(self.live) @ chosen + ca.diag(1 - self.live) @ previous
        acting = u if blocks else chosen  # nothing follows the last stage
        expand = ca.vertcat(x, slopes[n:, :] @ ca.vertcat(x, u), previous, u)
        return expand, ca.vertcat(slopes[:n, :] @ ca.vertcat(x, acting), acting)


def _flags(pattern: ca.Sparsity) -> Any:
    rows, columns = (np.array(part, dtype=int) for part in pattern.get_triplet())
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=pattern.shape)


@compiled_once
def stage_of(parametric: Parametric, measured: tuple[int, ...]) -> Stage:
    """For the models of this structure, with these inputs as measured disturbances."""
    return Stage(parametric, measured)
