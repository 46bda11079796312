"""The translator against Python's own interpreter, on loops that are made of what C does otherwise."""

import ctypes
import math
from typing import Annotated, Any

import c_tools
import families
import numba
import numpy as np
import pytest

import mpcc_hybrid as mh
from mpcc_hybrid.control.core.control import control
from mpcc_hybrid.control.export.translator.program import Program
from mpcc_hybrid.control.export.translator.values import OutsideSubsetError
from mpcc_hybrid.symbolic.jit.shared import Flags, Floats, Integers, Matrix, Shared

_SHARES = (0.5, 0.25, 2.0)
LIMIT = 3  # the most turns


class Space(Shared):
    tally: Annotated[Any, numba.from_dtype(np.dtype([("calls", "i8"), ("odd", "?")]))[::1]]
    never: int
    x: Floats
    tail: Floats  # a view of x
    out: Floats
    grid: Matrix
    order: Integers
    seen: Flags
    nothing: Floats
    spare: Floats


def space():
    w = Space()
    w.tally, w.never = np.rec.array([(2, True)], [("calls", "i8"), ("odd", "?")]), 0
    w.x, w.out, w.grid = np.zeros(6), np.zeros(40), np.arange(6.0).reshape(2, 3)
    w.tail, w.order, w.seen = w.x[4:], np.array([2, 0, 1]), np.zeros(3, bool)
    w.nothing, w.spare = np.zeros(0), np.zeros(1000)
    return w


def bump(w):
    w.tally[0].calls += 1
    w.x[0] = 0.5 * w.x[0] + 1.0
    return w.x[0] - 1.0


def total(values, factor=2.0):
    result = 0
    for value in values:
        result += factor * value
    return result


def halves(k):
    return k // 2, k / 2


def scale(matrix, row):
    for j in range(matrix.shape[1]):
        matrix[row, j] *= -1.5


def rated(w, i):
    if i < w.never - 1 or i == 3:  # What it is given lies from -1 to 2.
        return w.spare[i]
    return (i < 0) + 2 * (i == 1) + 4 * (2 * i - i >= 2) + 8 * (i != -1) + 16 * (1 - i > 1)


def arithmetic(w):
    """Says */ in a docstring??/"""
    k, x = int(w.x[1] * 4) if abs(w.x[1]) < 1e3 else -7, w.x
    w.out[0], w.out[1], w.out[2], w.out[3] = k // 3, k % 3, k // -2, k % -2
    w.out[4], w.out[5] = k / 4, -(k**2) - (-k)
    w.out[6], w.out[7] = max(x[2], x[3], 0.5), min(x[2], x[3])
    w.out[8] = x[0] - (x[1] - x[2]) / (2 * (1 + x[1] ** 2))
    w.out[9] = int(x[2] > 0) + (not x[3] > 0) + np.isfinite(x[2]) * 4
    w.out[10] = (k and x[2]) or x[3] or 7
    w.out[11] = 0.0 < x[2] <= x[3] or (k in (1, LIMIT) and k != 3)
    w.out[12] = (k > 0, x[2]) > (x[1] > 0, x[3])
    w.out[13] = math.floor(k / 3) + np.sqrt(abs(k)) + (k & 6 | 1) + _SHARES[k % 3]
    bits = np.uint64(k + 5000) * np.uint64(0x9E3779B97F4A7C15)
    w.out[14] = int(bits >> np.uint64(40))


def order_of_effects(w):
    state = w.tally[0]
    w.out[0] = w.x[0] - bump(w) + 2 * bump(w) * w.x[0]
    w.out[state.calls % 3 + 1] = bump(w)
    w.x[0] += bump(w)
    w.out[5] = bump(w) or bump(w)
    unread = bump(w)  # noqa: F841
    a, b = w.x[1], w.x[2]
    a, b = b, a + b
    w.x[1], w.x[2] = w.x[2], w.x[1]
    alias = w.tail
    alias[0], w.x[5] = w.x[5], w.x[4]
    state.odd = state.calls & 2
    w.out[6] = w.out[7] = w.out[6] + a * b + state.odd
    whole, part = halves(state.calls)
    w.out[8 + whole % 2] = part + max(bump(w), w.x[0])


