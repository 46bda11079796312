"""The support of a group: the rows whose multipliers are positive.

With a = centre + stiffness * level, the multipliers are the projection of a on {mu >= 0, sum(mu) <= cap}: they are
a - shift on the support. The shift is zero unless the group is saturated, that is, unless they sum to the cap.
Along a step, each condition for the support to stay as it is, is linear in the step length.
"""

from typing import Any

from mpcc_hybrid.control.sqp.workspace import inner

FLIP = -1
"""In place of a row: the group becomes saturated, or stops being so."""

NEVER = 2.0
_ROUNDING = 1e-14


@inner
def clear(w: Any, g: int) -> None:
    inside, multiplier = w.inside, w.multiplier
    for row in range(w.group_start[g], w.group_start[g + 1]):
        inside[row], multiplier[row] = False, 0.0
    w.count[g], w.saturated[g] = 0, 0


@inner
def toggle(w: Any, g: int, row: int) -> None:
    """Take a row into the support or out of it, or do a `FLIP`."""
    if row == FLIP:
        w.saturated[g] = 1 - w.saturated[g]
    else:
        w.inside[row] = not w.inside[row]
        w.count[g] += 1 if w.inside[row] else -1
        w.multiplier[row] = 0.0


@inner
def gather(w: Any) -> None:
    """The multipliers at the present levels, and with them the gradient `total`."""
    count, saturated, group_start, inside, multiplier = w.count, w.saturated, w.group_start, w.inside, w.multiplier
    centre, level, stiffness, cap = w.centre, w.level, w.stiffness, w.cap
    row_start, column, coefficient, total, pull = w.row_start, w.column, w.coefficient, w.total, w.pull
    for a in range(len(total)):
        total[a] = pull[a]
    for g in range(len(count)):
        if count[g] == 0:
            continue
        mean = 0.0
        for row in range(group_start[g], group_start[g + 1]):
            if inside[row]:
                multiplier[row] = centre[row] + stiffness[g] * level[row]
                mean += multiplier[row] / count[g]
        for row in range(group_start[g], group_start[g + 1]):
            if inside[row]:
                if saturated[g]:
                    multiplier[row] = (multiplier[row] - mean) + cap[g] / count[g]
                for k in range(row_start[row], row_start[row + 1]):
                    total[column[k]] += multiplier[row] * coefficient[k]


@inner
def find_events(w: Any) -> int:
    """List in `waiting` the groups whose support does not last to the end of the step. Returns how many."""
    count, cap, group_start, level, change, waiting = w.count, w.cap, w.group_start, w.level, w.change, w.waiting
    centre, stiffness = w.centre, w.stiffness
    found = 0
    for g in range(len(count)):
        if cap[g] <= 0.0:
            continue
        suspect = count[g] > 0
        for row in range(group_start[g], group_start[g + 1]):
            suspect |= centre[row] + stiffness[g] * (level[row] + change[row]) > 0.0
        if suspect and next_event(w, g) < NEVER:
            waiting[found] = g
            found += 1
    return found


@inner
def next_event(w: Any, g: int) -> float:
    """The step length at which the support first changes, or `NEVER`. Kept in `event`, and what changes in `event_row`."""
    inside, centre, level, change, stiffness = w.inside, w.centre, w.level, w.change, w.stiffness[g]
    first, last, noise = w.group_start[g], w.group_start[g + 1], _ROUNDING * stiffness * w.length[g]
    excess, rate = -w.cap[g], 0.0
    for row in range(first, last):
        if inside[row]:
            excess += centre[row] + stiffness * level[row]
            rate += stiffness * change[row]
    share = 1.0 / w.count[g] if w.saturated[g] else 0.0
    when, what = NEVER, FLIP
    for row in range(first - 1, last):
        if row < first:
            holds, start, slope = w.saturated[g] > 0, excess, rate
        else:
            holds, start, slope = inside[row], centre[row] + stiffness * level[row], stiffness * change[row]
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
def curvature(w: Any, g: int) -> float:
    """The group's second derivative along the step."""
    inside, change = w.inside, w.change
    total = squares = 0.0
    if w.count[g] <= w.saturated[g]:
        return 0.0
    for row in range(w.group_start[g], w.group_start[g + 1]):
        if inside[row]:
            total += change[row]
            squares += change[row] ** 2
    return w.stiffness[g] * max(squares - w.saturated[g] * total**2 / w.count[g], 0.0)


@inner
def settle(w: Any, g: int) -> None:
    """Make the support that of the projection, at the end of the step."""
    for _ in range(4 * (w.group_start[g + 1] - w.group_start[g]) + 4):
        if next_event(w, g) == NEVER:
            break
        toggle(w, g, w.event_row[g])
