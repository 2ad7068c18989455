"""An adapter for any HTTP endpoint, configured by host and path."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal
from urllib.parse import parse_qsl

import attrs

from failarium import sdk
from failarium_plugins.adapters._json import child, objects, string

_URL = re.compile(r"(?:[^:/?#]+://(?:[^/?#]*@)?([^/?#]*))?([^?#]*)")
_ARGUMENTS = ("arguments", "args", "input")
_TEXT = attrs.validators.optional(attrs.validators.instance_of(str))


def _names(names: str | Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


@attrs.frozen(kw_only=True)
class Generic:
    """Treats the endpoints that match as a tool, or as a model. Unconfigured, it matches none."""

    host: str | None = attrs.field(default=None, validator=_TEXT)
    """A glob for the host, with or without its port."""
    path: str | None = attrs.field(default=None, validator=_TEXT)
    """A glob for the path."""
    kind: Literal["model", "tool"] = attrs.field(
        default="tool", validator=attrs.validators.in_(("model", "tool"))
    )
    route: str | None = attrs.field(default=None, validator=_TEXT)
    """What to call the tool or the model. By default, the method and the path."""
    volatile: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    """Query parameters, and fields at any depth of a JSON body, that differ from run to run."""

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        host, path = _host_and_path(request.url)
        if not self._matches(host.lower(), path):
            return None
        route = self.route or f"{request.method} {path}"
        query = request.url.partition("#")[0].partition("?")[2]
        pairs = [p for p in parse_qsl(query, keep_blank_values=True) if p[0] not in self.volatile]
        body = _value(request.body)
        for node in objects(body):
            for name in self.volatile:
                node.pop(name, None)
        pairs.sort(key=lambda pair: pair[0])
        key = {"method": request.method, "path": path, "query": [*map(list, pairs)], "body": body}
        meaning = sdk.Meaning(kind=self.kind, route=route, key=key)
        if self.kind == "model":
            return attrs.evolve(meaning, calls=_calls(response)) if response else meaning
        call = sdk.ToolCall(name=route, arguments=body if request.body else dict(pairs))
        results = (
            [
                sdk.ToolResult(
                    content=_value(response.body), name=route, error=response.status >= 400
                )
            ]
            if response
            else []
        )
        return attrs.evolve(meaning, calls=(call,), results=tuple(results))

    def _matches(self, host: str, path: str) -> bool:
        hosts = (host, host.rpartition(":")[0] or host)
        return (
            bool(self.host or self.path)
            and any(fnmatchcase(name, (self.host or "*").lower()) for name in hosts)
            and fnmatchcase(path, self.path or "*")
        )


def _host_and_path(url: str) -> tuple[str, str]:
    """The host, with any port, and the path of `url`, however malformed it is."""
    found = _URL.match(url)
    assert found  # Every part of the pattern is optional.
    return found[1] or "", found[2]


def _value(body: bytes) -> Any:
    """A body as JSON, or else as text in which no two bodies look alike."""
    return sdk.load_json(body, body.decode(errors="surrogateescape"))


def _calls(response: sdk.Response) -> tuple[sdk.ToolCall, ...]:
    """Every object that has a name and arguments, which is all that protocols agree on."""
    answer = sdk.AnswerParts()
    inside: set[int] = set()
    for node in objects([event.json() for event in sdk.read_events(response)]):
        function = child(node, "function") or node
        key = next((key for key in _ARGUMENTS if key in function), None)
        if key and string(function, "name") and id(node) not in inside:
            answer.add_whole_call(
                node, function, key, string(node, "call_id") or string(node, "id")
            )
            inside.update(map(id, objects(node)))
    return tuple(call.get() for call in answer.calls.values())
