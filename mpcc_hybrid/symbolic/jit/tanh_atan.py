"""tanh and atan as straight LLVM code, good to a few units in the last place.

A network spends most of its time in them. Calls of the C library run one after the other and spill every register;
without calls or branches the processor works on several neurons at once. Both are templates as in `assembly`.
"""

import math
import struct
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial


def literal(value: float) -> str:
    """The exact LLVM constant."""
    return "0x" + struct.pack(">d", value).hex()


def _fused(result: str, a: str, b: str, c: str) -> list[str]:
    """result = a b + c."""
    return [f"{result}m = fmul contract double {a}, {b}", f"{result} = fadd contract double {result}m, {c}"]


def _polynomial(result: str, x: str, coefficients: Sequence[float]) -> list[str]:
    """By Estrin's scheme, whose chain of operations is short. The lowest degree comes first."""
    lines, terms = [], [literal(c) for c in coefficients]
    while len(terms) > 1:
        names = [f"{result}{len(terms)}.{i}" if len(terms) > 2 else result for i in range(len(terms) // 2)]
        for name, low, high in zip(names, terms[::2], terms[1::2], strict=False):
            lines += _fused(name, high, x, low)
        terms = names + terms[2 * len(names) :]
        if len(terms) > 1:
            lines.append(f"{result}x{len(terms)} = fmul double {x}, {x}")
            x = f"{result}x{len(terms)}"
    return lines


def _tanh() -> tuple[str, ...]:
    """tanh |x| = e / (e + 2), with e = exp(2 |x|) - 1 = 2^k (exp(r) - 1) + 2^k - 1 and |r| <= log(2) / 2."""
    rounder = 1.5 * 2**52 + 1023  # added to a number, it leaves that rounded plus the exponent bias in the low bits
    return (
        "{v}a = call double @llvm.fabs.f64(double {0})",
        "{v}far = fcmp ogt double {v}a, 20.0",
        "{v}b = select i1 {v}far, double 20.0, double {v}a",
        "{v}c = fadd double {v}b, {v}b",
        *_fused("{v}shifted", "{v}b", literal(2 / math.log(2)), literal(rounder)),
        f"{{v}}k = fsub double {{v}}shifted, {literal(rounder)}",
        *_fused("{v}r", "{v}k", literal(-math.log(2)), "{v}c"),
        *_polynomial("{v}s", "{v}r", [1 / math.factorial(n + 1) for n in range(13)]),
        "{v}bits = bitcast double {v}shifted to i64",
        "{v}exponent = shl i64 {v}bits, 52",
        "{v}power = bitcast i64 {v}exponent to double",
        "{v}scaled = fmul double {v}power, {v}r",
        "{v}less = fsub double {v}power, 1.0",
        *_fused("{v}e", "{v}scaled", "{v}s", "{v}less"),
        "{v}below = fadd double {v}e, 2.0",
        "{v}t = fdiv double {v}e, {v}below",
        "call double @llvm.copysign.f64(double {v}t, double {0})",
    )


def _atan() -> tuple[str, ...]:
    """atan |x| = angle + atan z, where turning by 0, pi/4 or pi/2 brings z within tan(pi/8) of zero."""
    edge = math.tan(math.pi / 8)
    series = Polynomial([(-1) ** (n + 1) / (2 * n + 3) for n in range(24)])  # (atan(z) / z - 1) / z^2, in z^2
    shorter = series.convert(kind=Chebyshev, domain=[0, edge**2]).truncate(11).convert(kind=Polynomial)

    def by_sector(result: str, *choices: str) -> list[str]:
        return [
            f"{result}0 = select i1 {{v}}mid, double {choices[1]}, double {choices[0]}",
            f"{result} = select i1 {{v}}far, double {choices[2]}, double {result}0",
        ]

    return (
        "{v}a = call double @llvm.fabs.f64(double {0})",
        f"{{v}}mid = fcmp ogt double {{v}}a, {literal(edge)}",
        f"{{v}}far = fcmp ogt double {{v}}a, {literal(1 / edge)}",
        "{v}less = fsub double {v}a, 1.0",
        "{v}more = fadd double {v}a, 1.0",
        *by_sector("{v}above", "{v}a", "{v}less", "-1.0"),
        *by_sector("{v}below", "1.0", "{v}more", "{v}a"),
        *by_sector("{v}angle", "0.0", literal(np.pi / 4), literal(np.pi / 2)),
        "{v}z = fdiv double {v}above, {v}below",
        "{v}w = fmul double {v}z, {v}z",
        "{v}cube = fmul double {v}z, {v}w",
        *_polynomial("{v}s", "{v}w", [float(c) for c in shorter.coef.real]),
        *_fused("{v}near", "{v}cube", "{v}s", "{v}z"),
        "{v}t = fadd double {v}angle, {v}near",
        "call double @llvm.copysign.f64(double {v}t, double {0})",
    )


TEMPLATES = {"tanh": _tanh(), "atan": _atan()}
