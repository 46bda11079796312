"""The two sweeps of the Riccati recursion at one stage, as machine code. `blocks` is whether any input is held."""

import casadi as ca

from mpcc_hybrid.control.core.stage import Stage
from mpcc_hybrid.symbolic.jit.machine import compiled_once
from mpcc_hybrid.symbolic.jit.routine import Routine


@compiled_once
def forward_of(stage: Stage, blocks: bool) -> Routine:
    """(slopes, live, margin slopes, gain, step, ds) -> (de, next ds, change of the margins)."""
    n, m, (expand, advance) = stage.n, stage.m, stage.maps(blocks)
    margins, gain = ca.SX.sym("margins", stage.margin_pattern), ca.SX.sym("gain", n + m, m)
    step, ds = ca.SX.sym("step", m), ca.SX.sym("ds", n + m)
    dv = ca.vertcat(ds, gain.T @ ds + step)
    de = expand @ dv
    results = [de, advance @ dv, margins.T @ ca.vertcat(de[:n], de[-m:])]
    inputs = [stage.stored, stage.live, margins, gain, step, ds]
    return Routine(stage.numbers, inputs, [ca.densify(result) for result in results])


@compiled_once
def backward_of(stage: Stage, blocks: bool, factored: bool) -> Routine:
    """One Riccati step: (slopes, live, Hessian in e, gradient in e, damping, cost to go) -> (cost to go, gain, step).

    The cost to go is the upper triangle of its Hessian, then its gradient. The gain is stored by rows. The code
    grows with the cube of a dense model's states.

    If `factored`, that Hessian is kept as U D U', with D on the diagonal. That takes about twice the work and loses
    half as many digits, which counts where an unstable mode or a long block makes it huge in one direction.
    """
    m, live, (expand, advance) = stage.m, stage.live, stage.maps(blocks)
    size, ns = expand.size1(), advance.size1()
    hessian, gradient = ca.SX.sym("hessian", size, size), ca.SX.sym("gradient", size)
    upper, linear = ca.SX.sym("P", ca.Sparsity.upper(ns)), ca.SX.sym("p", ns)
    least = ca.SX.sym("least", m)  # the damping, below which only rounding takes a pivot
    own = expand.T @ (ca.triu2symm(ca.triu(hessian)) @ expand) + ca.diag(ca.vertcat(ca.SX(ns, 1), 1 - live))
    if factored:
        columns, to_go = _orthogonalised(own, ca.triu(upper, False) + ca.SX.eye(ns), ca.diag(upper), advance, least)
    else:
        columns, to_go = _eliminated(own + advance.T @ (ca.triu2symm(upper) @ advance), least)
    # Each input, once eliminated, leaves a row that gives it from the variables before it.
    pull, rows = ca.densify(expand.T @ gradient + advance.T @ linear), []
    for ratios, inverse in columns:
        rows.append(-ca.horzcat(ratios.T, pull[-1] * inverse))
        pull = pull[:-1] - ratios * pull[-1]
    law = ca.SX(0, ns + 1)
    for j, row in enumerate(reversed(rows)):
        law = ca.vertcat(law, ca.horzcat(row[:ns], row[-1]) + row[:, ns : ns + j] @ law)
    results = ca.vertcat(ca.triu(ca.densify(to_go)).nz[:], pull), law[:, :ns].T, law[:, -1]
    inputs = [stage.stored, live, hessian, gradient, least, ca.vertcat(upper.nz[:], linear)]
    return Routine(stage.numbers, inputs, [ca.densify(result) for result in results])


def _eliminated(G: ca.SX, least: ca.SX) -> tuple[list[tuple[ca.SX, ca.SX]], ca.SX]:
    """Gauss's elimination of the inputs, last first: (each one's column over its pivot, 1 / pivot), and the rest."""
    G, columns = ca.densify(ca.triu2symm(ca.triu(G))), []
    for floor in reversed(ca.vertsplit(least)):
        inverse = 1 / ca.fmax(G[-1, -1], floor)
        columns.append((G[:-1, -1] * inverse, inverse))
        G = G[:-1, :-1] - G[:-1, -1] @ columns[-1][0].T
    return columns, G


def _orthogonalised(
    own: ca.SX, U: ca.SX, D: ca.SX, advance: ca.SX, least: ca.SX
) -> tuple[list[tuple[ca.SX, ca.SX]], ca.SX]:
    """`_eliminated` for own + advance' U D U' advance, by weighted Gram-Schmidt (Thornton), with the rest factored."""
    count, ns = own.size1(), U.size1()
    G, factor, weights = ca.triu2symm(ca.triu(own)), ca.SX.eye(count), ca.SX(count, 1)
    for k in reversed(range(count)):
        weights[k] = _nonzero(G[k, k], 1e-15 * ca.fabs(own[k, k]))
        if k:
            factor[:k, k] = G[:k, k] * (1 / weights[k])
            G = G[:k, :k] - G[:k, k] @ factor[:k, k].T
    W, weights = ca.horzcat(factor, advance.T @ U), ca.vertcat(weights, D)
    columns, rest = [], ca.SX(ns, ns)
    for k in reversed(range(count)):
        weighted = weights * W[k, :].T
        pivot = ca.fmax(W[k, :] @ weighted, least[k - ns]) if k >= ns else _nonzero(W[k, :] @ weighted, 0)
        ratios = W[:k, :] @ weighted * (1 / pivot)
        if k >= ns:
            columns.append((ca.densify(ratios), 1 / pivot))
        else:
            rest[: k + 1, k] = ca.vertcat(ratios, pivot)
        W = W[:k, :] - ratios @ W[k, :] if k else W
    return columns, rest


def _nonzero(pivot: ca.SX, least: ca.SX) -> ca.SX:
    """Its sign stays, since a user's cost that spans two stages need not be convex in either."""
    return ca.copysign(ca.fmax(ca.fabs(pivot), least + 1e-300), pivot)
