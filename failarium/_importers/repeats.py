"""One entry for each call, however many spans describe it.

A framework, its model class and the provider's client may each be instrumented. Their spans are
then nested, perhaps with others in between. Two that watch the same client are side by side.
"""

from collections import defaultdict

from failarium._importers.entries import TraceEntry
from failarium.sdk._adapter import ToolCall

_MOST_RIVALS = 64
_MOST_ANCESTORS = 64
"""It also ends the search in a file whose spans are each other's parents."""


def each_once(entries: list[TraceEntry]) -> list[TraceEntry]:
    """The calls of one run, in the order in which they began."""
    # A span may be exported twice, first without its end.
    by_id: dict[str, TraceEntry] = {}
    for entry in sorted(entries, key=lambda entry: entry.fullness):
        by_id[entry.call.id] = entry
    calls = [e for e in entries if e.kind != "other" and (not e.call.id or by_id[e.call.id] is e)]
    inside: defaultdict[str, list[TraceEntry]] = defaultdict(list)
    outermost: list[TraceEntry] = []
    for entry in calls:
        wrapper = _wrapper(entry, by_id)
        (inside[wrapper.call.id] if wrapper else outermost).append(entry)

    def best(entry: TraceEntry, depth: int) -> list[TraceEntry]:
        """Several calls inside one are its steps or its retries. One is the same call."""
        nested = inside[entry.call.id] if depth < _MOST_ANCESTORS else []
        inner = [kept for each in nested for kept in best(each, depth + 1)]
        if len(inner) > 1:
            ended = [each for each in inner if each.fullness.has_ended]
            return inner if ended or not entry.fullness.has_ended else [entry]
        return [max([*inner, entry], key=lambda each: each.fullness)]

    kept = {id(each) for entry in outermost for each in best(entry, 0)}
    in_order = sorted((e for e in calls if id(e) in kept), key=lambda entry: entry.call.start)
    single = _less_twins(in_order)
    return [entry for at, entry in enumerate(single) if not _is_shadow(entry, single, at)]


def _wrapper(entry: TraceEntry, by_id: dict[str, TraceEntry]) -> TraceEntry | None:
    """The span around `entry` that is of the same call. An agent that a tool runs has its own."""
    above: TraceEntry | None = entry
    for _ in range(_MOST_ANCESTORS):
        above = by_id.get(above.call.parent) if above and above.call.parent else None
        if above is None or above is entry or entry.kind == "http":
            return None
        if above.kind != "other":
            return above if (above.kind, _tool(above)) == (entry.kind, _tool(entry)) else None
    return None


def _tool(entry: TraceEntry) -> str | None:
    return entry.call.request.name if isinstance(entry.call.request, ToolCall) else None


def _less_twins(entries: list[TraceEntry]) -> list[TraceEntry]:
    """With the fuller of each two spans that are side by side, and of one call."""
    kept: list[TraceEntry] = []
    single: defaultdict[int | None, list[int]] = defaultdict(list)
    for entry in entries:
        rivals = single[entry.said][-_MOST_RIVALS:] if entry.said is not None else []
        at = next((at for at in rivals if _are_twins(kept[at], entry)), None)
        if at is None:
            single[entry.said].append(len(kept))
            kept.append(entry)
        else:
            single[entry.said].remove(at)
            kept[at] = max(kept[at], entry, key=lambda each: each.fullness)
    return kept


def _is_shadow(entry: TraceEntry, entries: list[TraceEntry], at: int) -> bool:
    """Whether it is a span with no content, as a client may write of a call that another tells."""
    if entry.kind != "model" or entry.has_content:
        return False
    near = entries[max(at - _MOST_RIVALS, 0) : at + _MOST_RIVALS]
    return any(other.has_content and _are_twins(other, entry) for other in near)


def _are_twins(first: TraceEntry, second: TraceEntry) -> bool:
    """A program may also send one request several times at once, and get equal answers."""
    if second.call.start >= first.call.end or first.call.start >= second.call.end:
        return False
    if first.call_ids and second.call_ids:
        return first.call_ids == second.call_ids
    is_one_model = first.model in second.model or second.model in first.model
    return is_one_model and first.call.name != second.call.name
