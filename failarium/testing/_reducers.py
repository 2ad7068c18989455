"""Conformance checks for reducers."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from failarium import sdk
from failarium._search.formats import measure, patterns
from failarium._util.plugins import REDUCERS
from failarium.sdk._reducer import Drop, Part, Replace
from failarium.testing._promises import expect, promise, spread

_MOST_CANDIDATES = 30
"""How many items, replacements or parts of one value are tried."""
_DEPTH = 3
"""How many steps down a sample is followed, since small values are where reducers break."""


def check_reducer(reducer: str | sdk.Reducer[Any], samples: Iterable[bytes]) -> None:
    """Raise `AssertionError`, naming the broken promise, unless `reducer` keeps its contract.

    Args:
        reducer: A reducer, or the name under which one is installed.
        samples: The contents of files in its format. Each is also reduced in many ways, and the
            results are checked in their turn.
    """
    plugin: sdk.Reducer[Any] = REDUCERS.get(reducer)
    files = list(samples)
    with promise("a reducer is checked on at least one sample", plugin):
        expect(bool(files), True)
    with promise("a reducer's patterns are globs", plugin):
        expect([glob for glob in patterns(plugin) if not isinstance(glob, str)], [])
    for number, data in enumerate(files, 1):
        with promise(f"a reducer dumps a file just as it parsed it (sample {number})", plugin):
            value = plugin.parse(data)
            expect(plugin.dump(value), data)
        values = [value]
        for _ in range(_DEPTH):
            smaller = [found for value in values for found in _check(plugin, value)]
            values = spread(smaller, _MOST_CANDIDATES // _DEPTH)


def _check(plugin: sdk.Reducer[Any], value: Any) -> list[Any]:
    """Check the moves of one value, and give the candidates that they make."""
    data = plugin.dump(value)
    where = f" (for {data!r:.200})"
    with promise("a reducer's moves work on every value that they lead to" + where, plugin):
        moves = list(plugin.moves(value))
        expect([move for move in moves if not isinstance(move, Drop | Replace | Part)], [])
        candidates = list(_candidates(moves))
        dumps = [plugin.dump(candidate) for candidate in candidates]
    with promise("a reducer changes no value in place" + where, plugin):
        expect(plugin.dump(value), data)
    with promise("a reducer gives the same moves every time" + where, plugin):
        expect([plugin.dump(again) for again in _candidates(list(plugin.moves(value)))], dumps)
    with promise("a reducer's drops and parts change nothing by themselves" + where, plugin):
        for move in moves:
            if isinstance(move, Drop):
                expect(plugin.dump(move.rebuild(list(move.items))), data)
            elif isinstance(move, Part):
                inner = sdk.Blob.of(move.value).read() if move.reducer is None else move.value
                expect(plugin.dump(move.put(inner)), data)
    with promise("a reducer can parse whatever it dumps" + where, plugin):
        expect([plugin.dump(plugin.parse(dump)) for dump in dumps], dumps)
    with promise("a reducer's measure tells different values apart" + where, plugin):
        keys = [measure(plugin, candidate)[1] for candidate in candidates]
        expect(len(set(zip(keys, dumps, strict=True))), len(set(keys)))
    if hasattr(plugin, "names_in"):
        with promise("a reducer can replace each name that it finds" + where, plugin):
            _check_names(plugin, value)
    return [found for found, dump in zip(candidates, dumps, strict=True) if len(dump) < len(data)]


def _check_names(plugin: Any, value: Any) -> None:
    data = plugin.dump(value)
    for name in spread(list(dict.fromkeys(plugin.names_in(value))), _MOST_CANDIDATES):
        expect(plugin.dump(plugin.with_names(value, {name: name})), data)
        expect(plugin.dump(plugin.with_names(value, {name: name * 2})) != data, True)


def _candidates(moves: list[sdk.Move[Any]], depth: int = _DEPTH) -> Iterator[Any]:
    """Some of the values that `moves` can make, with those that its parts' reducers can."""
    for move in spread(moves, _MOST_CANDIDATES):
        if isinstance(move, Drop):
            items = list(move.items)
            for at in spread(range(len(items)), _MOST_CANDIDATES):
                yield move.rebuild(items[:at])
                yield move.rebuild(items[:at] + items[at + 1 :])
        elif isinstance(move, Replace):
            yield from itertools.islice(move.candidates, _MOST_CANDIDATES)
        elif move.reducer is None:
            yield move.put(b"")
        elif depth:
            inner = list(REDUCERS.get(move.reducer).moves(move.value))
            yield from map(move.put, spread(list(_candidates(inner, depth - 1)), _MOST_CANDIDATES))
