"""Python's tracebacks: their chains, their groups, and those that rich draws in a box."""

import re
from collections.abc import Iterator
from itertools import takewhile

import attrs

from failarium._model.signature import plain_lines
from failarium._model.signature.masks import mask
from failarium._model.signature.traces import (
    MESSAGE_LINES,
    PrintedError,
    StackFrame,
    Trace,
    as_set,
    error_type,
    indentation,
)

HEADER = "Traceback (most recent call last):"
CHAINED = re.compile(
    r"\s*(?:The above exception was the direct cause|During handling of the above)"
)

_FRAME = re.compile(r'( +)File "(.+)", line \d+(?:, in (.+))?$')
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)(?::|$)")
_GROUP = re.compile(r" +(?:\+ Exception Group Traceback|\| [\w.]+: .*\(\d+ sub-exceptions?\)$)")
_GUTTER = re.compile(r"^ +[|+](?: |$)")
_MEMBER_RULE = re.compile(r" +\+(?:-\+)?-{16}")
_GROUP_MESSAGE = re.compile(r"\(<n> sub-exceptions\)$", re.MULTILINE)
_IGNORED = re.compile(
    r"Exception ignored|during asyncio\.run\(\) shutdown|closing of asynchronous generator"
)
_WORKER = re.compile(r"Exception in thread |^Process \S+:$")
_SIBLING = re.compile(r"(?:Task|Future) exception was never retrieved")

_DEEPEST_GROUP = 10
"""Python prints no group that is nested more deeply."""

_RICH_FRAME = re.compile(r"(\S.*):(\d+) in (\S+)$")
_RICH_STATEMENT = re.compile(r"❱ +\d+ [│ ]*(.*)")


def python_traces(lines: list[str], depth: int = 0) -> list[Trace]:
    """Return each traceback with its causes, in the order of the output."""
    traces: list[Trace] = []
    for link in _links(lines, depth):
        since = traces[-1].end if traces else 0
        between = lines[since : link.start]
        separators = [at for at, line in enumerate(between) if CHAINED.match(line)]
        if separators:
            link.errors.extend(_never_raised(between[: separators[-1]]))
        if separators and traces:
            # The list grows in place and is turned round below, so a long chain is not copied.
            traces[-1].errors.extend(reversed(link.errors))
            traces[-1] = attrs.evolve(traces[-1], end=link.end)
        else:
            link.errors.reverse()
            traces.append(link)
    traces = [attrs.evolve(trace, errors=trace.errors[::-1]) for trace in traces]
    return list(_classified(traces, lines))


def message_of(lines: list[str]) -> str:
    """Return the part of an exception's message that counts, from its lines."""
    first, *rest = lines
    if error_type(first) == "AssertionError" or first.startswith("assert "):
        # After the comparison, a runner lists the values that led to it, which shrink.
        return "\n".join([first, *(line for line in rest if line.startswith("assert "))][:2])
    # Pydantic repeats its complaint for each bad record.
    kept = dict.fromkeys(mask(line) for line in [first, *_continuation(rest)])
    return "\n".join(list(kept)[:MESSAGE_LINES])


def _continuation(lines: list[str]) -> list[str]:
    """The rest of a message of several lines. Indentation tells it from later output."""
    indented = [at for at, line in enumerate(lines) if line.startswith(" ")]
    return lines[: indented[-1] + 1] if indented and indented[0] < 2 else []


def _links(lines: list[str], depth: int) -> Iterator[Trace]:
    """Each exception that has frames, and each group, without regard to what joins them."""
    at = 0
    while at < len(lines):
        if _GROUP.match(lines[at]):
            link = _group(lines, at, depth)
        elif _FRAME.match(lines[at]):
            link = _exception(lines, at)
        elif lines[at].startswith("╭") and "Traceback" in lines[at]:
            link = _boxed(lines, at, depth)
        else:
            at += 1
            continue
        at = link.end
        if link.errors:
            yield link


def _exception(lines: list[str], start: int) -> Trace:
    """The frames that begin at `start`, and the message that follows them."""
    margin = indentation(lines[start])
    frames: list[StackFrame] = []
    at = start
    while at < len(lines) and (not lines[at] or indentation(lines[at]) >= margin):
        if match := _FRAME.match(lines[at]):
            source = lines[at + 1] if at + 1 < len(lines) else ""
            statement = source.strip() if indentation(source) > margin else ""
            frames.append(StackFrame(match[2], match[3] or "", statement))
        at += 1
    if at == len(lines) or lines[at].strip() == HEADER:
        return Trace(start=start, end=at, errors=[])  # A stack was printed, with no exception.
    has_header = start > 0 and lines[start - 1].strip() == HEADER
    return _with_message(lines, start - has_header, at, frames)


