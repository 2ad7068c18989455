"""An importer's calls as exchanges, which take far less memory than parsed conversations."""

import re
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import attrs

from failarium._model.tape import Exchange, Frame, Request, Response
from failarium._traffic import imported_results, run_marks
from failarium._traffic.imported import BASE_URL, portable, with_ids
from failarium._traffic.session import error
from failarium._util.plugins import ADAPTERS
from failarium.sdk._adapter import ToolCall, ToolResult
from failarium.sdk._conversation import Answer, Conversation, Message
from failarium.sdk._frames import dump_json
from failarium.sdk._importer import TracedCall

_ADAPTER = "openai-chat"
_BLANK = Request(
    url=f"{BASE_URL}/chat/completions",
    headers=[("Content-Type", "application/json")],
    body=b'{"model":"","messages":[]}',
)
_STATUS = re.compile(r"(?i)(?:code|status|error)\W{1,4}([45]\d\d)\b")
_HTTP_WORD = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_A_LINE = re.compile(r"[\r\n\0\ud800-\udfff]")
_NO_ANSWER = Response(status=0, ending="reset")


class Fullness(NamedTuple):
    """Of two spans of one call, the greater is kept."""

    has_ended: bool = False
    messages: int = 0
    call_ids: int = 0
    tools: int = 0


@attrs.frozen(kw_only=True)
class TraceEntry:
    kind: Literal["model", "tool", "http", "other"]
    call: TracedCall
    """Only a tool's call still has its request."""
    exchange: Exchange | None = None
    result: Response | None = None
    """A tool's. Its request is written once the model's call is known."""
    fullness: Fullness = Fullness()  # noqa: RUF009
    said: int | None = None
    """A hash of what the user and the model said, in a call that was answered."""
    model: str = ""
    call_ids: tuple[str, ...] = ()

    @property
    def has_content(self) -> bool:
        return self.kind == "http" or (self.kind == "model" and any(self.fullness[:2]))


def entry(call: TracedCall, *, is_wanted: bool = True) -> TraceEntry:
    """`is_wanted` is false for a call of another run, which is only counted."""
    request, response = call.request, call.response
    bare = attrs.evolve(call, request=None, response=None)
    if isinstance(request, ToolCall):
        result = (
            imported_results.returned(response.content)
            if isinstance(response, ToolResult)
            else None
        )
        result = result if call.error is None else imported_results.raised(call.error)
        call = attrs.evolve(call, response=None)
        return TraceEntry(kind="tool", call=call, result=result, fullness=Fullness(bool(result)))
    if isinstance(request, Request):
        return _http(bare, request, response if isinstance(response, Response) else None)
    if request is None:
        return TraceEntry(kind="other", call=bare)
    answer = response if isinstance(response, Answer) else None
    has_ended = answer is not None or (call.error is not None and bool(request.messages))
    asks = answer.calls if answer else ()
    ids = tuple(each.id for each in asks if each.id)
    quoted = sum(bool(each.id) for message in request.messages for each in message.calls)
    told = [message.text for message in request.messages if message.role == "user"]
    steps = [(each.name, each.arguments) for each in asks]
    return TraceEntry(
        kind="model",
        call=attrs.evolve(bare, missing=(*call.missing, *_gaps(request, answer, call.error))),
        exchange=_model(request, answer, call.error) if is_wanted else None,
        fullness=Fullness(has_ended, len(request.messages), len(ids) + quoted, len(request.tools)),
        said=hash(dump_json([told, answer.text, steps])) if answer else None,
        model=request.model,
        call_ids=ids,
    )


def _model(conversation: Conversation, answer: Answer | None, failure: str | None) -> Exchange:
    adapter = ADAPTERS.get(_ADAPTER)
    request = adapter.write_request(_BLANK, attrs.evolve(portable(conversation), stream=False))
    if answer is not None:
        asking = Message(role="assistant", calls=answer.calls)
        *_, said = with_ids([*conversation.messages, asking])
        response = adapter.compose(request, attrs.evolve(answer, calls=said.calls))
    elif failure is not None:
        status = _STATUS.search(failure)
        body = Frame(dump_json({"error": {"message": failure}}))
        # One span covers all of a client's attempts, so the answer asks it to make no more.
        headers = [pair for pair in error(500, "").headers if pair[0] != "Content-Length"]
        response = Response(
            status=int(status[1]) if status else 500, headers=headers, frames=(body,)
        )
    else:
        return run_marks.marked(Exchange(request=request, response=_NO_ANSWER), "missed")
    return Exchange(request=request, response=response)


def _gaps(conversation: Conversation, answer: Answer | None, failure: str | None) -> list[str]:
    calls = [call for message in conversation.messages for call in message.calls]
    results = [result for message in conversation.messages for result in message.results]
    asks = answer.calls if answer else ()
    found = {
        "the model's name": not conversation.model,
        "the definitions of the tools": asks and not conversation.tools,
        "the ids of tool calls, which were made up": not all(call.id for call in asks),
        "the ids of tool results, which were paired with calls by name and order": not all(
            result.id for result in results
        ),
        "the history before a tool's result": results and not calls,
        "the HTTP status of a model's error, which was taken to be 500": (
            answer is None and failure is not None and not _STATUS.search(failure)
        ),
    }
    return [what for what, is_missing in found.items() if is_missing]


def _http(call: TracedCall, request: Request, response: Response | None) -> TraceEntry:
    try:
        url = urlsplit(request.url)
        is_valid = url.scheme and url.port != 0 and not _NOT_IN_A_LINE.search(request.url)
    except ValueError:
        is_valid = False
    if not (is_valid and _HTTP_WORD.fullmatch(request.method)):
        raise ValueError("a request has no valid method and absolute URL")
    if url.scheme not in ("http", "https") or request.method == "CONNECT":
        lost = "what is not HTTP, such as a WebSocket, a tunnel or a data: URL"
        return TraceEntry(kind="other", call=attrs.evolve(call, missing=(lost,)))
    exchange = Exchange(request=request, response=response or _NO_ANSWER)
    if not 0 <= exchange.response.status <= 999:
        raise ValueError("a response's status is not from 0 to 999")
    for name, value in (*request.headers, *exchange.response.headers):
        if not _HTTP_WORD.fullmatch(name) or _NOT_IN_A_LINE.search(value):
            raise ValueError("a header has a character that HTTP does not allow")
    marked = run_marks.marked(exchange, "missed") if response is None else exchange
    return TraceEntry(kind="http", call=call, exchange=marked)
