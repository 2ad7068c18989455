"""Read type hints: which classes they lead to, and which values they accept."""

import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping

from released.surface import accepts_choice


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "failarium"


def type_hints(thing):
    """Return the hints of `thing`, even those with names that only a type checker imports."""
    missing = {}
    while True:
        try:
            return typing.get_type_hints(thing, localns=missing or None)
        except NameError as error:
            if error.name in missing:
                raise
            missing[error.name] = _look_up(error.name)


def _look_up(name):
    # Sorted, so that the public package is asked before the modules inside it.
    for module in sorted(sys.modules):
        if module.partition(".")[0] == "failarium" and hasattr(sys.modules[module], name):
            return getattr(sys.modules[module], name)
    return typing.Any


def classes_in(hint):
    """Yield each of our classes in `hint`, however deep in unions and containers."""
    origin = typing.get_origin(hint) or hint
    if isinstance(origin, type) and is_ours(origin):
        yield origin
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def callback_arguments(hint):
    """Yield the hint of each value that is passed to a callback of this type."""
    for member in _union_members(hint):
        arguments = typing.get_args(member)
        if typing.get_origin(member) is Callable and arguments and arguments[0] is not ...:
            yield from arguments[0]


def accepted(hint):
    """Return the traits that say which choices and text a parameter, or each item of it, takes."""
    traits = set()
    for member in _union_members(hint):
        origin = typing.get_origin(member)
        if member in (typing.Any, object):
            traits.add("untyped")
        elif member is str:
            traits.add("accepts string")
        elif origin is typing.Literal:
            traits.update(map(accepts_choice, typing.get_args(member)))
        elif _is_collection(origin):
            for item in typing.get_args(member):
                traits |= accepted(item)
    return traits


def unpacked_keys(hints):
    """Yield the name, hint and whether it is required, for each key of an `Unpack[TypedDict]`."""
    for hint in hints:
        if typing.get_origin(hint) is typing.Unpack:
            (options,) = typing.get_args(hint)
            options = typing.get_origin(options) or options  # A generic one is an alias.
            for name, key_hint in type_hints(options).items():
                yield name, key_hint, name in options.__required_keys__


def _is_collection(origin):
    is_iterable = isinstance(origin, type) and issubclass(origin, Iterable)
    return is_iterable and not issubclass(origin, Mapping)


def _union_members(hint):
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)
