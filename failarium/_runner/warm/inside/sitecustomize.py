"""Python runs this as it starts. It returns only in a fork, which then goes on to be a run."""

import contextlib
import os
import sys

PACKAGE = "_failarium_launcher"
"""The name under which this package is copied, beside this file."""
SANDBOXED = "FAILARIUM_LAUNCHER_SANDBOXED"


def _start() -> None:
    here, at_start = os.path.dirname(__file__), set(sys.modules)
    scratch, path = os.path.dirname(here), [entry for entry in sys.path if entry != here]
    # A file of the workspace must not pass for a module that the launcher needs.
    sys.path[:] = [here, *(entry for entry in path if not entry.startswith(f"{scratch}/"))]
    server = __import__(f"{PACKAGE}.fork_server").fork_server
    sys.path[:] = path
    server.serve(at_start, scratch, is_sandboxed=SANDBOXED in os.environ)

    ours = sys.modules.pop(__name__)
    try:
        with contextlib.suppress(ImportError):
            __import__(__name__)  # the one that this stands in front of
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
