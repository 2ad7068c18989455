"""What tools take and give: JSON whose shape its reader relies on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from failarium import sdk

SHORT = 16
"""A string of up to this length is most likely a name or a tag, so "quick" leaves it whole."""


class Payload:
    """Drops members and items and shrinks strings, but never changes the type of a value.

    A string that holds a JSON object or array, as arguments and results often do, still does.
    """

    def parse(self, data: bytes) -> Any:
        if (value := sdk.load_json(data)) is None:
            raise ValueError("it is not JSON")
        return value

    def dump(self, value: Any) -> bytes:
        return sdk.dump_json(value)

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, dict):
            # In {"type": "text", "text": ...}, the tag is part of the shape.
            tagged = value.get("type") in [*value]
            optional = [key for key in value if not (tagged and key == "type")]
            yield sdk.drop(optional, partial(keeping, value, optional), name="members")
            for key in optional:
                yield sdk.part(value[key], partial(put, value, key), reducer=self)
        elif isinstance(value, list):
            yield sdk.drop(value, list, name="items")
            for index, item in enumerate(value):
                yield sdk.part(item, partial(put, value, index), reducer=self)
        elif isinstance(value, str):
            if isinstance(inner := sdk.load_json(value), dict | list):
                yield sdk.part(inner, lambda new: sdk.dump_json(new).decode(), reducer=self)
            elif len(value) > SHORT:
                yield sdk.part(value, str, reducer="text")
            else:
                yield sdk.drop(value, "".join, name="characters", fine=True)


def keeping(node: dict[str, Any], offered: list[str], kept: list[str]) -> dict[str, Any]:
    """A copy of `node` without the keys that were offered and not kept."""
    gone = set(offered) - set(kept)
    return {key: value for key, value in node.items() if key not in gone}


def put(container: Any, key: str | int, value: Any) -> Any:
    """A copy of a list or a dict, with `value` at `key`."""
    changed = container.copy()
    changed[key] = value
    return changed
