"""How the first release read a failure. Stored predicates hold its results, so never change it.

It serves only to match a signature that has no `causes`.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from failarium._model.signature.masks import RELEASED_MASKS, ROOT, mask
from failarium._model.signature.value import Signature

_LONGEST = 2000


def released_signature(exit_code: int | None, stdout: str, stderr: str) -> Signature:
    """Return the signature that the first release gave to a run that ended in this way."""
    if exit_code is None:
        return Signature(exit_code=None)
    streams = [_lines(stderr), _lines(stdout)]
    error, file, function, statement = next(_readings(streams), ("", "", "", ""))
    file = mask(_INSTALLED.sub("", file), RELEASED_MASKS)
    return Signature(
        exit_code=exit_code,
        error=mask(error, RELEASED_MASKS),
        where=" in ".join(filter(None, [file, function])),
        statement=statement,
    )


_Reading = tuple[str, str, str, str]
"""An error, then its frame's file, function and statement."""


def _readings(streams: list[list[str]]) -> Iterator[_Reading]:
    """Accounts of the failure, the most telling first."""
    for lines in streams:
        yield from _python_traceback(lines)
        yield from _stack_traces(lines)
        errors = [line for line in lines if _ERROR_WORD.search(line) and not _ASIDE.search(line)]
        yield from ((line.strip(), "", "", "") for line in reversed(errors))
    for lines in streams:
        yield from ((line.strip(), "", "", "") for line in reversed(lines) if line.strip())


def _lines(text: str) -> list[str]:
    return [_GUTTER.sub("", line[:_LONGEST]) for line in _COLOUR.sub("", text).split("\n")]


def _python_traceback(lines: list[str]) -> Iterator[_Reading]:
    """Python's last traceback, if any. The frames come first, then the exception."""
    frame: tuple[str, str, str] | None = None
    last, ignored = None, False
    error: list[str] = []
    ending: list[str] = []
    for at, line in enumerate(lines):
        following = lines[at + 1 : at + 7]
        if match := _PYTHON_FRAME.match(line):
            source = following[0] if following and following[0].startswith("    ") else ""
            function = frame[1] if frame and match[2] in _INLINED else match[2] or ""
            frame = match[1], function, source.strip()
        elif line.startswith("Exception ignored"):  # noise from the interpreter's shutdown
            ignored = True
        elif frame and line[:1].strip():
            if not ignored:
                last, error, ending = frame, [line, *_continuation(following)], []
            frame, ignored = None, False
        elif _GIVING_UP.match(line):  # The exception may have been logged and survived.
            ending = [line]
    if last:
        yield "\n".join([*error, *ending]), *last


def _continuation(lines: list[str]) -> list[str]:
    """The rest of a message of several lines. Indentation tells it from later output."""
    rest = lines[: lines.index("")] if "" in lines else lines
    indented = [at for at, line in enumerate(rest) if line.startswith(" ") and "+--" not in line]
    return rest[: indented[-1] + 1] if indented and indented[0] < 2 else []


def _stack_traces(lines: list[str]) -> Iterator[_Reading]:
    """JavaScript's and the JVM's traces, last first. The exception comes first, then frames."""
    for at in range(len(lines) - 1, 0, -1):
        match = _AT_FRAME.match(lines[at])
        if match and not _is_frame(lines[at - 1]) and (error := _thrown(lines[:at])):
            yield error, match[2], (match[1] or "").strip(), ""


def _thrown(lines: list[str]) -> str:
    """The exception whose message `lines` end with, up to a few lines of its first paragraph."""
    above = takewhile(lambda at: not _is_frame(lines[at]), reversed(range(len(lines))))
    start = next((at for at in above if _THROWN.match(lines[at].strip())), len(lines) - 1)
    return "\n".join(takewhile(bool, map(str.strip, lines[start : start + 7])))


def _is_frame(line: str) -> bool:
    return line.lstrip().startswith("at ")


_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GUTTER = re.compile(r"^ +\| ?")  # of an exception group
_PYTHON_FRAME = re.compile(r'  File "(.+)", line \d+(?:, in (.+))?$')
_AT_FRAME = re.compile(r"\s+at (?:([^(]+)\()?(.+?)(?::\d+){1,2}\)?(?: \{)?$")
_THROWN = re.compile(r"(?:Caused by: |Exception in thread .*\" )?[\w.$]*(?:Error|Exception)\b")
_GIVING_UP = re.compile(r"(?:[\w./-]+: )?(?:error|fatal): ", re.IGNORECASE)
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>")
"""Frames that Python has had no more since 3.12."""
_INSTALLED = re.compile(rf"^.*/(?:(?:site|dist)-packages|node_modules|python3\.\d+t?)/|^.*{ROOT}/")
_ERROR_WORD = re.compile(r"error|exception|fail|fatal|panic|abort|assert|denied", re.IGNORECASE)
_ASIDE = re.compile(
    r"\b\d+ (?:failed|errors?)\b.* in [\d.]+s"  # a test runner's closing count
    r"|^[^a-zA-Z]*(?:T[^a-zA-Z]+Z?\W+)?(?:WARN(?:ING)?|INFO|DEBUG|[Ww]arning)\b|\wWarning: "
)
