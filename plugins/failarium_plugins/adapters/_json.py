"""Looking into JSON of any shape. What is missing or of the wrong type reads as empty."""

from collections.abc import Iterable, Iterator
from typing import Any

Object = dict[str, Any]


def child(node: Any, *path: str) -> Object:
    """The object at `path` under `node`."""
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def children(node: Object, key: str) -> list[Object]:
    """The objects in the list under `key`."""
    items = node.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def string(node: Object, key: str) -> str:
    value = node.get(key)
    return value if isinstance(value, str) else ""


def number(node: Object, key: str, default: int = 0) -> int:
    value = node.get(key)
    return value if isinstance(value, int) else default


def objects(value: Any) -> Iterator[Object]:
    """Every object in `value`, in document order."""
    stack = [value]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield node
            stack.extend(reversed(node.values()))
        elif isinstance(node, list):
            stack.extend(reversed(node))


def made(node: Object, key: str) -> Object:
    """The object under `key`, which is put there if it is missing."""
    node[key] = child(node, key)
    return child(node, key)


def append(node: Object, key: str, item: Object) -> Object:
    """Add `item` to the list under `key`, which is put there if it is missing."""
    node[key] = [*children(node, key), item]
    return item


def remove(root: Object, nodes: Iterable[Object]) -> None:
    """Take these very objects out of `root`, along with any `tool_calls` that they leave empty."""
    gone = {id(node) for node in nodes}
    for parent in objects(root) if gone else ():
        for key, value in list(parent.items()):
            if id(value) in gone:
                del parent[key]
            elif isinstance(value, list) and any(id(item) in gone for item in value):
                value[:] = [item for item in value if id(item) not in gone]
                if not value and key == "tool_calls":  # Providers refuse an empty list here.
                    del parent[key]


def close_gap(nodes: list[Object], key: str, gap: Any) -> None:
    """Renumber `nodes` now that index `gap` is gone: clients use these as list positions."""
    if isinstance(gap, int) and all(node.get(key) != gap for node in nodes):
        for node in nodes:
            if number(node, key, gap) > gap:
                node[key] -= 1
