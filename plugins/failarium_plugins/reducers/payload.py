"""What tools take and give: JSON whose shape its reader relies on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.reducers._encoding import decode

SHORT = 16
"""A string of up to this length is most likely a name or a tag, so "quick" leaves it whole."""


class Parsed:
    """A base for reducers whose value is parsed JSON, or the bytes of a file that holds it."""

    def parse(self, data: bytes) -> bytes:
        if not isinstance(sdk.load_json(decode(data)[0]), dict | list):
            raise ValueError("it is no JSON object or array")
        return data

    def dump(self, value: Any) -> bytes:
        return value if isinstance(value, bytes) else sdk.dump_json(value)

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        raise NotImplementedError

    def inside(self, text: str, encode: Callable[[str], Any] = str) -> sdk.Move[Any]:
        """The JSON in `text` as a part. The text keeps its layout until something in it goes."""
        old = sdk.load_json(text)

        def put(new: Any) -> Any:
            return encode(text if new == old else sdk.dump_json(new).decode())

        return sdk.part(old, put, reducer=self)


class Payload(Parsed):
    """Drops members and items and shrinks strings, but never changes the type of a value.

    A string that holds a JSON object or array, as arguments and results often do, still does.
    """

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, bytes):
            yield self.inside(*decode(value))
        elif isinstance(value, dict):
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
            if isinstance(sdk.load_json(value), dict | list):
                yield self.inside(value)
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
