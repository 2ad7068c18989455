"""Errors as a program printed them, whatever its language."""

import re
from collections.abc import Iterable
from typing import Literal

import attrs

from failarium._model.signature.masks import ROOT, mask

CALLED_FROM = ", called from "
"""Joins a library's place to the place in the workspace that called it."""

EARLIER = "earlier: "
LATER = "later: "

MESSAGE_LINES = 7
"""How much of a message counts. The first lines say what is wrong, and the rest quote the input."""

_PACKAGE = re.compile(r"^.*(?:(?:site|dist)-packages|node_modules)/|^.*/(?=failarium/_\w+/)")
_STANDARD_LIBRARY = re.compile(r"(?:.*/python3\.\d+t?/|<frozen |(?=node:|java\.\w+/))([\w:]+)")
_OWN_NAME = re.compile(r"/(?!te?mp)[a-z_]+\.py$")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_TYPE = re.compile(r"(?:[\w$<>]+\.)*([A-Z][\w$]*)(?: \[\w+\])?(?::|$)", re.MULTILINE)


@attrs.frozen
class StackFrame:
    file: str
    function: str = ""
    statement: str = ""

    @property
    def workspace_path(self) -> str:
        """The file's path in the workspace, or "" if the file is not the program's own."""
        if _PACKAGE.match(self.file) or _STANDARD_LIBRARY.match(self.file):
            return ""
        if ROOT in self.file:
            return self.file.partition(f"{ROOT}/")[2]
        # Test runners print relative paths. A bracket marks code that came from no file.
        return "" if self.file.startswith(("/", "..", "<", "[")) else self.file.removeprefix("./")

    def __str__(self) -> str:
        package = _PACKAGE.match(self.file)
        standard = _STANDARD_LIBRARY.match(self.file)
        if standard and not package:
            return standard[1]  # Only the module, since each version arranges its inside anew.
        file = self.file[package.end() :] if package else self.workspace_path or self.file
        # A program may be installed in a temporary folder, where its files keep their own names.
        name = _OWN_NAME.search(file) if mask(file) == "<temp>" else None
        return " in ".join(filter(None, [mask(file) + (name[0] if name else ""), self.function]))


def _without_comprehensions(printed: Iterable[StackFrame]) -> tuple[StackFrame, ...]:
    """Since Python 3.12, a comprehension runs in the frame of the function around it."""
    frames: list[StackFrame] = []
    for frame in printed:
        if frames and frame.function in _COMPREHENSIONS:
            frames[-1] = attrs.evolve(frame, function=frames[-1].function)
        else:
            frames.append(frame)
    return tuple(frames)


@attrs.frozen
class PrintedError:
    """One link of a chain: an exception, or a plain line that has no frames."""

    message: str = attrs.field(converter=mask)
    frames: tuple[StackFrame, ...] = attrs.field(default=(), converter=_without_comprehensions)
    """The outermost call comes first."""
    label: str = ""
    """`EARLIER` or `LATER` if it was printed apart from the exception and its causes."""

    @property
    def own_frames(self) -> list[StackFrame]:
        return [frame for frame in self.frames if frame.workspace_path]

    @property
    def where(self) -> str:
        """The innermost frame and, if that is a library's, the workspace's last frame."""
        if not self.frames:
            return ""
        caller = self.own_frames[-1:]
        if caller in ([], [self.frames[-1]]):
            return str(self.frames[-1])
        return f"{self.frames[-1]}{CALLED_FROM}{caller[0]}"

    def __str__(self) -> str:
        return f"{self.message} ({self.where})" if self.frames else self.message


@attrs.frozen(kw_only=True)
class Trace:
    """A stretch of output that shows an error and its causes, the outermost first."""

    start: int
    end: int
    """The index of the first line after it."""
    errors: list[PrintedError]
    kind: Literal["uncaught", "logged", "worker", "sibling", "report"] = "uncaught"
    """A "worker" is a thread or a child process that died. A "sibling" is a task whose error
    nobody asked for. A "report" is a test runner's."""


def as_set(chains: Iterable[list[PrintedError]]) -> list[PrintedError]:
    """Join chains whose order and number are a matter of chance, such as a group's members."""
    ordered = sorted(chains, key=lambda chain: [str(error) for error in chain])
    return [error for chain in ordered for error in chain]


def error_type(message: str) -> str:
    """Return the name of the class that `message` begins with, without its module, or ""."""
    match = _TYPE.match(message)
    return match[1] if match and not match[1].isupper() else ""  # "ERROR:" is a log level.


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
