"""Lets a rebuilt environment import the Failarium that built it.

Failarium and what it depends on are linked into a folder beside this file. That folder joins the
end of `sys.path` only when Failarium is asked for. Until then, the program has only its own
packages.
"""

import os
import sys
from importlib.machinery import PathFinder
from typing import Any

FOLDER = "failarium-host"


class _HostFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name != "failarium":
            return None
        folder = os.path.join(os.path.dirname(__file__), FOLDER)
        sys.path.append(folder)
        return PathFinder.find_spec(name, [folder])


def install() -> None:
    sys.meta_path.append(_HostFinder)
