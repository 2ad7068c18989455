"""Places inside a JSON value."""

import json
from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]


def walk(value: Any) -> Iterator[tuple[Path, Any]]:
    """Each value inside `value`, itself included, with the way to it. The outermost come first."""
    queue: list[tuple[Path, Any]] = [((), value)]
    for path, node in queue:
        yield path, node
        if isinstance(node, dict | list):
            members = node.items() if isinstance(node, dict) else enumerate(node)
            queue += (((*path, key), member) for key, member in members)


def find(root: Any, wanted: Any) -> Path | None:
    """The way to the outermost value that equals `wanted`."""
    return next((path for path, value in walk(root) if value == wanted), None)


def put(root: Any, path: Path, value: Any) -> Any:
    """`root` with `value` at `path`. It copies only what lies on the way."""
    if not path:
        return value
    changed = root.copy()
    changed[path[0]] = put(root[path[0]], path[1:], value)
    return changed


def inside(text: str) -> Any:
    """The object or array that a string holds as JSON, or None."""
    try:
        return json.loads(text) if text.lstrip()[:1] in ("[", "{") else None
    except (ValueError, RecursionError):
        return None
