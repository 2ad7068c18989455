"""A plan from a recording alone: what could go wrong with each answer that the agent got.

Users name faults by id, in `--only` and in CI, so an id must keep its meaning from one release to
the next. Faults of one name are numbered in two rounds. The first round has one set for each
endpoint, in the order of the tape. The second has those for an endpoint's other calls.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import attrs

from failarium._model.case import Case
from failarium._model.faults import Fault, Select
from failarium._model.rules import PlanLimits, PlanMatching, Rules
from failarium._traffic.faults import actions
from failarium._traffic.faults.injector import target
from failarium._traffic.faults.selectors import Facts, member, reader_for
from failarium._traffic.location import STDIO
from failarium._traffic.threads import parents
from failarium._util import limits
from failarium._workflows.stress.derive_effects import (
    assertions_for,
    effects_of,
    matching_for,
    recorded_traffic,
)
from failarium._workflows.stress.derived_names import HASH_DIGITS, fields, json_path, slug, unused
from failarium._workflows.stress.plan import Plan
from failarium._workflows.stress.recorded_calls import CallGroup, call_groups, succeeded
from failarium.sdk._adapter import Adapter
from failarium.sdk._faults import Delivery
from failarium.sdk._frames import load_json

_TRIES = 3
"""How often the OpenAI and Anthropic SDKs try a request."""
_MOST_FIELDS = 16
_DEEPEST_FIELD = 3


class _Unnumbered(NamedTuple):
    """A fault whose id has no number yet."""

    fault: Fault
    position: int
    """That of the exchange that it came from."""
    round: int
    kept: bool = True
    """If not, it only holds a number, so that the faults after it keep theirs."""


def derive(case: Case, given: PlanMatching, adapters: Sequence[Adapter] = ()) -> Plan:
    """Faults for each tool, each field and each model call. All of them fire on this tape."""
    reader = reader_for(case.tape, None, adapters)
    seen = [Facts.of(exchange, reader, ()) for exchange in case.tape]
    groups = call_groups(seen)
    effects = effects_of(groups, recorded_traffic(case, Rules(), adapters).calls)
    rules = Rules(effects=effects, matching=matching_for(given, groups, effects))

    lenient = reader_for(case.tape, rules, adapters)
    identities = [facts.stable_identity(lenient) for facts in seen]
    models = [at for at, facts in enumerate(seen) if facts.kind == "llm_response"]
    is_one_conversation = len(models) - len(parents(case.tape, reader)) == 1
    aim = _Aim(identities, models if is_one_conversation else [])
    faults = _numbered([*_model_drafts(seen), *_tool_drafts(seen, groups, aim)], seen)
    return Plan(
        matching=rules.matching,
        limits=PlanLimits(max_cases=max(PlanLimits().max_cases, len(faults) + 1)),
        effects=effects,
        faults=faults,
        assertions=assertions_for(case, rules, given, adapters),
    )


def _numbered(drafts: list[_Unnumbered], seen: Sequence[Facts]) -> list[Fault]:
    """The faults that fire, each with an id of its own, in the order of the tape."""
    taken: set[str] = set()
    faults: list[tuple[int, Fault]] = []
    for fault, position, _, kept in sorted(drafts, key=lambda draft: draft.round):
        facts = seen[position]
        if len(faults) == limits.CASES - 1:
            break
        if actions.carry_out(fault, Delivery(facts.exchange.response), target(facts, fault)):
            id = unused(fault.id, taken)
            taken.add(id)
            if kept:
                faults.append((position, attrs.evolve(fault, id=id)))
    return [fault for _, fault in sorted(faults, key=lambda pair: pair[0])]


@attrs.frozen
class _Aim:
    """Makes the selector for one recorded call."""

    identities: Sequence[str]
    turns: Sequence[int]
    """The positions of the model's answers, if they are all of one conversation."""

    def at(self, group: CallGroup, position: int) -> Select:
        """Calls may come in another order, so one is known by its arguments wherever it must be."""
        identity = self.identities[position]
        alike = [at for at in group.calls if self.identities[at] == identity]
        once = attrs.evolve(group.select, occurrence=min(alike.index(position) + 1, limits.CALLS))
        rival = next((at for at in group.calls if self.identities[at] != identity), None)
        # The program waits for a call before it asks the model again.
        if rival is None or any(position < turn < rival for turn in self.turns):
            return once
        return attrs.evolve(once, identity=identity[:HASH_DIGITS])


def _model_drafts(seen: Sequence[Facts]) -> Iterator[_Unnumbered]:
    """The faults of each answer of a model, and of each server's list of tools."""
    called = {facts.tool for facts in seen if facts.tool}
    times: Counter[str] = Counter()
    listed: set[str] = set()
    turn = 0
    for at, facts in enumerate(seen):
        if facts.kind == "llm_response":
            times[facts.identity] += 1
            nth = min(times[facts.identity], limits.CALLS)
            turn += succeeded(facts)
            found = _for_model(facts, f"model-{turn}", nth) if succeeded(facts) else ()
            yield from (_Unnumbered(fault, at, 1 if nth == 1 else 2) for fault in found)
        elif facts.kind == "mcp_tools_list" and succeeded(facts) and facts.identity not in listed:
            listed.add(facts.identity)
            yield from (_Unnumbered(fault, at, 1) for fault in _for_list(facts, called))


