"""Graphs to machine code through LLVM, and the call of that code from Numba loops."""

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import casadi as ca
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mpcc_hybrid.symbolic.jit.assembly import Assembly
from mpcc_hybrid.symbolic.jit.spans import first_entry
from mpcc_hybrid.symbolic.tape import Tape

Made = TypeVar("Made")
_COMPILING = threading.RLock()

BY_ADDRESS: "weakref.WeakValueDictionary[int, Compiled]" = weakref.WeakValueDictionary()
"""Every `Compiled` object that is still alive, by the address of its code."""

# LLVM looks up what the code calls in the libraries of the process. On Windows, <math.h> is in ucrtbase, and
# `__chkstk`, which a large stack frame calls, is in ntdll.
if sys.platform == "win32":
    for library in ("ucrtbase.dll", "ntdll.dll"):
        llvm.load_library_permanently(library)

MAX_OPERATIONS = 500_000
# LLVM's optimising code generator takes time that grows faster than the graph. Its quick one does not.
_OPTIMISE_UP_TO = 30_000


class Compiled:
    """The machine code of a graph: `void f(const double *input, ..., double *output, ...)`.

    A matrix is passed as its nonzeros, by column. No output may overlap another argument.

    `steady` is the position of an input that many calls share, such as the parameters. Giving it vectorises the code:
    operations of the same shape share SIMD instructions. That input must then be passed as `input[order]`, which
    repeats some of its entries.

    Attributes:
        address: For `call`. It holds while this object lives, and in this process only.
        function: The graph.
        order: The entries of the steady input, as the code expects them.
    """

    def __init__(
        self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX], steady: int | None = None, *, hasty: bool = False
    ) -> None:
        """`hasty` puts compile time before run time, for code that takes a small share of the latter."""
        function = self.function = ca.Function("f", list(inputs), list(outputs), {"cse": True})
        size = function.n_instructions()
        if size > MAX_OPERATIONS:
            raise ValueError(f"Too large to compile: {size:,} operations, and the limit is {MAX_OPERATIONS:,}.")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=llvm.get_host_cpu_features().flatten(),
            opt=1 if size <= _OPTIMISE_UP_TO // (8 if hasty else 1) else 0,
            jit=True,
        )
        context = llvm.create_context()
        assembly = Assembly(Tape.of(function), [symbols.nnz() for symbols in inputs], steady)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(assembly.text, context), machine)
        engine.finalize_object()
        self.address: int = engine.get_function_address("f")
        BY_ADDRESS[self.address] = self
        weakref.finalize(self, _release, engine, context).atexit = False
        self.order = np.array(assembly.order, dtype=np.int64)


def compiled_once(make: Callable[..., Made]) -> Callable[..., Made]:
    """A cache for whatever owns machine code. Hold on to the result for as long as its address is in use.

    With a plain `lru_cache`, two threads could each compile the same code, and the copy that the cache drops would be
    freed while in use. So the inner cache is locked. The outer one serves hits without waiting for that lock.
    """
    cached = lru_cache(maxsize=512)(make)

    @wraps(make)
    def locked(*arguments: Any) -> Made:
        with _COMPILING:
            return cached(*arguments)

    return lru_cache(maxsize=512)(locked)


def _release(engine: Any, context: Any) -> None:
    """In this order, since the engine's module lives in the context."""
    engine.close()
    context.close()


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """In a Numba function, `call(address, (input, ..., output, ...))` runs compiled code.

    Each argument is a contiguous array, or the result of `at`. A graph takes float arrays only.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            first_entry(context, builder, kind, value)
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
    """A pointer to entry `offset` of a contiguous array or a pointer, counted flat. Cheaper than a slice."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(first_entry(context, builder, array, values[0]), [values[1]])

    return (types.CPointer(array.dtype)(array, types.intp), generate) if getattr(array, "layout", "C") == "C" else None
