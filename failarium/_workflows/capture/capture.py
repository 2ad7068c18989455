"""Capture: run a command on a copy of its folder, and keep all it takes to do so again."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import attrs

from failarium._cases import tape_settings
from failarium._cases.host_inputs import relocate, select_runtimes, select_variables
from failarium._cases.remove_secrets import searchable, withhold
from failarium._cases.snapshot import read_file, snapshot
from failarium._model.calls import Traffic
from failarium._model.case import Case, Command, Note, patterns, words
from failarium._model.judge import Judge
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.process import timed_out
from failarium._model.signature import ROOT
from failarium._model.tape import MAX_BODY
from failarium._model.verdict import Verdict
from failarium._redact.secrets import Redactor
from failarium._runner import environment
from failarium._runner.isolation_default import isolating
from failarium._runner.machine import probe
from failarium._runner.options import RunSettings
from failarium._runner.run import run
from failarium._traffic.adapters import AdapterLike
from failarium._traffic.ignore import ignoring
from failarium._traffic.options import TrafficOptions
from failarium._util.errors import FailariumError, invalid, warn
from failarium._workflows.capture import presets
from failarium._workflows.capture.launchers import runs_on_node

_PROXY_SHOWS = re.compile(rb"HTTPS_PROXY|failarium(?:-ca\.pem|:failarium@)")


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

    `case.notes` says what was left out or withheld. Its warnings are also issued as
    `FailariumWarning`.
    """
    exclude = patterns(exclude)
    if traffic not in (True, False, "proxy", "base-url"):
        raise invalid(f"traffic is True, False, 'proxy' or 'base-url', not {traffic!r}")
    if not (traffic or isinstance(preset, bool)):
        raise invalid("a preset leads a program to the recorder, so it needs traffic to be on")
    root = Path(root)
    # Everything that can be refused cheaply is, before the folder is read.
    case = Case(command=[relocate(word, root) for word in words(command)], cwd=_inside(root, cwd))
    chosen, choice_notes = presets.choose(preset if traffic else False, case.command, root)
    variables = select_variables(env, secrets, if_set=chosen.env if chosen else ())
    case = attrs.evolve(
        case,
        env={name: relocate(value, root) for name, value in variables.values.items()},
        secrets=variables.secrets,
        stdin=read_file(Path(stdin)) if isinstance(stdin, os.PathLike) else stdin,
        timeout=timeout,
        predicate=predicate,
        checkpoint=checkpoint,
        name=name,
        description=description,
    )
    # Node's `fetch` ignores proxy variables, so only base URLs lead it to the recorder.
    if traffic is True and runs_on_node(case, root):
        traffic = "base-url"
    tape, extra = tape_settings.blank_tape(
        "proxy" if traffic == "proxy" else "base-url",
        adapters,
        ignore,
        defaults=traffic == "base-url",
    )
    if chosen:
        case, tape = presets.apply(chosen, case, tape)
    recording = TrafficOptions(record=True, adapters=extra, max_body=max_body)
    program = _program(case, root)
    copy = snapshot(root, exclude)
    texts = [program, *case.command, *case.env.values()]
    runtimes = select_runtimes(root, copy.excluded, copy.files, texts)
    case = attrs.evolve(case, files=copy.files, exclude=exclude, runtimes=runtimes)

    # With no tape to hold them, providers' addresses are variables like any other.
    untaped = attrs.evolve(
        case,
        env={**tape_settings.host_base_urls(), **case.env},
        recording=traffic if isinstance(traffic, str) else "on" if traffic else "off",
    )
    redactor = Redactor(searchable(case, variables.secrets))
    bare = RunSettings(
        isolate=isolating(isolate), trusted=tuple(environment.find_runtimes(case).values())
    )
    settings = attrs.evolve(bare, secrets=variables.secrets, traffic=recording, redactor=redactor)
    began = int(time.time())
    outcome = run(attrs.evolve(case, tape=tape) if traffic else untaped, settings)
    # Even an empty tape holds the settings that a replay needs.
    has_settings = chosen is not None or ignoring(tape.ignore).masks_text
    taped = _needs_the_proxy(outcome) or bool(traffic and has_settings)
    case = case if taped else untaped
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")
        if problem.kind == "overflow":
            raise FailariumError(problem.message, code="limit_exceeded")
    found = probe(case, bare)
    case = attrs.evolve(
        case,
        expected=attrs.evolve(outcome, traffic=Traffic()),
        predicate=timed_out() if predicate is None and outcome.timed_out else predicate,
        machine=found.machine,
        captured_at=began if clock else None,
    )
    notes = [
        *choice_notes,
        *case.notes,
        *variables.notes,
        *copy.notes,
        *(Note("excluded", f"{folder} is used where it is, not stored") for folder in runtimes),
        *_imports_from_root(found.import_folders, root, copy.excluded),
    ]
    judged = predicate is not None or checkpoint is not None
    judgement = Judge()(case, outcome)
    if judged and judgement.verdict is not Verdict.SEEN:
        why = f": {judgement.doubt.message}" if judgement.doubt else ""
        notes.append(Note("warning", f"the captured run does not show {case.failure()!r}{why}"))
    case = attrs.evolve(case, notes=tuple(notes))
    case = tape_settings.with_tape(case, outcome.traffic.tape) if taped else case
    case = withhold(case, variables.secrets, redactor.learned)
    for note in case.notes:
        if note.kind == "warning":
            warn(note.message)
    return case


