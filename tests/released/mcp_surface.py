"""The MCP server's surface, as a client sees it: tools, their arguments and their results.

`capture(root)` is an argument and `capture().case_id` is a key of the result. References are
followed, so the names under `$defs` are no part of the surface.
"""

import asyncio
import sys
from collections import defaultdict

from mcp import Client, StdioServerParameters

from released.surface import accepts_choice, json_type


def mcp_surface(root):
    surface = {}
    for tool in asyncio.run(_list_tools(root)):
        surface |= tool_surface(tool.name, tool.input_schema, tool.output_schema or {})
    return surface


async def _list_tools(root):
    arguments = ["-m", "failarium", "mcp", "serve", "--root", str(root)]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
        return (await client.list_tools()).tools


def tool_surface(name, inputs, outputs):
    surface = defaultdict(set, {name: set()})
    for key, argument in inputs.get("properties", {}).items():
        required = key in inputs.get("required", ())
        for route, schema, is_required in _walk(f"{name}({key})", argument, required, inputs):
            surface[route] |= _accepted(schema)
            if is_required:
                surface[route].add("required")
    for route, schema, is_required in _walk(f"{name}()", outputs, False, outputs):
        surface[route].update(f"gives {kind}" for kind in _types(schema))
        if is_required:
            surface[route].add("always")
    return dict(surface)


def _walk(route, schema, required, document, references=()):
    """Yield the route, the schema and whether it is required, for each alternative of each part."""
    if not isinstance(schema, dict):
        schema = {}  # `true` stands for any value.
    if "$ref" in schema:
        reference = schema["$ref"]
        if reference not in references:  # A recursive type is listed once.
            target = document["$defs"][reference.rpartition("/")[2]]
            yield from _walk(route, target, required, document, (*references, reference))
        return
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if alternatives:
        for alternative in alternatives:
            yield from _walk(route, alternative, required, document, references)
        return
    yield route, schema, required
    for key, inner in schema.get("properties", {}).items():
        is_required = key in schema.get("required", ())
        yield from _walk(f"{route}.{key}", inner, is_required, document, references)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if schema.get(keyword, False) is not False:
            yield from _walk(route + step, schema[keyword], False, document, references)


def _choices(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _types(schema):
    declared = schema.get("type", [])
    declared = [declared] if isinstance(declared, str) else declared
    return declared or list(map(json_type, _choices(schema)))


def _accepted(schema):
    if _choices(schema):
        return set(map(accepts_choice, _choices(schema)))
    return {f"accepts {kind}" for kind in _types(schema) or ["anything"]}
