"""Learn control-oriented models from logged data, and control with them.

The public names are listed in ``__init__.pyi``. Each is imported on first use.
"""

from importlib import import_module

import lazy_loader
import wrapt

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"

# SolverFactory("mpcc_hybrid") is registered when Pyomo is there. Importing it here would slow down every fit by a
# second, since Pyomo then loads scipy.stats along with SciPy.
wrapt.register_post_import_hook(lambda _: import_module("mpcc_hybrid.mpcc.factory"), "pyomo.opt")
wrapt.register_post_import_hook(
    lambda _: import_module("mpcc_hybrid.mpcc.plain.registration"), "pyomo.core.base.transformation"
)
