"""The tape of a trace's runs. Its secrets are taken out as those of a recording are."""

from collections import defaultdict
from collections.abc import Iterator

import attrs

from failarium._importers.entries import TraceEntry
from failarium._importers.runs import TracedRun
from failarium._model.calls import Call
from failarium._model.tape import MAX_BODY, MAX_EXCHANGES, Exchange, Tape, TapeNote
from failarium._redact.messages import MessageRedactor
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._traffic import content_encoding, imported_results
from failarium._traffic.converted_arguments import became
from failarium._traffic.imported import MARK
from failarium._traffic.interpret import interpreter
from failarium._traffic.recorder import HOP_BY_HOP, plain_request, unscanned, without
from failarium._traffic.tool_calls import tool_calls
from failarium._util import limits
from failarium.sdk._adapter import Meaning, ToolCall

_MOST_RIVALS = 64
"""How many calls of one tool may be under way at once."""


def tape_of(runs: list[TracedRun], label: str, redactor: Redactor) -> Tape:
    """A credential may show late in a trace, so all are learned before any is taken out."""
    messages, exchanges, size = MessageRedactor(redactor, PathMask()), [], 0
    for number, traced in enumerate((each for run in runs for each in _exchanges(run.calls)), 1):
        limits.check(label, number, MAX_EXCHANGES, "calls")
        exchanges.append(exchange := _plain(traced))
        request, response = exchange.request, exchange.response
        limits.check(f"a body in {label}", max(request.size, response.size), MAX_BODY)
        size += request.size + response.size
        limits.check(f"the decoded bodies in {label}", size, 2 * limits.IMPORT_BYTES)
        messages.learn(request.headers, request.url)
        messages.learn(response.headers)
        messages.learn_exchange(request, response)
    missing = (what for run in runs for what in run.missing)
    notes = [TapeNote(kind="unrecorded", what=what, url=label) for what in missing]
    tape = messages.tape(Tape(exchanges))
    notes += (note for exchange in tape for note in unscanned(exchange))
    return attrs.evolve(tape, notes=tuple(dict.fromkeys(notes)))


def _plain(exchange: Exchange) -> Exchange:
    """As the recorder would have it, and marked as imported."""
    asked, response = exchange.request, exchange.response
    request = plain_request(asked.method, asked.url, (*asked.headers, MARK), asked.body, MAX_BODY)
    headers = without(response.headers, HOP_BY_HOP)
    headers, frames = content_encoding.decode(headers, response.frames, MAX_BODY)
    response = attrs.evolve(response, headers=headers, frames=tuple(frames))
    return Exchange(request=request, response=response)


def _exchanges(entries: list[TraceEntry]) -> Iterator[Exchange]:
    """Each model call, and each tool call of which the model's requests do not tell all."""
    has_tools = any(entry.kind == "tool" for entry in entries)
    asked = _AskedCalls([entry.exchange for entry in entries if entry.exchange and has_tools])
    for entry in entries:
        made = entry.call.request
        if entry.exchange is not None:
            yield entry.exchange
        elif isinstance(made, ToolCall) and entry.result:
            call = asked.claim(made)
            if call.asked is None and not isinstance(call.arguments, dict):
                continue  # It only groups other spans, or marks a handoff.
            if entry.call.error is not None or not call.delivered:
                request = imported_results.request_of(call.tool, call.arguments)
                yield Exchange(request=request, response=entry.result)


class _AskedCalls:
    """The calls in a run's answers that no span has yet been found for."""

    def __init__(self, exchanges: list[Exchange]) -> None:
        meanings = enumerate(map(interpreter(Tape()).meaning_once, exchanges))
        calls = tool_calls((at, _less_content(meaning)) for at, meaning in meanings if meaning)
        self._tools = {call.id: call.tool for call in calls}
        self._left: defaultdict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self._left[call.tool].append(call)

    def claim(self, made: ToolCall) -> Call:
        """The model's call that a span carried out, or else the span's own."""
        left = self._left[self._tools.get(made.id, made.name) if made.id else made.name]

        def distance(call: Call) -> tuple[bool, bool]:
            return call.id != made.id, not became(call.arguments, made.arguments)

        if not left:
            return Call(tool=made.name, arguments=made.arguments)
        left.remove(found := min(left[:_MOST_RIVALS], key=distance))
        return found


def _less_content(meaning: Meaning) -> Meaning:
    """The results may be most of a large trace, and only their ids are needed."""
    new, earlier = (
        tuple(attrs.evolve(result, content=None) for result in results)
        for results in (meaning.results, meaning.earlier_results)
    )
    return attrs.evolve(meaning, results=new, earlier_results=earlier)
