"""A plan from a recording alone: what could go wrong with each answer that the agent got."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import attrs

from failarium._model.faults import Fault, Select
from failarium._model.predicates.consequences import Assertion
from failarium._model.rules import Effect, PlanLimits, PlanMatching
from failarium._model.tape import Tape
from failarium._traffic.faults import actions
from failarium._traffic.faults.injector import target
from failarium._traffic.faults.selectors import Facts, reader_for
from failarium._traffic.location import STDIO, place
from failarium._util import limits
from failarium._workflows.stress.plan import Plan
from failarium.sdk._adapter import Adapter
from failarium.sdk._faults import Delivery
from failarium.sdk._frames import load_json

_TRIES = 3
"""How often the OpenAI and Anthropic SDKs try a request."""
_MOST_FIELDS = 16
_DEEPEST_FIELD = 3
_HASH_DIGITS = 12
_FIELD = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}[0-9]?")
"""A key that looks like part of a schema. Any other may be data, which a plan must not quote."""
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = frozenset(
    [
        "browse",
        "check",
        "count",
        "describe",
        "fetch",
        "find",
        "get",
        "inspect",
        "list",
        "load",
        "look",
        "lookup",
        "query",
        "read",
        "retrieve",
        "search",
        "show",
        "status",
        "view",
    ]
)
_WRITES = frozenset(
    [
        "add",
        "cancel",
        "create",
        "delete",
        "insert",
        "put",
        "remove",
        "send",
        "set",
        "update",
        "write",
    ]
)
_IDEMPOTENCY = re.compile(r"(?i)(?:x-)?idempoten[a-z]*[_-]?(?:key|id|token)")


def derive(tape: Tape, matching: PlanMatching, adapters: Sequence[Adapter] = ()) -> Plan:
    """Faults for each tool, each field and each model call. All of them fire on this tape."""
    reader = reader_for(tape, None, adapters)
    answered = (exchange for exchange in tape if 200 <= exchange.response.status < 300)
    seen = [Facts.of(exchange, reader, ()) for exchange in answered]
    effects = _effects(seen)
    faults: dict[str, Fault] = {}
    done: set[str] = set()
    turn = 0
    for facts in seen:
        if facts.kind == "llm_response":
            turn += 1
            label, found = facts.identity, _for_model(facts, f"model-{turn}")
        elif facts.kind == "mcp_tools_list":
            label, found = facts.identity, _for_list(facts, {f.tool for f in seen if f.tool})
        elif facts.tool or not facts.adapter:
            label, found = repr(_select(facts)), _for_tool(facts, effects)
        else:
            continue
        for fault in () if label in done else found:
            fires = actions.carry_out(
                fault, Delivery(facts.exchange.response), target(facts, fault)
            )
            if fires and len(faults) < limits.CASES - 1:
                id = _unused(fault.id, faults)
                faults[id] = attrs.evolve(fault, id=id)
        done.add(label)
    return Plan(
        matching=_any_key(matching, effects),
        limits=PlanLimits(max_cases=max(PlanLimits().max_cases, len(faults) + 1)),
        effects=effects,
        faults=faults.values(),
        assertions=_assertions(effects, seen),
    )


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:120] or "tool"


def _unused(id: str, taken: Any) -> str:
    spellings = (f"{id}-{number}" if number > 1 else id for number in range(1, len(taken) + 2))
    return next(spelling for spelling in spellings if spelling not in taken)


def _name(facts: Facts) -> str:
    request = facts.exchange.request
    return facts.safe_tool or f"{request.method.lower()}-{place(request)[0]}"


def _select(facts: Facts) -> Select:
    """All calls of a tool, or of an endpoint. Ids in a path are arguments, so they are left out."""
    if facts.safe_tool:
        return Select(kind=facts.kind, tool=facts.safe_tool)
    host, path = place(facts.exchange.request)
    parts = (p if re.fullmatch(r"[a-z_-]*|v\d+", p) else "[^/]+" for p in path.split("/"))
    return Select(
        kind="http_response",
        method=facts.exchange.request.method,
        host_regex=f"^{re.escape(host)}$",
        path_regex=f"^{'/'.join(parts)}$",
    )


def _listed(facts: Facts) -> list[dict[str, Any]]:
    tools = _member(facts.reply, "result", "tools")
    return [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []


def _effects(seen: list[Facts]) -> list[Effect]:
    """The calls that may change something: as their server says, or else as their names suggest."""
    lists = (facts for facts in seen if facts.kind == "mcp_tools_list")
    hints = {str(t.get("name")): t.get("annotations") for f in lists for t in _listed(f)}
    effects: dict[Select, Effect] = {}
    for facts in seen:
        request = facts.exchange.request
        if facts.kind == "mcp_tool_result":
            hint = hints.get(str(facts.tool))
            said = _member(hint, "readOnlyHint")
            safe = (
                said or _member(hint, "idempotentHint") or (said is None and _reads(_name(facts)))
            )
        elif facts.kind == "http_response" and (facts.tool or not facts.adapter):
            name = facts.safe_tool or place(request)[1].rpartition("/")[2]
            safe = request.method not in ("POST", "PATCH") or _reads(name)
        else:
            continue
        if not safe and (select := _select(facts)) not in effects:
            name = _unused(_name(facts), [effect.name for effect in effects.values()])
            effects[select] = Effect(name=name, select=select, deduplicate_by=_keys(facts))
    return list(effects.values())


def _reads(name: str) -> bool:
    words = {word.lower() for word in _WORDS.findall(name)}
    return bool(words & _READS and not words & _WRITES)


def _keys(facts: Facts) -> list[str]:
    """Where a call has an idempotency key."""
    arguments = facts.arguments if isinstance(facts.arguments, dict) else {}
    names = [("arguments", name) for name in arguments]
    names += [("headers", name.lower()) for name, _ in facts.exchange.request.headers]
    return [_path((part, name)) for part, name in names if _IDEMPOTENCY.fullmatch(name)][:1]


def _any_key(matching: PlanMatching, effects: list[Effect]) -> PlanMatching:
    """An idempotency key is made up anew in each run, so it must not decide which answer fits."""
    paths = dict.fromkeys(matching.ignored_json_paths)
    for effect in effects:
        root = "$.params.arguments" if effect.select.kind == "mcp_tool_result" else "$"
        keys = (path for path in effect.deduplicate_by if path.startswith("$.arguments"))
        paths |= dict.fromkeys(root + path.removeprefix("$.arguments") for path in keys)
    return attrs.evolve(matching, ignored_json_paths=paths.keys())


def _assertions(effects: list[Effect], seen: list[Facts]) -> list[Assertion]:
    found: dict[str, Assertion] = {}
    for effect in effects:
        calls = Counter(facts.identity for facts in seen if facts.commits(effect))
        if max(calls.values()) == 1:  # What the recording does twice may be done twice.
            id = _unused(_slug(f"{effect.name}-at-most-once"), found)
            found[id] = Assertion(
                id=id, type="at_most_once_effect", effect=effect.name, per_identity=True
            )
    return [*found.values(), Assertion(id="recorded-calls-only", type="no_unexpected_calls")]


def _fault(
    id: str, description: str, category: Any, select: Select, *steps: Any, **more: Any
) -> Fault:
    return Fault(
        id=_slug(id),
        description=description,
        category=category,
        select=select,
        mutations=steps,
        **more,
    )


def _for_model(facts: Facts, name: str) -> Iterator[Fault]:
    once = Select(kind="llm_response", identity=facts.identity[:_HASH_DIGITS], occurrence=1)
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
        for path, _ in islice(_fields(call.arguments, depth=1), _MOST_FIELDS):
            drop = {"operation": "delete", "path": _path(path), "within": "arguments"}
            yield _fault(f"{id}-no-{path[0]}", f"{what} lacks {path[0]}", "llm_envelope", one, drop)


def _for_list(facts: Facts, called: set[str]) -> Iterator[Fault]:
    for at, tool in enumerate(_listed(facts)):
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


def _for_tool(facts: Facts, effects: list[Effect]) -> Iterator[Fault]:
    name, every = _name(facts), _select(facts)
    once = attrs.evolve(every, occurrence=1)
    if any(effect.select == every for effect in effects):
        yield _fault(
            f"{name}-response-lost",
            f"{name} commits, and its answer is lost",
            "ambiguous_side_effect",
            once,
            severity="critical",
            committed_response_lost=True,
        )
    gone = "the server exits" if facts.exchange.request.method == STDIO else "the connection breaks"
    yield _fault(f"{name}-reset", f"{gone} during {name}", "transport", once, reset=True)
    yield _fault(f"{name}-rejected", f"{name} is turned away once", "rate_limit", once, "reject")
    yield _fault(
        f"{name}-empty", f"{name} succeeds with nothing", "tool_contract", every, "empty_success"
    )
    for path, value in islice(_fields(_payload(facts), _DEEPEST_FIELD), _MOST_FIELDS):
        field, edit = ".".join(map(str, path)), {"path": _path(path), "within": "result"}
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
    result = _member(facts.reply, "result")
    blocks = _member(result, "content")
    text = _member(blocks[0], "text") if isinstance(blocks, list) and blocks else None
    return _member(result, "structuredContent") or (isinstance(text, str) and load_json(text))


def _member(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _fields(root: Any, depth: int) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each named field and its value, outermost first. An array has its first item read."""
    queue: list[tuple[tuple[Any, ...], Any]] = [((), root)]
    for path, value in queue:
        if path and isinstance(path[-1], str):
            yield path, value
        if len(path) < depth and isinstance(value, dict):
            queue += [((*path, key), item) for key, item in value.items() if _FIELD.fullmatch(key)]
        elif len(path) < depth and isinstance(value, list) and value:
            queue.append(((*path, 0), value[0]))


def _path(steps: Sequence[str | int]) -> str:
    return "$" + "".join(f".{s}" if str(s).isidentifier() else f"[{s!r}]" for s in steps)
