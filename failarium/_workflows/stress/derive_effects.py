"""The effects of a derived plan, what deduplicates them, and how often each may commit."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import attrs

from failarium._model.calls import Call, LedgerEntry, Traffic
from failarium._model.case import Case
from failarium._model.faults import Select
from failarium._model.predicates.consequences import Assertion
from failarium._model.rules import Effect, MatchRule, PlanMatching, Rules
from failarium._traffic.faults import ledger, local_tools
from failarium._traffic.faults.injector import Injector
from failarium._traffic.faults.operations import form_of, query_of, without_rpc_id
from failarium._traffic.faults.selectors import Facts, member, reader_for
from failarium._traffic.location import place
from failarium._traffic.options import TrafficOptions
from failarium._util import limits
from failarium._workflows.stress import guess_writes
from failarium._workflows.stress.derived_names import HASH_DIGITS, fields, json_path, slug, unused
from failarium._workflows.stress.recorded_calls import CallGroup
from failarium.sdk._adapter import Adapter

_KEY = r"(?:x-)?idempoten[a-z]*[_-]?(?:key|id|token)|(?:paypal|repeatability)-request-id"
_IDEMPOTENCY = re.compile(_KEY, re.I)
_IN_GRAPHQL = re.compile(rf"(?:{_KEY})\s*:\s*(?:\$(\w+)|\")", re.I)
_DEEPEST_KEY = 4
"""As deep as `variables.input.options.idempotencyKey`."""


def recorded_traffic(case: Case, rules: Rules, adapters: Sequence[Adapter]) -> Traffic:
    """The ledger and the calls of the recorded run, counted as those of a stressed run are."""
    unfaulted = attrs.evolve(case, faults=(), rules=rules)
    return ledger.of_recording(Injector(unfaulted, TrafficOptions(adapters=adapters)))


def effects_of(groups: Sequence[CallGroup], calls: Sequence[Call]) -> list[Effect]:
    """An effect for each group that writes, and for each tool in the program that may."""
    effects: dict[str, Effect] = {}

    def add(name: str, select: Select, keys: Iterable[str]) -> None:
        name = unused(name, effects)
        effects[name] = Effect(name=name, select=select, deduplicate_by=list(islice(keys, 1)))

    for group in groups:
        is_marked = any(facts.meaning.effect for facts in group.calls.values())
        if group.writes and (group.answered or is_marked):
            keys = (key for facts in group.calls.values() for key in _keys(facts))
            add(group.name, group.select, keys)
    for call in _local_writes(groups, calls):
        add(call.tool, Select(tool=call.tool), _keys_among(call.arguments))
    return list(effects.values())


def _local_writes(groups: Sequence[CallGroup], calls: Sequence[Call]) -> list[Call]:
    """The first call of each tool that changes the world without a request that shows it."""
    local = [call for call in calls if call.entry and not call.sent]
    asked_for = {call.exchange for call in calls if call.sent and call.asked is not None}
    wrappers: set[str] = set()
    for group in groups:
        for at in group.calls.keys() - asked_for:
            for tool in _senders(at, group.calls[at], local):
                # `pay` may look an order up over HTTP, and then write to its own database.
                if group.writes or not guess_writes.has_write_verb(tool):
                    wrappers.add(tool)
    found: dict[str, Call] = {}
    for call in local:
        if call.tool not in wrappers and guess_writes.local_tool_writes(call.tool, call.arguments):
            found.setdefault(call.tool, call)
    return list(found.values())


def _senders(position: int, facts: Facts, local: Sequence[Call]) -> set[str]:
    """The tools in the program that may have sent a request.

    Such a tool is judged by its requests, since an idempotency key would show only there.
    """
    running = [
        call
        for call in local
        if call.entry and call.asked is not None and call.asked < position < call.entry.number
    ]
    request = facts.exchange.request
    sent = f"{request.url} {request.body.decode(errors='replace')}"
    asked = set(guess_writes.words(f"{facts.tool or request.url} {facts.operation}"))

    def likeness(call: Call) -> tuple[int, int]:
        values = call.arguments.values() if isinstance(call.arguments, dict) else ()
        quoted = sum(json.dumps(value).strip('"') in sent for value in values)
        return len(asked.intersection(guess_writes.words(call.tool))), quoted

    best = max(map(likeness, running), default=None)
    return {call.tool for call in running if likeness(call) == best}


def _keys(facts: Facts) -> Iterator[str]:
    """Where a request has an idempotency key."""
    request = facts.exchange.request
    yield from _keys_among(facts.arguments)
    places = {
        "headers": [name.lower() for name, _ in request.headers],
        "query": list(query_of(request)),
        "form": list(form_of(request)),
    }
    for part, names in places.items():
        yield from (json_path((part, name)) for name in names if _IDEMPOTENCY.fullmatch(name))
    document = member(facts.body, "query")
    if isinstance(document, str) and (found := _IN_GRAPHQL.search(document)):
        # A key that is written into the document cannot be picked out, so all of that is the key.
        yield json_path(("arguments", "variables", found[1]) if found[1] else ("body", "query"))


def _keys_among(arguments: Any) -> Iterator[str]:
    for path, _ in fields(arguments, _DEEPEST_KEY):
        if _IDEMPOTENCY.fullmatch(path[-1]):
            yield json_path(("arguments", *path))


def matching_for(
    given: PlanMatching, groups: Sequence[CallGroup], effects: Sequence[Effect]
) -> PlanMatching:
    """`given`, less what is new in each run or try: idempotency keys, and JSON-RPC ids."""
    paths = dict.fromkeys(given.ignored_json_paths)
    parameters = dict.fromkeys(given.ignored_query_parameters)
    rules = dict.fromkeys(given.rules)
    keys = {effect.select: effect.deduplicate_by for effect in effects}
    for group in groups:
        select, first = group.select, next(iter(group.calls.values()))
        root = "$.params.arguments" if select.kind == "mcp_tool_result" else "$"
        for key in keys.get(select, ()):
            if key.startswith("$.arguments"):
                paths[root + key.removeprefix("$.arguments")] = None
            elif key.startswith("$.query"):
                names = query_of(first.exchange.request)
                parameters |= dict.fromkeys(filter(_IDEMPOTENCY.fullmatch, names))
        # An `id` names an order in other APIs, so it is ignored at this path only.
        if select.path_regex and without_rpc_id(first.body) != first.body:
            rule = MatchRule(
                methods=[first.exchange.request.method],
                host_regex=select.host_regex,
                path_regex=f"^{re.escape(place(first.exchange.request)[1])}$",
                compare_json=True,
                ignored_json_paths=["$[*].id" if isinstance(first.body, list) else "$.id"],
            )
            rules[rule] = None
    return attrs.evolve(
        given,
        ignored_json_paths=paths.keys(),
        ignored_query_parameters=parameters.keys(),
        rules=rules.keys(),
    )


def assertions_for(
    case: Case, rules: Rules, given: PlanMatching, adapters: Sequence[Adapter]
) -> list[Assertion]:
    """That no effect commits more often than it was recorded to, and that no call is new.

    `given` is the part of the matching that the user wrote.
    """
    # An effect's identity leaves out a key in the arguments, but nothing else that is ignored.
    ignored = attrs.evolve(given, ignored_query_parameters=rules.matching.ignored_query_parameters)
    reader = reader_for(case.tape, Rules(matching=ignored), adapters)

    def is_inexact(entry: LedgerEntry) -> bool:
        if entry.kind == local_tools.KIND:
            return False
        facts = Facts.of(case.tape[entry.number - 1], reader, ())
        return bool(given.rules) or facts.stable_identity(reader) != facts.identity

    recorded = recorded_traffic(case, rules, adapters)
    commits: defaultdict[str, list[LedgerEntry]] = defaultdict(list)
    for entry in recorded.ledger:
        if entry.effect and entry.committed:
            commits[entry.effect].append(entry)
    found: dict[str, Assertion] = {}
    for effect in recorded.effects:
        varies = any(map(is_inexact, commits[effect]))
        for name, bound in _bounds(commits[effect], varies=varies):
            id = unused(slug(f"{effect}-{name}"), found)
            found[id] = Assertion(id=id, effect=effect, **bound)
    return [*found.values(), Assertion(id="recorded-calls-only", type="no_unexpected_calls")]


def _bounds(
    commits: Sequence[LedgerEntry], *, varies: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The fewest assertions that hold each call of one effect to its recorded count."""

    def at_most(times: int) -> dict[str, Any]:
        if times == 1:  # Every release knows this type.
            return {"type": "at_most_once_effect"}
        return {"type": "max_commits", "max": min(times, limits.CALLS)}

    counts = Counter(entry.effect_identity for entry in commits)
    most = max(counts.values(), default=1)
    yield "at-most-once" if most == 1 else "as-recorded", {**at_most(most), "per_identity": True}
    is_uneven = len(set(counts.values())) > 1
    if varies or is_uneven:  # A retry with a new timestamp has an identity of its own.
        yield "in-all", at_most(len(commits))
    for entry in {entry.effect_identity: entry for entry in commits}.values():
        if (times := counts[entry.effect_identity]) < most:
            one = {"type": "max_commits", "max": times, "identity": entry.identity[:HASH_DIGITS]}
            yield "as-recorded", one
