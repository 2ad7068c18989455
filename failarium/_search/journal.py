"""Answers on disk, so that a reduction that was cut short pays for no call twice.

The search is a pure function of its answers. To resume is to run it again from the start, with
the journal answering for as long as it can. The file is JSON Lines: a header, then one line a run.
"""

import json
import os
from pathlib import Path
from typing import Any

from failarium._model.verdict import Verdict
from failarium._search.fingerprint import fingerprint
from failarium._search.options import Observation
from failarium._util.errors import FailariumError, warn
from failarium._util.limits import MANIFEST_BYTES

RunId = tuple[str, int]
"""A candidate's key, and which of its runs this is."""

_MAGIC = b'{"failarium_journal": 1'


class Journal:
    """The answers that one predicate gave for one input. With no path it keeps nothing."""

    def __init__(self, path: str | os.PathLike[str] | None, key: str, predicate: object) -> None:
        self.answers: dict[RunId, Observation] = {}
        """What earlier reductions wrote."""
        self._path = None if path is None else Path(path)
        self._key, self._predicate = key, predicate
        self._traits = {} if path is None else fingerprint(predicate)
        self._begun = False
        if self._path is not None:
            try:
                self._load(self._path)
            except OSError as error:
                raise self._refusal(error) from error

    def add(self, run: RunId, answer: Observation) -> None:
        """Write one answer. It outlives this process from the moment that this returns."""
        if self._path is None:
            return
        lines: list[Any] = [[*run, answer.verdict.value, answer.evidence]]
        if not self._begun:
            # Whatever one call has changed, such as a counter, is no part of what is asked.
            steady = dict(fingerprint(self._predicate).items() & self._traits.items())
            lines.insert(0, {"failarium_journal": 1, "input": self._key, "predicate": steady})
        try:
            with self._path.open("a" if self._begun else "w", encoding="ascii") as file:
                file.write("".join(json.dumps(line) + "\n" for line in lines))
        except OSError as error:
            raise self._refusal(error) from error
        self._begun = True

    def discard(self) -> None:
        if self._path is not None:
            self._path.write_bytes(b"")

    def _load(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.seek(0)
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise FailariumError(
                    f"{path} exists and is no journal; name another file", code="conflict_error"
                )
            file.seek(0)
            if not self._is_ours(file.readline(MANIFEST_BYTES)):
                if file.tell():
                    message = f"{path} is for another input or predicate, so it starts afresh"
                    warn(message)
                return
            self._begun, whole = True, file.tell()
            while (line := file.readline(MANIFEST_BYTES)).endswith(b"\n") and self._read(line):
                whole = file.tell()
            file.truncate(whole)  # A kill can leave half a line.

    def _is_ours(self, line: bytes) -> bool:
        try:
            header = json.loads(line)
            same = header["predicate"].items() <= self._traits.items()
            return bool(same and header["input"] == self._key and line.endswith(b"\n"))
        except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
            return False

    def _read(self, line: bytes) -> bool:
        try:
            key, attempt, verdict, evidence = json.loads(line)
            self.answers[key, int(attempt)] = Observation(Verdict(verdict), evidence)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return False
        return True

    def _refusal(self, error: OSError) -> FailariumError:
        message = f"the journal {self._path} cannot be written: {error.strerror}; name another file"
        return FailariumError(message, code="io_error")
