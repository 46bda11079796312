"""Graphs to machine code through LLVM, and the call of that code from Numba loops."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import casadi as ca
import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mpcc_hybrid.symbolic import activations
from mpcc_hybrid.symbolic.tape import BINARY, Tape

Made = TypeVar("Made")
_COMPILING = threading.RLock()

MAX_OPERATIONS = 500_000
# LLVM's optimising code generator takes time that grows faster than the graph. Its quick one does not.
_OPTIMISE_UP_TO = 30_000

# The last line of each template is the value. {0} and {1} are the operands, {v} is a prefix for temporaries.
_TRUTH = "select i1 {v}t, double 1.0, double 0.0"
_BOTH = ("{v}a = fcmp une double {0}, 0.0", "{v}b = fcmp une double {1}, 0.0")
_TEMPLATES = {
    **activations.TEMPLATES,
    "add": ("fadd contract double {0}, {1}",),
    "sub": ("fsub contract double {0}, {1}",),
    "mul": ("fmul contract double {0}, {1}",),
    "div": ("fdiv double {0}, {1}",),
    "neg": ("fneg double {0}",),
    "sq": ("fmul contract double {0}, {0}",),
    "twice": ("fadd double {0}, {0}",),
    "inv": ("fdiv double 1.0, {0}",),
    "lt": ("{v}t = fcmp olt double {0}, {1}", _TRUTH),
    "le": ("{v}t = fcmp ole double {0}, {1}", _TRUTH),
    "eq": ("{v}t = fcmp oeq double {0}, {1}", _TRUTH),
    "ne": ("{v}t = fcmp une double {0}, {1}", _TRUTH),
    "not": ("{v}t = fcmp oeq double {0}, 0.0", _TRUTH),
    "and": (*_BOTH, "{v}t = and i1 {v}a, {v}b", _TRUTH),
    "or": (*_BOTH, "{v}t = or i1 {v}a, {v}b", _TRUTH),
    "if_else_zero": ("{v}t = fcmp une double {0}, 0.0", "select i1 {v}t, double {1}, double 0.0"),
    "sign": (
        "{v}a = fcmp ogt double {0}, 0.0",
        "{v}b = fcmp olt double {0}, 0.0",
        "{v}c = select i1 {v}a, double 1.0, double {0}",
        "select i1 {v}b, double -1.0, double {v}c",
    ),
}
# Any other operation is the C library's function of its name. Unlike C's fmax, llvm.maximum passes NaN on,
# so that a simulation that diverged cannot look finite.
_FUNCTIONS = {
    "fmax": "llvm.maximum.f64",
    "fmin": "llvm.minimum.f64",
    "constpow": "pow",
    **{op: f"llvm.{op}.f64" for op in ("sqrt", "fabs", "floor", "ceil", "copysign")},
}


class Compiled:
    """The machine code of a graph: `void f(const double *input, ..., double *output, ...)`.

    A matrix is passed as its nonzeros, by column. No output may overlap another argument.

    Attributes:
        address: For `call`. It holds while this object lives, and in this process only.
    """

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX]) -> None:
        function = ca.Function("f", list(inputs), list(outputs), {"cse": True})
        size = function.n_instructions()
        if size > MAX_OPERATIONS:
            raise ValueError(f"Too large to compile: {size:,} operations, and the limit is {MAX_OPERATIONS:,}.")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=llvm.get_host_cpu_features().flatten(),
            opt=1 if size <= _OPTIMISE_UP_TO else 0,
            jit=True,
        )
        context = llvm.create_context()
        engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(_assembly(Tape.of(function), len(inputs)), context), machine
        )
        engine.finalize_object()
        self.address: int = engine.get_function_address("f")
        weakref.finalize(self, _release, engine, context).atexit = False


def compiled_once(make: Callable[..., Made]) -> Callable[..., Made]:
    """A cache for whatever owns machine code. Hold on to the result for as long as its address is in use.

    A plain `lru_cache` lets two threads each make one, and frees the code of the one that it does not keep.
    """
    cached = lru_cache(maxsize=512)(make)

    @wraps(make)
    def locked(*arguments: Any) -> Made:
        with _COMPILING:
            return cached(*arguments)

    return locked


def _release(engine: Any, context: Any) -> None:
    """In this order, since the engine's module lives in the context."""
    engine.close()
    context.close()


def _assembly(tape: Tape, inputs: int) -> str:
    """The tape as one LLVM function."""
    destinations = defaultdict(list)
    for argument, output in enumerate(tape.outputs, start=inputs):
        for entry, node in enumerate(output):
            destinations[node].append((argument, entry))
    lines, declarations = [], set(activations.DECLARATIONS)
    values: list[str] = []
    for index, (op, *operands) in enumerate(tape.nodes):
        value = f"%v{index}"
        if op == "const":
            value = activations.literal(operands[0])
        elif op == "input":
            lines.append(f"{value}p = getelementptr double, ptr %a{operands[0]}, i64 {operands[1]}")
            lines.append(f"{value} = load double, ptr {value}p")
        elif op in _TEMPLATES:
            *temporaries, last = (line.format(*[values[i] for i in operands], v=value) for line in _TEMPLATES[op])
            lines += [*temporaries, f"{value} = {last}"]
        else:
            name = _FUNCTIONS.get(op, op)
            declarations.add(f"declare double @{name}({'double, double' if op in BINARY else 'double'}) readnone")
            arguments = ", ".join(f"double {values[i]}" for i in operands)
            lines.append(f"{value} = call nsz double @{name}({arguments})")
        values.append(value)
        for argument, entry in destinations.get(index, ()):
            lines.append(f"%o{argument}.{entry} = getelementptr double, ptr %a{argument}, i64 {entry}")
            lines.append(f"store double {value}, ptr %o{argument}.{entry}")
    parameters = ", ".join(f"ptr noalias %a{i}" for i in range(inputs + len(tape.outputs)))
    return "\n".join([*sorted(declarations), f"define void @f({parameters}) nounwind {{", *lines, "ret void", "}"])


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """In a Numba function, `call(address, (input, ..., output, ...))` runs compiled code.

    Each argument is a contiguous array, or the result of `at`. A graph takes float arrays only.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), pointers)
        return context.get_dummy_value()

    if all(getattr(kind, "layout", "C") == "C" for kind in arguments):
        return types.void(types.intp, arguments), generate
    return None


@intrinsic
def at(typing_context: Any, array: Any, offset: Any) -> Any:
    """A pointer to entry `offset` of a contiguous array, counted flat. Cheaper than a slice in a hot loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])

    return (types.CPointer(array.dtype)(array, types.intp), generate) if array.layout == "C" else None


kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
"""The decorator of a Numba loop: cached on disk, free of the GIL, and with IEEE division."""
