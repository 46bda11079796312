"""The constraints and bounds of an OCP as groups of rows that may not be positive (see `workspace`)."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.control.core.reading import NotForSqpError, Reading
from mpcc_hybrid.control.problem.options import INFINITE
from mpcc_hybrid.symbolic.tape import constants_in, depends, take


class Groups(NamedTuple):
    """Each stands for cap * max(0, its rows).

    Attributes:
        rows: Of all groups, in their order.
        sizes: The number of rows of each group.
        sources: The Pyomo component to name for each.
        is_bound: Whether that is a variable.
        soft: Whether it has a cap. The others are hard.
        caps: Those, and zeros.
    """

    rows: ca.SX
    sizes: Any
    sources: list[Any]
    is_bound: Any
    soft: Any
    caps: ca.SX

    @property
    def starts(self) -> Any:
        return np.append(0, np.cumsum(self.sizes))

    @property
    def owners(self) -> Any:
        """The group of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def chosen(self, groups: Any) -> "Groups":
        """These, in this order."""
        sizes = self.sizes[groups]
        rows = np.repeat(self.starts[groups] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        sources = [self.sources[g] for g in groups]
        return Groups(
            take(self.rows, rows), sizes, sources, self.is_bound[groups], self.soft[groups], take(self.caps, groups)
        )

    def joined(self, other: "Groups") -> "Groups":
        sizes, is_bound, soft = (np.append(self[k], other[k]) for k in (1, 3, 4))
        rows, caps = ca.vertcat(self.rows, other.rows), ca.vertcat(self.caps, other.caps)
        return Groups(rows, sizes, self.sources + other.sources, is_bound, soft, caps)


class Epigraphs(NamedTuple):
    """Extra variables that equal the greatest of their lower limits: `limits[k]` is one of variable `variables[k]`."""

    variables: Any
    limits: ca.SX

    def values(self, extras: ca.SX) -> ca.SX:
        """Every extra variable, with these as their greatest limits."""
        values, rank = ca.SX(extras), np.arange(len(self.variables)) - np.searchsorted(self.variables, self.variables)
        for k in range(rank.max(initial=-1) + 1):
            chosen, limits = self.variables[rank == k].tolist(), take(self.limits, np.flatnonzero(rank == k))
            values[chosen] = ca.fmax(take(values, chosen), limits) if k else limits
        return values


def groups_of(reading: Reading) -> Groups:
    """One for each limit that has a side that can be finite."""
    upper, lower = (constants_in(side, reading.symbols) for side in (reading.upper, reading.lower))
    finite = np.column_stack([~(upper >= INFINITE), ~(lower <= -INFINITE)])
    kept = np.flatnonzero(finite.any(axis=1))
    body, sources = take(reading.body, kept), [reading.sources[k] for k in kept]
    sides = ca.horzcat(body - take(reading.upper, kept), take(reading.lower, kept) - body)
    rows, hard = take(sides.T, np.flatnonzero(finite[kept])), np.zeros(len(kept), bool)
    groups = Groups(rows, finite[kept].sum(axis=1), sources, reading.is_bound[kept], hard, ca.SX.zeros(len(kept)))
    _check_kinks(reading, groups)
    return groups


def without_epigraphs(reading: Reading, groups: Groups) -> tuple[ca.SX, Groups, Epigraphs]:
    """(cost, groups, the variables that are gone). Each of those has left a soft group in place of its limits."""
    extras, firsts = reading.extras, take(groups.rows, groups.starts[:-1])
    slopes, prices = ca.jacobian(firsts, extras), ca.densify(ca.gradient(reading.cost, extras))
    g, k = (np.array(part, dtype=int) for part in slopes.sparsity().get_triplet())
    slope = constants_in(take(slopes, np.arange(len(g))), reading.symbols)
    from_below = (groups.sizes[g] == 1) & (np.bincount(g)[g] == 1) & (slope < 0)
    stays = depends(prices, ca.vertcat(reading.stages, extras))
    stays[k[~from_below]] = True
    g, k, slope = (part[~stays[k]] for part in (g, k, slope))
    if not len(g):
        return reading.cost, groups, Epigraphs(k, ca.SX(0, 1))
    limits = ca.substitute(take(firsts, g), extras, ca.SX.zeros(extras.shape)) / ca.DM(-slope)
    # Counted from a bound that is far away, the value would be lost to rounding.
    order = np.lexsort((groups.is_bound[g], constants_in(limits, reading.symbols) != 0, k))
    k, limits = k[order], take(limits, order)
    gone, first, counts = np.unique(k, return_index=True, return_counts=True)
    base = np.repeat(first, counts)
    others = np.flatnonzero((np.arange(len(k)) != base) | np.repeat(counts == 1, counts))
    rows, sources = take(limits, others) - take(limits, base[others]), [reading.extra_sources[i] for i in gone]
    flags = np.zeros(len(gone), bool), np.ones(len(gone), bool)
    soft = Groups(rows, np.maximum(counts - 1, 1), sources, *flags, take(prices, gone))
    cost = ca.substitute(reading.cost, take(extras, gone), take(limits, first))
    return cost, groups.chosen(np.setdiff1d(np.arange(len(groups.sizes)), g)).joined(soft), Epigraphs(k, limits)


def _check_kinks(reading: Reading, groups: Groups) -> None:
    """An abs or max may be relaxed to its two lower limits only if nothing else gains from its being larger."""
    kinks = reading.extras[len(reading.extra_variables) :, 0]
    if not kinks.numel():
        return
    slopes = ca.jacobian(ca.vertcat(reading.cost, groups.rows), kinks)
    row, k = (np.array(part, dtype=int) for part in slopes.sparsity().get_triplet())
    entries = take(slopes, np.arange(len(k)))
    value, fixed = constants_in(entries, reading.symbols), ~depends(entries, ca.vertcat(reading.stages, reading.extras))
    lifting = np.bincount(k, ~((value >= 0) | ((row == 0) & np.isnan(value) & fixed)), kinks.numel())
    if (lifting != 2).any():
        source = reading.extra_sources[len(reading.extra_variables) + int((lifting != 2).argmax())]
        raise NotForSqpError(f"the abs, max or min in {source.name}, as it is not convex there")
