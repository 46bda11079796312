"""Which operations of a tape can be done side by side, in the lanes of one vector instruction.

The rows of a matrix product, and the neurons of a layer, are the same operations on other numbers.
"""

from collections import defaultdict
from collections.abc import Container

from mpcc_hybrid.symbolic.tape import LEAVES, Tape

LANES = 4

Pack = tuple[int, ...]
"""The node in each lane. Spare lanes repeat a node."""


def packs_of(tape: Tape, operations: Container[str]) -> dict[int, Pack]:
    """The pack of each node that has one. Only these operations are packed.

    Nodes of one shape are packed from the results backwards, and each pack then asks the same of its operands.
    """
    shapes, uses = _shapes(tape), tape.uses()
    alike = defaultdict(list)
    for node, (op, *_) in enumerate(tape.nodes):
        # A product that is read once stays with its sum, to be fused with it.
        if op in operations and not (op == "mul" and uses[node] == 1):
            alike[shapes[node]].append(node)
    packs: dict[int, Pack] = {}
    for shape in sorted(alike, reverse=True):
        free = [node for node in alike[shape] if node not in packs]
        waiting = [tuple((free[k : k + LANES] + free[-1:] * LANES)[:LANES]) for k in range(0, len(free), LANES)]
        while waiting:
            pack = waiting.pop()
            same = len({shapes[node] for node in pack}) == 1 and tape.nodes[pack[0]][0] in operations
            if same and len(set(pack)) > 1 and packs.keys().isdisjoint(pack):
                packs |= dict.fromkeys(pack, pack)
                waiting += zip(*(tape.nodes[node][1:] for node in pack), strict=True)
    return packs


def _shapes(tape: Tape) -> list[int]:
    """A label for each node, equal for nodes with the same tree of operations. An operand has a lower label."""
    known: dict[tuple[object, ...], int] = {}
    shapes: list[int] = []
    for op, *operands in tape.nodes:
        parts = operands[:-1] if op in LEAVES else [shapes[i] for i in operands]
        shapes.append(known.setdefault((op, *parts), len(known)))
    return shapes
