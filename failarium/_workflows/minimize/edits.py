"""Saying in words what kinds of edit turned one case into another."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._model.tape import Exchange, Tape
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.turns import turns
from failarium._util import json_tree
from failarium._util.wording import count, some
from failarium._workflows.minimize.case_reducer import Edit
from failarium.sdk import Adapter, Meaning, read_events


def edits(before: Case, after: Case, edit: Edit, adapters: Sequence[Adapter]) -> tuple[str, ...]:
    in_files = _in_files(before, after, edit, some)
    return (*_removed(before, after, adapters), *in_files, *_in_tape(before, after, adapters))


def edits_inside(
    before: Case, after: Case, edit: Edit, adapters: Sequence[Adapter]
) -> tuple[str, ...]:
    """Those of `edits` that a case keeps. They name no file, since sharing may leave one out."""
    in_files = _in_files(before, after, edit, lambda paths: count(len(paths), "file"))
    return (*in_files, *_in_tape(before, after, adapters))


def original_turns(
    before: Tape, after: Tape, adapters: Sequence[Adapter]
) -> tuple[int | None, ...]:
    """For each turn of `after`, the number of the one in `before` that has its answer."""

    def answers(tape: Tape) -> Iterator[object]:
        for turn in turns(tape, adapters):  # An edited answer still has its first id.
            issued = turn.meaning.issued[:1] if turn.meaning else ()
            yield issued or tape[turn.position].response.body

    numbers = defaultdict(list)
    for number, answer in enumerate(answers(before), 1):
        numbers[answer].append(number)
    return tuple(numbers[answer].pop(0) if numbers[answer] else None for answer in answers(after))


def _in_tape(before: Case, after: Case, adapters: Sequence[Adapter]) -> Iterable[str]:
    recorded = _Recorded(before, interpreter(before.tape, adapters))
    return dict.fromkeys(filter(None, map(recorded.change_in, after.tape)))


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


def _in_files(
    before: Case, after: Case, edit: Edit, named: Callable[[list[str]], str]
) -> Iterator[str]:
    changed = [path for path, blob in after.files.blobs.items() if blob != before.files.blobs[path]]
    sources = [path for path in changed if is_program(before, path)]
    data = [path for path in changed if path not in sources]
    if after.stdin not in (None, before.stdin):
        data.append("the standard input")
    if data:
        how = "whole lines or items removed from" if edit == "none" else "data edited inside"
        yield f"{how} {named(data)}"
    if sources:
        yield f"source edited inside {named(sources)}"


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
            is_stream = len(read_events(exchange.response)) > 1  # An imported answer is composed.
            return "filler events removed from streams" if is_stream else None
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
