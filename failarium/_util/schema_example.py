"""The plainest value that fits a JSON Schema, as far as models' structured outputs use one."""

from typing import Any

from failarium._util import json_tree

_DEEPEST = 20
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "email": "nobody@example.invalid",
    "uri": "https://example.invalid/",
}


def example(schema: Any, word: str) -> Any:
    """`word` is used for strings. Patterns and conditions are passed over."""
    places = {"/".join(["#", *map(str, path)]): node for path, node in json_tree.walk(schema)}

    def of(node: Any, depth: int) -> Any:
        if not isinstance(node, dict) or depth > _DEEPEST:
            return None
        if "$ref" in node:
            return of(places.get(str(node["$ref"])), depth + 1)
        if "const" in node or node.get("enum"):
            return node["const"] if "const" in node else node["enum"][0]
        if options := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
            return None if {"type": "null"} in options else of(options[0], depth + 1)
        kind = node.get("type", "object")
        match ("null" if "null" in kind else kind[0]) if isinstance(kind, list) else kind.lower():
            case "object":
                members = node.get("properties", {})
                return {name: of(members.get(name), depth + 1) for name in node.get("required", ())}
            case "array":
                return [of(node.get("items"), depth + 1)] * min(node.get("minItems", 0), 100)
            case "string":
                return _FORMATS.get(node.get("format", ""), word[: node.get("maxLength")])
            case "integer" | "number":
                return node.get("minimum", node.get("exclusiveMinimum", -1) + 1)
            case "boolean":
                return False
        return None

    return of(schema, 0)
