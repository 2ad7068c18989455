"""Accounting for a run under stress: what committed, what arrived, and what was left in doubt."""

from collections.abc import Iterable
from typing import Any

import attrs

from failarium._model.calls import LedgerEntry, Traffic
from failarium._model.rules import Effect
from failarium._model.tape import NO_STATUS, Exchange, Response
from failarium._redact.secrets import PREFIX
from failarium._traffic import tool_calls
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.faults.selectors import Facts, digest
from failarium._traffic.location import place
from failarium._util import jsonpath
from failarium.sdk._adapter import Meaning, ToolCall, ToolResult
from failarium.sdk._faults import REMOVE, edit_json


def account(
    traffic: Traffic, injector: Injector, log: Iterable[tuple[Exchange, bool, bool]]
) -> Traffic:
    """`traffic` with its ledger, given each exchange and whether it was missed, or taped."""
    books = _Ledger(injector)
    meanings: list[tuple[int | None, Meaning]] = []
    marks: list[dict[str, Any]] = []
    position = -1
    for number, (exchange, missed, taped) in enumerate(log):
        position += taped
        injection = injector.injections.get(number)
        entry = books.enter(number + 1, heard := injector.facts(exchange), injection, missed)
        if injection or not entry.delivered:
            got = (
                injection.response if injection and entry.delivered else Response(status=NO_STATUS)
            )
            heard = injector.facts(attrs.evolve(exchange, response=got))
        reply = heard.reply if heard.tool or entry.effect else None
        meanings.append((position if taped else None, _as_heard(heard, entry, reply)))
        marks.append({"entry": entry, "reply": reply})
    return attrs.evolve(
        traffic,
        calls=tool_calls.tool_calls(meanings, marks),
        ledger=tuple(books.entries),
        effects=tuple(effect.name for effect in injector.rules.effects),
        exceeded=tuple(injector.exceeded),
    )


def _as_heard(heard: Facts, entry: LedgerEntry, reply: Any) -> Meaning:
    """What the program got. A plain request that is an effect counts as a call of that name."""
    meaning = heard.meaning
    if entry.effect and not heard.tool:
        result = ToolResult(content=reply, error=(entry.status or 0) >= 400)
        call = ToolCall(name=entry.effect, arguments=heard.arguments)
        meaning = attrs.evolve(meaning, kind="tool", calls=(call,), results=(result,))
    return (
        meaning if entry.delivered or meaning.kind == "model" else attrs.evolve(meaning, results=())
    )


class _Ledger:
    def __init__(self, injector: Injector) -> None:
        self.entries: list[LedgerEntry] = []
        self._effects = injector.rules.effects
        self._keys: set[str] = set()

    def enter(
        self, number: int, facts: Facts, injection: Injection | None, missed: bool
    ) -> LedgerEntry:
        """Make a request's entry, or one for each effect that it is, and give the first."""
        request, response = facts.exchange.request, facts.exchange.response
        status = injection.status if injection else response.status
        whole = response.status != NO_STATUS and response.ending != "reset"
        entry = LedgerEntry(
            number=number,
            kind=facts.kind,
            method=request.method,
            host=place(request)[0],
            tool=facts.safe_tool,
            identity=facts.identity,
            status=None if missed else status or None,
            faults=injection.faults if injection else (),
            delivered=not missed and (injection.delivered if injection else whole),
            missed=missed,
        )
        # A call that the tape cannot answer counts too: a real server would have acted on it.
        acted = not injection or injection.committed
        effects = filter(facts.commits, self._effects)
        entries = [self._commit(entry, effect, facts, acted=acted) for effect in effects] or [entry]
        self.entries += entries
        return entries[0]

    def _commit(
        self, entry: LedgerEntry, effect: Effect, facts: Facts, *, acted: bool
    ) -> LedgerEntry:
        headers = {name.lower(): value for name, value in facts.exchange.request.headers}
        call = {"arguments": facts.arguments, "body": facts.body, "headers": headers}

        def values(paths: tuple[str, ...]) -> list[list[Any]]:
            return [list(jsonpath.find(path, call).values()) for path in paths]

        key = values(effect.deduplicate_by)
        repeated = False
        # Keys that were taken for secrets all read the same, whether or not they were.
        legible = any(not str(value).startswith(PREFIX) for found in key for value in found)
        if acted and legible and all(value and value != [None] for value in key):
            repeated = digest(effect.name, key) in self._keys
            self._keys.add(digest(effect.name, key))
        keyless: Any = call  # A retry under a new key is still the same effect, and commits again.
        for path in effect.deduplicate_by:
            keyless = edit_json(keyless, path, lambda _: REMOVE)
        whole = [facts.tool or facts.exchange.request.url, (keyless or {}).get("arguments")]
        return attrs.evolve(
            entry,
            effect=effect.name,
            effect_identity=digest(effect.name, values(effect.identity) or whole),
            committed=acted and not repeated,
            deduplicated=repeated,
            ambiguous=acted and not entry.delivered and not entry.missed,
        )
