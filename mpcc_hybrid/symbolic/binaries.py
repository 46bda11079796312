"""A graph with conditions, in Pyomo: one binary variable for each, with bounds that follow from those of its inputs."""

import math
from collections.abc import Sequence
from typing import Any

import pyomo.core as pyo

from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError
from mpcc_hybrid.symbolic.jumps import with_choices
from mpcc_hybrid.symbolic.ranges import Range, range_of
from mpcc_hybrid.symbolic.tape import Tape
from mpcc_hybrid.symbolic.to_pyomo import Lifting

MARGIN = 1e-5
"""A strict inequality holds by this share of its range, which exceeds a MILP solver's tolerances."""


class MixedLifting(Lifting):
    """With the Params `low` and `high` for the range of a, or of a - b, a block also gets the constraints `jump`:

        z = 1 if a < 0, else 0:        low z <= a <= high (1 - z) - margin z,   z binary
        z = a if c, else b:            low c <= z - b <= high c,   low (1 - c) <= a - z <= high (1 - c)

    Call `bound` before a solve.
    """

    def _rewritten(self, tape: Tape) -> Tape:
        return with_choices(tape)

    def add(self, block: Any, *inputs: Sequence[Any]) -> list[list[Any]]:
        choices = [k for index, k in self._lifted.items() if self._tape.nodes[index][0] in ("below", "where")]
        for name in ("low", "high", "margin", "least", "most"):
            block.add_component(name, pyo.Param(choices, initialize=0.0, mutable=True, within=pyo.Reals))
        block.jump = pyo.Constraint([(k, row) for k in choices for row in range(4)])
        return super().add(block, *inputs)

    def _state(self, block: Any, k: int, op: str, *operands: Any) -> None:
        if op not in ("below", "where"):
            return super()._state(block, k, op, *operands)
        z, low, high = block.z[k], block.low[k], block.high[k]
        if op == "below":
            z.domain, z.bounds = pyo.Binary, (block.least[k], block.most[k])
            rows = [low * z <= operands[0], operands[0] <= high * (1 - z) - block.margin[k] * z]
        else:
            c, a, b = operands
            rows = [low * c <= z - b, z - b <= high * c, low * (1 - c) <= a - z, a - z <= high * (1 - c)]
        for row, relation in enumerate(rows):
            block.jump[k, row] = relation
        return None

    def bound(self, block: Any, *inputs: Sequence[Range]) -> list[list[Range]]:
        """Set the block's Params for inputs within these ranges. Returns those of the results."""

        def apply(index: int, op: str, *operands: Range) -> Range:
            result = range_of(op, *operands)
            if op in ("below", "where") and index in self._lifted:
                k, own = self._lifted[index], operands[0] if op == "below" else operands[1].plus(operands[2], -1.0)
                if not math.isfinite(width := own.high - own.low):
                    raise UnsupportedError(f"The jump {block.name}.jump[{k},0] cannot be bounded.")
                pad = 1e-6 * width
                block.low[k], block.high[k] = own.low - pad, own.high + pad
                block.least[k], block.most[k] = result[:2] if op == "below" else (0, 0)
                block.margin[k] = MARGIN * width * (result.low < result.high)
            return result

        return self._tape.replay(inputs, apply, lambda number: Range.of(number, number))
