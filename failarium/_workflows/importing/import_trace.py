"""Import: a trace as a case, and with the program that made it, as one that replays."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from failarium._cases import tape_settings
from failarium._cases.remove_secrets import secrets_at_hand, withhold
from failarium._cases.snapshot import pattern_for, snapshot
from failarium._importers.runs import read_runs
from failarium._importers.traced_tape import tape_of
from failarium._model.calls import Traffic
from failarium._model.case import Case, Command, Note, patterns
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.process import nonzero_exit, same_failure, stderr_contains
from failarium._model.tape import Exchange, Tape
from failarium._redact.secrets import STARTING_KEYS, Redactor
from failarium._runner.isolation_default import isolating
from failarium._runner.options import RunSettings
from failarium._runner.python.usage import PythonUsage
from failarium._runner.run import NO_COMMAND
from failarium._traffic.imported_results import is_function
from failarium._util import limits
from failarium._util.errors import invalid, warn
from failarium._util.wording import brief, count
from failarium._workflows.capture.draft import CaseDraft
from failarium.sdk._importer import Importer

_ERROR_TYPE = re.compile(r"(?:[\w.]+\.)?([A-Z]\w*)(?::|$)")


def import_trace(
    path: str | os.PathLike[str],
    *,
    command: Command | None = None,
    root: str | os.PathLike[str] | None = None,
    run: str | None = None,
    importer: Importer | str | None = None,
    env: Iterable[str] = (),
    exclude: Iterable[str] = (),
    timeout: float = 60,
    predicate: Predicate | None = None,
    name: str | None = None,
    isolate: bool | None = None,
) -> Case:
    """Read a trace as a case: OpenTelemetry, Langfuse, LangSmith, HAR, vcrpy, or a plugin's format.

    Args:
        command: The program that made the trace. It is run once, offline, on the trace's answers,
            and the case expects how it ends. Without it, what runs the case is given `program=`.
        root: The folder to store. With a command, it is the current one by default.
        run: In a file of several runs, the start of one's id, or "all" for one case of them all.
            Without it, the error lists them.
        importer: An importer or its name, if the format is not to be recognised.
        env: Names or globs of the variables to pass on to the command and store. It gets a
            placeholder for each that is a credential.
        exclude: Patterns in gitignore syntax, of files in `root` to leave out.
        timeout: Seconds after which the command is stopped and the hang becomes the failure.
        predicate: What counts as the failure. By default, the crash of the command or the trace.
        isolate: Run the command in a sandbox.

    `case.tape.notes` lists what the trace lacks and what was guessed. Each is also issued as a
    `FailariumWarning`.
    """
    path, env, draft = Path(path), tuple(env), None
    if not (run is None or (isinstance(run, str) and run)):
        raise invalid(f'run is the id of a run, or "all", not {run!r}')
    if command is None and env:
        raise invalid("env is for the command; give one")
    # The trace holds its secrets in the clear, and the case has its content anyway.
    exclude = [*patterns(exclude), *pattern_for(path, Path(root or "."))]
    case = Case(command=[NO_COMMAND], name=name or path.stem, timeout=timeout, predicate=predicate)
    if command is not None:
        fields: dict[str, Any] = {"name": case.name, "timeout": timeout, "predicate": predicate}
        draft = CaseDraft.of(
            command,
            Path(root or "."),
            env=env,
            exclude=exclude,
            isolate=isolating(isolate),
            **fields,
        )
    secrets = draft.variables.secrets if draft else secrets_at_hand(case)
    redactor = Redactor(secrets)
    with limits.memory_errors(str(path)):
        runs = read_runs(path, run, importer)
        tape = tape_of(runs, path.name, redactor)
    error = next((each.error for each in runs if each.error is not None), None)
    error = error and redactor.scrub_text(error.encode(errors="replace").decode())
    if draft is not None:
        return _with_program(draft, tape, error, redactor)
    if root is not None:
        copy = snapshot(Path(root), tuple(exclude))
        case = attrs.evolve(case, files=copy.files, exclude=exclude, notes=tuple(copy.notes))
    case = tape_settings.with_tape(_ending_in(case, error), tape)
    case = withhold(attrs.evolve(case, secrets=STARTING_KEYS), secrets, redactor.learned)
    for note in case.notes:
        if note.kind == "warning":
            warn(note.message)
    return case


def _ending_in(case: Case, error: str | None) -> Case:
    """A trace's stack is another machine's, so only the type of its error can be asked for."""
    if error is None:
        return case
    named = _ERROR_TYPE.match(error)
    failure = nonzero_exit() & stderr_contains(named[1]) if named else nonzero_exit()
    return attrs.evolve(
        case,
        expected=Outcome(exit_code=1, stderr=f"{error}\n".encode()),
        predicate=failure if case.predicate is None else case.predicate,
    )


def _with_program(draft: CaseDraft, traced: Tape, error: str | None, redactor: Redactor) -> Case:
    """Run the program as a replay would: on placeholders for keys, with every miss refused."""
    tape = attrs.evolve(draft.tape, exchanges=traced.exchanges, notes=traced.notes)
    case = attrs.evolve(draft.case, secrets=[*draft.case.secrets, *STARTING_KEYS])
    usage = PythonUsage()
    playing = attrs.evolve(draft.recording, record=False)
    draft = attrs.evolve(draft, case=case, tape=tape, recording=playing)
    outcome = draft.run(RunSettings(usage=usage))
    is_crash = bool(outcome.exit_code) and case.predicate is None
    case = attrs.evolve(
        case,
        # Nothing has learned which of its output varies, so the crash alone is what counts.
        predicate=same_failure() if is_crash else case.predicate,
        notes=(*case.notes, *(Note("warning", why) for why in _doubts(tape, outcome, error))),
    )
    traffic = attrs.evolve(outcome.traffic, tape=_with_functions(tape, outcome.traffic))
    ended = attrs.evolve(outcome, traffic=traffic)
    return attrs.evolve(draft, case=case).finish(ended, usage, redactor.learned)


def _with_functions(tape: Tape, traffic: Traffic) -> Tape:
    """`tape` with the calls that `@tool` functions made, in the place of the trace's tool spans.

    Only the program knows which tools are marked, and which of them are effects.
    """
    after: defaultdict[int, list[Exchange]] = defaultdict(list)
    latest = -1
    for exchange, position in zip(traffic.tape, traffic.used, strict=True):
        if is_function(exchange.request):
            after[latest].append(exchange)
        elif position is not None:
            latest = max(latest, position)
    exchanges = after[-1]
    for at, exchange in enumerate(tape):
        exchanges += [exchange] * (not is_function(exchange.request)) + after[at]
    return attrs.evolve(tape, exchanges=exchanges)


def _doubts(tape: Tape, outcome: Outcome, error: str | None) -> Iterable[str]:
    """The signs that the program did not go the way of the traced run."""
    if outcome.misses:
        yield f"the case does not replay, as the trace has no answer for {outcome.misses[0]}"
    if loose := outcome.traffic.loose:
        yield (
            f"the program said something other than the trace did in {count(loose, 'call')}, and "
            "got the trace's answer all the same; a replay with --matching strict shows where"
        )
    used = set(outcome.traffic.used)
    unused = sum(at not in used and not is_function(each.request) for at, each in enumerate(tape))
    if unused:
        yield f"the program did not make {count(unused, 'call')} of the trace"
    named = _ERROR_TYPE.match(error or "")
    is_same = outcome.exit_code != 0 and (not named or named[1].encode() in outcome.stderr)
    if error is not None and not is_same:
        ending = brief(outcome.signature)
        yield f"the traced run failed with {brief(error)}, but the program ended with {ending}"
