"""Noticing that a program has patched something which a preloaded module had already taken.

A program may replace `sdk.Client`, and only then import a framework that does `from sdk import
Client`. Cold, the framework gets the replacement. Preloaded, it has the original, and the run may
well end in the same way until a fault comes along. Looking takes longer than a run, so it is done
only in the run that tests a launcher.
"""

from __future__ import annotations

from typing import Any, Iterable  # noqa: UP035

from .preloading import namespace_of


class PatchWatch:
    def __init__(self, modules: dict[str, Any]) -> None:
        """`modules` are as the launcher left them, in the order in which they were imported."""
        self._homes: dict[int, list[tuple[str, dict[str, Any], str]]] = {}
        """For each class and function, where the package that first had it offers it."""
        for name, module in modules.items():
            package, namespace = name.partition(".")[0].lstrip("_"), namespace_of(module)
            for key, value in namespace.items():
                if callable(value):
                    homes = self._homes.setdefault(id(value), [])
                    if not homes or homes[0][0] == package:
                        homes.append((package, namespace, key))

    def patched(self, modules: Iterable[Any]) -> str | None:
        """The name of something that these modules hold or derive from, and that was replaced."""
        held = {id(value): value for m in modules for value in namespace_of(m).values()}
        classes = [value for value in held.values() if issubclass(type(value), type)]
        held.update((id(base), base) for kind in classes for base in kind.__bases__)
        for identity, value in held.items():
            for _, namespace, key in self._homes.get(identity, ()):
                if namespace.get(key, value) is not value:
                    return f"{namespace.get('__name__')}.{key}"
        return None
