"""Process models: a gain, lags, a zero and a dead time for each pair of an input and an output."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.models.family import Family, Shapes, Units
from mpcc_hybrid.models.layout import MAX_LAG, MAX_STATES, DelayLine, Layout, Sample, count_within, past_inputs
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.tape import column_of

BOUNDS = {"rate": (1e-9, 1.0), "damping": (1e-5, 1.0), "fraction": (0.0, 1.0), "growth": (0.0, 10.0)}
"""Of each kind of parameter. They keep the lags stable, with poles that a continuous-time plant can have."""
FASTEST_RINGING = 3.0
"""The upper bound of `rate` with two lags."""


class Pair(NamedTuple):
    """How one input acts on one output.

    Attributes:
        lags: 1 or 2, or 0 before an integrator.
        delay: The whole samples of its dead time.
        integrates: Whether it feeds the output's integrator, or its unstable pole.
    """

    output: int
    input: int
    lags: int = 1
    zero: bool = False
    delay: int = 0
    integrates: bool = False

    def named(self, kind: str) -> str:
        """The name of its parameter or state of this kind."""
        return f"{kind}{self.output + 1}_{self.input + 1}"

    @property
    def kinds(self) -> tuple[str, ...]:
        """Those of its parameters."""
        return ("gain", "fraction", *("rate", "damping")[: self.lags], *("lead",) * self.zero)


@dataclass(frozen=True)
class Process(Family):
    """Each output is a sum of one transfer function for each input that acts on it:

        K (Tz s + 1) exp(-Td s) / ((T1 s + 1) (T2 s + 1)),   perhaps times 1 / s or 1 / (Tu s - 1).

    The two lags may be an underdamped pair. `fit` chooses what each pair needs, and drops those with no effect.
    `print(model)` gives the transfer functions, and `model.estimates()` their numbers with standard errors.

    The parameters are those of the sampled form, on standardised signals. With v the input `fraction` of a sample after
    the whole samples of its dead time, a pair is

        w+ = (1 - damping) w + rate (v - x),   x+ = x + w+,   response = gain x + lead w.

    Pairs that integrate share one state for each output: s+ = (1 + growth) s + their responses + offset.

    Attributes:
        order: The most lags of a pair: 1 or 2.
        zero: Whether a pair has a zero where it can. By default only if the data show one.
        integrator: Whether every pair integrates. By default the data decide, also for an unstable pole.
        delay: The whole samples of every pair's dead time, if they are known.
        pairs: What `fit` chose: a `Pair` for each that has an effect.
        unstable: The outputs, by position, whose integrator is an unstable pole.
    """

    order: int = 2
    zero: bool | None = field(default=None, kw_only=True)
    integrator: bool | None = field(default=None, kw_only=True)
    delay: int | None = field(default=None, kw_only=True)
    pairs: tuple[Pair, ...] = field(default=(), kw_only=True)
    unstable: tuple[int, ...] = field(default=(), kw_only=True)

    black_box: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.check_counts(delay=(0, MAX_LAG))
        if isinstance(self.order, bool) or self.order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {self.order!r}. For a higher order, take Linear.")
        for flag in ("zero", "integrator"):
            if getattr(self, flag) not in (None, False, True):
                raise ValueError(f"{flag} must be True, False or None, not {getattr(self, flag)!r}.")
        object.__setattr__(self, "pairs", tuple(_checked(Pair(*pair)) for pair in self.pairs))
        object.__setattr__(self, "unstable", tuple(self.unstable))
        if len({pair[:2] for pair in self.pairs}) < len(self.pairs) or not set(self.unstable) <= set(self._integrating):
            raise ValueError("Each pair may be given once, and an unstable output needs a pair that integrates.")

    @property
    def linear(self) -> bool:
        return True

    @property
    def _integrating(self) -> list[int]:
        return sorted({pair.output for pair in self.pairs if pair.integrates})

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        if not self.pairs:
            raise ValueError(f"{self} has no pairs yet. Let fit choose them.")
        if any(pair.input >= inputs or pair.output >= outputs for pair in self.pairs):
            raise ValueError(f"A pair of {self} lies beyond the {inputs} input(s) and {outputs} output(s).")
        lags = [pair.named(kind) for pair in self.pairs for kind in "xw"[: pair.lags]]
        waiting = [max((pair.delay + 1 for pair in self.pairs if pair.input == j), default=0) for j in range(inputs)]
        return (*lags, *(f"s{i + 1}" for i in self._integrating), *past_inputs(waiting))

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        names = [pair.named(kind) for pair in self.pairs for kind in pair.kinds]
        names += [f"offset{i + 1}" for i in range(outputs)] + [f"growth{i + 1}" for i in self.unstable]
        return dict.fromkeys(names, ())

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        line = DelayLine(self.state_layout(u.numel(), outputs), x, u)
        y, following = [p[f"offset{i + 1}"] for i in range(outputs)], []
        sums = {}
        for i in self._integrating:
            level = line.known[f"s{i + 1}"]
            sums[i], y[i] = (1 + p.get(f"growth{i + 1}", 0)) * level + y[i], level
        for pair in self.pairs:
            own = {kind: p[pair.named(kind)] for kind in pair.kinds}
            newer, older = (line.known[Sample("u", pair.input, pair.delay + k)] for k in (0, 1))
            v = newer + own["fraction"] * (older - newer)
            value, change = line.known.get(pair.named("x"), 0), line.known.get(pair.named("w"), 0)
            moved = (1 - own.get("damping", 1)) * change + own.get("rate", 1) * (v - value)
            following += [value + moved, moved][: pair.lags]
            if pair.integrates:
                sums[pair.output] += own["gain"] * (value + moved) + own.get("lead", 0) * moved
            else:
                y[pair.output] += own["gain"] * value + own.get("lead", 0) * change
        return column_of([*following, *sums.values(), line.shifted()]), column_of(y)

    def bounds(self) -> dict[str, tuple[float | None, float | None]]:
        bounds: dict[str, Any] = {f"growth{i + 1}": BOUNDS["growth"] for i in self.unstable}
        for pair in self.pairs:
            bounds |= {pair.named(kind): BOUNDS[kind] for kind in pair.kinds if kind in BOUNDS}
            if pair.lags == 2:
                bounds[pair.named("rate")] = BOUNDS["rate"][0], FASTEST_RINGING
        return bounds

    def quantities(self, p: Mapping[str, Array], units: Units) -> dict[str, float]:
        return {
            f"{units.outputs.names[pair.output]} / {units.inputs.names[pair.input]}: {name}": value
            for pair in self.pairs
            for name, value in self._continuous(pair, p, units).items()
        }

    def written(self, p: Mapping[str, Array], units: Units) -> list[str]:
        return [
            f"{units.outputs.names[pair.output]} / {units.inputs.names[pair.input]} = "
            + _transfer_function(self._continuous(pair, p, units))
            for pair in self.pairs
        ]

    def _continuous(self, pair: Pair, p: Mapping[str, Array], units: Units) -> dict[str, float]:
        """The numbers of the transfer function that has this pair's poles, gain and mean delay when it is sampled."""
        own, dt = {kind: float(p[pair.named(kind)]) for kind in pair.kinds}, units.dt
        rate, damping = own.get("rate", 1.0), own.get("damping", 1.0)
        poles = np.roots([1, damping + rate - 2, 1 - damping])[: pair.lags].astype(complex)
        rates = np.sort_complex(-np.log(np.where(abs(poles) > 1e-12, poles, 1e-12)))
        gain = own["gain"] * units.outputs.scale[pair.output] / units.inputs.scale[pair.input]
        # In samples: how much later the sampled form answers, on average, than lags alone would under a held input.
        later = damping / rate - 0.5 - (1 / rates).real.sum() if pair.lags else 0.0
        if pair.integrates:
            growth = float(p.get(f"growth{pair.output + 1}", 0.0))
            later -= 0.5 * bool(pair.lags)
            found = {"gain": gain / growth, "unstable lag": dt / math.log1p(growth)} if growth else {"slope": gain / dt}
        else:
            found = {"gain": gain}
        if pair.lags == 2 and poles[0].imag:
            found |= {"natural lag": dt / abs(rates[0]), "damping": rates[0].real / abs(rates[0])}
        else:
            found |= {name: dt / value.real for name, value in zip(("lag", "second lag"), rates, strict=False)}
        if pair.zero:
            found["zero"], later = dt * (own["lead"] / (own["gain"] or 1e-300) - later), 0.0
        return found | {"dead time": dt * (pair.delay + own["fraction"] + later)}

    def __str__(self) -> str:
        if not self.pairs:
            return super().__str__()
        return f"Process(order={max(1, *(pair.lags for pair in self.pairs))})"


