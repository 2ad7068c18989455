"""Reading annotations: which classes a value may be of, and what is inside each."""

import inspect
import sys
import types
import typing
from collections import abc
from functools import lru_cache, partial
from typing import Any, NamedTuple

_USUAL_CLASS: dict[Any, type] = {
    **dict.fromkeys((abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}
_DEEPEST_ALIAS = 20
"""An alias may be defined in terms of itself."""


class Option(NamedTuple):
    """One class that an annotation allows."""

    cls: type
    args: tuple[Any, ...] = ()
    typed_dict: type | None = None

    def arg(self, index: int) -> Any:
        return self.args[index] if index < len(self.args) else Any


def options(hint: Any, depth: int = 0) -> list[Option]:
    """The classes that `hint` allows, in its order. There are none if it says nothing of use."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    inner: tuple[Any, ...]
    if hint is Any or hint is object or depth > _DEEPEST_ALIAS:
        return []
    if origin in (typing.Union, types.UnionType):
        inner = args
    elif origin in (typing.Annotated, typing.Required, typing.NotRequired, typing.Final):
        inner = args[:1]
    elif origin is typing.Literal:
        inner = tuple(map(type, args))
    elif isinstance(hint, typing.NewType):
        inner = (hint.__supertype__,)
    elif type(hint).__name__ == "TypeAliasType":
        inner = (hint.__value__,)
    else:
        cls = type(None) if hint is None else origin or hint
        if not isinstance(cls, type):
            return []
        # `typing.is_typeddict` does not know those of typing_extensions.
        if issubclass(cls, dict) and hasattr(cls, "__total__"):
            return [Option(dict, typed_dict=cls)]
        return [Option(_USUAL_CLASS.get(cls, cls), args)]
    return [option for each in inner for option in options(each, depth + 1)]


def empty(hint: Any) -> Any:
    """The JSON of "nothing", for a tool with this annotation."""
    first = next(iter(options(hint)), Option(dict))
    if first.cls in (str, bytes):
        return ""
    if first.cls in (list, set, frozenset) or (first.cls is tuple and first.arg(1) is ...):
        return []
    return {int: 0, float: 0.0, bool: False, type(None): None}.get(first.cls, {})


def of_function(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return _resolved(function, getattr(function, "__globals__", {}))


@lru_cache(maxsize=1024)
def of_class(cls: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        found |= _resolved(base, {**module, base.__name__: base})
    return found


def _resolved(owner: Any, names: dict[str, Any]) -> dict[str, Any]:
    """The annotations one by one, since any may name what only a type checker imports."""
    try:
        written = inspect.get_annotations(owner)
    except Exception:
        return {}
    found: dict[str, Any] = {}
    for name, annotation in written.items():
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        try:
            found |= typing.get_type_hints(holder, names, include_extras=True)
        except Exception:
            found[name] = annotation
    return found
