"""A recording's calls, sorted by what they ask for, and the selectors that pick each out.

An endpoint is a tool, or a method and a rough pattern for a path. One endpoint may hold several
groups: `/api/getOrder` and `/api/createRefund`, or a GraphQL query and a mutation. A group gets
the plainest selector that picks no call of another, so a simple recording gives a simple plan.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from failarium._model.faults import Select
from failarium._traffic.faults.selectors import Facts
from failarium._traffic.location import place
from failarium._workflows.stress import guess_writes

_PLAIN = re.compile(r"[a-z_-]*|v\d+")
_VERSION = re.compile(r"[vV]\d+(?:(?:alpha|beta)\d*)?(?![a-z\d])")
_NAME = re.compile(r"[A-Za-z._$-]*")
_DIGIT_IN_A_WORD = re.compile(r"(?<=[A-Za-z])\d(?=[A-Za-z]{2})")
"""As in `listS3Objects`."""
_ID = "[^/]*[^/:A-Za-z._$-][^/]*"
"""Text with a character that no name has, such as a digit."""
_ANY = "[^/]+"
_LETTERS_A_WORD = 2.5
"""Random letters change case so often that they fall into shorter words than any name does."""


@attrs.define(kw_only=True, eq=False)
class CallGroup:
    """The recorded calls that ask for the same thing, with whatever arguments."""

    name: str
    endpoint: Select
    select: Select
    writes: bool
    endpoint_writes: bool
    """Whether the endpoint's name alone suggests a write."""
    calls: dict[int, Facts] = attrs.field(factory=dict)
    """By their positions on the tape."""

    @property
    def answered(self) -> list[int]:
        return [at for at, facts in self.calls.items() if succeeded(facts)]


def succeeded(facts: Facts) -> bool:
    return 200 <= facts.exchange.response.status < 300


def call_groups(seen: Sequence[Facts]) -> list[CallGroup]:
    """The groups of the tool calls and plain requests in `seen`, in the order of first use."""
    hints = {str(t.get("name")): t.get("annotations") for f in seen for t in f.listed_tools}
    calls = {at: facts for at, facts in enumerate(seen) if facts.tool or not facts.adapter}
    calls = {at: facts for at, facts in calls.items() if not facts.only_asks}
    operations = {at: facts.operation for at, facts in calls.items()}
    named = {at: _selector(facts, _named_path) for at, facts in calls.items()}
    siblings: defaultdict[Select, set[str]] = defaultdict(set)
    for at in calls:
        siblings[named[at]].add(operations[at])

    groups: dict[Any, CallGroup] = {}
    samples: dict[Any, tuple[Facts, CallGroup]] = {}
    for at, facts in calls.items():
        request, hint = facts.exchange.request, hints.get(str(facts.tool))
        last_name = facts.safe_tool or _last_name(place(request)[1])
        has_siblings = len(siblings[named[at]]) > 1
        writes = guess_writes.call_writes(facts, hint, last_name, has_siblings=has_siblings)
        endpoint = _selector(facts, _rough_path)
        new = CallGroup(
            name=facts.safe_tool or f"{request.method.lower()}-{place(request)[0]}",
            endpoint=endpoint,
            select=endpoint,
            writes=writes,
            endpoint_writes=guess_writes.endpoint_writes(facts, hint),
        )
        group = groups.setdefault((endpoint, named[at], operations[at], writes), new)
        group.calls[at] = facts
        samples.setdefault((group, place(request)), (facts, group))

    for group in groups.values():
        others = [facts for facts, its_group in samples.values() if its_group is not group]
        for select in _narrowing(group):
            group.select = select
            if not any(facts.selected(select) for facts in others):
                break
    return list(groups.values())


def _narrowing(group: CallGroup) -> Iterator[Select]:
    """Ever narrower selectors for a group. The last quote whole paths, which may hold ids."""
    first = next(iter(group.calls.values()))
    loose = _selector(first, lambda path: _named_path(path, _ANY))
    for select in (group.endpoint, loose, _selector(first, _named_path)):
        yield select
        yield attrs.evolve(select, operation=first.operation)
    if group.endpoint.path_regex:
        paths = dict.fromkeys(place(facts.exchange.request)[1] for facts in group.calls.values())
        exact = attrs.evolve(loose, path_regex=f"^(?:{'|'.join(map(re.escape, paths))})$")
        yield exact
        yield attrs.evolve(exact, operation=first.operation)


def _selector(facts: Facts, pattern: Callable[[str], str]) -> Select:
    """All calls of a tool, or of a path's pattern. Ids in a path are arguments, so they vary."""
    if facts.safe_tool:
        return Select(kind=facts.kind, tool=facts.safe_tool)
    host, path = place(facts.exchange.request)
    return Select(
        kind="http_response",
        method=facts.exchange.request.method,
        host_regex=f"^{re.escape(host)}$",
        path_regex=f"^{pattern(path)}$",
    )


def _rough_path(path: str) -> str:
    return "/".join(part if _PLAIN.fullmatch(part) else _ANY for part in path.split("/"))


def _named_path(path: str, id: str = _ID) -> str:
    """A pattern that keeps every name, in any spelling. A verb may follow a colon."""

    def pattern(part: str) -> str:
        if _is_name(part):
            return re.escape(part).replace(r"\-", "-")
        return _ANY if _NAME.fullmatch(part) else id

    return "/".join(":".join(map(pattern, part.split(":"))) for part in path.split("/"))


def _is_name(part: str) -> bool:
    bare = _VERSION.sub("", part)
    if guess_writes.has_verb(part):
        bare = _DIGIT_IN_A_WORD.sub("", bare)
    elif bare.isupper():  # such as a booking code
        return False
    is_wordy = len(bare) >= _LETTERS_A_WORD * len(guess_writes.words(bare))
    return bool(_PLAIN.fullmatch(part) or (_NAME.fullmatch(bare) and is_wordy))


def _last_name(path: str) -> str:
    return next((part for part in reversed(re.split("[/:]", path)) if part and _is_name(part)), "")
