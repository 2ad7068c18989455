"""Cases and outcomes as the CLI shows them."""

import shlex
from collections.abc import Iterator

import failarium as fa
from failarium._cases.summaries import contents as contents
from failarium._cases.summaries import identity as identity
from failarium._cli import conversation, terminal


def summary(case: fa.Case, **more: object) -> Iterator[str]:
    files = f"{terminal.count(len(case.files), 'file')}, {terminal.size(case.files.size)}"
    return terminal.fields(
        {
            "command": shlex.join(case.command),
            "in": case.cwd != "." and case.cwd,
            "ended": case.expected.signature,
            "predicate": case.predicate is not None and repr(case.predicate),
            "checkpoint": case.checkpoint is not None and repr(case.checkpoint),
            "forked": case.parent and f"from {case.parent.case_id[:12]} at turn {case.parent.turn}",
            "faults": terminal.some(fault.id for fault in case.faults),
            "files": files + (f": {terminal.some(case.files, 6)}" if case.files else ""),
            "stdin": case.stdin and terminal.size(case.stdin.size),
            "variables": terminal.some(case.env),
            "secrets": terminal.some(case.secrets),
            "you must set": terminal.some(case.requires),
            "traffic": case.tape and conversation.tally(case.tape),
            **more,
        }
    )
