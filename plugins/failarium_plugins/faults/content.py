"""Actions that change what an answer says, and keep its framing."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal

import attrs

from failarium import sdk

_NOT_JSON = object()


@attrs.frozen(kw_only=True)
class _PathAction(ABC):
    """Changes each value that a JSONPath selects. It fires only if that makes a difference."""

    path: str = attrs.field(validator=sdk.check_path)
    within: Literal["body", "arguments", "result"] = "body"
    """What `$` is: each JSON event, the selected call's arguments, or a tool's own result."""

    @abstractmethod
    def change(self, value: Any) -> Any: ...

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        if self.within == "arguments":
            edited = self._in_arguments(response, meaning)
        else:
            in_mcp = self.within == "result" and meaning.route == "tools/call"
            edit = self._in_mcp_result if in_mcp else self._edit
            events = ((event, event.json(_NOT_JSON)) for event in sdk.read_events(response))
            edited = sdk.write_events(
                response, (e if v is _NOT_JSON else e.with_json(edit(v)) for e, v in events)
            )
        return None if edited.body == response.body else sdk.Delivery(edited)

    def _edit(self, document: Any) -> Any:
        return sdk.edit_json(document, self.path, self.change)

    def _in_arguments(self, response: sdk.Response, meaning: sdk.Target) -> sdk.Response:
        if meaning.editor is None or meaning.call is None:
            return response
        call = meaning.calls[meaning.call]
        changed = attrs.evolve(call, arguments=self._edit(call.arguments))
        return meaning.editor.with_call(response, meaning.call, changed)

    def _in_mcp_result(self, message: Any) -> Any:
        """Servers send a result twice, as structured content and as JSON in a text block."""

        def in_text(text: Any) -> Any:
            old = sdk.load_json(text, _NOT_JSON) if isinstance(text, str) else _NOT_JSON
            new = old if old is _NOT_JSON else self._edit(old)
            same = new is old or sdk.dump_json(new) == sdk.dump_json(old)
            return text if same else sdk.dump_json(new).decode()

        message = sdk.edit_json(message, "$.result.structuredContent", self._edit)
        return sdk.edit_json(message, "$.result.content[*].text", in_text)


@attrs.frozen(kw_only=True)
class Delete(_PathAction):
    """Removes a member. An array's item becomes null, so that the others keep their places."""

    shift: bool = False
    """Remove an array's item outright."""

    def change(self, value: Any) -> Any:
        return sdk.REMOVE

    def _edit(self, document: Any) -> Any:
        if self.shift:
            return super()._edit(document)
        marked = sdk.edit_json(document, self.path, lambda _: _NOT_JSON)
        return document if marked is document else _without_marks(marked)


def _without_marks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_marks(item) for key, item in value.items() if item is not _NOT_JSON}
    if isinstance(value, list):
        return list(map(_without_marks, value))
    return None if value is _NOT_JSON else value


@attrs.frozen(kw_only=True)
class Set(_PathAction):
    """Replaces a value that is there."""

    value: Any = None

    def change(self, value: Any) -> Any:
        return self.value


@attrs.frozen(kw_only=True)
class ChangeType(_PathAction):
    """Gives a value another JSON type, and keeps what it says where that is possible."""

    type: Literal["string", "number", "boolean", "null", "object", "array"]

    def change(self, value: Any) -> Any:
        text = value if isinstance(value, str) else sdk.dump_json(value).decode()
        number = sdk.load_json(text)
        fits = type(number) is int or (type(number) is float and math.isfinite(number))
        values: dict[str, Any] = {"string": text, "number": number if fits else 0, "boolean": False}
        return (values | {"null": None, "object": {}, "array": []})[self.type]


@attrs.frozen(kw_only=True)
class Duplicate(_PathAction):
    """Repeats the last item of an array."""

    def change(self, value: Any) -> Any:
        return value + value[-1:] if isinstance(value, list) else value


@attrs.frozen(kw_only=True)
class Reverse(_PathAction):
    """Reverses an array."""

    def change(self, value: Any) -> Any:
        return value[::-1] if isinstance(value, list) else value


@attrs.frozen(kw_only=True)
class Truncate(_PathAction):
    """Cuts the body after so many bytes. With a path, it cuts the text that is there."""

    max_bytes: int = attrs.field(default=0, validator=attrs.validators.ge(0))
    path: str = attrs.field(default="$", validator=sdk.check_path)

    def change(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return value.encode(errors="replace")[: self.max_bytes].decode(errors="ignore")

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        if (self.path, self.within) != ("$", "body"):
            return super().apply(response, meaning)
        if response.size <= self.max_bytes:
            return None
        frames, room = [], self.max_bytes
        for frame in response.frames:
            frames.append(sdk.Frame(frame.data[:room], frame.delay))
            if (room := room - len(frame.data)) <= 0:
                break
        return sdk.Delivery(attrs.evolve(response, frames=tuple(frames), ending="complete"))


@attrs.frozen(kw_only=True)
class EmptySuccess:
    """Answers 200 and `{}`. For MCP that is the result, since a client ignores what has no id."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        events = [event for event in sdk.read_events(response) if event.data]
        last = events[-1].json() if events else None
        empty: Any = {}
        if isinstance(last, dict) and {"jsonrpc", "id"} <= last.keys():
            empty = {"jsonrpc": last["jsonrpc"], "id": last["id"], "result": {}}
        whole = sdk.Event(framing="whole", frames=())
        event = (events[-1] if events else whole).with_json(empty)
        success = attrs.evolve(response, status=200, ending="complete")
        return sdk.Delivery(sdk.write_events(success, [event]))
