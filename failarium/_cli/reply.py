"""What a command gives back: data for programs, text for people, and an exit status."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple


class Exit(IntEnum):
    SUCCESS = 0
    ERROR = 2
    NO = 3
    """It ran, and the answer is no."""
    INCONCLUSIVE = 4
    INTERRUPTED = 130


class Reply(NamedTuple):
    data: Mapping[str, Any]
    text: Iterable[str]
    """Lines of plain text. They are made safe for a terminal when printed."""
    status: int = Exit.SUCCESS
    """An `Exit`, or the status of a command that is passed on."""
    findings: Iterable[str] = ()
    """What failed, if `text` omits it because progress showed it. A CI report has only the two."""
    next: str | None = None
    """The last line of the text, from `next_step`."""
