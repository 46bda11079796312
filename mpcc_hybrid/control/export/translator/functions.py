"""Functions and their calls. A function is translated once for each combination of types that it is called with."""

import ast
import builtins
import inspect
import io
import textwrap
import tokenize
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mpcc_hybrid.control.export.translator.memory import Memory, remarks_of
from mpcc_hybrid.control.export.translator.statements import Statements
from mpcc_hybrid.control.export.translator.unit import WORKSPACE, Unit, wrapped
from mpcc_hybrid.control.export.translator.values import (
    ATOM,
    MEMORY,
    UNKNOWN,
    Array,
    Kind,
    OutsideSubsetError,
    Scalar,
    Static,
    Value,
    applied,
    array,
    hull,
    literal,
    scalar,
)
from mpcc_hybrid.control.export.translator.variables import Variables, form, scalars
from mpcc_hybrid.symbolic import to_c
from mpcc_hybrid.symbolic.jit.machine import Compiled, call


@dataclass(frozen=True)
class Source:
    """A function of Python's, or one that is defined inside it."""

    function: Any
    tree: ast.FunctionDef
    comments: dict[int, str]
    remarks: dict[str, str]


@cache
def source_of(function: Any) -> Source:
    """That of a Numba loop, or the `plain` twin of an intrinsic."""
    function = getattr(function, "plain", function)
    if not inspect.isfunction(function := getattr(function, "py_func", function)):
        raise OutsideSubsetError(f"a call of {getattr(function, '__name__', function)}")
    text = textwrap.dedent(inspect.getsource(function))
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = {token.start[0]: token.string[1:].strip() for token in tokens if token.type == tokenize.COMMENT}
    comments = {line: text for line, text in comments.items() if not text.startswith(("noqa", "type:", "fmt:"))}
    tree = ast.parse(text).body[0]
    if not isinstance(tree, ast.FunctionDef) or tree.args.vararg or tree.args.kwarg or tree.args.kwonlyargs:
        raise OutsideSubsetError(f"the signature of {function.__name__}")
    return Source(function, tree, comments, _remarks(inspect.getmodule(function)))


_remarks = cache(remarks_of)


