"""The numbers that the compiled solver works on, behind one pointer.

The plan is one vector z: the stages e_0..e_T (see `stage`), then the user's extra variables. The problem is

    minimise  f(z) + sum over groups of  cap * max(0, row_1(z), row_2(z), ...)

subject to the dynamics, with f a convex quadratic and each row affine. A soft bound or a 1-norm term is a group
whose cap is its weight. A hard constraint is one whose cap is out of reach. A max term of the model is one too,
within a QP: its rows are the margins of its pieces, and its cap is its weight in the costate. Static rows come
first, then the margins, stage by stage.
"""

from typing import Any

import numba
from numba.core import types
from numba.experimental import structref

from mpcc_hybrid.symbolic.machine import kernel

inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""The decorator of a loop that only other loops call. It is cached as a part of them."""

SOFT, HARD, CLIPPED, FIXED = range(4)
"""Kinds of static group. The last two are hard as well. A clipped one limits a single input, given the one before,
and every rollout enforces it. No input can move a fixed one, so it is only checked."""

FIELDS = (
    # sizes
    *("horizon", "n", "m", "p", "size", "pieces", "terms", "static_rows", "static_groups", "affine", "coupled"),
    # compiled code
    *("data", "cost", "step", "linearise", "backward", "forward", "adjoint"),
    # what a solve is given, and where in it the parts start
    *("given", "parameters", "extras", "x0_at", "previous_at", "disturbance_at", "disturbances", "offset_at"),
    # the quadratic, by entries
    *("q_row", "q_column", "q_value", "scale"),
    # rows, in compressed form, and their groups
    *("row_start", "column", "coefficient", "constant", "movable"),
    *("group_start", "kind", "stage_of", "clip_start", "clip_row", "clip_entry"),
    # of each group: weights, the size of its rows, and its support in the QP
    *("cap", "penalty", "length", "stiffness", "count", "saturated", "mode", "weight", "event", "event_row", "waiting"),
    # of each row
    *("value", "trial_value", "level", "change", "multiplier", "centre", "inside", "selected"),
    # of the plan
    *("z", "trial", "best", "gradient", "trial_gradient", "pull", "total", "dz", "direction", "bend", "input_gradient"),
    # linear algebra
    *("slopes", "live", "hessian", "to_go", "gain", "move", "ds", "basis", "image", "dense", "reduced"),
    # the course of a solve
    *("state", "visited"),
)


@structref.register
class _WorkspaceType(types.StructRef):
    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


class Workspace(structref.StructRefProxy):
    """Opaque in Python, which keeps its own references to the arrays. Kernels read `FIELDS` as attributes."""


structref.define_proxy(Workspace, _WorkspaceType, FIELDS)


@kernel
def pack(values: tuple[Any, ...]) -> Workspace:
    """A workspace of the values of `FIELDS`."""
    return Workspace(*values)