def _needs_the_proxy(outcome: Outcome) -> bool:
    """Whether a run had traffic, or printed the variables that would have led it to the tape."""
    tape = outcome.traffic.tape
    printed = (chunk for stream in STREAMS for chunk in outcome.stream(stream).chunks())
    return bool(tape.mode and (tape or tape.notes or any(map(_PROXY_SHOWS.search, printed))))


def _inside(root: Path, cwd: str | os.PathLike[str]) -> str:
    if not root.is_dir():
        raise invalid(f"the root {root} is not a folder")
    folder = (root / cwd).resolve()
    if not (folder.is_dir() and folder.is_relative_to(root.resolve())):
        raise invalid(f"the working directory {os.fspath(cwd)!r} is not a folder inside {root}")
    return folder.relative_to(root.resolve()).as_posix()


def _program(case: Case, root: Path) -> str:
    """The program's path from the root if it is given by path, once it is seen to exist."""
    root = root.resolve()
    program = environment.expand(case.command[0], root)
    search = environment.variables(case, root, root, {})
    if not environment.locate(program, root / case.cwd, search):
        exists = "/" in program and (root / case.cwd / program).exists()
        why = "it is not an executable file" if exists else "it was not found"
        raise FailariumError(f"cannot run {program!r}: {why}", code="execution_error")
    return os.path.relpath(root / case.cwd / program, root) if "/" in program else program


def _imports_from_root(folders: Iterable[str], root: Path, excluded: Iterable[str]) -> list[Note]:
    root = root.resolve()
    left_out = [root / folder for folder in excluded]
    places = {Path(folder).resolve() for folder in folders if not folder.startswith(ROOT)}
    inside = sorted(
        place.relative_to(root).as_posix()
        for place in places
        if place.is_relative_to(root) and not any(map(place.is_relative_to, left_out))
    )
    if not inside:
        return []
    message = (
        f"an editable install makes Python import from the original folder ({root / inside[-1]}), "
        "not from the case's copy, so the case may not fail on another machine; "
        f"set PYTHONPATH={root / inside[-1]} and select it (--env PYTHONPATH)"
    )
    covered = {folder.removeprefix(ROOT).strip("/") or "." for folder in folders if ROOT in folder}
    return [] if inside[-1] in covered else [Note("warning", message)]
