"""Answering `@tool` functions from a trace.

Most results are on the tape already, in the next request to the model. Only an exception, or a
result that no model was told, has an exchange of its own. Either way the trace has the model's
arguments and not the function's, and has the result as text whose type only the function knows.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

from failarium._model.calls import Call
from failarium._model.tape import Exchange, Frame, Request, Response, Tape
from failarium._traffic.converted_arguments import became
from failarium._traffic.imported import MARK, result_text
from failarium._traffic.interpret import Interpreter
from failarium._traffic.tool_calls import is_name_for, tool_calls
from failarium.sdk._frames import dump_json, load_json

_METHOD, _ORIGIN = "CALL", "tool://program/"
_JSON = ("Content-Type", "application/json")
_RAISED = re.compile(r"(?:([\w.]+)\.)?([A-Z]\w*)(?:: |:?$)(.*)", re.DOTALL)


def is_function(request: Request) -> bool:
    return request.method == _METHOD and request.url.startswith(_ORIGIN)


def request_of(name: str, arguments: Any) -> Request:
    """A traced call of a tool, as `@tool` would have recorded it."""
    return Request(
        method=_METHOD,
        url=_ORIGIN + quote(name, safe="", errors="replace"),
        headers=(_JSON,),
        body=dump_json(arguments if isinstance(arguments, dict) else {}),
    )


def returned(content: Any) -> Response:
    """Text that is JSON stays as it is, so that a function which returns text gets its own."""
    text = result_text(content)
    is_data = not isinstance(load_json(text, text), str)
    body = text.encode(errors="backslashreplace") if is_data else dump_json(text)
    return Response(headers=(_JSON, MARK), frames=(Frame(body),))


def raised(error: str) -> Response:
    named = _RAISED.fullmatch(error)
    module, name, message = named.groups() if named else (None, "Exception", error)
    stored = {
        "type": f"{module or 'builtins'}:{name}",
        "message": message,
        "bases": [],
        "args": [message],
        "attributes": {"message": message},  # Frameworks' own exceptions are read by it.
        "frames": [],
    }
    return Response(status=500, headers=(_JSON,), frames=(Frame(dump_json({"error": stored})),))


class ImportedResults:
    """Gives out each result once, in one run."""

    def __init__(self, tape: Tape, interpreter: Interpreter, positions: Sequence[int]) -> None:
        self._tape, self._interpreter, self._positions = tape, interpreter, positions

    def take(self, request: Request) -> tuple[int, Response | None] | None:
        """The position of the call's own exchange. Or that of the answer which asked for the call,
        and the result that the model was then told."""
        asked = Exchange(request=request, response=Response())
        meaning = self._interpreter.meaning(asked) if is_function(request) else None
        for made in meaning.calls if meaning else ():
            named = [call for call in self._left if is_name_for(call.tool, made.name)]
            fitting = [call for call in named if call.arguments == made.arguments] or [
                call for call in named if became(call.arguments or {}, made.arguments)
            ]
            for call in fitting:
                self._left.remove(call)
                assert call.exchange is not None
                return call.exchange, None if call.sent else returned(call.result)
        return None

    @cached_property
    def _left(self) -> list[Call]:
        meanings = ((at, self._interpreter.meaning(each)) for at, each in enumerate(self._tape))
        calls = tool_calls((at, meaning) for at, meaning in meanings if meaning)
        imported = set(self._positions)
        return [call for call in calls if call.delivered and call.exchange in imported]
