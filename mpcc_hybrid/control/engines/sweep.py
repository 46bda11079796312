"""Dynamic programming over a few choices of the inputs at each step, forwards from the present state.

Every node is a true simulation with its true cost so far, so jumps and run times are exact. The nodes of a stage are
thinned to a given number: of those whose states lie in one cell of a grid, the cheapest goes on. The grid is finest
around a plan that is known, and distance in it is the effect on the outputs to come.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call

_COARSER, _FINER = 1.3, 0.85  # the factors on a cell's size
_MIX = 6364136223846793005
_inlined = partial(kernel, _nrt=False, forceinline=True)  # A call would count a reference to each array in its tuples.


class Plant(NamedTuple):
    """The model from its present state. `inputs` are all of the model's, with the disturbances filled in."""

    step: int
    crossings: int  # code: (x, inputs, numbers, offset) -> `crossing`
    crossing: Array  # (moved inputs, conditions): the value of each input at which each condition changes
    numbers: Array
    offset: Array
    inputs: Array
    moved: Any
    features: Array  # (coordinates of the grid, states + moved inputs)


class Costs(NamedTuple):
    """The cost of each stage e = [x, y, previous u, u], about the plan `z`: a quadratic, and groups of rows.

    A group costs its cap times the greatest of its rows, if that is above its tolerance.
    """

    z: Array  # (stages, size)
    gradient: Array
    first_entry: Any  # of each stage, in the Hessian's `entries` and `values`
    entries: Any
    values: Array
    first_group: Any  # of each stage, in `groups`
    groups: Any
    group_start: Any
    cap: Array
    tolerance: Array
    row_start: Any
    column: Any  # within the stage
    coefficient: Array
    row_value: Array


class Moves(NamedTuple):
    """What the inputs may do.

    A choice of NaN holds an input as it was. The last choices may be pairs of -inf and inf, which put it just below
    and just above its nearest crossings.
    """

    choices: Array  # (horizon, inputs, most)
    counts: Any  # (horizon, inputs)
    low: Array
    high: Array
    limit: Array  # on a move
    margin: Array  # from a crossing
    threshold: Array  # above which an input is on; NaN for one that moves freely
    min_on: Any
    min_off: Any
    has_prev: bool


@kernel
def sweep(plant: Plant, costs: Costs, moves: Moves, width: int, spread: float) -> tuple[Array, bool]:
    """(the cheapest inputs that were found, or NaN if the run times allow none; whether no node was thinned out).

    A node that costs more than the stage's cheapest by `spread` is dropped.
    """
    (horizon, m), size = moves.counts.shape, costs.z.shape[1]
    n, most = plant.features.shape[1] - m, 1
    for t in range(horizon):
        most = max(most, moves.counts[t].prod())
    # A node is [x, u, the samples for which each input must stay as it is, its cost].
    nodes, children = np.zeros((width + 1, n + 2 * m + 1)), np.zeros(((width + 1) * most, n + 2 * m + 1))
    origin, kept = np.zeros(len(children), np.int64), np.zeros(len(children), np.int64)
    parents, inputs = np.zeros((horizon, width + 1), np.int64), np.zeros((horizon, width + 1, m))
    places, keys = np.zeros((len(children), len(plant.features))), np.zeros(len(children), np.int64)
    table, e, every = np.zeros((8 << int(np.log2(width)), 2), np.int64), np.zeros(size), np.zeros(len(plant.inputs[0]))
    nodes[0, :n], nodes[0, n : n + m] = costs.z[0, :n], costs.z[0, size - 2 * m : size - m]
    count, known, cell, whole = 1, 0, 0.0, True
    for t in range(horizon + 1):
        every[:] = plant.inputs[min(t, horizon - 1)]
        made, least, on_plan = 0, np.inf, -1
        options = moves.counts[t].prod() if t < horizon else 1
        for k in range(count):
            if plant.crossings and t < horizon:
                _find_crossings(plant, nodes, k, costs.z[t, size - m :], every)
            for option in range(options):
                if _choose(moves, plant.crossing, t, option, nodes, k, children, made):
                    cost = _advance(plant, costs, t, nodes, k, children, made, e, every)
                    if cost < least + spread:
                        same = k == known
                        for a in range(size - m, size):
                            same &= e[a] == 0.0
                        origin[made], least, on_plan = k, min(least, cost), made if same else on_plan
                        made += 1
        if made == 0 or t == horizon:
            break
        count = 0
        for k in range(made):
            if children[k, -1] < least + spread:
                kept[count], count = k, count + 1
        if count > width:
            _locate(plant, moves, costs.z[t + 1], children, kept[:count], places, keys)
            count, cell = _thin(children, kept[:count], places, keys, table, width, cell)
            whole = False
        known = -1
        for k in range(count):
            known = k if kept[k] == on_plan else known
        if known < 0 <= on_plan:
            kept[count], known, count = on_plan, count, count + 1
        for k in range(count):
            parents[t, k] = origin[kept[k]]
            for a in range(n + 2 * m + 1):
                nodes[k, a] = children[kept[k], a]
            for j in range(m):
                inputs[t, k, j] = nodes[k, n + j]
    u = np.full((horizon, m), np.nan)
    if made:
        k = origin[np.argmin(children[:made, -1])]
        for t in range(horizon - 1, -1, -1):
            u[t], k = inputs[t, k], parents[t, k]
    return u, whole


