"""Guessing whether a recorded call changes the world, from what its server says and its name.

A call that nothing speaks for is taken for a write, since a missed double refund costs more than
an effect that the user must take out of the plan.
"""

import re
from itertools import pairwise
from typing import Any

from failarium._traffic.faults.operations import Operation
from failarium._traffic.faults.selectors import Facts, member
from failarium._traffic.location import place


def _set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SEARCHES = _set_of("find lookup search")
_READ_VERBS = _SEARCHES | _set_of("describe fetch get query read retrieve")
"""Read words that are seldom nouns, so that they count wherever they lead a name."""
_READS = _READ_VERBS | _set_of("browse check count inspect list load look show status view")
_WRITES = _set_of("add cancel create delete insert put remove send set update write")
_COMMANDS = _set_of(
    "append apply approve buy change edit mark modify pay publish replace reserve save submit "
    "upsert withdraw"
)
"""Verbs that make a write of any name that they lead, such as `mark_as_read`."""
_DEEDS = _set_of("book capture charge commit deposit issue place post refund transfer upload")
"""Verbs that are nouns too, as in `refund_status`."""
_WRITE_VERBS = _WRITES | _COMMANDS | _DEEDS
_AND = _set_of("and or then")
_COMPUTES = _set_of(
    "answer calc calculate calculator cat clock compute convert date divide estimate forecast "
    "format glob grep handoff ls multiply now parse subtract sum summarize think time today "
    "translate validate verify weather"
)
"""Words for what tools inside a program often do, and servers seldom."""
_RUN_TOGETHER = re.compile(r"\b(get|fetch|lookup|search)(?=[a-z]{4})")
_PHRASAL_WRITES = {("check", "in"), ("check", "out"), ("check", "off")}
_PART_OF_ONE_THING = re.compile(r"/(?!v\d)[^/]*\d[^/]*/[^/]+/?$|/status/?$")
"""A path whose last name follows an id, or is a bare `status`. There, a noun is what gets set."""


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def has_verb(name: str) -> bool:
    return has_write_verb(name) or not _READS.isdisjoint(words(name))


def has_write_verb(name: str) -> bool:
    return not _WRITE_VERBS.isdisjoint(words(name))


def endpoint_writes(facts: Facts, hints: Any) -> bool:
    """The first guess, from the method and the last name alone. `hints` are an MCP server's."""
    if facts.meaning.effect is not None:
        return facts.meaning.effect
    if facts.kind == "mcp_tool_result":
        if _is_safe(hints):
            return False
        if member(hints, "readOnlyHint") is not None:
            return True
    elif facts.exchange.request.method not in ("POST", "PATCH"):
        return False
    found = set(words(facts.safe_tool or place(facts.exchange.request)[1].rpartition("/")[2]))
    return not found & _READS or bool(found & _WRITES)


def call_writes(facts: Facts, hints: Any, name: str, *, has_siblings: bool) -> bool:
    """Whether this very call writes.

    `name` is its tool's, or the last name in its path. `has_siblings` says whether other
    operations were recorded there.
    """
    if facts.meaning.effect is not None:
        return facts.meaning.effect
    is_mcp = facts.kind == "mcp_tool_result"
    if _is_safe(hints) if is_mcp else facts.exchange.request.method not in ("POST", "PATCH"):
        return False
    said = [_operation_writes(each, name, has_siblings) for each in facts.operations]
    if said and None not in said:
        return any(said)
    if member(hints, "readOnlyHint") is not None:
        return True
    if endpoint_writes(facts, hints):
        return not _leads_with_a_read(name)  # as `/getOrder/A-1` does
    if not facts.safe_tool and _PART_OF_ONE_THING.search(place(facts.exchange.request)[1]):
        return not _reads(name) or _READ_VERBS.isdisjoint(words(name))
    return not _reads(name)


def local_tool_writes(name: str, arguments: Any) -> bool:
    values = list(arguments.values()) if isinstance(arguments, dict) else []
    if words(name) == ["add"] and all(isinstance(value, int | float) for value in values):
        return False  # Here it is arithmetic.
    computes = not _COMPUTES.isdisjoint(words(name)) and not has_write_verb(name)
    return not (computes or _reads(name) or _leads_with_a_read(name))


def _is_safe(hints: Any) -> bool:
    return bool(member(hints, "readOnlyHint") or member(hints, "idempotentHint"))


def _operation_writes(operation: Operation, endpoint: str, has_siblings: bool) -> bool | None:
    """None if the operation settles nothing, and the endpoint's name must."""
    name = operation.name
    if operation.source == "graphql":
        return name.startswith("mutation ")
    if operation.source == "sql":  # Whoever searches for "delete from cart" deletes nothing.
        return name != "select" if _SEARCHES.isdisjoint(words(endpoint)) else None
    reads = _reads(name) or _leads_with_a_read(name)
    if operation.source == "rpc":
        return not reads
    if not reads:
        return True if has_write_verb(name) else None
    # A lone {"action": "view"} may be a line for an audit log.
    return False if has_siblings or len(words(name)) > 1 else None


def _reads(name: str) -> bool:
    found = words(name)
    if _READS.isdisjoint(found) or not _WRITES.isdisjoint(found) or _goes_on_to_write(found):
        return False
    is_phrasal = not _PHRASAL_WRITES.isdisjoint(pairwise(found))
    return found[0] not in _COMMANDS and not is_phrasal


def _leads_with_a_read(name: str) -> bool:
    found = words(_RUN_TOGETHER.sub(r"\1_", name))
    return bool(found) and found[0] in _READ_VERBS and not _goes_on_to_write(found)


def _goes_on_to_write(found: list[str]) -> bool:
    """As `check_and_refund` does."""
    return not _AND.isdisjoint(found) and not _WRITE_VERBS.isdisjoint(found)
