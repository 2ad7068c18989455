"""The one walk from our values to JSON values.

Its uses differ only in which members of an attrs value they take. A result shows its public fields
and properties. A stored document leaves out whatever is at its default.
"""

import math
import os
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache, cached_property
from typing import Any, get_type_hints

import attrs

from failarium._util.viewable import Viewable

Members = Callable[[Any], Mapping[str, Any]]
"""Picks the members of an attrs value that go into its JSON object."""


@cache
def member_types(cls: type) -> dict[str, Any]:
    """The name and type of each member that a result of this class shows.

    A field that is kept out of the repr is too large or too private to show here either.
    """
    hints = get_type_hints(cls)
    found = {field.name: hints[field.name] for field in attrs.fields(cls) if field.repr}
    for name in dir(cls):
        member = getattr(cls, name, None)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            found[name] = get_type_hints(getter)["return"]
    return {name: hint for name, hint in found.items() if not name.startswith("_")}


def shown_members(value: Any) -> Mapping[str, Any]:
    """What a result shows. JSON has no NaN, so that becomes None."""
    cls: type = type(value)
    found = {name: getattr(value, name) for name in member_types(cls)}
    return {name: None if _is_nan(item) else item for name, item in found.items()}


def all_fields(value: Any) -> Mapping[str, Any]:
    return attrs.asdict(value, recurse=False)


def to_json(value: Any, members: Members = shown_members) -> Any:
    """Return `value` as JSON values. By default, as the CLI and the MCP server show it."""
    match value:
        case Enum():
            return value.value
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {name: to_json(item, members) for name, item in value.items()}
        case list() | tuple():
            return [to_json(item, members) for item in value]
        case _ if attrs.has(type(value)):
            return to_json(members(value), members)
    return value


def to_document(value: Any) -> Any:
    """Return `value` as a plan file spells it, without the fields that are at their defaults."""
    return to_json(value, _given_fields)


def _given_fields(value: Any) -> Mapping[str, Any]:
    if hasattr(value, "_document"):  # The value has a spelling of its own.
        return dict(value._document())
    fields = ((field, getattr(value, field.name)) for field in attrs.fields(type(value)))
    return {field.name: item for field, item in fields if item != field.default}


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


class Result(Viewable):
    """The base of what operations return."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Return this result as JSON values, as `failarium --json` prints it."""
        data: dict[str, Any] = to_json(self._data())
        return data

    def _data(self) -> object:
        """What `to_dict` is made from. A result that holds a whole case gives a summary here."""
        return self
