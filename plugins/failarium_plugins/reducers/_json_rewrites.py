"""Changes to a JSON document as a whole, once little of it is left."""

import re
import string
from collections import defaultdict
from collections.abc import Iterator, Mapping

from failarium_plugins.reducers._json_source import is_container, records, split
from failarium_plugins.reducers._names import renamed
from failarium_plugins.reducers._rewrites import Edit, Places

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_STRING_OR_SPACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|(\s++)')
_LINE_START = re.compile(r"\n([ \t]*+)")

_FILLERS = ("0", "1", '""', "[]", "{}")
"""What other moves leave of a value that does not matter."""

_ONE_LINE = 80
"""A document that fits in a line of a terminal reads as well without its layout."""


def keys(source: str) -> Places:
    """The source of each key, quotes included, and where it stands."""
    places = defaultdict(list)
    for match in _STRING.finditer(source):
        if match[2]:
            places[match[1]].append(match.span(1))
    return dict(places)


def short_keys(places: Places) -> list[list[Edit]]:
    """For each key: a letter that is no other key takes all its places."""
    taken, changes = set(places), []
    for key, spans in places.items():
        letters = (letter for letter in key + string.ascii_letters if letter.isalnum())
        short = next((f'"{letter}"' for letter in letters if f'"{letter}"' not in taken), key)
        if len(short) < len(key):
            taken.add(short)
            changes.append([(*span, short) for span in spans])
    return changes


def with_keys_renamed(source: str, new: Mapping[str, str]) -> str:
    def rename(match: re.Match[str]) -> str:
        return renamed(match[0], new) if match[2] else match[0]

    return _STRING.sub(rename, source)


def one_line(source: str) -> list[list[Edit]]:
    """If the document is short enough, one change: all its space goes."""
    gaps = [match.span() for match in _STRING_OR_SPACE.finditer(source) if match[1]]
    is_short = len(source) - sum(end - start for start, end in gaps) <= _ONE_LINE
    return [[(*gap, "") for gap in gaps]] if is_short and len(records(source).entries) == 1 else []


def moved_out(inner: str, outer: str) -> str:
    """The source of a value, indented to stand where `outer` stood."""
    was, wanted = (_LINE_START.findall(source)[-1:] for source in (inner, outer))
    return inner.replace(f"\n{was[0]}", f"\n{wanted[0]}") if was and wanted else inner


def descendants(source: str) -> Iterator[str]:
    """The arrays and objects two or more levels down, outermost first; then a lone value."""
    leaves = []
    found = [(0, source)]
    for depth, value in found:
        if is_container(value) and (entries := split(value).entries):
            found += [(depth + 1, entry.value) for entry in entries]
            if depth > 1:
                yield moved_out(value, source)
        else:
            leaves.append(value)
    if len(leaves) == 1 and leaves[0] not in _FILLERS:
        yield leaves[0]
