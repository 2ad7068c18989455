"""A tape as the CLI shows it: who said what, turn by turn."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from failarium._cli import terminal
from failarium._model.tape import Exchange, Tape
from failarium._traffic import run_marks
from failarium._traffic.interpret import interpreter
from failarium._traffic.turns import numbers_by_position, turns
from failarium._util.to_json import all_fields, to_json
from failarium.sdk._adapter import Meaning

_WIDEST = 160
_ENDINGS = {"complete": "", "reset": ", connection broken", "open": ", unfinished"}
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


def lines(described: list[dict[str, Any]]) -> Iterator[str]:
    yield from [""] * bool(described)
    latest = None
    for entry in described:
        label, latest = f"{entry['turn']}." * (entry["turn"] != latest), entry["turn"]
        what = entry["route"] or entry["method"]
        status = "" if entry["status"] == 200 else f", {entry['status'] or 'no answer'}"
        note = f" ({entry['note']})" if entry["note"] else ""
        yield f"{label:>4} {what} at {entry['url']}{status}{_ENDINGS[entry['ending']]}{note}"
        calls = [("call", f"{c['name']} {_text(c['arguments'])}") for c in entry["calls"]]
        results = [("error" if r["error"] else "result", r["content"]) for r in entry["results"]]
        said = [*results, ("user", entry["prompt"]), ("model", entry["text"]), *calls]
        for speaker, content in said if entry["kind"] == "model" else calls + results:
            if text := " ".join(_text(content)[: 2 * _WIDEST].split()):
                yield f"     {speaker:<7}{text[:_WIDEST]}{'...' * (len(text) > _WIDEST)}"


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


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
