"""A JSON Schema, kept valid: a provider refuses a broken one just as it does the one sought."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._json import Object, child, objects, string
from failarium_plugins.reducers.payload import Parsed, keeping, put

_DEFINITIONS = ("$defs", "definitions")
_BRANCHES = ("anyOf", "oneOf", "allOf", "enum")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "$ref"}


class Schema(Parsed):
    """Drops properties, keywords, branches and unused definitions, at any depth."""

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if properties := list(child(value, "properties").items()):
            yield sdk.drop(properties, partial(_with_properties, value), name="properties")
        optional = [key for key in value if key not in _STRUCTURE and key not in _DEFINITIONS]
        yield sdk.drop(optional, partial(keeping, value, optional), name="keywords")
        for key, member in value.items():
            here = partial(put, value, key)
            if key in _BRANCHES and isinstance(member, list) and member:
                yield sdk.drop(member, partial(_with_branches, value, key), name=key)
            if key == "description" and isinstance(member, str):
                yield sdk.part(member, here, reducer="text")
            elif key in ("items", "additionalProperties") and isinstance(member, dict):
                yield sdk.part(member, here, reducer=self)
            for place, schema in _subschemas(key, member):
                yield sdk.part(schema, partial(_put_inside, value, key, place), reducer=self)
        used = {string(node, "$ref").rpartition("/")[2] for node in objects(value)}
        for key in _DEFINITIONS:
            if unused := [name for name in child(value, key) if name not in used]:
                yield sdk.drop(unused, partial(_with_definitions, value, key, unused), name=key)


def _subschemas(key: str, member: Any) -> list[tuple[str | int, Object]]:
    if key in ("properties", *_DEFINITIONS) and isinstance(member, dict):
        return [(name, schema) for name, schema in member.items() if isinstance(schema, dict)]
    if key.endswith("Of") and isinstance(member, list):
        return [(index, schema) for index, schema in enumerate(member) if isinstance(schema, dict)]
    return []


def _put_inside(schema: Object, key: str, place: str | int, inner: Object) -> Object:
    return schema | {key: put(schema[key], place, inner)}


def _with_properties(schema: Object, kept: list[tuple[str, Any]]) -> Object:
    new = schema | {"properties": dict(kept)}
    if isinstance(required := schema.get("required"), list):
        gone = list(schema["properties"].keys() - new["properties"].keys())
        new["required"] = [name for name in required if name not in gone]
    return new


def _with_branches(schema: Object, key: str, kept: list[Any]) -> Object:
    return schema | {key: kept} if kept else keeping(schema, [key], [])


def _with_definitions(schema: Object, key: str, unused: list[str], kept: list[str]) -> Object:
    left = keeping(schema[key], unused, kept)
    return schema | {key: left} if left else keeping(schema, [key], [])
