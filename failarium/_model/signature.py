"""What makes two failures the same one: the error and its place, less what varies by chance."""

import re
from collections.abc import Iterator

import attrs

ROOT = "<FAILARIUM_CASE_ROOT>"
"""Stands for the workspace's absolute path, in output, arguments and variables."""
TEMP = "<FAILARIUM_TEMP>"
"""Stands for the run's own temporary folder, in output."""
HOME = "<FAILARIUM_HOME>"
"""Stands for an empty folder of the run's own, where a variable has a program keep its state."""

_LONGEST = 2000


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
        yield from _python_tracebacks(lines)
        yield from _stack_traces(lines)
        errors = [line for line in lines if _ERROR_WORD.search(line) and not _TALLY.search(line)]
        yield from ((line.strip(), "", "", "") for line in reversed(errors))
    for lines in streams:
        yield from ((line.strip(), "", "", "") for line in reversed(lines) if line.strip())


def _lines(text: str) -> list[str]:
    return [_GUTTER.sub("", line[:_LONGEST]) for line in _COLOUR.sub("", text).split("\n")]


def _python_tracebacks(lines: list[str]) -> Iterator[_Reading]:
    """Python's tracebacks, last first. The frames come first, then the exception."""
    found: list[_Reading] = []
    frame: tuple[str, str, str] | None = None
    ignored = False
    for at, line in enumerate(lines):
        following = lines[at + 1 : at + 7]
        if match := _PYTHON_FRAME.match(line):
            source = following[0] if following and following[0].startswith("    ") else ""
            frame = match[1], match[2] or "", source.strip()
        elif line.startswith("Exception ignored"):  # noise from the interpreter's shutdown
            ignored = True
        elif frame and line[:1].strip():
            if not ignored:
                found.append(("\n".join([line, *_continuation(following)]), *frame))
            frame, ignored = None, False
    return reversed(found)


def _continuation(lines: list[str]) -> list[str]:
    """The rest of a message of several lines. Indentation tells it from later output."""
    rest = lines[: lines.index("")] if "" in lines else lines
    indented = [at for at, line in enumerate(rest) if line.startswith(" ") and "+--" not in line]
    return rest[: indented[-1] + 1] if indented and indented[0] < 2 else []


def _stack_traces(lines: list[str]) -> Iterator[_Reading]:
    """JavaScript's and the JVM's traces, last first. The exception comes first, then frames."""
    for at in range(len(lines) - 1, 0, -1):
        match = _AT_FRAME.match(lines[at])
        if match and lines[at - 1].strip() and not lines[at - 1].lstrip().startswith("at "):
            yield lines[at - 1].strip(), match[2], (match[1] or "").strip(), ""


def _mask(text: str) -> str:
    for pattern, mask in _VOLATILE:
        text = pattern.sub(mask, text)
    return text


_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GUTTER = re.compile(r"^ +\| ?")  # of an exception group
_PYTHON_FRAME = re.compile(r'  File "(.+)", line \d+(?:, in (.+))?$')
_AT_FRAME = re.compile(r"\s+at (?:([^(]+)\()?(.+?)(?::\d+){1,2}\)?(?: \{)?$")
_INSTALLED = re.compile(rf"^.*/(?:(?:site|dist)-packages|node_modules|python3\.\d+t?)/|^.*{ROOT}/")
_ERROR_WORD = re.compile(r"error|exception|fail|fatal|panic|abort|assert|denied", re.IGNORECASE)
_TALLY = re.compile(r"\b\d+ (?:failed|errors?)\b.* in [\d.]+s")  # a test runner's closing count
_VOLATILE = [
    (re.compile(pattern, re.IGNORECASE), mask)
    for pattern, mask in [
        (rf"(?:{TEMP}|(?<![\w>])(?:/private)?/(?:tmp|var/tmp|var/folders))/[^\s'\":]*", "<temp>"),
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
