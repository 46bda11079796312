"""The active set of a group: the rows whose multipliers are positive.

With a = centre + stiffness * level, the multipliers are the projection of a on {mu >= 0, sum(mu) <= cap}: they are
a - shift on the active set. The shift is zero unless the group is saturated, that is, unless they sum to the cap.
Along a step, each condition for the active set to stay as it is, is linear in the step length.
"""

from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

FLIP = -1
"""In place of a row: the group becomes saturated, or stops being so."""

NEVER = 2.0
_ROUNDING = 1e-14


@inner
def clear(w: Workspace, g: int) -> None:
    for row in range(w.group_start[g], w.group_start[g + 1]):
        w.active[row], w.multiplier[row] = False, 0.0
    w.count[g], w.saturated[g] = 0, 0


@inner
def toggle(w: Workspace, g: int, row: int) -> None:
    """Take a row into the active set or out of it, or do a `FLIP`."""
    if row == FLIP:
        w.saturated[g] = 1 - w.saturated[g]
    else:
        w.active[row] = not w.active[row]
        w.count[g] += 1 if w.active[row] else -1
        w.multiplier[row] = 0.0


@inner
def gather(w: Workspace) -> None:
    """The multipliers at the present levels, and with them the gradient `total`."""
    for a in range(len(w.total)):
        w.total[a] = w.pull[a]
    for g in range(len(w.count)):
        if w.count[g] == 0:
            continue
        mean = 0.0
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.active[row]:
                w.multiplier[row] = w.centre[row] + w.stiffness[g] * w.level[row]
                mean += w.multiplier[row] / w.count[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.active[row]:
                if w.saturated[g]:
                    w.multiplier[row] = (w.multiplier[row] - mean) + w.cap[g] / w.count[g]
                for k in range(w.row_start[row], w.row_start[row + 1]):
                    w.total[w.column[k]] += w.multiplier[row] * w.coefficient[k]


@inner
def find_events(w: Workspace) -> int:
    """List in `waiting` the groups whose active set does not last to the end of the step. Returns how many."""
    found = 0
    for g in range(len(w.count)):
        if w.cap[g] <= 0.0:
            continue
        suspect = w.count[g] > 0
        for row in range(w.group_start[g], w.group_start[g + 1]):
            suspect |= w.centre[row] + w.stiffness[g] * (w.level[row] + w.change[row]) > 0.0
        if suspect and next_event(w, g) < NEVER:
            w.waiting[found] = g
            found += 1
    return found


@inner
def next_event(w: Workspace, g: int) -> float:
    """The step length at which the active set first changes, or `NEVER`. Sets `event` and `event_row`."""
    stiffness = w.stiffness[g]
    first, last, noise = w.group_start[g], w.group_start[g + 1], _ROUNDING * stiffness * w.length[g]
    excess, rate = -w.cap[g], 0.0
    for row in range(first, last):
        if w.active[row]:
            excess += w.centre[row] + stiffness * w.level[row]
            rate += stiffness * w.change[row]
    share = 1.0 / w.count[g] if w.saturated[g] else 0.0
    when, what = NEVER, FLIP
    for row in range(first - 1, last):
        if row < first:
            holds, start, slope = w.saturated[g] > 0, excess, rate
        else:
            holds, start, slope = w.active[row], w.centre[row] + stiffness * w.level[row], stiffness * w.change[row]
            if share:
                if holds and w.count[g] == 1:
                    continue
                start, slope = start - share * excess, slope - share * rate
        if not holds:
            start, slope = -start, -slope
        if start + slope < -noise:
            # Among those that fail from the start, the worst comes first.
            crossing = -start / slope if start > 0.0 else start + slope
            if crossing < when:
                when, what = crossing, FLIP if row < first else row
    w.event[g], w.event_row[g] = when, what
    return when


@inner
def curvature(w: Workspace, g: int) -> float:
    """The group's second derivative along the step."""
    total = squares = 0.0
    if w.count[g] <= w.saturated[g]:
        return 0.0
    for row in range(w.group_start[g], w.group_start[g + 1]):
        if w.active[row]:
            total += w.change[row]
            squares += w.change[row] ** 2
    return w.stiffness[g] * max(squares - w.saturated[g] * total**2 / w.count[g], 0.0)


@inner
def settle(w: Workspace, g: int) -> None:
    """Make the active set that of the projection, at the end of the step."""
    for _ in range(4 * (w.group_start[g + 1] - w.group_start[g]) + 4):
        if next_event(w, g) == NEVER:
            break
        toggle(w, g, w.event_row[g])
