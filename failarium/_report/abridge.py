"""A tape that tells the same story in far fewer bytes, for reading and never for replay.

An agent sends its whole history with each request, so reading all requests takes quadratic time.
What a request adds is at its end, so the messages that it repeats from an earlier one can go.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import attrs

from failarium._model.tape import Tape
from failarium._traffic.interpret import interpreter
from failarium._util.errors import FailariumError

_WORTH_IT = 8000
"""The size of request from which reading it costs more than cutting it."""
_SLACK = 8
"""How many of a request's last messages the next one may change, as cache markers do."""
_THREADS = 16

_decode = json.JSONDecoder().raw_decode
_BETWEEN = re.compile(r"[\s,:]*")


def abridged(tape: Tape) -> Tape:
    """`tape` less the middle of each long history. Only quoted ids and orphans read otherwise."""
    try:
        reader = interpreter(tape)
    except FailariumError:  # It names an adapter that is not installed. The others can still read.
        reader = interpreter(tape := attrs.evolve(tape, adapters=()))
    exchanges = list(tape)
    # For each recent request: where its first message ends, and its bytes up to its last few.
    seen: deque[tuple[int, bytes]] = deque(maxlen=_THREADS)
    for at, exchange in enumerate(tape):
        if exchange.request.size < _WORTH_IT:
            continue
        body = exchange.request.body
        start, repeated = next((each for each in seen if body.startswith(each[1])), (0, b""))
        short = body[:start] + body[len(repeated) :]
        if repeated:
            exchanges[at] = attrs.evolve(
                exchange, request=attrs.evolve(exchange.request, body=short)
            )
        meaning, ends = reader.meaning(exchanges[at]), []
        if meaning and meaning.kind == "model":
            with suppress(ValueError, IndexError, RecursionError):
                ends = list(_message_ends(short.decode("latin-1")))  # one character for each byte
        if len(ends) > _SLACK + 1:
            seen.appendleft((ends[0], body[: ends[-_SLACK - 1] + len(body) - len(short)]))
    return attrs.evolve(tape, exchanges=exchanges)


def _message_ends(text: str) -> Iterator[int]:
    """Where each item ends, in the first list in a JSON object that begins with a message."""

    def skip(at: int) -> int:
        between = _BETWEEN.match(text, at)
        return between.end() if between else at

    at = text.index("{") + 1
    while text[at := skip(at)] != "}":
        at = skip(_decode(text, at)[1])
        if (
            text[at] == "["
            and text[first := skip(at + 1)] == "{"
            and "role" in _decode(text, first)[0]
        ):
            at = first
            while text[at := skip(at)] != "]":
                yield (at := _decode(text, at)[1])
            return
        at = _decode(text, at)[1]
