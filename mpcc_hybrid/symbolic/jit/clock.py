"""The time, and Ctrl-C, inside a Numba loop that runs without the GIL. The C export uses each one's `plain`."""

import sys
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _python(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def clock(typing_context: Any) -> Any:
    """In a Numba function: `time.perf_counter()`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if sys.version_info >= (3, 13):
            place = cgutils.alloca_once(builder, _WORD)
            _python(builder, "PyTime_PerfCounterRaw", _INT, place)
            nanoseconds = builder.load(place)
        else:
            nanoseconds = _python(builder, "_PyTime_GetPerfCounter", _WORD)
        return builder.fmul(builder.sitofp(nanoseconds, ir.DoubleType()), ir.DoubleType()(1e-9))

    return types.float64(), generate


@intrinsic
def answer_signals(typing_context: Any) -> Any:
    """In a Numba function: run Python's signal handlers. If one raises, the kernel ends with that exception."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        held = python.gil_ensure()
        raised = _python(builder, "PyErr_CheckSignals", _INT)
        python.gil_release(held)
        with builder.if_then(cgutils.is_not_null(builder, raised), likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.void(), generate


def _no_time() -> float:
    return 0.0


def _no_signals() -> None:
    return


clock.plain, answer_signals.plain = _no_time, _no_signals
