"""Grow the smallest world in which an AI agent still fails.

    case = failarium.capture(["python", "agent.py"], root="app")
    assert failarium.replay(case).matched
    failarium.Archive.write(failarium.minimize(case).case, "bug.failarium")

The public names are listed in `__init__.pyi`, and each loads on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
