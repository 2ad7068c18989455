"""What the reducers of parsed JSON share."""

from collections.abc import Callable, Iterator
from typing import Any

from failarium import sdk
from failarium_plugins.reducers._encoding import decode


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


def keeping(node: dict[str, Any], offered: list[str], kept: list[str]) -> dict[str, Any]:
    """A copy of `node` without the keys that were offered and not kept."""
    gone = set(offered) - set(kept)
    return {key: value for key, value in node.items() if key not in gone}


def put(container: Any, key: str | int, value: Any) -> Any:
    """A copy of a list or a dict, with `value` at `key`."""
    changed = container.copy()
    changed[key] = value
    return changed
