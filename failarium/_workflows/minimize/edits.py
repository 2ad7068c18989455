"""Saying in words what kinds of edit turned one case into another."""

from collections.abc import Iterator, Sequence

from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._model.tape import Exchange
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.turns import turns
from failarium._util import json_tree
from failarium._util.wording import count, some
from failarium._workflows.minimize.case_reducer import Edit
from failarium.sdk import Adapter, Meaning, read_events


def edits(before: Case, after: Case, edit: Edit, adapters: Sequence[Adapter]) -> tuple[str, ...]:
    found = [*_removed(before, after, adapters), *_in_files(before, after, edit)]
    reader = interpreter(before.tape, adapters)
    recorded = _Recorded(before, reader)
    found += filter(None, (recorded.change_in(exchange) for exchange in after.tape))
    return tuple(dict.fromkeys(found))


def _removed(before: Case, after: Case, adapters: Sequence[Adapter]) -> Iterator[str]:
    was, now = _counts(before, adapters), _counts(after, adapters)
    gone = [count(was[kind] - now[kind], kind) for kind in was if was[kind] > now[kind]]
    if before.stdin is not None and after.stdin is None:
        gone.append("the standard input")
    if gone:
        yield f"removed whole: {', '.join(gone)}"


def _counts(case: Case, adapters: Sequence[Adapter]) -> dict[str, int]:
    by_model = [turn.by_model for turn in turns(case.tape, adapters)]
    return {
        "file": len(case.files),
        "variable": len(case.env) + len(case.secrets),
        "fault": len(case.faults),
        "turn": by_model.count(True),
        "other exchange": by_model.count(False),
    }


def _in_files(before: Case, after: Case, edit: Edit) -> Iterator[str]:
    changed = [path for path, blob in after.files.blobs.items() if blob != before.files.blobs[path]]
    sources = [path for path in changed if is_program(before, path)]
    data = [path for path in changed if path not in sources]
    if after.stdin not in (None, before.stdin):
        data.append("the standard input")
    if data:
        how = "whole lines or items removed from" if edit == "none" else "data edited inside"
        yield f"{how} {some(data)}"
    if sources:
        yield f"source edited inside {some(sources)}"


class _Recorded:
    """What the original's servers said, to compare the result's answers with."""

    def __init__(self, case: Case, reader: Interpreter) -> None:
        self._reader = reader
        self._bodies = {exchange.response.body for exchange in case.tape}
        meanings = [m for m in map(reader.meaning, case.tape) if m and m.kind == "model"]
        self._answers = {(meaning.text, _calls(meaning)) for meaning in meanings}
        self._texts = {"", *(meaning.text for meaning in meanings)}
        self._calls = {call for meaning in meanings for call in _calls(meaning)}
        self._contents = [self._content(e) for e in case.tape if not self._by_model(e)]

    def change_in(self, exchange: Exchange) -> str | None:
        if exchange.response.body in self._bodies:
            return None
        meaning = self._reader.meaning(exchange)
        if meaning and meaning.kind == "model":
            if meaning.text not in self._texts:
                return "the model's text was rewritten"
            if not self._calls.issuperset(_calls(meaning)):
                return "arguments of the model's calls were rewritten"
            if (meaning.text, _calls(meaning)) not in self._answers:
                return "whole calls, or the text beside them, removed from answers"
            return "filler events removed from streams"
        content = self._content(exchange)
        if content in self._contents:  # Only its id, or the events before it, have changed.
            return None
        if any(_only_lacks_items(content, original) for original in self._contents):
            return "list items removed from tool results"
        return "tool results were rewritten"

    def _by_model(self, exchange: Exchange) -> bool:
        return self._reader.key(exchange.request).kind == "model"

    def _content(self, exchange: Exchange) -> object:
        message = next((event.json() for event in read_events(exchange.response)[-1:]), None)
        is_rpc = isinstance(message, dict) and "jsonrpc" in message
        return {**message, "id": None} if is_rpc and message else message


def _calls(meaning: Meaning) -> tuple[str, ...]:
    return tuple(repr((call.name, call.arguments)) for call in meaning.calls)


def _only_lacks_items(value: object, original: object) -> bool:
    if isinstance(value, list) and isinstance(original, list):
        return all(any(_only_lacks_items(item, was) for was in original) for item in value)
    if isinstance(value, dict) and isinstance(original, dict):
        same_names = value.keys() == original.keys()
        return same_names and all(_only_lacks_items(value[name], original[name]) for name in value)
    if isinstance(value, str) and isinstance(original, str) and value != original:
        inner = json_tree.inside(value)
        return inner is not None and _only_lacks_items(inner, json_tree.inside(original))
    return value == original
