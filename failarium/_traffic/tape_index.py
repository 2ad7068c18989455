"""Finding recorded requests: the equal ones, those at one endpoint, and the nearest."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import urlsplit

from failarium._model.tape import Request, Tape
from failarium._traffic import differences
from failarium._traffic.interpret import Interpreter, RequestKey

MOST_COMPARED = 200
"""How many recorded requests are compared with one request in full, which bounds a miss's cost."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class TapeIndex:
    """The keys of a tape's requests. It reads only as far as is needed.

    A replay that asks in the recorded order therefore never waits for the whole tape to be parsed.
    """

    def __init__(self, tape: Tape, interpreter: Interpreter) -> None:
        self._tape, self._interpreter = tape, interpreter
        self._keys: list[RequestKey] = []
        self._by_fingerprint: defaultdict[bytes, list[int]] = defaultdict(list)

    def __getitem__(self, position: int) -> RequestKey:
        while len(self._keys) <= position:
            self._read_next()
        return self._keys[position]

    def __iter__(self) -> Iterator[RequestKey]:
        return map(self.__getitem__, range(len(self._tape)))

    def equal(self, asked: RequestKey) -> Iterator[int]:
        """The positions of the requests that ask the same of the same server, in order."""
        positions, given = self._by_fingerprint[asked.fingerprint], 0
        while given < len(positions) or len(self._keys) < len(self._tape):
            if given == len(positions):
                self._read_next()
                continue
            if self._keys[positions[given]].origin == asked.origin:
                yield positions[given]
            given += 1

    def at_origin(self, asked: RequestKey) -> Iterator[int]:
        """The positions at the same server. A local one may be on another port by now."""
        origins = {asked.origin}
        if asked.origin not in self._origins and _is_local(asked.origin):
            origins = set(filter(_is_local, self._origins))
        return (position for position, known in enumerate(self._keys) if known.origin in origins)

    def at_endpoint(self, asked: RequestKey) -> Iterator[int]:
        return (at for at in self.at_origin(asked) if self._keys[at].endpoint == asked.endpoint)

    def equal_at_endpoint(self, asked: RequestKey) -> list[int]:
        return [at for at in self.at_endpoint(asked) if self[at].fingerprint == asked.fingerprint]

    def nearest(self, request: Request, candidates: list[int]) -> list[int]:
        """Those that differ in the fewest messages and fields, and then in the fewest words."""
        content = self._interpreter.content
        if len(candidates) > 1:
            outline = self._interpreter.key(request).outline
            candidates = _least({at: len(outline ^ self[at].outline) for at in candidates})
        if len(candidates) > 1:
            sent = request.url, content(request)
            recorded = {at: self._tape[at].request for at in candidates[:MOST_COMPARED]}
            candidates = _least(
                {at: differences.distance((r.url, content(r)), sent) for at, r in recorded.items()}
            )
        return candidates

    def _read_next(self) -> None:
        position = len(self._keys)
        self._keys.append(self._interpreter.key(self._tape[position].request))
        self._by_fingerprint[self._keys[position].fingerprint].append(position)

    @cached_property
    def _origins(self) -> set[str]:
        return {known.origin for known in self}


def _least(scores: dict[int, int]) -> list[int]:
    best = min(scores.values())
    return [position for position, score in scores.items() if score == best]


def _is_local(origin: str) -> bool:
    return urlsplit(origin).hostname in _LOOPBACK
