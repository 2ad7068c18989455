"""Making the running Failarium importable in another environment, with no install."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from failarium._runner.python import host_finder

_MODULE = "_failarium_host"


def link_into(environment: Path, site_packages: Path) -> None:
    command = environment / "bin" / "failarium"  # for `failarium mcp wrap`
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m failarium "$@"\n')
    command.chmod(0o755)
    (folder := site_packages / host_finder.FOLDER).mkdir()
    for name, place in dict(_entries()).items():
        (folder / name).symlink_to(place)
    shutil.copy(host_finder.__file__, site_packages / f"{_MODULE}.py")
    (site_packages / f"{_MODULE}.pth").write_text(f"import {_MODULE}; {_MODULE}.install()\n")


@cache
def identity() -> list[str]:
    """What the links depend on. An environment that was built by another host is not reused."""
    versions = (f"{name} {each.version}" for name, each in sorted(_distributions().items()))
    return [sys.executable, __file__, *versions]


def compiled_dependencies() -> dict[str, str]:
    """The versions of those that another Python cannot borrow from this one."""
    found = _distributions().items()
    return {n: d.version for n, d in found if "-none-" not in (d.read_text("WHEEL") or "")}


def _entries() -> Iterator[tuple[str, Path]]:
    for distribution in _distributions().values():
        names = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        yield from ((name, Path(str(distribution.locate_file(name)))) for name in names)
    for package in ("failarium", "failarium_plugins"):  # An editable install does not list these.
        spec = find_spec(package)
        yield from ((package, Path(p)) for p in (spec and spec.submodule_search_locations) or ())


def _distributions() -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    waiting = ["failarium"]
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found[name] = metadata.distribution(name)
            wanted = map(Requirement, found[name].requires or ())
            waiting += [r.name for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})]
    return found
