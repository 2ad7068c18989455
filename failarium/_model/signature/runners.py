"""The reports of test runners. A report is one trace, which holds the set of its failures.

A test's name is left out, since its parameters come from the input. Its frame names it anyway.
"""

import re
import textwrap
from collections.abc import Callable
from itertools import takewhile

import attrs

from failarium._model.signature.explain import with_earlier
from failarium._model.signature.python_tracebacks import message_of, python_traces
from failarium._model.signature.stack_traces import failed_test
from failarium._model.signature.traces import PrintedError, StackFrame, Trace, as_set, indentation

_PYTEST_PLACE = re.compile(r"(\S+):\d+:(?: in (\S+)| (.*))?$")
_PYTEST_CAPTURED = re.compile(r"-+ Captured \w+ \w+ -+$")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR) [^\s:]+(?:::| - |$)")
_DEFINITION = re.compile(r"[> ]   (?:async )?def (\w+)")
_TAP_FIELD = re.compile(r" +(\w+): ?(.*)")


@attrs.frozen(kw_only=True)
class _Runner:
    """How to find the failures in one runner's output."""

    opening: str
    """The line with which the failures begin."""
    title: str
    """The line with which each one begins."""
    stop: str
    """Any other line that ends one."""
    closing: str
    """The last line of the report, if it goes on after the failures."""
    read: Callable[[list[str]], list[PrintedError]]
    """Turns the lines under a title into a chain."""

    def report(self, lines: list[str]) -> Trace | None:
        opening, title, stop = map(re.compile, (self.opening, self.title, self.stop))
        start = next((at for at, line in enumerate(lines) if opening.match(line)), len(lines))
        sections: list[list[str]] = []
        is_open = False
        end = start
        for at in range(start, len(lines)):
            if title.match(lines[at]):
                sections.append([])
                is_open = True
            elif is_open and not stop.match(lines[at]):
                sections[-1].append(lines[at])
            else:
                is_open = False
            if is_open or re.match(self.closing, lines[at]):
                end = at + 1
        errors = as_set(map(self.read, sections))
        return Trace(start=start, end=end, errors=errors, kind="report") if errors else None


def report_in(lines: list[str]) -> Trace | None:
    """Return the failures that a test runner reported in these lines, if one did."""
    reports = [report for runner in _RUNNERS if (report := runner.report(lines))]
    if not reports:
        return _summary(lines)
    start, end = min(r.start for r in reports), max(r.end for r in reports)
    return Trace(start=start, end=end, errors=as_set(r.errors for r in reports), kind="report")


def _summary(lines: list[str]) -> Trace | None:
    """With --tb=no, pytest gives each failure one line, cut to the width of the terminal."""
    found = [at for at, line in enumerate(lines) if _PYTEST_SUMMARY.match(line)]
    if not found or "short test summary info" not in lines[found[0] - 1]:
        return None
    errors = as_set([PrintedError(lines[at])] for at in found)
    return Trace(start=found[0], end=found[-1] + 1, errors=errors, kind="report")


def _pytest(lines: list[str]) -> list[PrintedError]:
    """One failure, with what its captured output adds to it."""
    own = list(takewhile(lambda line: not _PYTEST_CAPTURED.match(line), lines))
    captured = [line for line in lines[len(own) :] if not _PYTEST_CAPTURED.match(line)]
    chain = _pytest_chain(own) or _native(own) or failed_test(own)
    return with_earlier(chain, captured, in_test=True)


def _pytest_lines(lines: list[str]) -> list[PrintedError]:
    """With --tb=line, failures have no titles. Each ends with its place and its message."""
    chains = []
    start = 0
    for at, line in enumerate(lines):
        place = _PYTEST_PLACE.match(line)
        if place and place[3]:
            chain = _pytest(lines[start:at]) or [PrintedError(place[3])]
            frames = chain[0].frames or [StackFrame(place[1])]
            chains.append([attrs.evolve(chain[0], frames=frames), *chain[1:]])
            start = at + 1
    return as_set(chains)


def _pytest_chain(lines: list[str]) -> list[PrintedError]:
    """Read pytest's own styles of traceback, in which a message's lines begin with "E".

    A short entry is a place with its function, and then the statement. A long entry is the
    function's source with the statement marked, and then the place, even after the message.
    """
    links: list[tuple[list[str], list[StackFrame]]] = [([], [])]
    function = statement = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        message, frames = links[-1]
        place = _PYTEST_PLACE.match(line)
        if line.startswith(("The above exception was", "During handling of")):
            links.append(([], []))
        elif line == "E" or line.startswith("E  "):
            message.append(line[1:])
        elif place and place[2]:
            frames.append(
                StackFrame(place[1], place[2], following.strip() if indentation(following) else "")
            )
        elif place:
            if not function and frames and frames[-1].file == place[1]:
                function = "<listcomp>"  # Its source is shown without the function around it.
            frames.append(StackFrame(place[1], function, statement))
            function = statement = ""
        else:
            if definition := _DEFINITION.match(line):
                function = function or definition[1]
            if line.startswith(">"):
                statement = line[1:].strip()
    return [error for link in reversed(links) for error in _pytest_link(*link)]


