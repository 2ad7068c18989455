"""What tools take and give: JSON whose shape its reader relies on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._json import Object, children, string
from failarium_plugins.adapters._texts import STAND_IN, put_text
from failarium_plugins.reducers._encoding import decode
from failarium_plugins.reducers._parsed import Parsed, keeping, put
from failarium_plugins.reducers._schema import Schema, is_schema

SHORT = 16
"""A string of up to this length is most likely a name or a tag, so "quick" leaves it whole."""

_BLOCKS: dict[str, tuple[str, ...]] = {
    "text": ("text",),
    "input_text": ("text",),
    "output_text": ("text",),
    "refusal": ("refusal",),
    "resource": ("resource",),
    "search_result": ("content",),
    "tool_use": ("input",),
    "tool_result": ("content",),
    "image": ("data", "source"),
    "audio": ("data",),
    "document": ("source",),
    "resource_link": ("uri",),
    "image_url": ("image_url",),
    "input_audio": ("input_audio",),
    "input_image": ("image_url", "file_id"),
    "input_file": ("file_data", "file_id", "file_url"),
    "computer_screenshot": ("image_url", "file_id"),
    "tool_reference": ("tool_name",),
    "thinking": ("signature",),
    "redacted_thinking": ("data",),
}
"""The content blocks of MCP, Anthropic and OpenAI: each type, and the members that tell it."""
_SHRINKS = ("text", "refusal", "resource", "content", "input", "structuredContent")
"""The members of a block or a result that may be edited. Others hold ids, URLs or base64."""
_OPTIONAL = ("_meta", "annotations", "cache_control", "citations", "isError", "structuredContent")
_IN_A_RESULT = {"content", "structuredContent", "isError", "resultType", "_meta"}
_IN_A_RESOURCE = {"uri", "text", "blob", "mimeType", "_meta"}


class Payload(Parsed):
    """Drops members and items and shrinks strings, but never changes the type of a value.

    A string that holds a JSON object or array, as arguments and results often do, still does. An
    MCP result, a content block and a JSON Schema each stay a valid one.
    """

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, bytes):
            yield self.inside(*decode(value))
        elif isinstance(value, dict):
            yield from self._members(value)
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

    def _members(self, value: Object) -> Iterator[sdk.Move[Any]]:
        if is_schema(value):
            yield from Schema().moves(value)
            return
        write: Callable[[Object, str, Any], Object]
        if _has_fixed_shape(value):
            required = ("annotations",) if value.get("type") == "output_text" else ()
            optional = [key for key in value if key in _OPTIONAL and key not in required]
            editable, write = [key for key in value if key in _SHRINKS], _put_in_block
        else:
            # In {"type": "point", "point": ...}, the tag is part of the shape.
            tagged = value.get("type") in [*value]
            optional = [key for key in value if not (tagged and key == "type")]
            editable, write = optional, put
        yield sdk.drop(optional, partial(keeping, value, optional), name="members")
        for key in editable:
            yield sdk.part(value[key], partial(write, value, key), reducer=self)


def _is_block(node: Object) -> bool:
    return any(key in node for key in _BLOCKS.get(string(node, "type"), ()))


def _has_fixed_shape(node: Object) -> bool:
    """Whether `node` is a content block, an MCP resource, or a result or message with blocks."""
    if isinstance(node.get("content"), list):
        blocks = children(node, "content")
        if any(map(_is_block, blocks)) or (not node["content"] and node.keys() <= _IN_A_RESULT):
            return True
    is_resource = "uri" in node and ("text" in node or "blob" in node)
    return _is_block(node) or (is_resource and node.keys() <= _IN_A_RESOURCE)


def _put_in_block(block: Object, key: str, value: Any) -> Object:
    changed = dict(block)
    if isinstance(value, str):
        is_emptied = block[key].strip() and not value.strip()
        put_text(changed, key, STAND_IN if is_emptied else value)
    elif value == [] and key == "content" and not block.keys() <= _IN_A_RESULT:
        changed[key] = block[key][:1]  # Only an MCP result may be left with no block.
    else:
        changed[key] = value
    return changed
