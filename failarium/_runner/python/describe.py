"""Prints, as JSON, what this Python is and has. Standard input lists the modules that a run used.

It reads the folders itself, since `importlib.metadata` would take longer than most commands do.
"""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _installed(path: list[str]) -> dict[str, tuple[str, str]]:
    """The version of each package, and the folder of its metadata."""
    found = {}
    for folder in reversed(list(filter(os.path.isdir, path))):
        for entry in os.listdir(folder):
            name, dash, version = entry[: -len(".dist-info")].partition("-")
            if dash and entry.endswith(".dist-info"):
                found[name.lower().replace("_", "-")] = version, os.path.join(folder, entry)
    return found


def _modules(name: str, folder: str) -> set[str]:
    files = re.findall(r"^([\w/]+)(?:\.py|\.[\w.-]*so),", _read(folder, "RECORD"), re.MULTILINE)
    return {re.sub("/__init__$", "", file).replace("/", ".") for file in files} or {
        name.replace("-", "_")
    }


def _requirements(folder: str) -> set[str]:
    lines = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", _read(folder, "METADATA"), re.MULTILINE)
    return {_normal(name) for name, rest in lines if not re.search(r"extra *==", rest)}


def _needs(folders: dict[str, str], imported: set[str]) -> list[str]:
    """The imported packages and all that they require. Those that none requires come first."""
    names = {_normal(name): name for name in folders}
    waiting = [name for name, folder in folders.items() if _modules(name, folder) & imported]
    needs: set[str] = set()
    required: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name not in needs and name != "failarium":  # A rebuild brings the running one along.
            more = [names[each] for each in _requirements(folders[name]) if each in names]
            required.update(more)
            waiting += more
        needs.add(name)
    return sorted(needs, key=lambda name: (name in required, name))


def describe(imported: set[str]) -> dict[str, Any]:
    path = [entry for entry in sys.path if entry]
    installed = _installed(path)
    folders = {name: folder for name, (_, folder) in installed.items()}
    local = []
    for name, folder in folders.items():
        origin = _read(folder, "direct_url.json")
        # Conda builds each package from a folder, and says so.
        if origin and _read(folder, "INSTALLER").strip() != "conda":
            local.append(name)
            url = re.search(r'"url": *"file://([^"]*)"', origin)
            if url and re.search(r'"editable": *true', origin):
                from urllib.parse import unquote

                path.append(unquote(url[1]))
    return {
        "python": ".".join(map(str, sys.version_info[:3])),
        "packages": {name: version for name, (version, _) in installed.items()},
        "local": sorted(local),
        "needs": _needs(folders, imported) if imported else None,
        "path": path,
        "prefix": sys.prefix,
    }


if __name__ == "__main__":
    print(json.dumps(describe(set(sys.stdin.read().split()))))