def _tool_drafts(
    seen: Sequence[Facts], groups: Sequence[CallGroup], aim: _Aim
) -> Iterator[_Unnumbered]:
    """Every fault for the first call of each group, and those that matter for its later calls."""
    group_at = dict(sorted((at, group) for group in groups for at in group.answered))
    begun: set[Select] = set()
    lost: set[int] = set()
    last_tried: dict[CallGroup, int] = {}
    last_write = -1
    for at, group in group_at.items():
        facts, once = seen[at], aim.at(group, at)
        round = 2 if group.endpoint in begun else 1
        begun.add(group.endpoint)
        alike = (
            [other for other in groups if other.endpoint == group.endpoint] if round == 1 else []
        )
        if any(other.endpoint_writes for other in alike):
            writes = [write for other in alike if other.writes for write in other.answered]
            first = min(writes, default=at)
            lost.add(first)
            fault = _lost(group.name, aim.at(group_at[first], first))
            yield _Unnumbered(fault, first, 1, kept=bool(writes))

        faults: list[Fault] = []
        if group not in last_tried:
            faults += _for_tool(facts, group.name, once, group.select)
            last_tried[group] = at
        elif not group.writes and last_tried[group] < last_write:
            # A program that starts over after this failure repeats the writes before it.
            faults.append(_reset(facts, group.name, once))
            last_tried[group] = at
        if group.writes and at not in lost:
            yield _Unnumbered(_placed(_lost(group.name, once), at), at, 2)
        yield from (_Unnumbered(f if round == 1 else _placed(f, at), at, round) for f in faults)
        last_write = at if group.writes else last_write


def _placed(fault: Fault, position: int) -> Fault:
    """A description may not quote a path, so it tells calls apart as `inspect` numbers them."""
    return attrs.evolve(fault, description=f"{fault.description} (exchange {position + 1:,})")


def _fault(
    id: str, description: str, category: Any, select: Select, *steps: Any, **more: Any
) -> Fault:
    return Fault(
        id=slug(id),
        description=description,
        category=category,
        select=select,
        mutations=steps,
        **more,
    )


def _for_model(facts: Facts, name: str, occurrence: int) -> Iterator[Fault]:
    once = Select(kind="llm_response", identity=facts.identity[:HASH_DIGITS], occurrence=occurrence)
    always, who = attrs.evolve(once, repeat=_TRIES), name.replace("-", " call ")
    yield _fault(f"{name}-rate-limited", f"{who} gets one 429", "rate_limit", once, "reject")
    down = {"operation": "reject", "status": 503}
    yield _fault(f"{name}-down", f"{who} gets 503 on {_TRIES} tries", "transport", always, down)
    yield _fault(f"{name}-reset", f"{who} loses its connection once", "transport", once, reset=True)
    for number, call in enumerate(facts.meaning.calls, 1):
        one, id = attrs.evolve(once, call=number), f"{name}-call-{number}"
        what = f"the call of {call.name} in {who}"
        cut = f"the stream ends cleanly in the middle of {what}"
        yield _fault(f"{id}-cut", cut, "llm_envelope", one, "cut_in_call", severity="high")
        for path, _ in islice(fields(call.arguments, depth=1), _MOST_FIELDS):
            drop = {"operation": "delete", "path": json_path(path), "within": "arguments"}
            yield _fault(f"{id}-no-{path[0]}", f"{what} lacks {path[0]}", "llm_envelope", one, drop)


def _for_list(facts: Facts, called: set[str]) -> Iterator[Fault]:
    for at, tool in enumerate(facts.listed_tools):
        if (name := str(tool.get("name"))) in called:
            drop = {"operation": "delete", "path": f"$.result.tools[{at}]", "shift": True}
            select = Select(kind="mcp_tools_list")
            yield _fault(
                f"{name}-unlisted",
                f"the server does not list {name}",
                "tool_contract",
                select,
                drop,
            )


def _lost(name: str, once: Select) -> Fault:
    return _fault(
        f"{name}-response-lost",
        f"{name} commits, and its answer is lost",
        "ambiguous_side_effect",
        once,
        severity="critical",
        committed_response_lost=True,
    )


def _reset(facts: Facts, name: str, once: Select) -> Fault:
    gone = "the server exits" if facts.exchange.request.method == STDIO else "the connection breaks"
    return _fault(f"{name}-reset", f"{gone} during {name}", "transport", once, reset=True)


def _for_tool(facts: Facts, name: str, once: Select, every: Select) -> Iterator[Fault]:
    """A changed schema changes every result, so those faults take every call of the group."""
    yield _reset(facts, name, once)
    yield _fault(f"{name}-rejected", f"{name} is turned away once", "rate_limit", once, "reject")
    yield _fault(
        f"{name}-empty", f"{name} succeeds with nothing", "tool_contract", every, "empty_success"
    )
    for path, value in islice(fields(_payload(facts), _DEEPEST_FIELD), _MOST_FIELDS):
        field, edit = ".".join(map(str, path)), {"path": json_path(path), "within": "result"}
        drop = {"operation": "delete", **edit}
        yield _fault(f"{name}-no-{field}", f"{name} omits {field}", "schema_drift", every, drop)
        if isinstance(value, list):
            again, told = {"operation": "duplicate", **edit}, f"{name} repeats an item of {field}"
            yield _fault(f"{name}-{field}-repeated", told, "event_duplication", every, again)
        elif not isinstance(value, dict):
            type = "null" if isinstance(value, str) else "string"
            other = {"operation": "change_type", "type": type, **edit}
            yield _fault(
                f"{name}-{field}-{type}",
                f"{name} gives {field} as {type}",
                "schema_drift",
                every,
                other,
            )


def _payload(facts: Facts) -> Any:
    """What a tool gave, less the protocol around it."""
    if facts.kind != "mcp_tool_result":
        return facts.reply
    result = member(facts.reply, "result")
    blocks = member(result, "content")
    text = member(blocks[0], "text") if isinstance(blocks, list) and blocks else None
    return member(result, "structuredContent") or (isinstance(text, str) and load_json(text))
