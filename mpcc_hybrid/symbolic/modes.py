"""A graph with a selector for each max, min and abs, so that it can be differentiated inside any one region."""

from dataclasses import dataclass

import casadi as ca

from mpcc_hybrid.symbolic.tape import JUMPS, KINKS, Tape, casadi_operation, column_of, with_flat_roots


@dataclass(frozen=True)
class Modes:
    """Each many-way max is a term, and its arguments are pieces. A min is -max(-a, -b), and |a| is max(a, -a).

    Attributes:
        outputs: The graph's results, as expressions of its inputs, `selected`, `nudge` and `width`.
        selected: A symbol per piece: 1 for the piece that a term takes, and 0 for the others.
        nudge: A symbol per term, added to it. A derivative by it, at zero, is the weight of that term.
        width: A symbol per term: the derivative of a root of the term is evaluated at least this far from zero.
        margins: For each piece, its value less that of its term.
        true_margins: The same where each term takes its greatest piece, as an expression of the inputs alone.
        sizes: The number of pieces of each term.
    """

    outputs: list[ca.SX]
    selected: ca.SX
    nudge: ca.SX
    width: ca.SX
    margins: ca.SX
    true_margins: ca.SX
    sizes: list[int]

    @classmethod
    def of(cls, inputs: list[ca.SX], outputs: list[ca.SX], parameters: ca.SX | None = None) -> "Modes":
        """A max of the `parameters` alone is no kink."""
        inputs = [*inputs, ca.SX(0, 1) if parameters is None else parameters]
        tape = Tape.of(ca.Function("f", inputs, outputs, {"cse": True}))
        varying = _varying(tape, len(inputs) - 1)
        terms = _terms(tape, varying)
        sizes = [len(leaves) + (tape.nodes[node][0] == "fabs") for node, leaves in terms.items()]
        selected, nudge, width = (ca.SX.sym("mode", count) for count in (sum(sizes), len(sizes), len(sizes)))
        _, true_margins = _replay(tape, terms, varying, inputs, None)
        results, margins = _replay(tape, terms, varying, inputs, (selected, nudge, width))
        return cls(results, selected, nudge, width, margins, true_margins, sizes)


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
    tape: Tape, terms: dict[int, list[int]], varying: list[bool], inputs: list[ca.SX], symbols: tuple[ca.SX, ...] | None
) -> tuple[list[ca.SX], ca.SX]:
    """(results, margins), with the selected pieces or else with the greatest ones."""
    known: dict[int, ca.SX] = {}
    widths: dict[int, ca.SX] = {}  # of each term, and of its multiples
    margins: list[ca.SX] = []
    order = {node: k for k, node in enumerate(terms)}

    def smooth(index: int, op: str, *operands: ca.SX) -> ca.SX:
        nodes = tape.nodes[index][1:]
        if [varying[i] for i in nodes].count(True) == 1 and any(i in widths for i in nodes):
            in_place = [widths.get(i, operand) for i, operand in zip(nodes, operands, strict=True)]
            if op in ("mul", "twice", "neg") or (op == "div" and nodes[0] in widths):
                widths[index] = ca.fabs(casadi_operation(index, op, *in_place))
            elif op in ("sqrt", "pow", "constpow") and nodes[0] in widths:
                return _root_of_term(index, op, in_place[0], *operands)
        return with_flat_roots(index, op, *operands)

    def apply(index: int, op: str, *operands: ca.SX) -> ca.SX:
        if op in KINKS:
            known.update(zip(tape.nodes[index][1:], operands, strict=True))
        if index not in terms:
            return smooth(index, op, *operands) if symbols else casadi_operation(index, op, *operands)
        sign = -1 if op == "fmin" else 1
        pieces = sign * column_of([known[leaf] for leaf in terms[index]])
        pieces = ca.vertcat(pieces, -pieces) if op == "fabs" else pieces
        if symbols is None:
            term = ca.mmax(pieces)
            margins.extend(ca.vertsplit(pieces - term))
            return sign * term
        selected, nudge, width = symbols
        widths[index] = width[order[index]]
        term = ca.dot(selected[len(margins) : len(margins) + pieces.numel()], pieces)
        margins.extend(ca.vertsplit(pieces - term))
        return sign * (term + nudge[order[index]])

    return tape.graph(inputs, apply), column_of(margins)


def _root_of_term(index: int, op: str, width: ca.SX, base: ca.SX, *exponent: ca.SX) -> ca.SX:
    """A root of a term, with its slope taken at `width` or beyond, and as zero at zero.

    A piece that is selected at a tie may lie just below zero.
    """
    if any(power.is_constant() and not 0 < float(power) < 1 for power in exponent):
        return casadi_operation(index, op, base, *exponent)
    inside = ca.fmax(base, 0) if not exponent else ca.if_else(exponent[0] < 1, ca.fmax(base, 0), base)
    away = ca.if_else(inside < 0, inside, ca.fmax(inside, width))
    near = with_flat_roots(index, op, base + _without_slope(away - base), *exponent)
    value = casadi_operation(index, op, inside, *exponent)
    return near + _without_slope(value - near)


def _without_slope(value: ca.SX) -> ca.SX:
    """Stop the derivative, for which CasADi has no operation. The product is an integer, so floor leaves it as is."""
    return ca.floor(value * 2.0**400) * 2.0**-400
