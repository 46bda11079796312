"""The linear algebra that is written in C, against the plain loops that it stands for, at each width of vector."""

import ctypes

import c_tools
import numpy as np
import pytest

from mpcc_hybrid.control.export.rendering import kernels
from mpcc_hybrid.symbolic.jit import algebra, vectors


def call(library, name, *arguments, module=vectors):
    """In C and in Python, each on its own copies. The results, and the arrays afterwards."""
    ours, plain = ([a.copy() if isinstance(a, np.ndarray) else a for a in arguments] for _ in range(2))
    function = getattr(library, f"{module.__name__.rpartition('.')[2]}_{name}")
    function.restype = ctypes.c_double if name == "dot" else None
    kinds = {np.ndarray: lambda a: a.ctypes.data_as(ctypes.c_void_p), float: ctypes.c_double, int: int}
    found, expected = function(*(kinds[type(a)](a) for a in ours)), getattr(module, name).plain(*plain)
    np.testing.assert_allclose(np.hstack([found or 0, *ours]), np.hstack([expected or 0, *plain]), atol=1e-13)


@pytest.mark.parametrize("lanes", [1, 2, 4, 8])
def test_each_kernel_does_what_its_plain_loop_does(lanes, tmp_path):
    """A compiler splits vectors that are wider than the processor's."""
    source = "\n".join(kernels().values()).replace("static inline ", "").replace("static ", "")
    source = source.replace("#if LANES > 1\n", f"#undef LANES\n#define LANES {lanes}\n#if LANES > 1\n")
    (tmp_path / "kernels.c").write_text(source + "\n")
    library, rng = c_tools.library(tmp_path / "kernels.c"), np.random.default_rng(0)
    for count in range(-1, 45):
        a, b, c = rng.normal(size=(3, 50))
        call(library, "dot", a, b, count)
        call(library, "add_multiple", a, b, 0.3, count)
        call(library, "put_multiple", a, b, 0.3, count)
        call(library, "rotate", a, b, c, 0.6, 0.8, count)
        picked, source = rng.integers(0, 3, 50).astype(np.intc), rng.normal(size=60)
        call(library, "combine", a, source, 19, b, picked, count, module=algebra)
        rows, depth = rng.integers(0, [10, 4]).tolist()
        target, left, right = (rng.normal(size=size) for size in (rows * 47, rows * depth, depth * 46))
        strides = (depth, 1) if count % 2 else (1, rows)
        call(library, "multiply", target, 47, left, *strides, right, 46, rows, count, depth, -1.5)
