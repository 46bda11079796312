"""Learn control-oriented models from logged data, and control with them.

The public names are listed in ``__init__.pyi``. Each is imported on first use.
"""

import lazy_loader

import mpcc_hybrid.mpcc.factory  # noqa: F401  (registers the solver with Pyomo)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
