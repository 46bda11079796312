"""The Jacobian of a large graph, such as a network's, by forward accumulation on vector instructions.

Unrolled, its code would grow with the product of a layer's size and the number of inputs. Here the graph is cut at its
nonlinear operations. Machine code gives only their partial derivatives. The chain rule is then weighted sums of rows.
"""

from functools import cache
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import BLOCK, combine
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.routine import Routine
from mpcc_hybrid.symbolic.jit.shared import Floats, Integers, Matrix, Pointer, Positions, Shared, inner
from mpcc_hybrid.symbolic.tape import Tape, casadi_operation, column_of, depends

_LARGE = 5_000  # operations of the unrolled Jacobian


class Layered(Shared):
    """Each of the last rows of `tangents` is a weighted sum of rows before it. All are empty if there are no layers."""

    tangents: Matrix
    term_weights: Floats  # the partial derivatives, and then constants
    term_rows: Integers
    first_term: Integers  # of each sum
    term_count: Integers
    wanted: Positions  # the entries of `tangents` that are the Jacobian's


class Layers:
    """The Jacobian of `results` with respect to the symbols `point`, which are among the `inputs`.

    Attributes:
        partials: Code that computes the partial derivatives, which are the first entries of `term_weights`.
    """

    partials: Routine

    def __init__(self, numbers: ca.SX, inputs: list[ca.SX], point: ca.SX, results: ca.SX) -> None:
        symbols = [*inputs, numbers]
        tape = Tape.of(ca.Function("f", symbols, [ca.densify(results)], {"cse": True}))
        cuts: list[ca.SX] = []
        operands: list[ca.SX] = []
        partials: list[ca.SX] = []
        self._arity: list[int] = []

        def apply(index: int, op: str, *given: Any) -> tuple[ca.SX, ca.SX | None, bool]:
            """(its value, that with symbols for the cuts if it depends on the point, whether it is a constant)."""
            values, linear, fixed = zip(*given, strict=True)
            value, varying = (
                casadi_operation(index, op, *values),
                [k for k, part in enumerate(linear) if part is not None],
            )
            if not varying:
                return value, None, all(fixed)
            if op in ("add", "sub", "neg", "twice") or (op == "mul" and any(fixed)) or (op == "div" and fixed[1]):
                mixed = (v if part is None else part for v, part in zip(values, linear, strict=True))
                return value, casadi_operation(index, op, *mixed), False
            slopes = _partials_of(op, len(values)).call(values)
            cuts.append(ca.SX.sym("cut"))
            self._arity.append(len(varying))
            operands.extend(linear[k] for k in varying)
            partials.extend(slopes[k] for k in varying)
            return value, cuts[-1], False

        leaves = [
            [
                (s, s if varies else None, part is numbers)
                for s, varies in zip(ca.vertsplit(part), depends(part, point), strict=True)
            ]
            for part in symbols
        ]
        (ends,) = tape.replay(leaves, apply, lambda number: (ca.SX(number), None, True))
        sums = column_of([*operands, *(0 if end[1] is None else end[1] for end in ends)])
        self._weights = ca.Function(
            "weights", [numbers], [ca.jacobian(sums, part) for part in (point, column_of(cuts))]
        )
        self._partials = numbers, inputs, [column_of(partials)]
        self.terms = self._weights.nnz_out(1) + 2 * sums.numel()

    @classmethod
    def if_cheaper(cls, jacobian: ca.SX, directions: int, *arguments: Any) -> "Layers | None":
        """None if this Jacobian, in so many directions, is better unrolled."""
        if (size := ca.n_nodes(jacobian)) < _LARGE:
            return None
        layers = cls(*arguments)
        if 5 * layers.terms * -(-directions // BLOCK) > size:
            return None
        layers.partials = Routine(*layers._partials, packed=True)
        return layers

    def arrays(self, numbers: Array, directions: Array, result: Any, direction: Any) -> dict[str, Any]:
        """The fields of `Layered`, for these entries of the Jacobian times `directions`."""
        direct, through = (sparse.csr_array(part.sparse()) for part in self._weights(numbers))
        sums, partials, arity = direct.shape[0], sum(self._arity), np.array(self._arity, dtype=int)
        # First come the sums' parts in the point, then each cut after its operands, and last the results.
        cut_row = sums + np.cumsum(arity + 1) - 1
        sum_row = sums + np.setdiff1d(np.arange(sums + len(arity)), cut_row - sums)
        own = sparse.diags_array(1.0 * (np.diff(direct.indptr) > 0), format="csr")
        own.eliminate_zeros()
        terms = sparse.hstack([own, through], format="csr")
        first, count = np.zeros((2, sums + len(arity)), dtype=np.int64)
        first[sum_row - sums], count[sum_row - sums] = partials + terms.indptr[:-1], np.diff(terms.indptr)
        first[cut_row - sums], count[cut_row - sums] = np.cumsum(arity) - arity, arity
        tangents = np.zeros((2 * sums + len(arity), -(-directions.shape[1] // BLOCK) * BLOCK))
        tangents[:sums, : directions.shape[1]] = direct @ directions
        return {
            "tangents": tangents,
            "term_weights": np.append(np.zeros(partials), terms.data),
            "term_rows": np.append(sum_row[:partials], np.append(np.arange(sums), cut_row)[terms.indices]),
            "first_term": first,
            "term_count": count,
            "wanted": (sum_row[partials + result] * tangents.shape[1] + direction).astype(np.uint32),
        }


def no_layers() -> dict[str, Any]:
    """The fields of `Layered`, empty."""
    whole = {name: np.zeros(0, dtype=np.int64) for name in ("term_rows", "first_term", "term_count")}
    return whole | {"tangents": np.zeros((0, 0)), "term_weights": np.zeros(0), "wanted": np.zeros(0, dtype=np.uint32)}


@cache
def _partials_of(op: str, count: int) -> ca.Function:
    operands = ca.vertsplit(ca.SX.sym("operand", count))
    return ca.Function(
        "partials", operands, [ca.densify(ca.jacobian(casadi_operation(0, op, *operands), a)) for a in operands]
    )


@inner
def accumulate(layered: Layered) -> None:
    """Apply the chain rule. The code for the partial derivatives must have run."""
    tangents, pitch = layered.tangents, layered.tangents.shape[1]
    for k in range(len(layered.first_term)):
        row, first = len(tangents) - len(layered.first_term) + k, layered.first_term[k]
        weights, rows = at(layered.term_weights, first), at(layered.term_rows, first)
        for j in range(0, pitch, BLOCK):
            combine(at(tangents, row * pitch + j), at(tangents, j), pitch, weights, rows, layered.term_count[k])


@inner
def put_slopes(layered: Layered, target: Pointer, first: int, count: int) -> None:
    """Copy `count` entries of the Jacobian to the target, from entry `first` on."""
    tangents = at(layered.tangents, 0)
    for k in range(count):
        target[k] = tangents[layered.wanted[first + k]]