class Function(Statements):
    """Translates itself into the unit. It takes only those arguments that it uses."""

    def __init__(self, unit: Unit, memory: Memory, source: Source, name: str, arguments: dict[str, Value]) -> None:
        super().__init__(source.tree, source.comments, Variables(unit, name))
        self.unit, self.memory, self._source, self.name = unit, memory, source, name
        self._result: Value = ()
        self._answers: set[Any] = set()  # what it may return; None stands for all that needs a real call
        variables = self.variables
        variables.values = {key: variables.declare(key, value) for key, value in arguments.items()}
        for key, value in variables.values.items():
            if isinstance(value, Scalar) and self.stores[key] <= 1:
                variables.values[key] = replace(value, span=unit.spans[name, key])
        self._parameters = tuple(variables.values.values())
        names = [WORKSPACE, *(x.code for x in scalars(self._parameters))]
        try:
            self.block(source.tree.body)
        except OutsideSubsetError as error:
            if error.args[1:]:
                raise
            code = source.function.__code__
            where = f"{source.function.__module__}, line {code.co_firstlineno + self.line - 1}"
            raise OutsideSubsetError(error.args[0], where) from None
        if self.writes:
            self._answers.add(None)
        body, used = variables.body(names)
        self._takes = [name in used for name in names]
        types = variables.types | {WORKSPACE: f"{unit.structure} *"}
        listed = ", ".join(types[name] + name for name in names if name in used)
        head = wrapped(f"static {self._returned()} {name}({listed or 'void'})")
        about = ast.get_docstring(source.tree)
        unit.define(name, "\n".join(filter(None, [about and to_c.comment(about), head, "{", body, "}"])))

    def lookup(self, name: str) -> Value:
        if name in self.variables.values:
            return self.variables.values[name]
        if name in self.stores:  # assigned only in code that was left out, so this does not run either
            return Scalar(Kind.INT, "0")
        function = self._source.function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for names in ({key: cell.cell_contents for key, cell in cells}, function.__globals__, vars(builtins)):
            if name in names:
                return self.memory.value(names[name], name, self._source.remarks.get(name, ""))
        raise OutsideSubsetError(f"the unknown name {name}")

    def invoke(self, function: Any, arguments: list[Value], named: dict[str, Value]) -> Value:
        if function is call:
            return self._run_graph(arguments[0], [array(part) for part in self.parts(arguments[1])])
        if isinstance(function, ast.FunctionDef):  # It is handed the variables that it shares with this one.
            source = replace(self._source, tree=function)
            inside = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
            own = {node.id for node in inside if isinstance(node.ctx, ast.Store)} | {a.arg for a in function.args.args}
            shared = sorted({node.id for node in inside} & self.variables.values.keys() - own)
            named = named | {name: self.variables.values[name] for name in shared}
        else:
            source = source_of(function)
        callee, given = translated(self.unit, self.memory, source, arguments, named)
        self.writes |= callee.writes
        return callee.called(given, self)

    def called(self, arguments: tuple[Value, ...], caller: Statements | None = None) -> Value:
        """The result of a call. That of a function without one is a call to be made a statement."""
        for parameter, given in zip(_arrays(self._parameters), _arrays(arguments), strict=True):
            if parameter.owners & self.unit.written:
                self.unit.written |= given.owners
        passed = [Scalar(Kind.INT, WORKSPACE), *scalars(arguments)]
        passed = [x for x, taken in zip(passed, self._takes, strict=True) if taken]
        if any(x.writes and x not in passed for x in scalars(arguments)):
            raise OutsideSubsetError("a side effect in an argument that is not used")
        if len(self._answers) == 1 and None not in self._answers and not any(x.writes for x in passed):
            return literal(*self._answers)
        kind = self._result.kind if isinstance(self._result, Scalar) else Kind.INT

        def made(*operands: Scalar) -> Scalar:
            result = applied(self.name, kind, *operands)
            return replace(result, reads=result.reads | {MEMORY}, writes=result.writes or self.writes)

        result = caller.in_order(made, *passed) if caller else made(*passed)
        if not (caller and isinstance(self._result, tuple) and self._result):
            return result
        held = caller.variables.name(caller.variables.fresh("results"))
        caller.variables.types[held] = f"{self._returned()} "
        parts = [replace(result, kind=x.kind, code=f"{held}.v{k}", writes=False) for k, x in enumerate(self._result)]
        return replace(parts[0], code=f"({held} = {result.code}, {parts[0].code})", rank=ATOM, writes=True), *parts[1:]

    def _Return(self, node: ast.Return) -> bool:
        if node.value is None:
            self.variables.add("return;")
            return True
        value = self.value(node.value)
        if isinstance(value, tuple):
            parts = [scalar(part) for part in value]
            if any(part.writes for part in parts):
                parts = list(scalars(self.variables.store(self.variables.fresh("held"), tuple(parts))))
            self._result = self.variables.declare("return", tuple(parts))
            self.variables.add(f"return ({self._returned()}){{{', '.join(part.code for part in parts)}}};")
        else:
            self._result = self.variables.declare("return", scalar(value))
            self._answers.add(scalar(value).value)
            self.variables.add(f"return {scalar(value).code};")
        return True

    def _returned(self) -> str:
        if isinstance(self._result, Scalar):
            return self._result.kind.variable
        if not self._result:
            return "void"
        kinds = [x.kind for x in scalars(self._result)]
        name = self.unit.name(tuple(kinds), "_".join(kind.name.lower() for kind in kinds))
        members = " ".join(f"{kind.variable} v{k};" for k, kind in enumerate(kinds))
        self.unit.define(name, f"struct {name} {{ {members} }};")
        return f"struct {name}"

    def _run_graph(self, code: Value, arguments: list[Array]) -> Scalar:
        if isinstance(code, Scalar) and code.value == 0:  # There is none, so this does not run.
            return literal(0)
        if not (isinstance(code, Static) and isinstance(code.thing, Compiled)):
            raise OutsideSubsetError("a call of machine code that is not a known graph")
        graph, name = code.thing.function, self.unit.name(id(code.thing), f"graph_{code.name}")
        if name not in self.unit.definitions:
            self.unit.define(name, to_c.function(name, graph))
            self.unit.stacks[name] = 8 * (graph.sz_w() + graph.nnz_in())
        self.unit.written.update(*(result.owners for result in arguments[graph.n_in() :]))
        self.writes = True
        sizes = [*map(graph.nnz_in, range(graph.n_in())), *map(graph.nnz_out, range(graph.n_out()))]
        passed = [argument.pointer for argument, size in zip(arguments, sizes, strict=True) if size]
        return replace(applied(name, Kind.INT, *passed), writes=True)


def translated(
    unit: Unit, memory: Memory, source: Source, arguments: list[Value], named: dict[str, Value]
) -> tuple[Function, tuple[Value, ...]]:
    """The function for these arguments, and the arguments in its order."""
    names, defaults = [argument.arg for argument in source.tree.args.args], source.tree.args.defaults
    given = dict(zip(names, arguments, strict=False)) | named
    for name, default in zip(reversed(names), reversed(defaults), strict=False):
        given.setdefault(name, literal(ast.literal_eval(default)))
    given = {name: given[name] for name in [*names, *given]}
    key = source.tree, form(tuple(given.values()))
    name = unit.name(key, f"{source.function.__module__.rpartition('.')[2]}_{source.tree.name.strip('_')}")
    for word, value in given.items():
        if isinstance(value, Scalar):
            limits = value.limits if value.kind is Kind.INT else UNKNOWN
            unit.spans[name, word] = hull(limits + unit.spans.get((name, word), limits))
    if key not in unit.functions:
        unit.functions[key] = None
        unit.functions[key] = Function(unit, memory, source, name, given)
    if unit.functions[key] is None:
        raise OutsideSubsetError(f"the recursion of {source.tree.name}")
    return unit.functions[key], tuple(given.values())


def _arrays(value: Value) -> list[Array]:
    if isinstance(value, tuple):
        return [found for part in value for found in _arrays(part)]
    return [value] if isinstance(value, Array) else []
