"""Which linear algebra suits a problem, and the arrays that it needs."""

from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.core.program import Program
from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.core.stage import LARGEST_UNROLLED, Stage
from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.cholesky import PANEL

MAX_DENSE = 2_000
"""The most free variables in a problem that is condensed."""
_MAX_RICCATI = 5e7  # entries of all stages' Hessians
_BATCH = 64  # the most rows that enter the working set at once


class Method(NamedTuple):
    """How the Newton step is found.

    Attributes:
        condensed: Always by the dense system in the free variables.
        riccati: Whether there is a Riccati recursion: for that step, or to stabilise the basis.
        unrolled: Whether that is code for this model, and not dense products.
        factored: Whether it keeps the cost to go as a factor; see `backward_of`.
        invariant: Whether the problem is factorised once.
    """

    condensed: bool
    riccati: bool
    unrolled: bool
    factored: bool
    invariant: bool


def method_for(stage: Stage, program: Program, unstable: bool) -> Method:
    """By rough times in nanoseconds, where accuracy leaves a choice."""
    stages, length = len(program.held), stage.n + 2 * stage.m
    free, blocks = int((~program.held).sum()) + len(program.extras), bool(program.held[:-1].any())
    # A step that knows the curvature of a smooth problem need not be convex, so it is never factored.
    factored = length <= (LARGEST_UNROLLED if unstable else 12 * blocks)
    factored &= not (program.coupled or program.nonlinear or stage.hessian)
    by_code, by_products = 0.12 * stage.riccati_size, 250 + 25 * stage.m + length**2 + length**3 / 15
    unrolled = factored or (stage.step is not None and by_code < min(by_products, 6000))
    recursion = stages * (by_code + 0.1 * stage.size**2 if unrolled else by_products)
    rows, slopes = len(stage.compact.computed), len(stage.compact.computed) * len(stage.compact.read)
    used = stages * (rows if unstable or not stage.invariant else stage.p) + free
    dense = (
        stages * (150 + slopes * free / 40) + used * free * (1 + free / 100) + free**3 / 100 + 2 * stages * stage.size
    )
    fits = stages * stage.size**2 < _MAX_RICCATI
    cheaper = not (factored or unstable) and (dense < recursion or (blocks and free <= 100 and not unrolled))
    condensed = program.coupled or not fits or (cheaper and free <= MAX_DENSE)
    if free > MAX_DENSE and (condensed or (program.stage_of < 0).any()):
        raise NotForSqpError(
            f"{free:,} variables with a large model or terms that span the horizon (the limit is {MAX_DENSE:,})"
        )
    riccati = not condensed or (unstable and fits)
    invariant = stage.invariant and not program.nonlinear and len(program.q_index) > 0 and (riccati or not unstable)
    invariant &= free <= MAX_DENSE and used * free / 4 < 5 * min(recursion + 200 * stages, dense)
    return Method(condensed, riccati, unrolled and riccati, factored, invariant)


