"""Numba pipelines for a large body of small loops, which its own would take most of a minute to compile.

Numba optimises each function and turns it into machine code together with all that it calls, so a loop that lies five
calls deep is compiled five times. Here a function stays as unoptimised LLVM code until a kernel links it in.
"""

import gc
from functools import cache
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass


@register_pass(mutates_CFG=False, analysis_only=False)
class _PlainNumbers(FunctionPass):
    """Types constants as plain numbers. With Numba's literal types, a variable set to 0 could take no other value."""

    _name = "plain_numbers"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(given := statement.value, ir.Global | ir.Const) and isinstance(given.value, int | float):
                    statement.value = ir.Const(given.value, given.loc, use_literal_type=False)
        return True


_PASSES = (
    *(untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing),
    *(untyped_passes.GenericRewrites, _PlainNumbers, typed_passes.NopythonTypeInference),
    *(typed_passes.NativeLowering, typed_passes.NoPythonBackend),
)


class Deferred(Compiler):
    """The `pipeline_class` of a loop that only other loops call. It has no closures, and a name has one type."""

    def define_pipelines(self) -> Any:
        state, manager = self.state, PassManager("deferred")
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        for step in _PASSES:
            manager.add_pass(step, step.__name__)
        manager.finalize()
        return [manager]


class ShortLoops(Compiler):
    """The `pipeline_class` of a kernel with many short loops. Unrolling those would double the code for no gain."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Kernel(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        """Compile faster: with the garbage collector paused, and the result types of operators cached."""
        context, collecting = self.state.typingctx, gc.isenabled()
        resolve = context.resolve_function_type
        known = cache(lambda callee, given: resolve(callee, given, {}))
        context.resolve_function_type = lambda callee, given, named: (
            resolve(callee, given, named) if named else known(callee, tuple(given))
        )
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            del context.resolve_function_type
            if collecting:
                gc.enable()


class _Kernel(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(2)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _Library(JITCodeLibrary):
    _shared_module: Any

    @property
    def codegen(self) -> Any:
        """Numba would store the function's Python environment in its machine code. It has neither."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()  # They leave a fraction of the code to link.
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(self._codegen._tm, llvm.create_pipeline_tuning_options(1)))

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _get_module_for_linking(self) -> Any:
        """This function with all that it calls, each once."""
        if self._shared_module is None:
            libraries = [self]
            for library in libraries:
                callees = library._linking_libraries if isinstance(library, _Library) else ()
                libraries += [callee for callee in dict.fromkeys(callees) if callee not in libraries]
            module = self._final_module.clone()
            for library in libraries[1:]:
                own = library._final_module if isinstance(library, _Library) else library._get_module_for_linking()
                module.link_in(own, preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module
