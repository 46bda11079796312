"""Machine code on vector instructions, against CasADi's own evaluation."""

import casadi as ca
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.symbolic.jit.lanes import packs_of
from mpcc_hybrid.symbolic.jit.machine import Compiled, call
from mpcc_hybrid.symbolic.tape import BINARY, UNARY, Tape, casadi_operation


@numba.njit
def run(address, x, theta, y):
    call(address, (x, theta, y))


def check(x, theta, results, rng):
    results = ca.densify(results)
    code, found = Compiled([x, theta], [results], steady=1), np.full(results.numel(), 7.0)
    point, weights = rng.normal(size=x.numel()), rng.normal(0, 0.4, theta.numel())
    run(code.address, point, weights[code.order], found)
    expected = ca.Function("f", [x, theta], [results])(point, weights).full()[:, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    return code


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_every_operation_on_the_rows_of_a_product(op):
    x, theta = ca.SX.sym("x", 6), ca.SX.sym("theta", 22, 6)
    rows = ca.vertsplit(theta @ x)
    operands = zip(rows[:11], [ca.SX(1.5)] * 11 if op == "constpow" else rows[11:], strict=True)
    results = ca.vertcat(*(casadi_operation(0, op, *pair[: 1 + (op in BINARY)]) for pair in operands), *rows)
    assert len(check(x, ca.vec(theta), results, np.random.default_rng(0)).order) > theta.numel()


@settings(max_examples=25)
@given(widths=st.lists(st.integers(1, 13), min_size=3, max_size=5), seed=st.integers(0, 999))
def test_networks_of_any_widths_with_their_gradients(widths, seed):
    rng, x = np.random.default_rng(seed), ca.SX.sym("x", widths[0])
    weights, z = [], x
    for width in widths[1:]:
        weights.append(ca.SX.sym("W", width, z.numel()))
        z = (ca.tanh, ca.atan, ca.sin, lambda a: ca.fmax(a, 0.1 * a))[rng.integers(4)](weights[-1] @ z)
    theta = ca.vertcat(*map(ca.vec, weights))
    check(x, theta, ca.vertcat(z, x, ca.gradient(ca.sumsqr(z), ca.vertcat(x, theta))), rng)


def test_a_result_that_is_mostly_constants():
    x, theta = ca.SX.sym("x", 2), ca.SX.sym("theta")
    check(x, theta, ca.vertcat(*range(50), x * theta, ca.SX.zeros(40), np.inf, x[0]), np.random.default_rng(0))


def test_nearly_all_of_a_recurrent_network_is_packed():
    tape = Tape.of(equations_of(mh.RNN(8, 16), 4, 4).graph)
    operations = [op for op, *_ in tape.nodes if op not in ("input", "const")]
    assert len(packs_of(tape, set(operations))) > 0.95 * len(operations)
