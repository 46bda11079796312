"""The two sweeps of the Riccati recursion: by the unrolled code of `riccati` for a small model, or by dense products.

The dense stage Hessian has the order [u, x, previous u, a column for the gradient, y]. It is reduced in place, and what
is left of it is the cost to go.
"""

from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.cholesky import factorise
from mpcc_hybrid.symbolic.jit.compact import apply
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import Pointer, inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot, multiply, put_multiple, put_zeros


@inner
def add_to_stage(w: Workspace, t: int, a: int, b: int, value: float) -> None:
    """An entry of the Hessian in z, whose row and column lie in stage t."""
    w.hessian[(t * w.pitch + w.place[a - t * w.size]) * w.pitch + w.place[b - t * w.size]] += value


@inner
def sweep_back(w: Workspace) -> None:
    """The control law that minimises the stages' `hessian` and `total`."""
    size, length = w.size, w.to_go.shape[1]
    if not w.backward:
        for t in range(w.horizon, -1, -1):
            if t % w.stages_per_poll == 0 and is_late(w):
                return
            _dense_stage(w, t)
        return
    for k in range(length):
        w.to_go[(w.horizon + 1) % 2, k] = 0.0
    for t in range(w.horizon, -1, -1):
        stage = (at(w.slopes, t * w.slope_pitch), at(w.live, t * w.m), at(w.hessian, t * size * size))
        to_go = (at(w.to_go, (t + 1) % 2 * length), at(w.to_go, t % 2 * length))
        law = (at(w.gain, t * w.gain.shape[1]), at(w.move, t * w.m))
        call(w.backward, (w.backward_constants, *stage, at(w.total, t * size), w.q_value, *to_go, *law))


@inner
def _dense_stage(w: Workspace, t: int) -> None:
    n, m, p, pitch = w.n, w.m, w.p, w.pitch
    ns, last = n + m, n + 2 * m
    G, AB, CD = at(w.hessian, t * pitch * pitch), at(w.transition, 0), at(w.transition, n * ns)
    if w.slope_pitch or t == w.horizon:
        _fill_transition(w, t)
    for a in range(w.size):
        G[w.place[a] * pitch + last] = w.total[t * w.size + a]
    multiply(G, pitch, CD, 1, ns, at(G, (last + 1) * pitch), pitch, ns, pitch, p, 1.0)
    multiply(G, pitch, at(G, last + 1), pitch, 1, CD, ns, last, ns, p, 1.0)
    if t < w.horizon:
        P, ahead, width = at(G, (pitch + m) * pitch + m), at(w.to_go, 0), last + 1
        put_zeros(ahead, ns * width)
        for i in range(ns):
            put_multiple(at(ahead, i * width), at(P, i * pitch + n), 1.0, m)
            ahead[i * width + last] = P[i * pitch + ns]
        multiply(ahead, width, P, pitch, 1, AB, ns, ns, ns, n, 1.0)
        multiply(G, pitch, AB, 1, ns, ahead, width, ns, width, n, 1.0)
        for j in range(m):
            add_multiple(at(G, j * pitch), at(ahead, (n + j) * width), 1.0, width)
    for j in range(m):
        if w.live[t * m + j] == 0.0:
            _hold(G, pitch, last, j, ns + j)
    factorise(G, pitch, 0, m, 0, last + 1, at(w.q_value, 0))
    multiply(at(G, m * pitch + m), pitch, at(G, m), 1, pitch, at(G, m), pitch, ns, ns + 1, m, -1.0)
    for i in range(m, last if w.unstable else 0):  # An unstable model would blow up what is not symmetric.
        for k in range(m, i):
            G[i * pitch + k] = G[k * pitch + i]
    for j in range(m - 1, -1, -1):
        law = at(G, j * pitch + m)
        for k in range(j + 1, m):
            add_multiple(law, at(G, k * pitch + m), G[j * pitch + k], ns + 1)
        put_multiple(law, law, -1.0 / G[j * pitch + j], ns + 1)
        put_multiple(at(w.gain, (t * m + j) * ns), law, 1.0, ns)
        w.move[t * m + j] = law[ns]


@inner
def _hold(G: Pointer, pitch: int, last: int, own: int, previous: int) -> None:
    """Move an input's row and column to those of the input before it."""
    add_multiple(at(G, previous * pitch), at(G, own * pitch), 1.0, last + 1)
    put_zeros(at(G, own * pitch), last + 1)
    for i in range(last):
        G[i * pitch + previous] += G[i * pitch + own]
        G[i * pitch + own] = 0.0
    G[own * pitch + own] = 1.0


@inner
def _fill_transition(w: Workspace, t: int) -> None:
    """The whole matrix of slopes in [u, x], where they vary."""
    reads = len(w.read)
    for k in range(len(w.computed)):
        row, slopes = at(w.transition, w.computed[k] * (w.n + w.m)), at(w.slopes, t * w.slope_pitch + k * reads)
        if reads == w.n + w.m and w.read[reads - 1] < reads:
            put_multiple(row, slopes, 1.0, reads)
            continue
        for i in range(reads):
            if w.read[i] < w.n + w.m:
                row[w.read[i]] = slopes[i]


@inner
def sweep_forward(w: Workspace) -> None:
    """Run the control law du = gain ds + move through the linearised dynamics, into `direction`."""
    n, m, ns = w.n, w.m, w.n + w.m
    for i in range(ns):
        w.ds[0, i] = 0.0
    if w.forward:
        for t in range(w.horizon + 1):
            row = w.static_rows + t * w.pieces
            stage = (at(w.slopes, t * w.slope_pitch), at(w.live, t * m), at(w.coefficient, w.row_start[row]))
            law = (at(w.gain, t * w.gain.shape[1]), at(w.move, t * m), at(w.ds, t % 2 * ns))
            results = (at(w.direction, t * w.size), at(w.ds, (t + 1) % 2 * ns), at(w.change, row))
            call(w.forward, (w.forward_constants, *stage, *law, *results))
        return
    w.buffer.fill(0.0)
    for t in range(w.horizon + 1):
        e = at(w.direction, t * w.size)
        for j in range(m):
            chosen = dot(at(w.gain, (t * m + j) * ns), at(w.ds, 0), ns) + w.move[t * m + j]
            e[n + w.p + j] = w.ds[0, n + j]
            e[ns + w.p + j] = w.buffer[j] = chosen if w.live[t * m + j] != 0.0 else w.ds[0, n + j]
        for i in range(n):
            e[i] = w.buffer[m + i] = w.ds[0, i]
        apply(at(w.slopes, t * w.slope_pitch), w.read, w.buffer, ns + w.disturbances)
        for i in range(n):
            w.ds[0, i] = w.buffer[w.source[i]]
        for i in range(n, n + w.p):
            e[i] = w.buffer[w.source[i]]
        for j in range(m):
            w.ds[0, n + j] = w.buffer[j]
