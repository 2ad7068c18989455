"""A case in the making: all that is known before its run, and what the run then adds."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import attrs

from failarium._cases import tape_settings
from failarium._cases.host_inputs import Variables, relocate, select_runtimes, select_variables
from failarium._cases.remove_secrets import withhold
from failarium._cases.snapshot import Snapshot, snapshot
from failarium._model.calls import Traffic
from failarium._model.case import Case, Command, Note, patterns, words
from failarium._model.judge import Judge
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates.process import timed_out
from failarium._model.signature import ROOT
from failarium._model.tape import MAX_BODY, Tape
from failarium._model.verdict import Verdict
from failarium._runner import environment
from failarium._runner.machine import probe
from failarium._runner.options import RunSettings
from failarium._runner.python.usage import PythonUsage
from failarium._runner.run import run
from failarium._traffic.adapters import AdapterLike
from failarium._traffic.ignore import ignoring
from failarium._traffic.options import TrafficOptions
from failarium._util.errors import FailariumError, invalid, warn
from failarium._workflows.capture import presets, withheld
from failarium._workflows.capture.launchers import runs_on_node

TrafficChoice = bool | Literal["proxy", "base-url"]

_PROXY_SHOWS = re.compile(rb"HTTPS_PROXY|failarium(?:-ca\.pem|:failarium@)")


@attrs.frozen(kw_only=True)
class CaseDraft:
    case: Case
    root: Path
    tape: Tape
    """It is blank, and has the settings to record with."""
    traffic: TrafficChoice
    recording: TrafficOptions
    variables: Variables
    copy: Snapshot
    has_preset: bool
    began: int | None
    isolate: bool

    @classmethod
    def of(
        cls,
        command: Command,
        root: Path,
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Iterable[str] = (),
        secrets: Iterable[str] = (),
        exclude: Iterable[str] = (),
        traffic: TrafficChoice = True,
        preset: bool | str | presets.Preset = False,
        adapters: Iterable[AdapterLike] = (),
        ignore: Iterable[str] = (),
        max_body: int = MAX_BODY,
        isolate: bool = False,
        clock: bool = False,
        **fields: Any,
    ) -> Self:
        """Check the options of `capture`, and copy the root. `fields` are those of the case."""
        exclude = patterns(exclude)
        if traffic not in (True, False, "proxy", "base-url"):
            raise invalid(f"traffic is True, False, 'proxy' or 'base-url', not {traffic!r}")
        if not (traffic or isinstance(preset, bool)):
            raise invalid("a preset leads a program to the recorder, so it needs traffic to be on")
        # Everything that can be refused cheaply is, before the folder is read.
        command = [relocate(word, root) for word in words(command)]
        case = Case(command=command, cwd=_inside(root, cwd), **fields)
        chosen, choice_notes = presets.choose(preset if traffic else False, case.command, root)
        variables = select_variables(env, secrets, if_set=chosen.env if chosen else ())
        case = attrs.evolve(
            case,
            env={name: relocate(value, root) for name, value in variables.values.items()},
            secrets=variables.secrets,
            notes=tuple(choice_notes),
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
        return cls(
            case=attrs.evolve(case, files=copy.files, exclude=exclude, runtimes=runtimes),
            root=root,
            tape=tape,
            traffic=traffic,
            recording=recording,
            variables=variables,
            copy=copy,
            has_preset=chosen is not None,
            began=int(time.time()) if clock else None,
            isolate=isolate,
        )

    def run(self, settings: RunSettings) -> Outcome:
        case = attrs.evolve(self.case, tape=self.tape) if self.traffic else self._untaped()
        settings = self._confined(settings)
        outcome = run(case, attrs.evolve(settings, traffic=self.recording))
        for problem in outcome.problems:
            if problem.kind == "spawn":
                raise FailariumError(problem.message, code="execution_error")
            if problem.kind == "overflow":
                raise FailariumError(problem.message, code="limit_exceeded")
        return outcome

    def finish(
        self,
        outcome: Outcome,
        usage: PythonUsage,
        learned: Mapping[str, str],
        *,
        in_place: bool = False,
    ) -> Case:
        """The case of a run. `learned` has more credentials to remove, and their names."""
        # Even an empty tape holds the settings that a replay needs.
        has_settings = self.has_preset or ignoring(self.tape.ignore).masks_text
        taped = _needs_the_proxy(outcome) or bool(self.traffic and has_settings)
        case = self.case if taped else self._untaped()
        found = probe(case, self._confined(RunSettings()), usage)
        is_hang = outcome.timed_out and case.predicate is None
        is_judged = case.predicate is not None or case.checkpoint is not None
        case = attrs.evolve(
            case,
            expected=attrs.evolve(outcome, traffic=Traffic()),
            predicate=timed_out() if is_hang else case.predicate,
            machine=found.machine,
            captured_at=self.began,
        )
        notes = [
            *case.notes,
            *self.variables.notes,
            *self.copy.notes,
            *(Note("excluded", f"{f} is used where it is, not stored") for f in case.runtimes),
        ]
        editable = _imported_from_root(found.import_folders, self.root, self.copy.excluded)
        if editable and in_place:
            path = filter(None, [case.env.get("PYTHONPATH"), f"{ROOT}/{editable}"])
            case = attrs.evolve(case, env={**case.env, "PYTHONPATH": os.pathsep.join(path)})
        elif editable:
            notes.append(_about_editable(self.root.resolve() / editable))
        judgement = Judge()(case, outcome)
        if is_judged and judgement.verdict is not Verdict.SEEN:
            why = f": {judgement.doubt.message}" if judgement.doubt else ""
            notes.append(Note("warning", f"the captured run does not show {case.failure()!r}{why}"))
        case = attrs.evolve(case, notes=tuple(notes))
        case = tape_settings.with_tape(case, outcome.traffic.tape) if taped else case
        if not in_place:
            case = attrs.evolve(
                case, notes=(*case.notes, *withheld.warnings(case, self.root, self.copy))
            )
        case = withhold(case, self.variables.secrets, learned)
        for note in case.notes:
            if note.kind == "warning":
                warn(note.message)
        return case

    def _confined(self, settings: RunSettings) -> RunSettings:
        trusted = tuple(environment.find_runtimes(self.case).values())
        return attrs.evolve(settings, isolate=self.isolate, trusted=trusted)

    def _untaped(self) -> Case:
        """With no tape to hold them, providers' addresses are variables like any other."""
        traffic = self.traffic
        return attrs.evolve(
            self.case,
            env={**tape_settings.host_base_urls(), **self.case.env},
            recording=traffic if isinstance(traffic, str) else "on" if traffic else "off",
        )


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


def _imported_from_root(folders: Iterable[str], root: Path, excluded: Iterable[str]) -> str | None:
    """The folder in the root from which an editable install makes Python import, if any."""
    root = root.resolve()
    left_out = [root / folder for folder in excluded]
    places = {Path(folder).resolve() for folder in folders if not folder.startswith(ROOT)}
    inside = sorted(
        place.relative_to(root).as_posix()
        for place in places
        if place.is_relative_to(root) and not any(map(place.is_relative_to, left_out))
    )
    covered = {folder.removeprefix(ROOT).strip("/") or "." for folder in folders if ROOT in folder}
    return inside[-1] if inside and inside[-1] not in covered else None


def _about_editable(folder: Path) -> Note:
    return Note(
        "warning",
        f"an editable install makes Python import from the original folder ({folder}), "
        "not from the case's copy, so the case may not fail on another machine; "
        f"set PYTHONPATH={folder} and select it (--env PYTHONPATH)",
    )
