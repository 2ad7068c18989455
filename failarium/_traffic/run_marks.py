"""Marks that let one tape be both a recording and the account of a later run.

A case that `stress` saves must answer a fixed program as the recording did, and must show what
the failing program did. So its tape is the whole recording, with the run's other requests put in
between. A request header says where the two differ.
"""

from typing import Literal

import attrs

from failarium._model.tape import Exchange, Request, Tape

HEADER = "Failarium-Run"

Mark = Literal["repeated", "missed", "unused"]

_NOTES = {"repeated": "sent again", "missed": "not recorded", "unused": "not sent in this run"}


def marked(exchange: Exchange, mark: Mark | None) -> Exchange:
    """`exchange` with this mark in place of any other."""
    request = exchange.request
    if request.header(HEADER) == mark:
        return exchange
    headers = [pair for pair in request.headers if pair[0].lower() != HEADER.lower()]
    headers += [(HEADER, mark)] if mark else []
    return attrs.evolve(exchange, request=attrs.evolve(request, headers=headers))


def is_recorded(request: Request) -> bool:
    """Whether the request is part of the recording. Any other is shown, and answers nothing."""
    return request.header(HEADER) not in ("repeated", "missed")


def was_sent(request: Request) -> bool:
    return request.header(HEADER) != "unused"


def was_answered(request: Request) -> bool:
    """Whether the run sent the request and got an answer from the recording."""
    return request.header(HEADER) not in ("unused", "missed")


def note(request: Request) -> str:
    """The request's mark in words, or nothing if it has none."""
    return _NOTES.get(request.header(HEADER) or "", "")


def recording(tape: Tape) -> Tape:
    """`tape` as it was recorded."""
    if not any(exchange.request.header(HEADER) for exchange in tape):
        return tape
    kept = (marked(exchange, None) for exchange in tape if is_recorded(exchange.request))
    return attrs.evolve(tape, exchanges=kept)
