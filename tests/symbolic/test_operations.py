"""Every operation of a tape, in every translation, against CasADi's own evaluation."""

import ctypes
import math
import re

import c_tools
import casadi as ca
import llvmlite.binding as llvm
import numba
import numpy as np
import pyomo.environ as pyo
import pytest

from mpcc_hybrid.symbolic import to_c
from mpcc_hybrid.symbolic.jit.assembly import Assembly
from mpcc_hybrid.symbolic.jit.machine import Compiled, call
from mpcc_hybrid.symbolic.modes import Modes
from mpcc_hybrid.symbolic.tape import BINARY, UNARY, Tape, casadi_operation
from mpcc_hybrid.symbolic.to_pyomo import Lifting

X = ca.SX.sym("x", 2)
POINTS = np.array([[0.3, 0.7], [1.5, -0.4], [-0.6, -0.6], [0.0, 2.0], [2.5, 0.0]])


def graph(op):
    return casadi_operation(0, op, *(X[0], ca.SX(1.5) if op == "constpow" else X[1])[: 1 + (op in BINARY)])


@numba.njit
def run(address, x, y):
    call(address, (x, y))


def test_machine_code():
    results = ca.vertcat(*map(graph, UNARY + BINARY))
    code, found = Compiled([X], [results]), np.empty(results.numel())
    for point in POINTS:
        run(code.address, point, found)
        np.testing.assert_allclose(found, ca.Function("f", [X], [results])(point).full()[:, 0], rtol=1e-14)


@pytest.mark.parametrize(
    ("triple", "call", "extra"),
    [
        ("arm64-apple-darwin23", r"(?:\bbl\s+|adrp\s+x\d+, )_(\w\w+)", {"__sincos_stret"}),
        ("x86_64-pc-windows-msvc-elf", r"movabsq\s+\$([_a-z]\w+)", {"__chkstk"}),
    ],
)
def test_code_for_other_systems_calls_only_what_their_libraries_export(triple, call, extra):
    """That is C99's <math.h>, and one function of each system. Windows has no `sincos`, for example."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(opt=1, jit=True)
    except RuntimeError:
        pytest.skip("this build of LLVM lacks the target")
    tape = Tape.of(ca.Function("f", [X], [ca.vertcat(*map(graph, UNARY + BINARY))]))
    called = set(re.findall(call, machine.emit_assembly(llvm.parse_assembly(Assembly(tape, [2], None).text))))
    assert {"erf", "hypot"} <= called
    assert {name for name in called if not hasattr(math, name)} <= extra


def test_c(tmp_path):
    """Each operation alone, and as an operand on either side of others, which must keep their order."""
    ops = UNARY + BINARY
    nested = [
        casadi_operation(0, outer, *(graph(inner), X[0] + 0.1)[::side][: 1 + (outer in BINARY)])
        for inner in ("add", "sub", "mul", "div", "neg", "inv", "twice", "sq", "fmax", "lt", "sign", "tanh", "exp")
        for outer in ("sub", "mul", "div", "neg", "inv", "sq", "twice", "fmin", "not", "eq", "if_else_zero", "atan")
        for side in (1, -1)
    ]
    graphs = [ca.Function("f", [X], [ca.vertcat(*map(graph, ops)), ca.repmat(X, 40)])]
    graphs += [ca.Function("f", [X], [ca.vertcat(*nested), X])]
    sources = [to_c.function(f"f{k}", each).removeprefix("static ") for k, each in enumerate(graphs)]
    (tmp_path / "f.c").write_text(
        "\n".join(["#include <math.h>\n#include <string.h>", *to_c.FAST_FUNCTIONS.values(), *sources, ""])
    )
    library = c_tools.library(tmp_path / "f.c")
    for k, each in enumerate(graphs):
        for point in POINTS:
            found = [np.zeros(each.nnz_out(i)) for i in range(2)]
            getattr(library, f"f{k}")(*(array.ctypes.data_as(ctypes.c_void_p) for array in (point, *found)))
            expected = ca.vertcat(*each(point)).full()[:, 0]
            np.testing.assert_allclose(np.hstack(found), expected, rtol=1e-14)


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_pyomo(op):
    if op in ("erf", "atan2", "fmod", "copysign"):
        with pytest.raises(ValueError, match=f"{op}', which Pyomo does not have"):
            Lifting([X], [graph(op)])
        return
    m, lifting = pyo.ConcreteModel(), Lifting([X], [graph(op)])
    m.x = pyo.Var(range(2))
    [[result]] = lifting.add(m, list(m.x.values()))
    for point in POINTS:
        if np.isfinite(expected := float(ca.Function("f", [X], [graph(op)])(point))):
            m.x.set_values(dict(enumerate(point.tolist())))
            lifting.start(m, point)
            assert pyo.value(result) == pytest.approx(expected, abs=2e-8 if op == "sqrt" else None)
            for pair in m.kink.values():
                assert min(pyo.value(side.args[1] - side.args[0]) for side in pair._args) == 0


def test_modes_merge_a_chain_and_give_one_regions_slope_at_a_tie():
    modes = Modes.of([X], [ca.fmax(ca.fmax(X[0], 2 * X[0]), X[1]) + ca.fmin(X[1], 1) + ca.fabs(X[1])])
    assert modes.sizes == [3, 2, 2]
    slope = ca.Function("slope", [X, modes.selected], [ca.gradient(modes.outputs[0], X)])
    assert slope([0, 0], [0, 1, 0, 1, 0, 0, 1]).nonzeros() == [2, 0]


def test_degrees():
    p = ca.SX.sym("p")
    results = ca.vertcat(ca.exp(p), X[0] / p, (X[0] - p) ** 2, X[0] ** 2 * X[1], ca.floor(X[0]), p / X[0])
    assert Tape.of(ca.Function("f", [X, p], [results])).degrees([[1, 1], [0]]) == [[0, 1, 2, 3, np.inf, np.inf]]
