"""Showing long work as it goes, and summing up a reduction."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import failarium as fa
from failarium._cli import terminal
from failarium._cli.reply import Exit, Reply
from failarium._report import progress

_ENDINGS = {
    "minimal": ("nothing more could be removed", Exit.SUCCESS),
    "budget": ("the budget ran out, so this is the best so far", Exit.SUCCESS),
    "interrupted": ("interrupted; run the same command to go on", Exit.INTERRUPTED),
    "flaky": ("the failure is flaky, so this result is not reliable", Exit.INCONCLUSIVE),
    "inconclusive": ("not shown to be minimal; the notes say why", Exit.INCONCLUSIVE),
}


def showing() -> AbstractContextManager[Callable[[fa.Step], None]]:
    """A step callback."""
    return progress.showing(progress.step_line)


def reply(result: fa.Minimized, out: Path, data: Mapping[str, Any]) -> Reply:
    """What was kept, for `minimize` and `reduce` alike."""
    case, original = result.case, result.original
    ending, code = _ENDINGS[result.status]
    reused = f" (and {result.reused:,} from the last attempt)" if result.reused else ""
    files = [f"{path} ({terminal.size(blob.size)})" for path, blob in case.files.blobs.items()]
    rate, sent = result.rate, result.live_calls
    tokens = terminal.count(result.live_tokens or 0, "token")
    rows = {
        "failure": case.expected.signature,
        "size": f"{terminal.size(result.size)}, from {terminal.size(result.original_size)}",
        "files": _kept(files, len(original.files)),
        "variables": _kept([*case.env, *case.secrets], len(original.env) + len(original.secrets)),
        "exchanges": original.tape and f"{len(case.tape):,} of {len(original.tape):,}",
        "edits": "\n".join(result.edits),
        "cost": f"{terminal.count(result.calls, 'call')}{reused} in {result.seconds:.1f} s",
        "live": sent and f"{terminal.count(sent, 'request')} sent, {tokens}",
        "rechecked": rate.runs and f"failed in {rate.hits} of {rate.runs} fresh runs",
    }
    if rate.hits < rate.runs:
        rows["rechecked"] = f"failed in {rate}"
    notes = [f"Note: {note}." for note in result.notes]
    return Reply(data, [f"Wrote {out}: {ending}", *terminal.fields(rows), *notes], code)


def _kept(names: list[str], before: int) -> str:
    return f"{len(names):,} of {before:,}: {terminal.some(names)}".removesuffix(": ") * bool(before)
