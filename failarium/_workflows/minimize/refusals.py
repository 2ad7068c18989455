"""Where a search cannot be judged offline, and how to say so.

A recorded error answers only the very request that caused it. Only the provider knows whether it
would refuse a shorter one too. Under strict matching the same goes for every answer.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from failarium._model.calls import Traffic
from failarium._model.tape import Tape
from failarium._search.engine import CannotJudge
from failarium._search.evaluations import RESULT
from failarium._search.options import Observation
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.threads import parents
from failarium._traffic.turns import turns
from failarium.sdk._adapter import Adapter

_PATIENCE = 6
"""So many candidates in a row that cannot be judged end a search that has removed no turn."""
_WAY_ON = "only the provider can judge a changed request; ask it with --live N (live=N)"


def held_by_refusals(tape: Tape, reader: Interpreter) -> set[int]:
    """The positions of the answers that a refused request repeats, unless a retry got through."""
    refused = [at for at, exchange in enumerate(tape) if exchange.response.status >= 400]
    refused = [at for at in refused if reader.key(tape[at].request).kind == "model"]
    if not refused:
        return set()
    parent_of = parents(tape, reader)
    continued = {parent for at, parent in parent_of.items() if at not in refused}
    held = set()
    for at in refused:
        if parent_of.get(at) in continued:
            continue
        quoted = set(reader.key(tape[at].request).quoted)
        while (at := parent_of.get(at, -1)) >= 0:
            meaning = reader.meaning(tape[at])
            if meaning and quoted.intersection(meaning.issued):
                held.add(at)
    return held


def ends_in_a_refusal(tape: Tape, reader: Interpreter) -> bool:
    """Whether a model's error followed good answers, and no retry got through."""
    statuses = [e.response.status for e in tape if reader.key(e.request).kind == "model"]
    # After a hand-off or a summary, the refused request may repeat none of those answers.
    is_last = bool(statuses) and min(statuses) < 400 <= statuses[-1]
    return is_last or bool(held_by_refusals(tape, reader))


def unjudged(tape: Tape, traffic: Traffic, reader: Interpreter, *, strict: bool) -> str | None:
    """Why a run missed, if the tape had an answer left that was bound to a different request."""
    missed = {miss.url for miss in traffic.misses}
    for at in sorted(set(range(len(tape))).difference(traffic.used) if missed else ()):
        request, status = tape[at].request, tape[at].response.status
        if request.url in missed and reader.key(request).kind == "model":
            if status >= 400:
                return _refused(status)
            if strict:
                return "strict matching refuses each request that a smaller case changes"
    return None


def _refused(status: int) -> str:
    return f"the provider's error {status} was recorded for one exact request, and {_WAY_ON}"


@attrs.define
class OfflineWatch:
    """Follows a search, ends it if nothing can be judged, and knows if its result is in doubt."""

    original: Tape
    adapters: Sequence[Adapter]
    _why: str | None = None
    _in_a_row: int = 0
    _progressed: bool = False
    result_missed: str | None = None
    """What the result asked for and did not get, when it was run as written."""

    def observe(self, move: str, answer: Observation) -> None:
        evidence: dict[str, Any] = answer.evidence or {}
        if move == RESULT:
            self.result_missed = self.result_missed or evidence.get("missed")
        elif why := evidence.get("unjudged"):
            self._why, self._in_a_row = why, self._in_a_row + 1
            if self._in_a_row >= _PATIENCE and not self._progressed:
                raise CannotJudge
        else:
            self._in_a_row = 0
            self._progressed |= move == "tape: turns" and "used" in evidence

    def doubt(self, result: Tape) -> str | None:
        """Why the result cannot be called minimal, if it cannot."""
        if self.result_missed:
            return (
                f"the result does not replay as written: {self.result_missed}; if that part of "
                "the request changes from run to run, name it at capture with --ignore"
            )
        why = self._why if not self._progressed else None
        if why and (self._in_a_row >= _PATIENCE or self._model_turns(result) > 1):
            return f"smaller cases could not be judged offline: {why}"
        reader = interpreter(self.original, self.adapters)
        parent_of = parents(self.original, reader)
        whole = held_by_refusals(self.original, reader).difference(parent_of)
        if whole and held_by_refusals(result, reader):
            status = max(exchange.response.status for exchange in result)
            return f"no shorter conversation could be judged offline: {_refused(status)}"
        return None

    def _model_turns(self, tape: Tape) -> int:
        return sum(turn.by_model for turn in turns(tape, self.adapters))
