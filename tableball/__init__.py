"""Exact posteriors for PyMC models, and a verdict on MCMC."""

from importlib.metadata import version as _version

import lazy_loader

__version__ = _version("tableball")

# The names are listed in __init__.pyi, and each loads on first use, so start-up stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
