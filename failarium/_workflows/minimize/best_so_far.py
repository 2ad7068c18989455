"""Keeping a reduction's best result on disk as it goes, so that a kill loses nothing."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from failarium._search.options import Reduction

T = TypeVar("T")

_WRITING_SHARE = 0.2
"""The most of the time that goes into writing results that are about to be bettered."""


class BestSoFarWriter(Generic[T]):
    """Writes to `out`, with a journal beside it for as long as the reduction is unfinished."""

    def __init__(self, out: Path, input_id: str, write: Callable[[T], object]) -> None:
        self.journal = out.absolute().with_name(f".{out.absolute().name}.{input_id[:12]}.journal")
        self.out, self._write = out, write
        self._next_write = 0.0

    @property
    def resuming(self) -> bool:
        """Whether `out` is what an unfinished reduction of the same input left."""
        return self.journal.is_file()

    def __enter__(self) -> "BestSoFarWriter[T]":
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        if not self.out.exists():  # the failure never showed, so there is nothing to resume
            self.journal.unlink(missing_ok=True)

    def offer(self, value: T) -> None:
        if (started := time.monotonic()) >= self._next_write:
            self._write(value)
            self._next_write = started + (time.monotonic() - started) / _WRITING_SHARE

    def finish(self, result: Reduction[T]) -> None:
        self._write(result.value)
        if result.status != "interrupted":
            self.journal.unlink(missing_ok=True)
