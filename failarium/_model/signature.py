"""What makes two failures the same one: the error and its place, less what varies by chance."""

import re
from collections.abc import Iterator
from itertools import takewhile

import attrs

from failarium._util.public import public

ROOT = "<FAILARIUM_CASE_ROOT>"
"""Stands for the workspace's absolute path, in output, arguments and variables."""
TEMP = "<FAILARIUM_TEMP>"
"""Stands for the run's own temporary folder, in output."""
HOME = "<FAILARIUM_HOME>"
"""Stands for an empty folder of the run's own, where a variable has a program keep its state."""

_LONGEST = 2000


@public
@attrs.frozen(kw_only=True)
class Signature:
    """Two runs with equal signatures failed in the same way."""

    exit_code: int | None
    """None for a run that never ended."""
    error: str = ""
    """The exception's type and message, or else the last error line."""
    where: str = ""
    """The innermost frame's file and function, where there is a stack trace."""
    statement: str = attrs.field(default="", eq=False)
    """That frame's source line. It changes as the program is edited, so equality ignores it."""

    def __str__(self) -> str:
        if self.exit_code is None:
            return "timed out"
        ending = f"exit {self.exit_code}" if self.exit_code >= 0 else f"signal {-self.exit_code}"
        error = self.error.partition("\n")[0]
        return ending + (f": {error}" if error else "") + (f" ({self.where})" if self.where else "")


def signature(exit_code: int | None, stdout: str, stderr: str) -> Signature:
    """The signature of a run that ended with this code and these tails of output."""
    if exit_code is None:
        return Signature(exit_code=None)
    streams = [_lines(stderr), _lines(stdout)]
    error, file, function, statement = next(_readings(streams), ("", "", "", ""))
    where = " in ".join(filter(None, [_mask(_INSTALLED.sub("", file)), function]))
    return Signature(exit_code=exit_code, error=_mask(error), where=where, statement=statement)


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


def _mask(text: str) -> str:
    for pattern, mask in _VOLATILE:
        text = pattern.sub(mask, text)
    return text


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
_VOLATILE = [
    (re.compile(pattern, re.IGNORECASE), mask)
    for pattern, mask in [
        (rf"(?:{TEMP}|(?<![\w>])(?:/private)?/(?:tmp|var/tmp|var/folders))/[^\s'\":]*", "<temp>"),
        (r"\. Did you (?:mean:|forget to import) '.*", ""),  # Each Python has its own guesses.
        (r"\b0x[0-9a-f]{6,}\b", "<address>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
        (r"(?:\d{4}-\d\d-\d\d[T ]|\b)\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?", "<time>"),
        (r"\b1\d{9}(?:\.\d+|\d{3}(?:\d{6})?)?\b", "<time>"),
        (r"\b\d+(?:\.\d+)? ?(?:[mµn]?s|sec|seconds?)\b", "<duration>"),
        (r"\b(localhost|127\.0\.0\.1|\[::1\]):\d+", r"\1:<port>"),
        # A position in the input moves whenever something before it is removed.
        (
            r"\b(lines?|col|column|char|pos|position|offset|index|row|record|item|entry|pid)"
            r"([ =:#]{1,2})\d+(?:-\d+)?",
            r"\1\2<n>",
        ),
        (r"(?<=\[)\d+(?=\])|(?<=[a-z_]\.)\d+\b|(?<![\w.])\d+(?=\.[a-z_])", "<n>"),
        (r"(\.[a-z]\w{0,4})(?::\d+){1,2}\b", r"\1:<n>"),
    ]
]
