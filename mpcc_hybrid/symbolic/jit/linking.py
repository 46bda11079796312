"""A Numba pipeline for loops that only other loops call.

Numba optimises each function and turns it into machine code together with all that it calls, so a loop that lies five
calls deep is compiled five times. Here a function stays as unoptimised LLVM code until a kernel links it in.
"""

from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class Deferred(Compiler):
    """For `pipeline_class`."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


class _Library(JITCodeLibrary):
    _shared_module: Any

    @property
    def codegen(self) -> Any:
        """Numba would store the function's Python environment in its machine code. It has neither."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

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
