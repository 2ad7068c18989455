"""Capture: run a command on a copy of its folder, and keep all it takes to do so again."""

import codecs
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TextIO

from failarium._cases.remove_secrets import searchable
from failarium._cases.snapshot import read_file
from failarium._model.case import FIXED_ENV, Case, Command
from failarium._model.predicates import Predicate
from failarium._model.tape import MAX_BODY
from failarium._redact.secrets import Redactor
from failarium._runner.environment import is_python
from failarium._runner.isolation_default import isolating
from failarium._runner.options import RunSettings
from failarium._runner.output import Echo
from failarium._runner.python.usage import PythonUsage
from failarium._traffic.adapters import AdapterLike
from failarium._workflows.capture import presets
from failarium._workflows.capture.check import checked
from failarium._workflows.capture.draft import CaseDraft


def capture(
    command: Command,
    *,
    root: str | os.PathLike[str] = ".",
    cwd: str | os.PathLike[str] = ".",
    env: Iterable[str] = (),
    secrets: Iterable[str] = (),
    stdin: bytes | str | os.PathLike[str] | None = None,
    exclude: Iterable[str] = (),
    timeout: float = 60,
    predicate: Predicate | None = None,
    checkpoint: str | Predicate | None = None,
    name: str = "case",
    description: str = "",
    traffic: bool | Literal["proxy", "base-url"] = True,
    preset: bool | str | presets.Preset = True,
    adapters: Iterable[AdapterLike] = (),
    ignore: Iterable[str] = (),
    max_body: int = MAX_BODY,
    isolate: bool | None = None,
    clock: bool = False,
    show_output: bool = False,
    check: bool = False,
) -> Case:
    """Run `command` on a copy of `root` and return the case, however the command ends.

    Args:
        command: The program and its arguments. No shell is involved.
        root: The folder to capture. It is never changed.
        cwd: Where in `root` the command runs.
        env: Names or globs of the variables to pass on and store. The command sees no others,
            apart from a few such as PATH.
        secrets: Names or globs of variables to pass on, but to keep out of the case.
        stdin: The content of standard input, or a `Path` to it.
        exclude: Patterns in gitignore syntax, applied after those of `.failariumignore`.
        timeout: Seconds after which the command is stopped and the hang becomes the failure.
        predicate: What counts as the failure, to store with the case.
        checkpoint: Text that the command prints once its real check has run, pass or fail, or a
            predicate that shows so. Any later run without it is inconclusive.
        traffic: Whether to record HTTP and MCP traffic. True sets proxy variables, and redirects
            the base-URL variables that are set, or all of them for a Node command. "proxy"
            redirects none, and "base-url" all.
        preset: How to record a known program, such as a coding agent: a preset or its name. True
            picks one by the command if traffic is recorded, and False uses none.
        adapters: Adapters to try first, such as `{"host": "pay.internal", "path": "/refunds"}`.
        ignore: Query parameters and JSON fields that differ from run to run, such as a nonce.
            A `/regex/` is text that differs, in requests or output. A URL, in which `*` is any
            text, is side traffic: it gets a 404 and is not recorded.
        max_body: The most bytes to record of one request or response.
        isolate: Run in a sandbox whose only network is the recorder, so that the command can
            depend on nothing that a replay would lack.
        clock: Store the time, so that a replay can start at it. Equal runs then give unequal cases.
        show_output: Print the command's output as it comes.
        check: Replay the case once in a sandbox, where one is available. The case learns which
            times, durations and ids vary, and its notes say whether it replays.

    `case.notes` says what was left out or withheld. Its warnings are also issued as
    `FailariumWarning`.
    """
    adapters = list(adapters)
    draft = CaseDraft.of(
        command,
        Path(root),
        cwd=cwd,
        env=env,
        secrets=secrets,
        exclude=exclude,
        traffic=traffic,
        preset=preset,
        adapters=adapters,
        ignore=ignore,
        max_body=max_body,
        isolate=isolating(isolate),
        clock=clock,
        stdin=read_file(Path(stdin)) if isinstance(stdin, os.PathLike) else stdin,
        timeout=timeout,
        predicate=predicate,
        checkpoint=checkpoint,
        name=name,
        description=description,
        # Python holds back what it prints to a pipe. Replays are to run as this run did.
        fixed_env=FIXED_ENV | ({"PYTHONUNBUFFERED": "1"} if show_output else {}),
    )
    known, usage = draft.variables.secrets, PythonUsage()
    redactor = Redactor(searchable(draft.case, known))
    settings = RunSettings(
        secrets=known,
        redactor=redactor,
        usage=usage if _may_be_python(draft.case) else None,
        show=(_shown_on(sys.stdout), _shown_on(sys.stderr)) if show_output else (None, None),
    )
    case = draft.finish(draft.run(settings), usage, redactor.learned)
    return checked(case, adapters) if check else case


def _may_be_python(case: Case) -> bool:
    """Other programs are spared the variables by which Python is watched."""
    return any(path.endswith(".py") for path in case.files) or is_python(case.command[0])


def _shown_on(stream: TextIO) -> Echo:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda chunk: print(decoder.decode(chunk), end="", file=stream, flush=True)
