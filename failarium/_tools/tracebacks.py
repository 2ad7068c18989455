"""The frames of a tool's exception, stored, and made anew in a run where the body never ran.

A failure is known by where it was raised, and a capture is compared by all that it printed. So a
replayed exception must show the frames of the body. Each is made by running one `raise` statement
that is compiled under the recorded file, function and position. Nothing from the tape is run.

Python prints each frame's statement from the file as it is now. A frame is therefore put on the
line that holds its recorded statement, or on none. That follows a file which was edited, and a tape
cannot make a traceback show a line that it does not hold itself.
"""

import ast
import linecache
import os
from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice
from types import TracebackType
from typing import Any

_ROOT_VARIABLE = "FAILARIUM_CASE_ROOT"
"""As in `_model.manifest`, which takes too long to import in every run of a program."""


def entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback:
        yield traceback
        traceback = traceback.tb_next


def store(traceback: TracebackType | None) -> list[dict[str, Any]]:
    """The frames below Failarium's own, as JSON values."""

    def is_ours(entry: TracebackType) -> bool:
        return entry.tb_frame.f_globals.get("__package__") == __package__

    return [_stored(entry) for entry in dropwhile(is_ours, entries(traceback))]


def _stored(entry: TracebackType) -> dict[str, Any]:
    code, line = entry.tb_frame.f_code, entry.tb_lineno or 0
    # There is a position for each instruction, and an instruction has two bytes.
    positions = islice(code.co_positions(), max(entry.tb_lasti, 0) // 2, None)
    _, last, *columns = next(positions, (None, None, None, None))
    return {
        "file": _portable(code.co_filename),
        "function": code.co_name,
        "line": line,
        "more_lines": max((last or line) - line, 0),
        "columns": [-1 if column is None else column for column in columns],
        "statement": linecache.getline(code.co_filename, line).strip(),
    }


def _root() -> str:
    return os.path.join(os.environ.get(_ROOT_VARIABLE) or os.getcwd(), "")


def _portable(file: str) -> str:
    """A file of the program's is stored from its root, since a replay runs in another folder."""
    root = _root()
    return f"./{file.removeprefix(root)}" if file.startswith(root) and root != os.sep else file


def restore(frames: list[dict[str, Any]], names: Mapping[str, None]) -> TracebackType | None:
    """A traceback through these frames, each of which has `names` for its globals."""
    traceback = None
    for frame in reversed(frames):
        entry = _raised_at(frame, names)
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _raised_at(frame: dict[str, Any], names: Mapping[str, None]) -> TracebackType:
    file = frame["file"]
    file = _root() + file[2:] if file.startswith("./") else file
    line = _line_of(frame["statement"], file, frame["line"])
    # Python 3.13 prints all the lines of a statement, and no real one has this many.
    more = min(frame["more_lines"], 50) if line else 0
    first, last = frame["columns"] if line else (-1, -1)
    module = ast.parse("raise __error__")
    for node in ast.walk(module.body[0]):
        vars(node).update(
            lineno=line, end_lineno=line + more, col_offset=first, end_col_offset=last
        )
    code = compile(module, file, "exec").replace(co_name=frame["function"])
    try:
        exec(code, {**names, "__error__": _MarkerError})
    except _MarkerError as marker:
        return list(entries(marker.__traceback__))[-1]
    raise AssertionError


def _line_of(statement: str, file: str, recorded: int) -> int:
    """The line nearest to the recorded one that holds `statement`, or 0 if none does."""
    if not (os.path.exists(file) or file in linecache.cache):
        return recorded  # Nothing will be printed, as for "<string>".
    is_source = file.endswith(".py") and os.path.isfile(file)
    lines = linecache.getlines(file) if is_source or file in linecache.cache else []
    found = (number for number, line in enumerate(lines, 1) if line.strip() == statement)
    return min(found, key=lambda number: abs(number - recorded), default=0) if statement else 0


class _MarkerError(Exception):
    """Is raised only to get a frame."""
