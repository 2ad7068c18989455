"""A JSON Schema, kept valid: a provider refuses a broken one just as it does the one sought.

Providers ask for more than the standard does. Every schema must say what type it is, an array must
describe its items, and whatever `required` or `$ref` names must be there.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

import attrs

from failarium import sdk
from failarium_plugins.adapters._json import Object, child, objects, string
from failarium_plugins.reducers._parsed import Parsed, keeping, put

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_DEFINITIONS = ("$defs", "definitions")
_BRANCHES = ("anyOf", "any_of", "oneOf", "allOf", "enum", "type")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "$ref"}
_TARGETS = ("$id", "$anchor", "$dynamicAnchor")
_LISTS_OF_PROPERTIES = ("required", "propertyOrdering", "property_ordering")


def is_schema(node: Object) -> bool:
    """Whether an object that might be any data is surely a JSON Schema."""
    kind = node.get("type")
    if isinstance(kind, list):
        return bool(kind) and all(name in _TYPES for name in kind)
    members = {"object": "properties", "array": "items"}
    return isinstance(node.get(members.get(string(node, "type").lower(), "")), dict)


@attrs.frozen
class Schema(Parsed):
    """Drops properties, keywords, branches and unused definitions, at any depth."""

    is_root: bool = True
    """References lead anywhere in a schema, so only its root can mend those that an edit breaks."""

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        def mending(edit: Callable[..., Object], *arguments: Any) -> Callable[[Any], Object]:
            change = partial(edit, value, *arguments)
            return (lambda new: _mended(value, change(new))) if self.is_root else change

        inner = Schema(is_root=False)
        if properties := list(child(value, "properties").items()):
            yield sdk.drop(properties, mending(_with_properties), name="properties")
        optional = [key for key in value if not _is_needed(value, key)]
        yield sdk.drop(optional, mending(keeping, optional), name="keywords")
        for key, member in value.items():
            if key in _BRANCHES and isinstance(member, list) and len(member) > 1:
                yield sdk.drop(member, mending(_with_branches, key), name=key)
            if key == "description" and isinstance(member, str):
                yield sdk.part(member, partial(put, value, key), reducer="text")
            elif key in ("items", "additionalProperties") and isinstance(member, dict):
                yield sdk.part(member, mending(put, key), reducer=inner)
            for place, schema in _subschemas(key, member):
                yield sdk.part(schema, mending(_put_inside, key, place), reducer=inner)
        for key in _DEFINITIONS:
            if names := list(child(value, key)):
                yield sdk.drop(names, mending(_with_definitions, key, names), name=key)


def _is_needed(schema: Object, key: str) -> bool:
    if key in (*_BRANCHES, "const") and not {"type", "$ref"} & schema.keys():
        return True  # It stands for the type.
    if key == "prefixItems":
        return "items" not in schema
    return key in _STRUCTURE or key in _DEFINITIONS or key in _TARGETS


def _mended(old: Object, new: Object) -> Object:
    """`new`, without any mention of a property or a definition that it lacks and `old` had."""
    lost = _property_names(old) - _property_names(new)
    new = copy.deepcopy(new)

    def dangles(reference: Any) -> bool:
        if not isinstance(reference, str):
            return False
        return _target(new, reference) is None and _target(old, reference) is not None

    for node in list(objects(new)):
        if isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if str(name) not in lost]
        mapping = child(node, "discriminator", "mapping")
        if any(map(dangles, mapping.values())):
            del node["discriminator"]
        if dangles(node.get("$ref")):
            target = child(_target(old, node.pop("$ref")))
            node.update(_empty_object() if "properties" in target else {"type": "string"})
    return new


def _empty_object() -> Object:
    """The smallest object that OpenAI's strict mode accepts."""
    return {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def _property_names(root: Object) -> set[str]:
    return {name for node in objects(root) for name in child(node, "properties")}


def _target(root: Object, reference: str) -> Any:
    """What a JSON Pointer, an anchor or an id refers to in `root`, or None."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        named = (n for n in objects(root) if reference in (n.get("$id"), f"#{n.get('$anchor')}"))
        return next(named, None)
    node: Any = root
    for step in steps:
        members = {str(at): item for at, item in enumerate(node)} if type(node) is list else node
        node = child(members).get(step.replace("~1", "/").replace("~0", "~"))
    return node


def _subschemas(key: str, member: Any) -> list[tuple[str | int, Object]]:
    if key in ("properties", *_DEFINITIONS) and isinstance(member, dict):
        return [(name, schema) for name, schema in member.items() if isinstance(schema, dict)]
    if key.endswith(("Of", "_of")) and isinstance(member, list):
        return [(index, schema) for index, schema in enumerate(member) if isinstance(schema, dict)]
    return []


def _put_inside(schema: Object, key: str, place: str | int, inner: Object) -> Object:
    return schema | {key: put(schema[key], place, inner)}


def _with_properties(schema: Object, kept: list[tuple[str, Any]]) -> Object:
    if not kept and schema.get("type") == "OBJECT":  # Gemini's own form needs a property.
        kept = list(schema["properties"].items())[:1]
    new = schema | {"properties": dict(kept)}
    gone = list(schema["properties"].keys() - new["properties"].keys())
    for key in _LISTS_OF_PROPERTIES:
        if isinstance(schema.get(key), list):
            new[key] = [name for name in schema[key] if name not in gone]
    return new


def _with_branches(schema: Object, key: str, kept: list[Any]) -> Object:
    return schema | {key: kept or schema[key][:1]}


def _with_definitions(schema: Object, key: str, names: list[str], kept: list[str]) -> Object:
    left = keeping(schema[key], names, kept)
    return schema | {key: left} if left else keeping(schema, [key], [])