def _pytest_link(marked: list[str], frames: list[StackFrame]) -> list[PrintedError]:
    message = textwrap.dedent("\n".join(marked)).strip("\n").split("\n")
    if not message[0]:
        return []
    # The message may quote a child's traceback. A syntax error is printed as one too.
    quoted = _native(message)
    if indentation(message[0]) and quoted:
        return [attrs.evolve(quoted[0], frames=[*frames, *quoted[0].frames])]
    return [PrintedError(message_of(list(takewhile(bool, message))), frames), *quoted]


def _native(lines: list[str]) -> list[PrintedError]:
    return [error for trace in python_traces(lines) for error in trace.errors]


def _tap(lines: list[str]) -> list[PrintedError]:
    """One failure of `node --test`, as YAML. Node leaves an error's cause out of it."""
    fields: dict[str, list[str]] = {}
    margin = indentation(lines[0]) if lines else 0
    value: list[str] = []
    for line in lines:
        field = _TAP_FIELD.match(line)
        if field and indentation(line) == margin:
            value = fields[field[1]] = [] if field[2] == "|-" else [field[2][1:-1]]
        else:
            value.append(line.strip())
    if "error" not in fields or fields.get("failureType") == ["subtestsFailed"]:
        return []
    message = "\n".join(fields["error"])
    name = "".join(fields.get("name", ["Error"]))
    frames = [f"  at {frame}" for frame in fields.get("stack", [])]
    return failed_test([*f"{name}: {message}".split("\n"), *frames])


_PYTEST_CLOSING = r"(?:=+ )?\d+ (?:failed|passed|error).* in [\d.]+s"
_PYTEST_BANNER = rf"=+ .* =+$|{_PYTEST_CLOSING}"
_PYTEST_TITLE = r"_+ (?!_ )\S.* _+$|ImportError while loading conftest"
_PYTEST_OPENING = r"=+ (?:FAILURES|ERRORS) =+$|ImportError while loading conftest"
_UNITTEST_TITLE = r"(?:ERROR|FAIL): \S+ \([\w.]+\)"
_JEST_TITLE = r"  ● (?!Console$)"
_TAP_TITLE = r" *not ok \d+ - (?!.*# TODO)"

_RUNNERS = [
    _Runner(
        opening=_PYTEST_OPENING,
        title=_PYTEST_TITLE,
        stop=_PYTEST_BANNER,
        closing=_PYTEST_CLOSING,
        read=_pytest,
    ),
    _Runner(
        opening=_PYTEST_OPENING,
        title=r"=+ FAILURES =+$",
        stop=f"{_PYTEST_BANNER}|{_PYTEST_TITLE}",
        closing=_PYTEST_CLOSING,
        read=_pytest_lines,
    ),
    _Runner(
        opening=_UNITTEST_TITLE,
        title=_UNITTEST_TITLE,
        stop=r"={70}$|Ran \d+ tests? in",
        closing=r"FAILED \(",
        read=_native,
    ),
    _Runner(
        opening=_TAP_TITLE,
        title=_TAP_TITLE,
        stop=r" *\.\.\.$|\S",
        closing=r"# duration_ms",
        read=_tap,
    ),
    # node --test, with the reporter "spec"
    _Runner(
        opening=r"✖ failing tests:",
        title=r"✖ (?!failing tests:)",
        stop=r"\S",
        closing=r"✖",
        read=failed_test,
    ),
    _Runner(
        opening=_JEST_TITLE,
        title=_JEST_TITLE,
        stop=r"\S|  ● |  console\.",
        closing=r"Tests: ",
        read=failed_test,
    ),
    # Vitest
    _Runner(
        opening=r"⎯+ (?:Failed|Unhandled) ",
        title=r" FAIL  |⎯+ (?:Unhandled Rejection|Uncaught Exception)",
        stop=r"⎯",
        closing=r"⎯",
        read=failed_test,
    ),
    # Mocha
    _Runner(
        opening=r"  \d+ failing$",
        title=r"  \d+\) ",
        stop=r"npm |make\S*: |Traceback ",
        closing=r"  \d+ failing$",
        read=failed_test,
    ),
]
