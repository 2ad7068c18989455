"""Hiding what is peculiar to one run, such as its workspace's path, to make runs comparable."""

import json
import os
from collections.abc import Mapping


class PathMask:
    """Puts a fixed name in place of each of a run's paths: in output, traffic and test reports."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.spellings: dict[bytes, bytes] = {}
        """Each path, as it is and as ASCII JSON spells it, with its name. The longest is first,
        since one path may lie inside another."""
        self.add(names or {})

    def add(self, names: Mapping[str, str]) -> None:
        spellings = dict(self.spellings)
        for path, name in names.items():
            for spelling in (json.dumps(path)[1:-1], path):
                spellings[os.fsencode(spelling)] = name.encode()
        self.spellings = dict(sorted(spellings.items(), key=lambda pair: -len(pair[0])))

    @property
    def longest(self) -> int:
        """How many bytes a stream must hold back, in case they begin a path."""
        return max(map(len, self.spellings), default=0)

    def apply(self, data: bytes) -> bytes:
        for path, name in self.spellings.items():
            data = data.replace(path, name)
        return data

    def apply_to_text(self, text: str) -> str:
        return self.apply(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")
