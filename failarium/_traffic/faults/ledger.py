"""Accounting for a run under stress: what committed, what arrived, and what was left in doubt."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import attrs

from failarium._model.calls import Call, LedgerEntry, Traffic
from failarium._model.rules import Effect
from failarium._model.tape import NO_STATUS, Exchange, Response
from failarium._redact.secrets import PREFIX
from failarium._traffic.faults import local_tools
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.faults.operations import form_of, query_of, without_rpc_id
from failarium._traffic.faults.selectors import Facts, digest
from failarium._traffic.location import place
from failarium._traffic.run_tape import turn_numbers
from failarium._traffic.tool_calls import CallLinker
from failarium._util import jsonpath
from failarium.sdk._adapter import Meaning, ToolCall, ToolResult
from failarium.sdk._faults import REMOVE, edit_json


def account(
    traffic: Traffic, injector: Injector, log: Iterable[tuple[Exchange, bool, bool]]
) -> Traffic:
    """`traffic` with its ledger, given each exchange and whether it was missed, or taped."""
    log = list(log)
    books = _Ledger(injector, [exchange for exchange, _, _ in log])
    linker = CallLinker()
    taped_before = accumulate(taped for _, _, taped in log)
    refused = [(n, each) for n, (each, missed, _) in zip(taped_before, log, strict=True) if missed]
    traffic = attrs.evolve(traffic, refused=tuple(refused))
    numbers = turn_numbers(injector.tape, traffic, injector.interpreter)
    turns_on_tape: list[int | None] = []
    position = nth = -1
    for number, (exchange, missed, taped) in enumerate(log):
        position += taped
        nth += taped or missed
        turn = numbers.get(nth) if taped or missed else None
        turns_on_tape += [turn] * taped
        injection, heard = injector.injections.get(number), injector.facts(exchange)
        entry = books.enter(number + 1, turn, heard, injection, missed)
        if injection or not entry.delivered:
            got = (
                injection.response if injection and entry.delivered else Response(status=NO_STATUS)
            )
            heard = injector.facts(attrs.evolve(exchange, response=got))
        reply = heard.reply if heard.tool or entry.effect else None
        meaning, on_tape = _as_heard(heard, entry, reply), position if taped else None
        asked = injector.interpreter.key(exchange.request).identity
        for at in linker.add(on_tape, meaning, asked, {"entry": entry, "reply": reply}):
            asked_at = linker.calls[at].asked
            asked_in = turn if asked_at is None else turns_on_tape[asked_at]
            local = books.enter_local(number + 1, asked_in, linker.calls[at])
            linker.calls[at] = attrs.evolve(linker.calls[at], entry=local)
    return attrs.evolve(
        traffic,
        calls=tuple(linker.calls),
        ledger=tuple(books.entries),
        effects=tuple(effect.name for effect in injector.rules.effects),
        exceeded=tuple(injector.exceeded),
    )


def of_recording(injector: Injector) -> Traffic:
    """The ledger and the calls of the run that was recorded."""
    return account(Traffic(), injector, ((each, False, True) for each in injector.tape))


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
    def __init__(self, injector: Injector, exchanges: list[Exchange]) -> None:
        self.entries: list[LedgerEntry] = []
        self._injector, self._exchanges = injector, exchanges
        self._effects = injector.rules.effects
        self._keys: set[str] = set()
        self._carried_out: set[str] = set()
        """The identities of the local calls that have succeeded."""

    def enter(
        self, number: int, turn: int | None, facts: Facts, injection: Injection | None, missed: bool
    ) -> LedgerEntry:
        """Make a request's entry, or one for each effect that it is, and give the first."""
        request, response = facts.exchange.request, facts.exchange.response
        status = injection.status if injection else response.status
        whole = response.status != NO_STATUS and response.ending != "reset"
        entry = LedgerEntry(
            number=number,
            turn=turn,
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
        entries = [
            self._commit(entry, effect, facts.tool or request.url, _parts(facts), acted=acted)
            for effect in self._effects
            if facts.commits(effect)
        ] or [entry]
        self.entries += entries
        return entries[0]

    def enter_local(self, number: int, turn: int | None, call: Call) -> LedgerEntry | None:
        """Make the entry of a call whose result the nth request gave to a model, if it ran here.

        The ledger lists it only if it is an effect.
        """
        if not local_tools.is_local(call, self._served):
            return None
        entry = LedgerEntry(
            number=number,
            turn=turn,
            kind=local_tools.KIND,
            method="",
            host="",
            tool=call.tool,
            identity=call.identity,
            status=None,
            faults=(),
            delivered=True,
            missed=False,
        )
        parts = {"arguments": call.arguments}
        acted = not call.error
        guarded = acted and self._guarded_itself(call)
        entries = [
            self._commit(entry, effect, call.tool, parts, acted=acted, repeated=guarded)
            for effect in self._effects
            if local_tools.commits(call, effect)
        ]
        self.entries += entries
        return entries[0] if entries else entry

    @cached_property
    def _served(self) -> set[str]:
        seen = map(self._injector.facts, chain(self._injector.tape, self._exchanges))
        return local_tools.served_names(seen, self._effects)

    def _guarded_itself(self, call: Call) -> bool:
        """Whether a local tool answered a repeated call by saying that it had done that before."""
        if local_tools.says_done_before(call):
            return call.identity in self._carried_out
        self._carried_out.add(call.identity)
        return False

    def _commit(
        self,
        entry: LedgerEntry,
        effect: Effect,
        callee: str,
        call: Mapping[str, Any],
        *,
        acted: bool,
        repeated: bool = False,
    ) -> LedgerEntry:
        def values(paths: tuple[str, ...]) -> list[list[Any]]:
            return [list(jsonpath.find(path, call).values()) for path in paths]

        key = values(effect.deduplicate_by)
        # Keys that were taken for secrets all read the same, whether or not they were.
        legible = any(not str(value).startswith(PREFIX) for found in key for value in found)
        if acted and legible and all(map(_holds_a_key, key)):
            repeated = repeated or digest(effect.name, key) in self._keys
            self._keys.add(digest(effect.name, key))
        keyless: Any = call  # A retry under a new key is still the same effect, and commits again.
        for path in effect.deduplicate_by:
            keyless = edit_json(keyless, path, lambda _: REMOVE)
        whole = [callee, without_rpc_id((keyless or {}).get("arguments"))]
        return attrs.evolve(
            entry,
            effect=effect.name,
            effect_identity=digest(effect.name, values(effect.identity) or whole),
            committed=acted and not repeated,
            deduplicated=repeated,
            ambiguous=acted and not entry.delivered and not entry.missed,
        )


def _holds_a_key(found: list[Any]) -> bool:
    """A server takes an empty key for none."""
    return any(value not in (None, [], {}) and str(value).strip() for value in found)


def _parts(facts: Facts) -> dict[str, Any]:
    """What an effect's paths are read from."""
    request = facts.exchange.request
    return {
        "arguments": facts.arguments,
        "body": facts.body,
        "headers": {name.lower(): value for name, value in request.headers},
        "query": query_of(request),
        "form": form_of(request),
    }