@_inlined
def _find_crossings(plant: Plant, nodes: Array, k: int, u: Array, every: Array) -> None:
    """Those from this node, by a Newton step from the inputs u, with the nearest to its last input first."""
    crossing, n = plant.crossing, plant.features.shape[1] - len(u)
    for j in range(len(u)):
        every[plant.moved[j]] = u[j]
    call(plant.crossings, (at(nodes, k * nodes.shape[1]), every, plant.numbers, plant.offset, crossing))
    for j in range(len(u)):
        for a in range(crossing.shape[1]):
            value, b = crossing[j, a] if np.isfinite(crossing[j, a]) else np.inf, a
            while b and abs(crossing[j, b - 1] - nodes[k, n + j]) > abs(value - nodes[k, n + j]):
                crossing[j, b], b = crossing[j, b - 1], b - 1
            crossing[j, b] = value


@_inlined
def _choose(
    moves: Moves, crossing: Array, t: int, option: int, nodes: Array, k: int, children: Array, child: int
) -> bool:
    """Give the child its inputs and their waits. False if there are no such, or if a run time forbids them."""
    horizon, m = moves.counts.shape
    n, has_prev = nodes.shape[1] - 2 * m - 1, t > 0 or moves.has_prev
    for j in range(m):
        before, wait = nodes[k, n + j], nodes[k, n + m + j]
        u = before
        if t < horizon:
            option, slot = divmod(option, moves.counts[t, j])
            u = moves.choices[t, j, slot]
            if np.isinf(u):
                u = crossing[j, (moves.counts[t, j] - 1 - slot) // 2] + np.sign(u) * moves.margin[t, j]
                if not (np.isfinite(u) and moves.low[t, j] <= u <= moves.high[t, j]):
                    return False
            if np.isnan(u):
                u = before
            elif np.isnan(moves.threshold[j]):
                u = min(max(u, before - moves.limit[j]), before + moves.limit[j]) if has_prev else u
                u = min(max(u, moves.low[t, j]), moves.high[t, j])
            if has_prev and (u > moves.threshold[j]) != (before > moves.threshold[j]):
                if wait > 0:
                    return False
                wait = moves.min_on[j] if u > moves.threshold[j] else moves.min_off[j]
        children[child, n + j], children[child, n + m + j] = u, max(wait - 1, 0)
    return True


@_inlined
def _advance(
    plant: Plant, costs: Costs, t: int, nodes: Array, k: int, children: Array, child: int, e: Array, every: Array
) -> float:
    """Give the child its state and its cost, and return that. `e` is left as the stage less that of the plan."""
    m, size, pitch = len(plant.moved), len(e), nodes.shape[1]
    n, cost, total = pitch - 2 * m - 1, nodes[k, pitch - 1], 0.0
    for j in range(m):
        e[size - 2 * m + j] = nodes[k, n + j]
        e[size - m + j] = every[plant.moved[j]] = children[child, n + j]
    call(plant.step, (at(nodes, k * pitch), every, plant.numbers, at(children, child * pitch), at(e, n)))
    for a in range(n):
        e[a] = nodes[k, a]
        children[child, a] += plant.offset[a]
        total += children[child, a]
    for a in range(n, size - 2 * m):
        e[a] += plant.offset[a]
    for a in range(size):
        e[a] -= costs.z[t, a]
        cost += costs.gradient[t, a] * e[a]
    for q in range(costs.first_entry[t], costs.first_entry[t + 1]):
        cost += 0.5 * costs.values[q] * e[costs.entries[q, 0]] * e[costs.entries[q, 1]]
    for index in range(costs.first_group[t], costs.first_group[t + 1]):
        g, excess = costs.groups[index], 0.0
        for row in range(costs.group_start[g], costs.group_start[g + 1]):
            value = costs.row_value[row]
            for entry in range(costs.row_start[row], costs.row_start[row + 1]):
                value += costs.coefficient[entry] * e[costs.column[entry]]
            excess = max(excess, value)
        if excess > costs.tolerance[g]:
            cost += costs.cap[g] * excess
    children[child, pitch - 1] = cost if abs(total) < 1e150 else np.nan
    return children[child, pitch - 1]


@_inlined
def _locate(plant: Plant, moves: Moves, centre: Array, children: Array, kept: Any, places: Array, keys: Any) -> None:
    """Each child's place, on a scale that widens away from the plan, and a key of what no cell may mix."""
    m = len(plant.moved)
    n, inputs = plant.features.shape[1] - m, len(centre) - 2 * m
    for k in kept:
        for f in range(len(plant.features)):
            distance = 0.0
            for a in range(n + m):
                distance += plant.features[f, a] * (children[k, a] - centre[a if a < n else inputs + a - n])
            places[k, f] = np.copysign(np.sqrt(abs(distance)), distance)
        keys[k] = 1
        for j in range(m):
            keys[k] = keys[k] * _MIX + 2 * int(children[k, n + m + j]) + (children[k, n + j] > moves.threshold[j])


@kernel
def _thin(
    children: Array, kept: Any, places: Array, keys: Any, table: Any, width: int, cell: float
) -> tuple[int, float]:
    """Leave at most `width` at the front of `kept`. Returns how many, and the size of a cell for the next stage."""
    farthest, best, last = 1e-150, np.empty(width + 1, np.int64), children.shape[1] - 1
    for k in kept:
        for f in range(places.shape[1]):
            farthest = max(farthest, abs(places[k, f]))
    cell = max(cell, farthest * 1e-4)
    while True:
        table[:, 1], count, seen = -1, 0, 0
        for k in kept:
            key, seen = keys[k], seen + 1
            for f in range(places.shape[1]):
                key = (key + int(np.floor(places[k, f] / cell + 0.5))) * _MIX + 1
            slot = (key >> 32) & (len(table) - 1)
            while table[slot, 1] >= 0 and table[slot, 0] != key:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot, 1] < 0:
                table[slot, 0], table[slot, 1], best[count], count = key, count, k, count + 1
                if count > width:
                    break
            elif children[k, last] < children[best[table[slot, 1]], last]:
                best[table[slot, 1]] = k
        if count <= width:
            break
        if cell > 2 * farthest:  # The keys alone are too many, so the cheapest go on.
            best, count = kept[np.argsort(children[kept, last])], width
            break
        cell *= _COARSER if 2 * seen > len(kept) else 2.0
    for k in range(count):
        kept[k] = best[k]
    return count, cell * (1.0 if count > 0.7 * width else _FINER if count > 0.3 * width else 0.3)
