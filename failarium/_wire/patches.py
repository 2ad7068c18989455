"""Replacing other libraries' functions for a while, beside whoever else does the same.

A test suite or a tracer may patch the same function before a patch of ours, or on top of it, and
take its own away in any order. So a patch is only ever removed from the top. One that lies under
another's stays where it is, and from then on passes every call straight through.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

Hook = Callable[..., Any]
"""It is called with the function that it replaces, and then with that function's arguments."""

_INHERITED = object()
_retired: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""For each wrapper that could not be removed, what it had replaced."""


class Patches:
    """A set of patches that end together. The caller keeps threads apart."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, str], _Patch] = {}

    def wrap(self, owner: Any, name: str, hook: Hook) -> None:
        """Send calls of a class's or module's function through `hook`, unless they already go."""
        if (owner, name) not in self._made:
            self._made[owner, name] = _Patch(owner, name, hook)

    def undo(self) -> None:
        while self._made:
            self._made.popitem()[1].undo()


class _Patch:
    def __init__(self, owner: Any, name: str, hook: Hook) -> None:
        self._owner, self._name = owner, name
        _remove_retired(owner, name)
        self._replaced = vars(owner).get(name, _INHERITED)
        self._hooks = [hook]
        self._wrapper = _wrapper(_callable(owner, name), self._hooks)
        setattr(owner, name, self._wrapper)

    def undo(self) -> None:
        self._hooks[0] = _pass_through
        _retired[self._wrapper] = self._replaced
        _remove_retired(self._owner, self._name)


def _callable(owner: Any, name: str) -> Any:
    """The function as a wrapper must call it, which for a method is with the instance first."""
    real = getattr(owner, name)
    if isinstance(owner, type) and not hasattr(inspect.getattr_static(owner, name), "__get__"):
        return lambda _, /, *args, **options: real(*args, **options)  # A mock takes no instance.
    return real


def _wrapper(real: Any, hooks: list[Hook]) -> Any:
    def call(*args: Any, **options: Any) -> Any:
        return hooks[0](real, *args, **options)

    async def call_async(*args: Any, **options: Any) -> Any:
        return await hooks[0](real, *args, **options)

    return functools.wraps(real)(call_async if inspect.iscoroutinefunction(real) else call)


def _pass_through(real: Any, /, *args: Any, **options: Any) -> Any:
    return real(*args, **options)


def _remove_retired(owner: Any, name: str) -> None:
    # The exact type counts, since a tracer's proxy for a function claims to be equal to it.
    while type(top := vars(owner).get(name)) is type(_pass_through) and top in _retired:
        if _retired[top] is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, _retired[top])
