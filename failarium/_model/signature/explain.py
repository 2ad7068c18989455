"""When an error is explained by something that was printed before it.

Programs log errors and go on, so earlier output mostly does not count. It counts where the last
error says nothing itself: it reports that a child failed, or it is generic and has no cause.
"""

import re

import attrs

from failarium._model.signature import plain_lines
from failarium._model.signature.python_tracebacks import python_traces
from failarium._model.signature.stack_traces import stack_traces
from failarium._model.signature.traces import EARLIER, PrintedError, Trace, as_set, error_type

_CHILD_FAILED = re.compile(
    r"CalledProcessError|BrokenProcessPool|Command failed|non-?zero exit|^make\S*: \*\*\*"
    r"|^npm (?:error|ERR!)|ELIFECYCLE"
    r"|\b(?:exit(?:ed)?(?: with)? (?:code|status)|return ?code)[ :=]+-?[1-9]"
)
_GENERIC_TYPES = ("RuntimeError", "Exception", "Error", "RuntimeException", "SystemExit", "Exit")
_GENERIC_LINE = re.compile(r"(?:\S+ ){1,3}failed[.!]?", re.IGNORECASE)  # as in "build failed"
_MOST_STEPS = 4
"""How many times one error may lead to an earlier one, as from make to npm to a script."""
_NEARBY_LINES = 2
"""How many lines may stand between two errors of which one is "right after" the other."""


def traces_in(lines: list[str]) -> list[Trace]:
    """Return the traces of every language, in order. One that is only noise has no errors."""
    return sorted([*python_traces(lines), *stack_traces(lines)], key=lambda trace: trace.end)


def telling(traces: list[Trace]) -> list[Trace]:
    """Return the traces that may count. Which sibling tasks fail as well is a matter of chance."""
    traces = [trace for trace in traces if trace.errors]
    return [trace for trace in traces if trace.kind != "sibling"] or traces


def outside(traces: list[Trace], lines: list[str]) -> list[str]:
    """Return `lines`, with a blank in place of each that belongs to a trace."""
    plain = list(lines)
    done = 0
    for trace in sorted(traces, key=lambda trace: trace.start):
        for at in range(max(done, trace.start), min(trace.end, len(lines))):
            plain[at] = ""
        done = max(done, trace.end)
    return plain


def says_child_failed(chain: list[PrintedError]) -> bool:
    return any(_CHILD_FAILED.search(error.message) for error in chain)


def as_earlier(chain: list[PrintedError]) -> list[PrintedError]:
    return [attrs.evolve(error, label=EARLIER) for error in chain]


def with_earlier(
    chain: list[PrintedError],
    lines: list[str],
    traces: list[Trace] | None = None,
    *,
    in_test: bool = False,
) -> list[PrintedError]:
    """Return `chain`, and then whatever explains it in the `lines` that came before it.

    With `in_test`, the lines are one test's own output, so any trace in them may explain a failed
    assertion.
    """
    traces = traces_in(lines) if traces is None else traces
    plain = outside(traces, lines)
    candidates = [trace for trace in telling(traces) if trace.kind != "sibling"]
    workers = as_set(trace.errors for trace in candidates if trace.kind == "worker")
    candidates = [trace for trace in candidates if trace.kind != "worker"]
    if in_test and chain and chain[0].message.startswith(("assert ", "AssertionError")):
        last = candidates[-1].errors if candidates else []
        return [*chain, *as_earlier([*last, *workers])]

    earlier: list[PrintedError] = []
    last, end = chain, len(lines)
    for _ in range(_MOST_STEPS):
        candidates = [trace for trace in candidates if trace.end <= end]
        since = candidates[-1].end if candidates else 0
        said = [at for at in range(since, end) if plain_lines.is_message(plain[at])]
        if says_child_failed(last):
            # make and npm take several lines to say that a child failed.
            said = [at for at in said if not _CHILD_FAILED.search(plain[at])]
            said = [at for at in said if not plain_lines.is_tally(plain[at])]
            closing = [at for at in said if plain_lines.is_error(plain[at])]
            if not (closing or (candidates and candidates[-1].kind == "uncaught")):
                closing = said  # The child's last words need not read like an error.
            follows_trace = True
        elif _is_generic(last):
            closing = [at for at in said[-1:] if plain_lines.is_error(plain[at])]
            follows_trace = len(said) <= _NEARBY_LINES
        else:
            break
        last = [PrintedError(plain[at]) for at in closing[-1:]]
        end = closing[-1] if closing else end
        if candidates and follows_trace:
            earlier += last
            last, end = candidates[-1].errors, candidates[-1].start
        earlier += last
    return [*chain, *as_earlier([*earlier, *workers])]


def _is_generic(chain: list[PrintedError]) -> bool:
    if len(chain) != 1:
        return False
    if chain[0].frames:
        return error_type(chain[0].message) in _GENERIC_TYPES
    return bool(_GENERIC_LINE.fullmatch(chain[0].message))