def _with_message(lines: list[str], start: int, at: int, frames: list[StackFrame]) -> Trace:
    margin = indentation(lines[at])
    following = (lines[index] for index in range(at + 1, len(lines)))
    in_line = takewhile(lambda line: indentation(line) >= margin, following)
    paragraph = list(takewhile(_may_continue, (line[margin:] for line in in_line)))
    error = PrintedError(message_of([lines[at].strip(), *paragraph]), frames)
    return Trace(start=start, end=at + 1 + len(_continuation(paragraph)), errors=[error])


def _may_continue(line: str) -> bool:
    starts_trace = line.lstrip().startswith(("╭", HEADER, 'File "')) or _GROUP.match(line)
    return bool(line) and not starts_trace and not plain_lines.is_noise(line)


def _never_raised(lines: list[str]) -> list[PrintedError]:
    """An exception with no traceback, such as the cause in `raise a from KeyError()`."""
    return [PrintedError(line) for line in lines if _EXCEPTION.match(line)][-1:]


def _group(lines: list[str], start: int, depth: int) -> Trace:
    """A group stands for its members. Which task group happened to wrap them says nothing."""
    members: list[list[str]] = [[]]
    at = start
    while at < len(lines):
        line = lines[at]
        if _MEMBER_RULE.match(line):
            members.append([])
        elif _GUTTER.match(line) or members[-1]:  # Python 3.11 gives only a first line the gutter.
            members[-1].append(_GUTTER.sub("", line))
        else:
            break
        at += 1
    return Trace(start=start, end=at, errors=_members(members, depth))


def _members(members: list[list[str]], depth: int) -> list[PrintedError]:
    if depth == _DEEPEST_GROUP:
        return []
    chains = []
    for lines in filter(None, members):
        errors = [error for trace in python_traces(lines, depth + 1) for error in trace.errors]
        chain = errors or _never_raised(lines)
        chains.append([error for error in chain if not _GROUP_MESSAGE.search(error.message)])
    return as_set(chains)


def _boxed(lines: list[str], start: int, depth: int) -> Trace:
    """One of rich's boxes. The message follows it, and then a box for each member of a group."""
    at = _after_box(lines, start)
    if at == len(lines):
        return Trace(start=start, end=at, errors=[])
    trace = _with_message(lines, start, at, _boxed_frames(lines[start + 1 : at - 1]))
    members = []
    end = trace.end
    while end + 1 < len(lines) and re.match(r"╭─+ Sub-exception", lines[end + 1]):
        first, end = end + 1, _after_box(lines, end + 1)
        members.append([_unboxed(line) for line in lines[first + 1 : end - 1]])
    if not members:
        return trace
    for member in members:
        if member and not member[0].startswith("╭"):  # It was never raised, so it has no frames.
            member[:0] = ["╭ Traceback", "╰"]
    return Trace(start=start, end=end, errors=_members(members, depth))


def _after_box(lines: list[str], start: int) -> int:
    inside = takewhile(lambda at: lines[at].startswith("│"), range(start + 1, len(lines)))
    return min(start + len(list(inside)) + 2, len(lines))


def _unboxed(line: str) -> str:
    return line[2:].removesuffix("│").rstrip()


def _boxed_frames(lines: list[str]) -> list[StackFrame]:
    frames: list[StackFrame] = []
    heading: list[str] = []
    for line in map(_unboxed, lines):
        if frames and (statement := _RICH_STATEMENT.match(line)):
            frames[-1] = attrs.evolve(frames[-1], statement=statement[1])
        elif not line or line[0] in " ╭│╰":
            heading = []
        else:
            # A long heading wraps, within the path or at a space. No path needs four lines.
            heading = [*heading[-2:], line]
            joined = "".join(heading)
            if match := _RICH_FRAME.match(re.sub(r"(:\d+) ?in ?", r"\1 in ", joined)):
                frames.append(StackFrame(match[1], match[3]))
                heading = []
    return frames


def _classified(traces: list[Trace], lines: list[str]) -> Iterator[Trace]:
    """Tell from the lines above each trace who printed it, and leave out shutdown noise."""
    since = 0
    for trace in traces:
        # asyncio describes the task between its own message and the traceback.
        above = [line for line in lines[max(since, trace.start - 3) : trace.start] if line]
        since = trace.end
        if any(map(_IGNORED.search, above)):
            yield attrs.evolve(trace, errors=[])
        elif any(map(_SIBLING.search, above)):
            yield attrs.evolve(trace, kind="sibling")
        elif above and _WORKER.search(above[-1]):
            yield attrs.evolve(trace, kind="worker", start=max(trace.start - 1, 0))
        elif above and _looks_logged(trace, above[-1]):
            yield attrs.evolve(trace, kind="logged")
        else:
            yield trace


def _looks_logged(trace: Trace, above: str) -> bool:
    if plain_lines.is_noise(above) and not plain_lines.is_log_record(above):
        return False
    # An exception that ends the program has passed through the main module.
    functions = {frame.function for error in trace.errors for frame in error.frames[:1]}
    if functions.isdisjoint({"<module>", "_run_module_as_main", ""}):
        return True
    return plain_lines.is_log_record(above) and plain_lines.is_error(above)
