"""Which of the errors in a run's output explain how it ended."""

import re

from failarium._model.signature import plain_lines
from failarium._model.signature.explain import (
    as_earlier,
    outside,
    says_child_failed,
    telling,
    traces_in,
    with_earlier,
)
from failarium._model.signature.runners import report_in
from failarium._model.signature.traces import LATER, PrintedError, Trace, as_set, error_type

_INTERRUPTIONS = ("CancelledError", "Cancelled", "GeneratorExit", "WouldBlock")
"""These are raised wherever a task happens to be waiting."""
_FILE_CRASHED = ("Error: test failed", "'test failed'")
"""All that `node --test` reports of a file that crashed. The trace is in the file's output."""
_TAP_COMMENT = re.compile(r"^# ?")
_COMPLAINT = re.compile(
    r"^\W*(?:\w+\.)*(\w+(?:Error|Exception)):|\b(?:ERROR|CRITICAL)\b((?:[^A-Za-z]+[A-Za-z]+){1,3})"
)


class _ParsedStream:
    """One stream, as its traces and the plain lines between them."""

    def __init__(self, text: str) -> None:
        self.lines = plain_lines.split(text)
        report = report_in(self.lines)
        if "TAP version 13" in self.lines:  # What a test file printed comes as comments.
            self.lines = [_TAP_COMMENT.sub("", line) for line in self.lines]
        self.traces = traces_in(self.lines)
        if report:
            self.traces = _with_report(self.traces, report)
        self.plain = outside(self.traces, self.lines)

    @property
    def last_trace(self) -> Trace | None:
        return next(reversed(telling(self.traces)), None)

    def explained(self, chain: list[PrintedError], start: int) -> list[PrintedError]:
        earlier = [trace for trace in self.traces if trace.end <= start]
        return with_earlier(chain, self.lines[:start], earlier)

    def by_trace(self) -> list[PrintedError]:
        """The last trace, with what led to it and the message that follows it."""
        trace = self.last_trace
        if trace is None:
            return []
        if trace.kind == "report":
            return trace.errors
        if trace.kind in ("worker", "sibling"):  # They end in any order.
            chain = as_set(other.errors for other in self.traces if other.kind == trace.kind)
        else:
            chain = self.explained(trace.errors, trace.start)
        said = [line for line in self.plain[trace.end :] if plain_lines.is_message(line)]
        said = [line for line in said if not says_child_failed([PrintedError(line)])]
        if trace.kind == "uncaught":
            said = [line for line in said if not plain_lines.is_tally(line)]
        if not said:
            return chain
        if trace.kind != "uncaught":
            return [PrintedError(said[-1]), *as_earlier(chain)]
        # This may be the end of the exception's own message, or else what sys.exit() was given.
        first, *causes = chain
        return [first, PrintedError(said[-1], label=LATER), *causes]

    def by_error_line(self) -> list[PrintedError]:
        """The last line that reads like an error."""
        for at in reversed(range(len(self.plain))):
            if plain_lines.is_error(self.plain[at]):
                return self.explained([PrintedError(self.plain[at].strip())], at)
        return []

    def last_message(self) -> list[PrintedError]:
        """The last line, if it is one that a program might exit with."""
        said = [error for error in self.by_last_line() if plain_lines.is_message(error.message)]
        return [] if says_child_failed(said) else said

    def by_last_line(self) -> list[PrintedError]:
        lines = [line.strip() for line in self.plain if line]
        said = [line for line in lines if not plain_lines.is_noise(line)] or lines
        return [PrintedError(line) for line in said[-1:]]


def _with_report(traces: list[Trace], report: Trace) -> list[Trace]:
    """Put the report in place of the traces that it holds."""
    before = [trace for trace in traces if trace.end <= report.start]
    after = [trace for trace in traces if trace.start >= report.end]
    # pytest tells of a thread that died in a warning, under the failures.
    kinds = ["worker"]
    if any(error.message in _FILE_CRASHED for error in report.errors):
        kinds.append("uncaught")
    died = (trace.errors for trace in traces if trace.kind in kinds and trace.start < report.end)
    report.errors.extend(as_earlier(as_set(died)))
    return [*before, report, *after]


def failure_chain(stdout: str, stderr: str) -> list[PrintedError]:
    """Return the errors that a run ended with: the outermost, and then its causes."""
    out, err = _ParsedStream(stdout), _ParsedStream(stderr)
    chain = err.by_trace() or err.by_error_line()
    on_stdout = out.by_trace() or out.by_error_line()
    reported = out.last_trace is not None and out.last_trace.kind == "report"
    survived = err.last_trace is not None and err.last_trace.kind in ("logged", "worker", "sibling")
    if reported and err.last_trace and not survived:
        chain += as_earlier(on_stdout)
    elif reported:
        chain = on_stdout + as_earlier(chain if survived else [])
    elif not chain and out.last_trace and (said := err.last_message()):
        # Some frameworks log each error that they catch to standard output.
        chain = said + as_earlier(on_stdout)
    elif not chain:
        chain = on_stdout or err.by_last_line() or out.by_last_line()
    elif says_child_failed(chain[-1:]) or (survived and chain[0].frames):
        # Standard error does not say why the program gave up, so standard output may.
        chain += as_earlier(on_stdout)
    return chain[:1] + [e for e in chain[1:] if error_type(e.message) not in _INTERRUPTIONS]


def printed_errors(stdout: str, stderr: str) -> list[PrintedError]:
    """Return every error that a run shows, whether or not it explains the ending."""
    traces = [*_ParsedStream(stdout).traces, *_ParsedStream(stderr).traces]
    return failure_chain(stdout, stderr) + [error for trace in traces for error in trace.errors]


def complaints(stdout: str, stderr: str) -> set[str]:
    """Return the type of every error that a run shows, and the first words of each that it logs.

    Neither changes as the input shrinks, though the rest of a message may.
    """
    found = {error_type(error.message) for error in printed_errors(stdout, stderr)}
    for line in plain_lines.split(f"{stdout}\n{stderr}"):
        if said := _COMPLAINT.search(line):
            found.add(said[1] or " ".join(re.findall("[A-Za-z]+", said[2])))
    return found - {"", *_INTERRUPTIONS}
