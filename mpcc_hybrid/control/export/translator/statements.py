"""Statements. Those that translate to a jump return True, so that nothing after them is translated."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from mpcc_hybrid.control.export.translator.expressions import OPERATIONS, SYMBOLS, Expressions
from mpcc_hybrid.control.export.translator.values import (
    ATOM,
    MEMORY,
    UNARY,
    UNKNOWN,
    Array,
    Kind,
    OutsideSubsetError,
    Scalar,
    Static,
    Value,
    array,
    cast,
    chosen,
    compared,
    integer,
    literal,
    scalar,
)
from mpcc_hybrid.control.export.translator.variables import Variables, scalars
from mpcc_hybrid.symbolic.to_c import comment


class Statements(Expressions):
    """Those of one function.

    Attributes:
        comments: The source's, by line. Each is taken out when it has been written.
        stores: How often each name is assigned.
        line: Of the statement at hand.
        writes: Whether the function stores anything outside its own variables.
    """

    def __init__(self, tree: ast.FunctionDef, comments: dict[int, str], variables: Variables) -> None:
        self.tree, self.variables, self.line, self.writes = tree, variables, tree.lineno, False
        self.comments = {line: text for line, text in comments.items() if tree.lineno < line}
        self.stores = _stores(tree) + Counter(argument.arg for argument in tree.args.args)
        self._outliving = set(_outside_their_loops(tree, frozenset()))

    def temporary(self, kind: Kind) -> Scalar:
        return scalar(self.variables.declare(self.variables.fresh("held"), Scalar(kind, "")))

    def block(self, body: Sequence[ast.stmt]) -> bool:
        for node in body:
            self.line = node.lineno
            last = node.body[0].lineno - 1 if hasattr(node, "body") else node.end_lineno or 0
            if said := [self.comments.pop(line) for line in sorted(self.comments) if line <= last]:
                self.variables.add(comment(" ".join(said)))
            if self.method(node)(node):
                return True
            self._skip([node])
        return False

    def _skip(self, body: Sequence[ast.stmt]) -> None:
        """Forget the comments of code that is left out."""
        end = body[-1].end_lineno or 0 if body else 0
        self.comments = {line: text for line, text in self.comments.items() if line > end}

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self.variables.add(f"{head} {{")
        self.variables.depth += 1
        yield
        self.variables.depth -= 1
        self.variables.add("}")

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Break(self, node: ast.Break | ast.Continue) -> bool:
        self.variables.add(f"{type(node).__name__.lower()};")
        return True

    _Continue = _Break

    def _Expr(self, node: ast.Expr) -> None:
        match node.value:
            case ast.Constant():
                pass
            case ast.Call(func=ast.Attribute(value=whole, attr="fill"), args=[given]):
                self._fill(array(self.value(whole)), scalar(self.value(given)))
            case _:
                for result in scalars(self.value(node.value)):
                    if result.writes:
                        plain = result.rank == ATOM and not result.code.startswith("(")
                        self.variables.add(f"{result.code};" if plain else f"(void){result.within(UNARY)};")

    def _fill(self, whole: Array, value: Scalar) -> None:
        if whole.empty:
            return
        if value.touches_memory:
            value = scalar(self.variables.store(self.variables.fresh("held"), value))
        counter = Scalar(Kind.INT, k := self.variables.name("each.entry"))
        with self._braces(f"for (int {k} = 0; {k} < {whole.size.code}; {k}++)"):
            self._put(self._stored(whole, counter), value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        if len(node.targets) > 1 and any(part.value is None for part in scalars(value)):
            value = self.variables.store(self.variables.fresh("held"), value)
        for target in node.targets:
            self._assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, self.value(node.value))

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            if isinstance(value, Array | tuple) and self._disturbs(target, list(scalars(value))[1:]):
                value = self.variables.store(self.variables.fresh("held"), value)
            self.variables.store(target.id, value, constant=self.stores[target.id] == 1)
        elif isinstance(target, ast.Tuple):
            values = self.parts(value)
            if any(self._disturbs(part, list(scalars(values[k + 1 :]))) for k, part in enumerate(target.elts)):
                values = self.parts(self.variables.store(self.variables.fresh("held"), values))
            for part, each in zip(target.elts, values, strict=True):
                self._assign(part, each)
        else:
            if scalar(value).writes and isinstance(target, ast.Subscript):  # before the index is worked out
                value = self.variables.store(self.variables.fresh("held"), value)
            self._put(self._place(target), scalar(value))

    def _disturbs(self, target: ast.expr, later: list[Scalar]) -> bool:
        """Whether storing in the target could change these values, which Python has worked out before."""
        reads = frozenset().union(*(x.reads for x in later))
        if isinstance(target, ast.Tuple):
            return any(self._disturbs(part, later) for part in target.elts)
        if isinstance(target, ast.Name):
            return any(x.code in reads for x in scalars(self.variables.values.get(target.id, ())))
        if isinstance(target, ast.Subscript):
            keys = frozenset([array(self.value(target.value)).key])
        else:
            keys = self._place(target).reads
        return any(x.touches_memory for x in later) if MEMORY in keys else bool(reads & {MEMORY, *keys})

    def _place(self, target: ast.expr) -> Scalar:
        """An entry of an array or a field of a record, to be stored in."""
        if isinstance(target, ast.Subscript):
            found = self.indexed(array(self.value(target.value)), target.slice)
            if isinstance(found, Array):
                raise OutsideSubsetError("an assignment to a slice or a row")
            return self._stored(*found)
        place, self.writes = scalar(self.value(target)), True
        if not place.touches_memory:
            raise OutsideSubsetError("an assignment to a constant field")
        return place

    def _stored(self, whole: Array, index: Scalar) -> Scalar:
        self.unit.written |= whole.owners
        self.writes = True
        return whole.entry(index)

    def _put(self, place: Scalar, value: Scalar) -> None:
        if place.value is None and place.code != value.code:  # An entry of an empty array has a value.
            self.variables.add(f"{place.code} = {cast(value, min(place.kind, value.kind)).code};")

    def _AugAssign(self, node: ast.AugAssign) -> None:
        is_name, value = isinstance(node.target, ast.Name), scalar(self.value(node.value))
        place = scalar(self.value(node.target)) if is_name else self._place(node.target)
        if value.writes and not is_name and len({name for name in place.reads if name.startswith(MEMORY)}) > 1:
            raise OutsideSubsetError("an update with a side effect, at an index that is read from an array")
        result = self.in_order(partial(OPERATIONS[type(node.op)]), place, value)
        if type(node.op) in SYMBOLS and result.kind == place.kind and not value.writes and place.value is None:
            self.variables.add(f"{place.code} {SYMBOLS[type(node.op)]}= {value.code};", place.code * is_name)
        elif is_name:
            self._assign(node.target, result)
        else:
            self._put(place, result)

    def _If(self, node: ast.If) -> bool:
        test = self.test(node.test)
        if test.value is not None:
            self._skip([] if test.value else node.body)
            return self.block(node.body if test.value else node.orelse)
        lines = self.variables.lines
        with self._braces(f"if ({test.code})"):
            jumps = self.block(node.body)
        if not node.orelse:
            return False
        self._skip(node.body)
        start = len(lines) - 1
        lines.pop()
        with self._braces("} else"):
            jumps &= self.block(node.orelse)
        head, *inside, _ = lines[start:]
        outermost = [line.text for line in inside if line.depth == head.depth + 1]
        if outermost and outermost[0].startswith("if (") and all(text.startswith("}") for text in outermost[1:]):
            lines[start:] = [replace(line, depth=line.depth - 1) for line in inside]
            lines[start].text = f"}} else {lines[start].text}"
        return jumps

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise OutsideSubsetError("`else` after a loop")
        if (test := self.test(node.test)).value is not False:
            with self._braces(f"while ({test.code})"):
                self.block(node.body)

    def _For(self, node: ast.For) -> None:
        if node.orelse or not isinstance(node.target, ast.Name):
            raise OutsideSubsetError("`else` after a loop, or a loop with several variables")
        variables, name, entries = self.variables, node.target.id, None
        match node.iter:
            case ast.Call(func=ast.Name(id="range"), args=given):
                limits = [cast(integer(self.value(limit)), Kind.INT) for limit in given]
            case _:
                entries = self.listed(self.value(node.iter), node.iter)
                limits = [entries.shape[0]]
        start, stop, step = [*[literal(0)] * (len(limits) == 1), *limits, literal(1)][:3]
        if step.value == 0 or (step.value and _before(start, stop, step).value is False):
            return
        if step.value is None:
            step = scalar(variables.store(variables.fresh("stride"), step))
        changed = sum(map(_stores, node.body), Counter[str]())
        own = entries is None and name not in self._outliving and not changed[name]
        k = variables.name(name if own else variables.fresh(name))
        rising, falling = (start.limits[0], stop.limits[1] - 1), (stop.limits[0] + 1, start.limits[1])
        span = rising if step.limits[0] > 0 else falling if step.limits[1] < 0 else UNKNOWN
        first, counter = f"int {k} = {start.code}", Scalar(Kind.INT, k, reads=frozenset([k]), span=span)
        moving = {x.code for each in changed for x in scalars(variables.values.get(each, ()))}
        if stop.value is None and (stop.touches_memory or stop.reads & {k, variables.name(name), *moving}):
            first, stop = f"{first}, {(end := variables.name(f'{k}.end'))} = {stop.code}", Scalar(Kind.INT, end)
        advance = {1: "++", -1: "--"}.get(step.value, f" += {step.code}")
        with self._braces(
            f"for ({first}; {_before(Scalar(Kind.INT, k), replace(stop, span=UNKNOWN), step).code}; {k}{advance})"
        ):
            if own:
                variables.values[name] = counter
            elif entries and len(entries.shape) > 1:
                raise OutsideSubsetError("a loop over the rows of a matrix")
            else:
                variables.store(name, entries.entry(counter) if entries else counter)
            self.block(node.body)
        if own:
            del variables.values[name]

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        self.variables.values[node.name] = Static(node, node.name)


def _before(counter: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    rising, below, above = compared(">", step, literal(0)), compared("<", counter, stop), compared(">", counter, stop)
    return scalar(chosen(rising, below, above)) if step.value is None else below if rising.value else above


@cache
def _stores(tree: ast.AST) -> Counter[str]:
    return Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _outside_their_loops(node: ast.AST, counters: frozenset[str]) -> Iterator[str]:
    """The names that occur anywhere but within a loop that counts them."""
    if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
        yield from counters & {node.target.id}
        yield from _outside_their_loops(node.iter, counters)
        for child in node.body:
            yield from _outside_their_loops(child, counters | {node.target.id})
    elif isinstance(node, ast.Name) and node.id not in counters:
        yield node.id
    else:
        for part in ast.iter_child_nodes(node):
            yield from _outside_their_loops(part, counters)
