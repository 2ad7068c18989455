"""A tape as the CLI shows it: who said what, turn by turn."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from failarium._cli import terminal
from failarium._model.case import Case
from failarium._model.tape import Exchange, Tape
from failarium._report.told import told_turns
from failarium._traffic import run_marks
from failarium._traffic.interpret import interpreter
from failarium._traffic.turns import numbers_by_position, turns
from failarium._util.to_json import all_fields, to_json
from failarium.sdk._adapter import Meaning

_WIDEST = 160
_KINDS = {"model": "model call", "tool": "tool call"}


def tally(tape: Tape) -> str:
    kinds = Counter[str](
        meaning.kind for meaning in map(interpreter(tape).meaning_once, tape) if meaning
    )
    known = ", ".join(terminal.count(kinds[k], noun) for k, noun in _KINDS.items() if kinds[k])
    return terminal.count(len(tape), "exchange") + (f" ({known})" if known else "")


def entries(tape: Tape) -> list[dict[str, Any]]:
    reader, numbers = interpreter(tape), numbers_by_position(turns(tape))
    return [
        _entry(each, reader.meaning(each)) | {"turn": numbers[at]} for at, each in enumerate(tape)
    ]


def lines(case: Case) -> Iterator[str]:
    """The turns as the case's page has them, with one short line for each thing said."""
    told, _ = told_turns(case.tape, case)
    yield from [""] * bool(told)
    for turn in told:
        request, trouble = turn.exchange.request, turn.trouble and f", {turn.trouble}"
        what, note = (
            (turn.meaning and turn.meaning.route) or request.method,
            run_marks.note(request),
        )
        yield f"{turn.number:>3}. {what} at {request.url}{trouble}" + f" ({note})" * bool(note)
        for said in turn.lines[bool(note) :]:
            text = " ".join(f"{said.name} {said.text[: 2 * _WIDEST]}".split())
            if text and (said.role == "system" or not said.repeats):
                yield f"     {said.role:<6} {text[:_WIDEST]}{'...' * (len(text) > _WIDEST)}"


def _entry(exchange: Exchange, meaning: Meaning | None) -> dict[str, Any]:
    told = to_json(meaning or Meaning(kind="other", route="", key=None), all_fields)
    return {
        "method": exchange.request.method,
        "url": exchange.request.url,
        "status": exchange.response.status,
        "ending": exchange.response.ending,
        "note": run_marks.note(exchange.request),
        **{name: value for name, value in told.items() if name not in ("key", "quoted", "issued")},
    }