def _checked(pair: Pair) -> Pair:
    output, column = (count_within(index, "a pair's channel", 0, MAX_STATES) for index in pair[:2])
    delay, poles = count_within(pair.delay, "a pair's delay", 0, MAX_LAG), pair.lags + bool(pair.integrates)
    if pair.lags not in (0, 1, 2) or poles < 1 + bool(pair.zero):
        raise ValueError(f"A pair has at most two lags, and more poles than zeros, unlike {pair}.")
    return Pair(output, column, int(pair.lags), bool(pair.zero), delay, bool(pair.integrates))


def _transfer_function(n: Mapping[str, float]) -> str:
    above = [f"{n['slope' if 'slope' in n else 'gain']:.4g}"]
    above += [f"({n['zero']:.3g} s + 1)"] if "zero" in n else []
    above += [f"exp(-{n['dead time']:.3g} s)"] if n["dead time"] > 0 else []
    below = ["s"] if "slope" in n else [f"({n['unstable lag']:.3g} s - 1)"] if "unstable lag" in n else []
    below += [f"({n[name]:.3g} s + 1)" for name in ("lag", "second lag") if name in n]
    if "natural lag" in n:
        below.append(f"({n['natural lag'] ** 2:.3g} s^2 + {2 * n['damping'] * n['natural lag']:.3g} s + 1)")
    return f"{' '.join(above)} / {below[0] if len(below) == 1 else '(' + ' '.join(below) + ')'}"
