"""The definitions of tools, which all protocols spell in much the same way."""

import copy

from failarium import sdk
from failarium_plugins.adapters._json import Object, child, string

ANY_OBJECT: Object = {"type": "object"}
"""The schema of plain JSON mode, and of a tool that was given none."""
SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)


def function_of(tool: Object) -> Object:
    """The object that has the name of a tool or of a call, and its schema or arguments."""
    function, custom = child(tool, "function"), child(tool, "custom")
    # Some servers send both, with one left blank. A fragment of a stream need not say which.
    kind = string(tool, "type") or ("custom" if any(custom.values()) else "function")
    if custom and kind == "custom":
        return custom
    return function or custom or child(tool, "toolSpec") or tool


def read_tool(node: Object, *, hosted: bool = False, name: str = "") -> sdk.ToolDefinition:
    function = function_of(node)
    return sdk.ToolDefinition(
        name=string(function, "name") or name or string(node, "type"),
        description=string(function, "description"),
        parameters=next((function[key] for key in SCHEMA_KEYS if key in function), None),
        hosted=hosted,
    )


def spell_function(tool: sdk.ToolDefinition, schema_key: str) -> Object:
    described = {"description": tool.description} if tool.description else {}
    schema = copy.deepcopy(tool.parameters or ANY_OBJECT)
    return {"name": tool.name, **described, schema_key: schema}
