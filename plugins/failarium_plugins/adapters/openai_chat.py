"""OpenAI's Chat Completions, which most gateways and local servers also speak."""

import re
from collections.abc import Hashable, Iterator

from failarium import sdk
from failarium_plugins.adapters._answer import Answer, AnswerCall, close_gap
from failarium_plugins.adapters._json import Object, child, children, number, string
from failarium_plugins.adapters._model import Link, ModelAdapter, tool_result


class OpenAIChat(ModelAdapter):
    """`POST .../chat/completions`, whole or as server-sent events."""

    endpoint = re.compile(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions/?$")
    volatile = frozenset(
        {"metadata", "prompt_cache_key", "safety_identifier", "store", "stream_options", "user"}
    )

    def links(self, message: Object) -> Iterator[Link]:
        if message.get("role") in ("tool", "function"):
            yield Link(message, message, "tool_call_id", True)
        elif "tool_calls" in message or "function_call" in message:
            for call in _calls(message):
                yield Link(call, call, "id", False)

    def result(self, link: Link) -> sdk.ToolResult:
        name = string(link.node, "name") or string(link.node, "tool_name")
        return tool_result(link, link.node.get("content"), name=name)

    def read(self, event: Object, answer: Answer) -> None:
        answer.count(child(event, "usage"), ("prompt_tokens",), ("completion_tokens",))
        for choice in children(event, "choices"):
            which = number(choice, "index")
            delta, message = child(choice, "delta"), child(choice, "message")
            if which == 0:
                answer.text().add_piece(delta, "content")
                _read_content(message, answer)
            for node in _calls(message):
                function, arguments = _function(node)
                answer.add_whole_call(node, function, arguments, string(node, "id"))
            for fragment in _calls(delta):
                _read_fragment(fragment, answer.call(_key(which, fragment, answer)))

    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        choices = [choice for event in events for choice in children(event, "choices")]
        fragments = [node for choice in choices for node in _calls(child(choice, "delta"))]
        close_gap(fragments, "index", dropped.nodes[0].get("index"))
        for choice in choices:
            if last and choice.get("finish_reason") in ("tool_calls", "function_call"):
                choice["finish_reason"] = "stop"

    def hollow(self, event: Object) -> bool:
        return not event.get("usage") and not any(
            choice.get("finish_reason") or any(child(choice, "delta").values())
            for choice in children(event, "choices")
        )


def _calls(message: Object) -> list[Object]:
    legacy = child(message, "function_call")
    return children(message, "tool_calls") or ([legacy] if legacy else [])


def _function(node: Object) -> tuple[Object, str]:
    """The object that has a call's name, and the key of the arguments in it."""
    if custom := child(node, "custom"):
        return custom, "input"
    return child(node, "function") or node, "arguments"


def _read_content(message: Object, answer: Answer) -> None:
    if isinstance(message.get("content"), str):
        answer.text().add_copy(message, "content")
    for index, part in enumerate(children(message, "content")):
        answer.text(index).add_copy(part, "text")


def _key(choice: int, fragment: Object, answer: Answer) -> Hashable:
    """Which call a fragment belongs to. Some servers send no index, or the same one for all."""
    place = (choice, number(fragment, "index", -1))
    id = string(fragment, "id")
    for key, call in reversed(answer.calls.items()):
        if isinstance(key, tuple) and key[0] == choice:
            here = place in (key[:2], (choice, -1))
            named_anew = id and call.id not in ("", id) and _function(fragment)[0].get("name")
            if here and not named_anew:
                return key
    return (*place, len(answer.calls))


def _read_fragment(fragment: Object, call: AnswerCall) -> None:
    function, arguments = _function(fragment)
    call.id = call.id or string(fragment, "id")
    call.nodes.append(fragment)
    if function.get("name"):
        call.name.add_copy(function, "name")
    if isinstance(function.get(arguments), str):
        opens = fragment.get("id") or function.get("name")
        call.arguments.add_piece(function, arguments, None if opens else fragment)
    else:
        call.arguments.add_copy(function, arguments)
