"""What the solver does at one stage of the horizon, as machine code for this model's sizes and sparsity.

A stage holds e = [x, y, previous u, u]. Its free part is v = [s, u] with s = [x, previous u], the state of the
Riccati recursion. The last stage has `live` = 0: its input is the one before.
"""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.control.dynamics import Dynamics
from mpcc_hybrid.estimation.operating_point import typical_state
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.machine import Compiled
from mpcc_hybrid.symbolic.modes import Modes, has_jumps

_LARGEST_HESSIAN = 50_000  # operations of the gradient, times its length


class Stage:
    """The compiled functions of a stage, and the structure of its kinks.

    Attributes:
        term_sizes: The number of pieces of each max term.
        margin_pattern: The sparsity of the pieces' margins in [x, u], one column per piece.
        affine: Whether the model is affine within each region.
        continuous: Whether it has no jumps.
        riccati_size: About how many operations `backward` has.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        x, u, disturbance, offset = dynamics.graph.sx_in()
        results = dynamics.graph(x, u, disturbance, offset)
        modes = Modes.of([x, u, disturbance, offset], list(results))
        self.n, self.m, self.p = x.numel(), u.numel(), results[1].numel()
        self.size = self.n + self.p + 2 * self.m
        self.term_sizes = modes.sizes
        self.continuous = not has_jumps(dynamics.graph)
        self.step = Compiled([x, u, disturbance, offset], [*results, modes.true_margins])

        def at_rest(expression: ca.SX) -> ca.SX:
            return ca.substitute(expression, modes.nudge, ca.SX.zeros(modes.nudge.shape))

        xu = ca.vertcat(x, u)
        slopes = at_rest(ca.jacobian(ca.vertcat(*modes.outputs), xu))
        margin_slopes = at_rest(ca.jacobian(modes.margins, xu)).T
        self.affine = not ca.depends_on(ca.vertcat(slopes.nz[:], margin_slopes.nz[:]), xu)
        self.slope_pattern, self.margin_pattern = slopes.sparsity(), margin_slopes.sparsity()
        varying = [k for k, entry in enumerate(slopes.nonzeros()) if not entry.is_constant()]
        self.slope_count = len(varying)
        point = [x, u, disturbance, modes.selected]
        self.linearise = Compiled(point, [slopes.nz[varying], margin_slopes])
        model = dynamics.model
        typical = [typical_state(model), dynamics.u_mean, model.inputs.mean[dynamics.measured]]
        first_pieces = [float(k == 0) for size in modes.sizes for k in range(size)]
        self._typical_slopes = ca.Function("f", point, [margin_slopes])(*typical, first_pieces).full()

        stored, live = ca.SX.sym("slopes", len(varying)), ca.SX.sym("live")
        slopes.nz[varying] = stored
        expand, advance = self._maps(slopes, live)
        self._linear_maps = stored, live, expand, advance
        self.riccati_size = 4 * (expand.nnz() + advance.nnz() + self.m * advance.size2() // 2) * advance.size2()
        self.forward = self._forward(stored, live, expand, advance)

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
        self.adjoint = Compiled([*point, live, costate, gradient, pull], [ca.vertcat(by_x, by_previous), by_u, weights])
        self._lagrangian = [*point, live, costate, gradient, pull], ca.vertcat(by_x, by_u), xu

    @cached_property
    def backward(self) -> Compiled:
        """One step of the Riccati recursion. Its code grows with the cube of a dense model's states."""
        return _backward(*self._linear_maps, self.m)

    @cached_property
    def hessian(self) -> tuple[Compiled, Any] | None:
        """The Lagrangian's, by the nonzeros of its upper triangle, and their rows and columns in the stage.

        None if the model is affine, or so large that this would take long to compile.
        """
        inputs, gradient, xu = self._lagrangian
        if self.affine or ca.n_nodes(gradient) * xu.numel() > _LARGEST_HESSIAN:
            return None
        upper = ca.triu(ca.jacobian(gradient, xu))
        entries = np.array(upper.sparsity().get_triplet(), dtype=np.int64)
        return Compiled(inputs, [upper]), np.where(entries < self.n, entries, entries + self.p + self.m)

    def movable(self, horizon: int) -> tuple[Any, Any]:
        """Whether any input of the plan can move each entry of each stage, and each margin of each stage."""
        slopes, margins = (np.array(ca.DM(s, 1)) > 0 for s in (self.slope_pattern, self.margin_pattern))
        moved = np.ones((horizon + 2, self.n + self.m), bool)
        moved[0, : self.n] = False
        for t in range(horizon + 1):
            moved[t + 1, : self.n] = slopes[: self.n] @ moved[t]
        x, u = np.hsplit(moved[:-1], [self.n])
        return np.hstack([x, moved[:-1] @ slopes[self.n :].T, u, u]), moved[:-1] @ margins

    def term_lengths(self, sizes: Array) -> Array:
        """How much each term's margins change when x and u do by their typical sizes, those of a stage."""
        slopes = np.nan_to_num(self._typical_slopes, posinf=0.0, neginf=0.0)
        spans = (np.abs(slopes.T) * np.concatenate([sizes[: self.n], sizes[-self.m :]])).max(axis=1)
        longest = np.array([part.max() for part in np.split(spans, np.cumsum(self.term_sizes))[:-1]])
        return np.where(longest > 0, longest, 1.0)

    def _maps(self, slopes: ca.SX, live: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The matrices that take a change of v to that of e, and to that of the next s."""
        n, m = self.n, self.m
        x, previous, chosen = ca.vertsplit(ca.SX.eye(n + 2 * m), [0, n, n + m, n + 2 * m])
        u = live * chosen + (1 - live) * previous
        expand = ca.vertcat(x, slopes[n:, :] @ ca.vertcat(x, u), previous, u)
        return expand, ca.vertcat(slopes[:n, :] @ ca.vertcat(x, chosen), chosen)

    def _forward(self, stored: ca.SX, live: ca.SX, expand: ca.SX, advance: ca.SX) -> Compiled:
        """(slopes, live, margin slopes, gain, step, ds) -> (de, next ds, change of the margins)."""
        n, m = self.n, self.m
        margins, gain = ca.SX.sym("margins", self.margin_pattern), ca.SX.sym("gain", n + m, m)
        step, ds = ca.SX.sym("step", m), ca.SX.sym("ds", n + m)
        dv = ca.vertcat(ds, gain.T @ ds + step)
        de = expand @ dv
        results = [de, advance @ dv, margins.T @ ca.vertcat(de[:n], de[-m:])]
        return Compiled([stored, live, margins, gain, step, ds], [ca.densify(result) for result in results])


def _backward(stored: ca.SX, live: ca.SX, expand: ca.SX, advance: ca.SX, m: int) -> Compiled:
    """One Riccati step: (slopes, live, Hessian in e, gradient in e, damping, cost to go) -> (cost to go, gain, step).

    The cost to go is the upper triangle of its Hessian, then its gradient. The gain is stored by rows.
    """
    size, ns = expand.size1(), advance.size1()
    hessian, gradient = ca.SX.sym("hessian", size, size), ca.SX.sym("gradient", size)
    upper, linear = ca.SX.sym("P", ca.Sparsity.upper(ns)), ca.SX.sym("p", ns)
    least = ca.SX.sym("least", m)  # the damping, below which only rounding takes a pivot
    G = expand.T @ (ca.triu2symm(ca.triu(hessian)) @ expand) + advance.T @ (ca.triu2symm(upper) @ advance)
    G = ca.densify(ca.horzcat(ca.triu2symm(ca.triu(G)), expand.T @ gradient + advance.T @ linear))
    # Eliminate the inputs one at a time. Each leaves a row that gives it from the variables before it.
    rows = []
    for k in reversed(range(ns, ns + m)):
        rest = ca.horzcat(G[k, :k], G[k, -1])
        rows.append(-rest * (1 / ca.fmax(G[k, k] + (1 - live), least[k - ns])))
        G = ca.horzcat(G[:k, :k], G[:k, -1]) + rest[:k].T @ rows[-1]
    law = ca.SX(0, ns + 1)
    for j, row in enumerate(reversed(rows)):
        law = ca.vertcat(law, ca.horzcat(row[:ns], row[-1]) + row[:, ns : ns + j] @ law)
    to_go = ca.vertcat(ca.triu(G[:, :ns]).nz[:], G[:, -1])
    inputs = [stored, live, hessian, gradient, least, ca.vertcat(upper.nz[:], linear)]
    return Compiled(inputs, [ca.densify(result) for result in (to_go, law[:, :ns].T, law[:, -1])])
