"""The families that a search tries."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from mpcc_hybrid.models.families.lpv import LPV
from mpcc_hybrid.models.families.narx import NARX
from mpcc_hybrid.models.families.polynomial import Polynomial
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.families.rnn import RNN
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.training.data.delays import first_lags
from mpcc_hybrid.training.data.samples import Samples


class Timing(NamedTuple):
    """When an input first shows. The one that sorts first lets it show soonest."""

    lag: int

    @classmethod
    def of(cls, family: Any) -> Timing:
        return cls(0 if family.feedthrough else family.delay + 1)

    def given_to(self, family: Any) -> Any:
        return replace(family, delay=max(self.lag - 1, 0), feedthrough=self.lag == 0)


def timings_of(samples: Samples) -> list[Timing]:
    """Those that are worth a try, the soonest first.

    A gentle response is found late, so sooner ones are there too. So is a faint feedthrough, which only a close fit
    gains from.
    """
    first = min(first_lags(samples), default=1)
    faint = [0] * (0 in first_lags(samples, share=0.0))
    return sorted(map(Timing, {first, min(first, max(first - 2, first // 2, 1)), 1, *faint}))


def nonlinear_families(order: int, outputs: int) -> list[Family]:
    """Around the order that suits a linear model. That one spends states on what is not linear, so fewer are tried."""
    low = max(min(order, 2), outputs)
    high = max(min(order, 2 * outputs + 2), low + 1)
    return [
        RNN(low, (4,), output_hidden=()),
        LPV(low),
        RNN(high, (6,)),
        LPV(high, 2),
        PWA(2, states=low),
        Polynomial(low, 2),
        Polynomial(low, 3),
        RNN(low, (6,)),
        NARX(3, 3, (6,)),
        PWA(3, states=high),
        RNN(high + 1, (12,)),
        Polynomial(high, 3),
    ]


def larger_kin(family: Any) -> list[Family]:
    """The family with one more state or lag, and with more of what makes it nonlinear."""
    if isinstance(family, NARX):
        more_lags = replace(family, output_lags=family.output_lags + 3, input_lags=family.input_lags + 2)
        return [more_lags, replace(family, hidden=(2 * family.hidden[0],))]
    richer: Family
    if isinstance(family, RNN):
        richer = replace(family, hidden=(2 * family.hidden[0],))
    elif isinstance(family, LPV):
        richer = replace(family, scheduling=family.scheduling + 1)
    elif isinstance(family, PWA):
        richer = replace(family, pieces=family.pieces + 1)
    else:
        richer = replace(family, output_degree=family.degree)
    return [replace(family, states=family.states + 1), richer]
