"""Showing long work as it goes, and summing up a reduction."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import failarium as fa
from failarium._cli import terminal
from failarium._cli.reply import Exit, Reply
from failarium._workflows.data import reduced

_LOG_SECONDS = 2.0

_ENDINGS = {
    "minimal": ("nothing more could be removed", Exit.SUCCESS),
    "budget": ("the budget ran out, so this is the best so far", Exit.SUCCESS),
    "interrupted": ("interrupted; run the same command to go on", Exit.INTERRUPTED),
    "flaky": ("the failure is flaky, so this result is not reliable", Exit.INCONCLUSIVE),
}


@contextmanager
def status(first: str) -> Iterator[Callable[[str], None]]:
    """Shows what it is called with: as one live line on a terminal, or now and then in a log."""
    started = due = time.monotonic()

    def log(line: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            terminal.say([f"{line}, {now - started:.0f} s"], err=True)
            due = now + _LOG_SECONDS

    if not sys.stderr.isatty():
        yield log
        return
    from rich import console, progress

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), progress.TimeElapsedColumn(), text
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as live:
        task = live.add_task(first, total=None)
        yield lambda line: live.update(task, description=terminal.safe(line))


@contextmanager
def showing() -> Iterator[Callable[[fa.Step], None]]:
    """A step callback."""

    def line(step: fa.Step) -> str:
        move = f": {step['move']}" if sys.stderr.isatty() else ""
        return f"{terminal.size(step['best'])} after {terminal.count(step['call'], 'call')}{move}"

    with status("checking the original") as show:
        yield lambda step: show(line(step))


def reply(result: fa.Minimized, out: Path, **more: Any) -> Reply:
    """What was kept, for `minimize` and `reduce` alike."""
    case, original = result.case, result.original
    ending, code = _ENDINGS[result.status]
    data = {**reduced(result, out), **more}
    reused = f" (and {result.reused:,} from the last attempt)" if result.reused else ""
    files = [f"{path} ({terminal.size(blob.size)})" for path, blob in case.files.blobs.items()]
    rate = result.rate
    rows = {
        "failure": case.expected.signature,
        "size": f"{terminal.size(result.size)}, from {terminal.size(result.original_size)}",
        "files": _kept(files, len(original.files)),
        "variables": _kept([*case.env, *case.secrets], len(original.env) + len(original.secrets)),
        "exchanges": original.tape and f"{len(case.tape):,} of {len(original.tape):,}",
        "cost": f"{terminal.count(result.calls, 'call')}{reused} in {result.seconds:.1f} s",
        "live": result.live_calls and f"{terminal.count(result.live_calls, 'request')} sent",
        "rechecked": rate.runs and f"failed in {rate.hits} of {rate.runs} fresh runs",
    }
    if rate.hits < rate.runs:
        rows["rechecked"] = f"failed in {rate}"
    notes = [f"Note: {note}." for note in result.notes]
    return Reply(data, [f"Wrote {out}: {ending}", *terminal.fields(rows), *notes], code)


def _kept(names: list[str], before: int) -> str:
    return f"{len(names):,} of {before:,}: {terminal.some(names)}".removesuffix(": ") * bool(before)
