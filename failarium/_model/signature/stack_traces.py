"""The stack traces of JavaScript and the JVM, where the message comes before the frames."""

import re
from collections.abc import Iterator
from itertools import takewhile

import attrs

from failarium._model.signature.traces import (
    MESSAGE_LINES,
    PrintedError,
    StackFrame,
    Trace,
    as_set,
    error_type,
    indentation,
)

_FRAME_START = ("at ", "❯ ")
_AT_FRAME = re.compile(r"at (?:([^(]+)\()?(.+?)(?::\d+){1,2}\)?(?: \{|,)?$")
_VITEST_FRAME = re.compile(r"❯ (?:(.+) )?(\S+?)(?::\d+){2}$")
_EXCERPT = re.compile(r"[\s>]*(?:\d* ?\||\.\.\. \d+ (?:more|lines|common))")
"""Source that a runner quotes, or a count of frames that were left out."""
_THROWN = re.compile(r"(?:Uncaught )?[\w.$]*(?:Error|Exception)\b")
_LABEL = re.compile(
    r"(?:Caused by|Cause|Suppressed|\[cause\]|[a-z]\w*): ?|Exception in thread \".*?\" "
)
_CAUSE = re.compile(r"Caused by:|Cause:|Suppressed:|\[cause\]:|cause:")
_COMMAND_FAILED = re.compile(r"\w*Error: Command failed")


@attrs.frozen
class _Stack:
    """Frames in a row, and where the text that leads up to them begins."""

    since: int
    start: int
    end: int
    frames: list[StackFrame]


def stack_traces(lines: list[str]) -> list[Trace]:
    """Return each stack trace with its causes, in the order of the output."""
    traces: list[Trace] = []
    members: list[list[list[PrintedError]]] = []
    command = ""
    for stack in _stacks(lines):
        above = [line.strip() for line in lines[stack.since : stack.start]]
        head = _head(above)
        command = next(filter(_COMMAND_FAILED.match, reversed(above)), command)
        error = PrintedError(_message(above[head:]), stack.frames)
        start = stack.since + head
        if command and any("child_process" in f.file or "/execa/" in f.file for f in stack.frames):
            # The message quotes the child's output, which is read as a trace of its own.
            error, start, command = PrintedError(command, stack.frames), stack.start, ""
        is_cause = bool(above and _CAUSE.match(above[head]))
        if traces and is_cause:
            members[-1][-1].append(error)
        elif traces and start < traces[-1].end:
            members[-1].append([error])
        elif error.message:
            end = _after_properties(lines, stack, start)
            traces.append(Trace(start=_with_source(lines, start), end=end, errors=[]))
            members.append([[error, *_causes_without_frames(lines, stack.end, end)]])
            continue
        else:
            continue
        traces[-1] = attrs.evolve(traces[-1], end=max(traces[-1].end, stack.end))
    return [
        attrs.evolve(
            trace,
            errors=[*first, *as_set(rest)],
            kind="uncaught" if _fatal(lines, trace) else "logged",
        )
        for trace, (first, *rest) in zip(traces, members, strict=True)
    ]


def failed_test(lines: list[str]) -> list[PrintedError]:
    """Return the errors in what a JavaScript runner says of one test, less its title."""
    chains: list[list[PrintedError]] = []
    for stack in _stacks(lines):
        above = [line.strip() for line in lines[stack.since : stack.start] if line.strip()]
        # Jest leaves the class out of a plain Error's message.
        head = next((at for at, line in enumerate(above) if _is_thrown(line)), 0)
        error = PrintedError(_message(above[head:]), stack.frames)
        if chains and any(map(_CAUSE.match, above)):
            chains[-1].append(error)
        else:
            chains.append([error])
    if not chains:  # A timeout has no frames.
        return [PrintedError(line.strip()) for line in lines if line.strip()][:1]
    return [*chains[0], *as_set(chains[1:])]


def _stacks(lines: list[str]) -> Iterator[_Stack]:
    since = at = 0
    while at < len(lines):
        start = at
        frames = []
        while at < len(lines) and _is_in_stack(lines[at], first=at == start):
            text = lines[at].strip()
            if match := _AT_FRAME.match(text) or _VITEST_FRAME.match(text):
                function = (match[1] or "").strip().removeprefix("async ")
                # The JVM names a library's module with the function, and not with the file.
                is_jdk = function.startswith("java.") and "/" in function
                file = function if is_jdk else match[2].removeprefix("async ")
                frames.append(StackFrame(file, function))
            at += 1
        if frames:
            yield _Stack(since, start, at, frames[::-1])
            since = at
        at = max(at, start + 1)


def _is_in_stack(line: str, *, first: bool) -> bool:
    is_frame = line[:1].isspace() and line.lstrip().startswith(_FRAME_START)
    return is_frame or (not first and bool(_EXCERPT.match(line)))


def _is_excerpt(line: str) -> bool:
    return line.startswith(_FRAME_START) or bool(_EXCERPT.match(line))


def _unlabelled(line: str) -> str:
    label = _LABEL.match(line)
    return line[label.end() :] if label else line


def _is_thrown(line: str) -> bool:
    return bool(_THROWN.match(_unlabelled(line)))


def _head(above: list[str]) -> int:
    """The index of the line where the message that ends `above` begins."""
    upwards = reversed(range(len(above)))
    heads = (at for at in upwards if _is_thrown(above[at]) or _CAUSE.match(above[at]))
    return next(heads, max(len(above) - 1, 0))


def _message(lines: list[str]) -> str:
    if not lines:
        return ""
    first = _unlabelled(lines[0]) if _is_thrown(lines[0]) or _CAUSE.match(lines[0]) else lines[0]
    said = [line for line in [first, *lines[1:]] if not _is_excerpt(line)]
    # Node's assertions put the values that they compared in a second paragraph.
    kept = filter(None, said) if error_type(first) == "AssertionError" else takewhile(bool, said)
    return "\n".join(list(kept)[:MESSAGE_LINES])


def _after_properties(lines: list[str], stack: _Stack, head: int) -> int:
    """Node prints an error's properties, its causes among them, in braces after its frames."""
    if not lines[stack.end - 1].endswith(" {"):
        return stack.end
    margin = indentation(lines[head])
    closing = (at for at in range(stack.end, len(lines)) if lines[at][margin:].startswith("}"))
    return next(closing, len(lines) - 1) + 1


def _causes_without_frames(lines: list[str], start: int, end: int) -> list[PrintedError]:
    """A cause may be any value, or an error that has no stack. Node prints those in one line."""
    causes = (line.strip() for line in lines[start:end])
    return [PrintedError(_unlabelled(c)) for c in causes if re.match(r"\[cause\]: ['\"\[]", c)]


def _with_source(lines: list[str], head: int) -> int:
    """Above an uncaught error, Node prints the place, the source line, a caret and blank lines."""
    for at in (head - 2, head - 3):
        if at >= 2 and lines[at].strip().startswith("^") and not lines[head - 1]:
            return at - 2
    return head


def _fatal(lines: list[str], trace: Trace) -> bool:
    by_node = any(line.startswith("Node.js v") for line in lines[trace.end : trace.end + 2])
    return by_node or lines[trace.start].startswith("Exception in thread")
