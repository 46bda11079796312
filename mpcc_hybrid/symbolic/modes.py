"""A graph with its kinks opened up, so that it can be differentiated inside any one region."""

from dataclasses import dataclass

import casadi as ca

from mpcc_hybrid.symbolic.tape import JUMPS, KINKS, Tape, casadi_operation, column_of, with_flat_roots


@dataclass(frozen=True)
class Modes:
    """Each many-way max is a term, and its arguments are pieces. A min is -max(-a, -b), and |a| is max(a, -a).

    Attributes:
        outputs: The graph's results, as expressions of its inputs, `selected` and `nudge`.
        selected: A symbol per piece: 1 for the piece that a term takes, and 0 for the others.
        nudge: A symbol per term, added to it. A derivative by it, at zero, is the weight of that term.
        margins: For each piece, its value less that of its term.
        true_margins: The same where each term takes its greatest piece, as an expression of the inputs alone.
        sizes: The number of pieces of each term.
    """

    outputs: list[ca.SX]
    selected: ca.SX
    nudge: ca.SX
    margins: ca.SX
    true_margins: ca.SX
    sizes: list[int]

    @classmethod
    def of(cls, inputs: list[ca.SX], outputs: list[ca.SX], parameters: ca.SX | None = None) -> "Modes":
        """A max of the `parameters` alone is no kink."""
        inputs = [*inputs, ca.SX(0, 1) if parameters is None else parameters]
        tape = Tape.of(ca.Function("f", inputs, outputs, {"cse": True}))
        terms = _terms(tape, _varying(tape, len(inputs) - 1))
        sizes = [len(leaves) + (tape.nodes[node][0] == "fabs") for node, leaves in terms.items()]
        selected, nudge = ca.SX.sym("selected", sum(sizes)), ca.SX.sym("nudge", len(sizes))
        _, true_margins = _replay(tape, terms, inputs, None, None)
        results, margins = _replay(tape, terms, inputs, selected, nudge)
        return cls(results, selected, nudge, margins, true_margins, sizes)


def has_jumps(function: ca.Function) -> bool:
    """Whether an operation that is not continuous acts on the inputs, the last of which are parameters."""
    tape = Tape.of(function)
    varying = _varying(tape, function.n_in() - 1)
    return any(node[0] in JUMPS and varies for node, varies in zip(tape.nodes, varying, strict=True))


def _varying(tape: Tape, parameters: int) -> list[bool]:
    """Whether each node depends on an input other than that one."""
    varying: list[bool] = []
    for op, *operands in tape.nodes:
        varying.append(
            operands[0] != parameters if op == "input" else op != "const" and any(varying[i] for i in operands)
        )
    return varying


def _terms(tape: Tape, varying: list[bool]) -> dict[int, list[int]]:
    """The node that ends each term, with the nodes of its pieces."""
    uses = tape.uses()
    terms: dict[int, list[int]] = {}
    for index, (op, *operands) in enumerate(tape.nodes):
        if op in KINKS and varying[index]:
            terms[index] = []
            for i in operands:
                is_link = op != "fabs" and i in terms and tape.nodes[i][0] == op and uses[i] == 1
                terms[index] += terms.pop(i) if is_link else [i]
    return terms


def _replay(
    tape: Tape, terms: dict[int, list[int]], inputs: list[ca.SX], selected: ca.SX | None, nudge: ca.SX | None
) -> tuple[list[ca.SX], ca.SX]:
    """(results, margins), with the selected pieces or else with the greatest ones."""
    known: dict[int, ca.SX] = {}
    margins: list[ca.SX] = []
    order = {node: k for k, node in enumerate(terms)}

    def apply(index: int, op: str, *operands: ca.SX) -> ca.SX:
        if op in KINKS:
            known.update(zip(tape.nodes[index][1:], operands, strict=True))
        if index not in terms:
            return (casadi_operation if selected is None else with_flat_roots)(index, op, *operands)
        sign = -1 if op == "fmin" else 1
        pieces = sign * column_of([known[leaf] for leaf in terms[index]])
        pieces = ca.vertcat(pieces, -pieces) if op == "fabs" else pieces
        if selected is None or nudge is None:
            term = ca.mmax(pieces)
            margins.extend(ca.vertsplit(pieces - term))
            return sign * term
        term = ca.dot(selected[len(margins) : len(margins) + pieces.numel()], pieces)
        margins.extend(ca.vertsplit(pieces - term))
        return sign * (term + nudge[order[index]])

    return tape.graph(inputs, apply), column_of(margins)