def add_algebra(w: Workspace, stage: Stage, program: Program, method: Method) -> None:
    w.coupled, w.invariant = method.condensed, method.invariant
    _add_riccati(w, stage, method)
    spanning = bool((program.stage_of < 0).any()) and not method.condensed
    dense = method.condensed or method.invariant or spanning
    w.stabiliser = np.zeros((len(w.gain) * bool(dense and w.unstable), w.gain.shape[1]))
    # Feedback needs the step of every state.
    every = w.stabiliser.size or spanning
    second = (w.size * np.arange(w.horizon + 1)[:, None] + np.append(w.second_row, w.second_column)).ravel()
    used = np.arange(len(w.z)) if every else np.unique(np.concatenate([w.q_row, w.column, w.gradient_at, second]))
    rows = _add_basis_rows(w, stage, used) if dense else _no_basis(w)
    batch, scratch = min(_BATCH, w.free // 2 + 2) * method.invariant, (len(w.read) + len(w.computed)) * dense
    w.wide, capacity = (-(-count * dense // PANEL) * PANEL for count in (w.free, w.free + batch))
    w.basis, w.image = _aligned(rows, w.wide), _aligned(max(len(w.begins), capacity, scratch), w.wide)
    w.dense, w.least, w.reduced = _aligned(capacity, capacity), _aligned(capacity), _aligned(w.wide)
    w.nonzero_from, w.by_row = w.begins.copy(), np.zeros(len(w.begins))

    static, members = w.static_rows * method.invariant, capacity * method.invariant
    w.dual, (w.standing, w.candidate) = np.zeros(static), (np.zeros(static, dtype=np.int64) for _ in range(2))
    w.member, w.member_from, w.pool_slot = (np.zeros(members, dtype=np.int64) for _ in range(3))
    w.residual, w.pending = np.zeros(members), np.zeros(members)
    w.panel, w.gram = _aligned(w.wide * batch), _aligned(members, members)


def _aligned(*shape: int) -> Any:
    """Zeros that start on a cache line."""
    room = np.zeros(int(np.prod(shape)) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: len(room) - 8].reshape(shape)


def _add_riccati(w: Workspace, stage: Stage, method: Method) -> None:
    n, m, ns, stages = w.n, w.m, w.n + w.m, (w.horizon + 1) * method.riccati
    products = method.riccati and not method.unrolled
    w.pitch, w.place = w.size + products, np.arange(w.size, dtype=np.uint32)
    w.transition, w.stages_per_poll = np.zeros((n + w.p) * ns * products), 1 + 100_000 // w.size**3
    if products:
        w.place[:] = np.concatenate([m + np.arange(n), ns + m + 1 + np.arange(w.p), ns + np.arange(m), np.arange(m)])
        copies = np.flatnonzero(stage.compact.source < ns)
        w.transition[copies * ns + stage.compact.source[copies]] = 1.0
    w.hessian, w.ds = np.zeros(stages * w.pitch**2), np.zeros((2, ns))
    w.to_go = np.zeros((ns, ns + m + 1) if products else (2 * method.riccati, ns * (ns + 3) // 2))
    w.gain, w.move = np.zeros((stages, m * ns)), np.zeros(stages * m)


def _no_basis(w: Workspace) -> int:
    w.basis_row, w.used, w.begins = (np.zeros(0, dtype=np.uint32) for _ in range(3))
    return 0


def _add_basis_rows(w: Workspace, stage: Stage, used: Any) -> int:
    """Give each entry of z its row of the basis; row 0 is zero. Returns how many there are.

    A state that only the next stage reads has the same row at every stage.
    """
    n, m, compact, count = w.n, w.m, stage.compact, len(stage.compact.computed)
    live, ids = w.live.reshape(-1, m) > 0, np.zeros((w.horizon + 2, w.size), dtype=np.int64)
    new = 1 + np.arange(len(live) * (m + count)).reshape(len(live), -1)  # a number for each input and each result
    for t, own in enumerate(ids[:-1]):
        own[-m:] = np.where(live[t], new[t, :m], own[-2 * m : -m])
        results = np.concatenate([own[-m:], own[:n], np.zeros(w.disturbances, int), new[t, m:]])[compact.source]
        own[n : -2 * m], ids[t + 1, :n], ids[t + 1, -2 * m : -m] = results[n:], results[:n], own[-m:]
    every = np.append(ids[:-1], new.size + 1 + np.arange(len(w.extras)))
    first = np.union1d(0, every[used])
    copied = compact.source[compact.source >= m] - m
    lasting = np.setdiff1d(ids[:-1, copied[copied < n]], first)
    rows = np.concatenate([[0], np.tile(np.arange(-m, count), len(live)), np.zeros(len(w.extras), int)])
    rows += len(first) + len(lasting)
    rows[np.append(first, lasting)] = np.arange(len(first) + len(lasting))
    begins = np.concatenate([[w.free], np.repeat(w.free - np.cumsum(live.sum(axis=1)), m + count), 0 * w.extras])
    w.basis_row, w.used, w.begins = (part.astype(np.uint32) for part in (rows[every], used, begins[first]))
    return len(first) + len(lasting) + count
