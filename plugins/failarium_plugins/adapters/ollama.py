"""Ollama's own chat API."""

import re

from failarium_plugins.adapters._answer import Answer, AnswerCall, close_gap
from failarium_plugins.adapters._json import Object, child, children, string
from failarium_plugins.adapters.openai_chat import OpenAIChat


class OllamaChat(OpenAIChat):
    """`POST .../api/chat`, whole or as NDJSON. Its history has the shape of Chat Completions."""

    endpoint = re.compile(r"/api/chat/?$")
    volatile = frozenset({"keep_alive"})
    minted = re.compile("")  # The server needs no ids, so clients put in what they like.

    def accepts(self, body: Object) -> bool:
        return "model" in body and super().accepts(body)  # Many web apps have this path too.

    def read(self, event: Object, answer: Answer) -> None:
        answer.count(event, ("prompt_eval_count",), ("eval_count",))
        message = child(event, "message")
        answer.text().add_piece(message, "content")
        for node in children(message, "tool_calls"):
            answer.add_whole_call(node, child(node, "function"), "arguments", string(node, "id"))

    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        calls = (
            call for event in events for call in children(child(event, "message"), "tool_calls")
        )
        gap = child(dropped.nodes[0], "function").get("index")
        close_gap([child(call, "function") for call in calls], "index", gap)

    def hollow(self, event: Object) -> bool:
        said = (value for key, value in child(event, "message").items() if key != "role")
        return not event.get("done") and not any(said)
