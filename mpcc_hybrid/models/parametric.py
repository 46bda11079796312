"""A model's step with its parameters and scaling as an argument, so that models of one structure share code."""

from collections.abc import Sequence
from functools import cached_property

import casadi as ca
import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.layout import DelayLine, Sample
from mpcc_hybrid.symbolic.jit.machine import Compiled, compiled_once
from mpcc_hybrid.symbolic.tape import column_of, flat_at_roots


class Parametric:
    """Get one from `model.parametric`, and its argument from `model.numbers`. Key a cache of machine code on it.

    Models share it if they have the same family and sizes, and zeros in the same places. Those stay zeros in the
    graph, which keeps a sparse model sparse.

    Attributes:
        equations: Those of the family.
        graph: (x, u, numbers) -> (x+, y).
    """

    def __init__(self, equations: Equations, nonzero: bytes) -> None:
        self.equations, self._key = equations, (equations, nonzero)
        used = np.flatnonzero(np.frombuffer(nonzero, dtype=bool)).tolist()
        x, u, numbers = ca.SX.sym("x", equations.states), ca.SX.sym("u", equations.inputs), ca.SX.sym("p", len(used))
        every = ca.SX.zeros(len(nonzero))
        every[used] = numbers
        inputs = [Sample("u", j, 0) for j in range(equations.inputs)]
        outputs = [Sample("y", i, 0) for i in range(equations.outputs)]
        scaling = {port: every[equations.parameters + 3 * k :][:3] for k, port in enumerate(inputs + outputs)}

        def converted(values: ca.SX, entries: Sequence[Sample | str], *, inwards: bool) -> ca.SX:
            results = ca.vertsplit(values)
            for i, entry in enumerate(entries):
                if isinstance(entry, Sample):
                    offset, scale, inverse = ca.vertsplit(scaling[entry._replace(lag=0)])
                    if scale.is_zero():  # it stands for a scale of 1
                        scale = inverse = 1
                    results[i] = (results[i] - offset) * inverse if inwards else results[i] * scale + offset
            return column_of(results)

        inner = converted(x, equations.layout, inwards=True), converted(u, inputs, inwards=True)
        following, y = equations.graph(*inner, every[: equations.parameters, 0])
        following = converted(following, equations.layout, inwards=False)
        # A sample that only moves down its delay line is copied, and not scaled there and back.
        known = DelayLine(equations.layout, x, u).known
        for i, entry in enumerate(equations.layout):
            if isinstance(entry, Sample):
                following[i] = known.get(entry._replace(lag=entry.lag - 1), following[i])
        results = [following, converted(y, outputs, inwards=False)]
        self.graph = ca.Function("step", [x, u, numbers], results)

    def __reduce__(self) -> tuple[object, ...]:
        return parametric_of, self._key

    @cached_property
    def differentiable(self) -> ca.Function:
        """The graph with the slope of a root at zero taken as zero."""
        return flat_at_roots(self.graph)

    @cached_property
    def slopes(self) -> ca.Function:
        """(x, u, numbers) -> (A, B, C, D)."""
        symbols = self.graph.sx_in()
        jacobians = [ca.jacobian(f, v) for f in self.differentiable(*symbols) for v in symbols[:2]]
        return ca.Function("slopes", symbols, jacobians)

    @cached_property
    def step(self) -> Compiled:
        """The graph as machine code."""
        symbols = self.graph.sx_in()
        return Compiled(symbols, self.graph(*symbols))


@compiled_once
def parametric_of(equations: Equations, nonzero: bytes) -> Parametric:
    """`nonzero` has a flag for each of theta, and then for the offset, scale and 1 / scale of each input and output."""
    return Parametric(equations, nonzero)
