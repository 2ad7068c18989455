"""The one plain-data form of a result: what the CLI prints, the MCP server sends and a run stores.

It is a result's public fields, less those kept out of its repr, and its public properties.
"""

import math
import os
from collections.abc import Mapping
from enum import Enum
from functools import cache, cached_property
from typing import Any, get_type_hints

import attrs

from failarium._util.viewable import Viewable


@cache
def members(cls: type) -> dict[str, Any]:
    """The name and type of each thing that the plain form of a `cls` holds."""
    hints = get_type_hints(cls)
    found = {field.name: hints[field.name] for field in attrs.fields(cls) if field.repr}
    for name in dir(cls):
        if isinstance(member := getattr(cls, name, None), property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            found[name] = get_type_hints(getter)["return"]
    return {name: hint for name, hint in found.items() if not name.startswith("_")}


def plain(value: Any) -> Any:
    """`value` as JSON values."""
    match value:
        case Enum():
            return value.value
        case os.PathLike():
            return os.fspath(value)
        case float() if math.isnan(value):
            return None
        case Mapping():
            return {name: plain(item) for name, item in value.items()}
        case list() | tuple():
            return list(map(plain, value))
        case _ if attrs.has(type(value)):
            return {name: plain(getattr(value, name)) for name in members(type(value))}  # type: ignore[arg-type]
    return value


class Result(Viewable):
    """What an operation gives back."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """This result as JSON values, as `failarium --json` prints it."""
        data: dict[str, Any] = plain(self._data())
        return data

    def _data(self) -> object:
        """What `to_dict` is made from, for a result whose own fields hold more than JSON should."""
        return self
