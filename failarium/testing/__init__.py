"""Checks that a plugin keeps its contract, for the plugin's own tests.

The names are listed in `__init__.pyi`. Each loads on first use, since the pytest plugin lives here.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
