"""Google's Gemini API, on its own or on Vertex AI."""

import re
from collections.abc import Iterator

from failarium import sdk
from failarium_plugins.adapters._answer import Answer, AnswerCall
from failarium_plugins.adapters._json import Object, child, children, number, string
from failarium_plugins.adapters._model import Link, ModelAdapter, text_of, tool_result


class Gemini(ModelAdapter):
    """`POST .../MODEL:generateContent`, or its stream as server-sent events or a JSON array."""

    endpoint = re.compile(r"/(?P<model>[^/]+):(?:g|(?P<stream>stream)G)enerateContent$")
    history = "contents"
    volatile = frozenset({"labels"})
    minted = re.compile("")  # Ids are optional, so clients put in what they like.

    def accepts(self, body: Object) -> bool:
        return "contents" in body  # A single message need not be in a list.

    def links(self, message: Object) -> Iterator[Link]:
        for part in children(message, "parts"):
            # Requests may spell a field either way.
            if call := child(part, "functionCall") or child(part, "function_call"):
                yield Link(part, call, "id", False)
            elif result := child(part, "functionResponse") or child(part, "function_response"):
                yield Link(part, result, "id", True)

    def result(self, link: Link) -> sdk.ToolResult:
        error = bool(child(link.holder, "response").get("error"))
        name = string(link.holder, "name")
        return tool_result(link, link.holder.get("response"), name=name, error=error)

    def said(self, message: Object) -> str:
        return text_of(message.get("parts"))

    def read(self, event: Object, answer: Answer) -> None:
        inputs = ("promptTokenCount", "toolUsePromptTokenCount")
        outputs = ("candidatesTokenCount", "thoughtsTokenCount")
        answer.count(child(event, "usageMetadata"), inputs, outputs)
        for candidate in children(event, "candidates"):
            for part in children(child(candidate, "content"), "parts"):
                if call := child(part, "functionCall"):
                    answer.add_whole_call(part, call, "args", string(call, "id"))
                elif not part.get("thought") and number(candidate, "index") == 0:
                    answer.text().add_piece(part, "text")

    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        """Calls have no index, and the stop reason is the same with them or without."""

    def hollow(self, event: Object) -> bool:
        return not any(
            candidate.get("finishReason")
            or any(any(part.values()) for part in children(child(candidate, "content"), "parts"))
            for candidate in children(event, "candidates")
        )