def loops(w):
    count, double = LIMIT, 1
    for k in range(count):  # Python reads the limit once.
        count += 1
        k += 2
        w.out[k] = count
    for k in range(9, 4, -2):
        double = double * 0.5 + k
    w.out[5] = k + double
    for stride in range(-2, 3):
        for j in range(0, 3 * stride, stride or 1):
            w.out[6] += j + 1
    while True:
        count -= 1
        if count % 2:
            continue
        if count < 2:
            break
        w.out[7] += count

    def add(i, value):
        w.out[10 + i] += value * count + double

    for share in _SHARES:
        add(1, share)
    for i in w.order:
        w.seen[i] = w.x[i]
        add(w.seen[i] + i, w.grid[1, i])
    for m in range(3):
        w.out[30 + m] = rated(w, m) + rated(w, int(w.order[m]) - 1)
    if w.never:
        w.spare.fill(1.0)
    elif w.x[1] > 0:
        scale(w.grid, 1)
    else:
        w.x[1:3].fill(w.x[1] + 1)
    for k in range(len(w.nothing)):
        w.nothing[k] = 1.0
    w.out[20] = total(w.x[1:-1]) + total(w.grid[1], factor=3) + total(w.nothing) + w.x[-1]
    w.out[21] = total(w.tail if w.x[1] > 0 else w.x) + total(w.x[4:9])


def source_of(program, face):
    made = program.translate(face)
    head = ["#include <math.h>", "#include <string.h>", "typedef struct {", *made.members, "} space;"]
    check = f"typedef char size_is_as_stated[sizeof(space) == {made.size} ? 1 : -1];"
    return "\n".join([*head, check, made.definitions, made.interface, ""])


def in_c(function, w):
    program = Program({"": w}, "space")

    def face():
        x, out = program.place(w.x), program.place(w.out)
        return f"""void run(double *x, double *out) {{
            space all, *w = &all;
            initialise(w);
            memcpy({x}, x, 48);
            {program.call(function, w)};
            memcpy(x, {x}, 48);
            memcpy(out, {out}, 320);
        }}"""

    return source_of(program, face)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("function", [arithmetic, order_of_effects, loops])
def test_c_does_what_python_does(function, compiler, tmp_path):
    (tmp_path / "loop.c").write_text(in_c(function, space()), encoding="ascii")
    run = c_tools.library(tmp_path / "loop.c", "-O2", compiler=compiler).run
    rng = np.random.default_rng(0)
    for _ in range(300):
        w = space()
        w.x[:] = np.where(rng.random(6) < 0.3, rng.choice([0.0, -2.0, np.nan, np.inf], 6), rng.normal(size=6))
        x, out = w.x.copy(), np.zeros(40)
        run(*(array.ctypes.data_as(ctypes.c_void_p) for array in (x, out)))
        with np.errstate(all="ignore"):
            function(w)
        np.testing.assert_allclose(np.hstack([x, out]), np.hstack([w.x, w.out]), rtol=1e-13)


def test_names_and_comments_survive_and_what_cannot_run_does_not():
    text = in_c(loops, space())
    assert "/* Python reads the limit once. */" in text
    assert "enum { LIMIT = 3 }; /* the most turns */" in text
    assert "static const int w_order[3] = {2, 0, 1};" in text
    assert "spare" not in text


def recursive(w):
    recursive(w)


def allocating(w):
    w.out[0] = np.zeros(3)[0]


def on_whole_arrays(w):
    w.out[0] = (w.x + 1)[0]


def into_a_slice(w):
    w.out[:2] = 0.0


def index_and_float(w):
    k = 0
    w.out[k] = 1.0
    k = 0.5


def raising(w):
    raise ValueError


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (recursive, "recursion"),
        (allocating, "a call of zeros"),
        (on_whole_arrays, "an array in place of a number"),
        (into_a_slice, "slice"),
        (index_and_float, "a float in place of an integer"),
        (raising, "Raise"),
    ],
)
def test_what_is_outside_the_subset_is_refused_with_its_line(function, words):
    first = function.__code__.co_firstlineno
    with pytest.raises(OutsideSubsetError, match=rf"{words}.*test_translator, line ({first + 1}|{first + 2})\."):
        in_c(function, space())


@pytest.mark.parametrize("name", ["pwa", "rnn", "linear"])
def test_the_core_is_within_the_subset(name, tmp_path):
    mpc = mh.MPC(mh.OCP(families.model(name), 4, u_bounds=(1, 3), y_bounds=(5, 14)))
    c, w = mpc.observer.arrays, mpc.session.engine.arrays
    program = Program({"c": c, "": w}, "space")

    def face():
        return f"int run(space *w, int k) {{ initialise(w); return {program.call(control, c, w, 'k')}; }}"

    (tmp_path / "core.c").write_text(source_of(program, face), encoding="ascii")
    c_tools.run("cc", *c_tools.STRICT, "-fsyntax-only", "core.c", folder=tmp_path)
