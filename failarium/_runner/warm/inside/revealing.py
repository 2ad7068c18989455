"""Handing preloaded modules to a run as it imports them.

A run begins with the `sys.modules` of a cold one. When it imports a preloaded module, it is first
checked that importing it now would come to the same: the variables which the import read have the
same values, and no file of the workspace takes a name that it looked for. Otherwise the run is
stale. It ends at once, and is made again cold.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
from collections import deque
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Iterable, NoReturn  # noqa: UP035

from . import preloading
from .patches import PatchWatch
from .preloading import ImportStep, environ, namespace_of


class Revealer:
    """A finder and loader of the preloaded modules. It also notes the imports that it lacks."""

    def __init__(self, steps: list[ImportStep], scratch: str, imports: str, stale: str) -> None:
        """`imports` and `stale` are the paths of the files to report in."""
        self._scratch, self._imports, self._stale = scratch, imports, stale
        self._waiting = deque(steps)
        self._modules = {name: module for step in steps for name, module in step.modules.items()}
        self._hidden = {name: step for step in steps for name in step.modules}
        self._detached: dict[str, dict[str, Any]] = {}
        """For a hidden submodule, the namespace of its package."""
        self._known_path = {entry for entry in sys.path if not is_in(scratch, entry)}
        self._listings: dict[str, set[str]] = {}
        self._variables = dict(environ._data)
        self._lock = _thread.RLock()
        self._specs: dict[str, Any] = {}
        self._patches: PatchWatch | None = None

    def install(self, *, watches_patches: bool) -> None:
        if watches_patches:
            self._patches = PatchWatch(dict(sys.modules))
        for name, step in self._hidden.items():
            package, _, leaf = name.rpartition(".")
            if package in sys.modules and self._hidden.get(package) is not step:
                # Or `from package import leaf` would get it without a word to us.
                namespace = namespace_of(sys.modules[package])
                if namespace.get(leaf, self) is self._modules[name]:
                    self._detached[name] = namespace
                    del namespace[leaf]
        self.drop_preloaded()
        sys.meta_path = _Finders([self, *sys.meta_path])

    def drop_preloaded(self) -> None:
        for name in self._modules:
            sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return None  # It is only being asked whether there is such a module.
        if name in self._hidden:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        found = PathFinder.find_spec(name, path)
        if found and found.origin and not is_in(self._scratch, found.origin):
            # It is opened each time, since the program may close what it does not know.
            with contextlib.suppress(OSError), open(self._imports, "ab", buffering=0) as file:
                file.write(
                    ascii((name, preloading.changes_since(self._variables))).encode() + b"\n"
                )
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        with self._lock:
            while spec.name in self._hidden:  # A step may rest on any earlier one.
                self._reveal(self._waiting.popleft())
        module = self._modules[spec.name]
        self._specs[spec.name] = namespace_of(module).get("__spec__")
        return module

    def exec_module(self, module: Any) -> None:
        """Give the module its own spec back, which Python has just replaced with ours."""
        namespace = namespace_of(module)
        if getattr(namespace.get("__spec__"), "loader", None) is self:
            namespace["__spec__"] = self._specs[namespace["__spec__"].name]

    def _reveal(self, step: ImportStep) -> None:
        for key, value in step.read.items():
            if environ._data.get(key) != value:
                self._give_up(f"importing {step.name} reads {os.fsdecode(key)}, which has changed")
        for name in self._shadowing(step.sought):
            self._give_up(f"the program has a {name} of its own, which {step.name} would import")
        if self._patches and (patched := self._patches.patched(step.modules.values())):
            self._give_up(f"the program replaces {patched} before it imports {step.name}")
        for name, module in step.modules.items():
            if sys.modules.setdefault(name, module) is not module:
                self._give_up(f"the program put a {name} of its own in sys.modules")
            if name in self._detached:
                self._detached[name][name.rpartition(".")[2]] = module
        for name in step.modules:
            del self._hidden[name]
        preloading.apply(step.written)
        for stream, printed in zip((sys.stdout, sys.stderr), step.printed):  # noqa: B905
            if printed:
                stream.write(printed.decode(errors="replace"))

    def _shadowing(self, names: set[str]) -> Iterable[str]:
        """Those of `names` that are modules in a folder which the launcher did not search."""
        for entry in sys.path:
            if entry not in self._known_path and isinstance(entry, str):
                if entry not in self._listings:
                    files = os.listdir(entry or ".") if os.path.isdir(entry or ".") else ()
                    self._listings[entry] = {file.partition(".")[0] for file in files}
                specs = (PathFinder.find_spec(n, [entry]) for n in names & self._listings[entry])
                yield from (spec.name for spec in specs if spec and spec.origin)

    def _give_up(self, why: str) -> NoReturn:
        with open(self._stale, "w", errors="replace") as file:
            file.write(why)
        os._exit(1)


class _Finders(list):  # type: ignore[type-arg]
    """Keeps its first finder first. Pytest's would import second copies of its plugins."""

    def insert(self, index: Any, finder: Any) -> None:
        super().insert(index or 1, finder)


def is_in(folder: str, path: str) -> bool:
    """Whether a path is in `folder`, and is not led out of it by a link, as to a virtualenv."""
    return f"{os.path.realpath(path)}/".startswith(f"{folder}/")
