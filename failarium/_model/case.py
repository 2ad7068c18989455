"""The case: an immutable world, and what went wrong in it."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import attrs

from failarium._model import manifest
from failarium._model.faults import Fault, faults
from failarium._model.files import Files, parents, path_problem
from failarium._model.fork_point import ForkPoint
from failarium._model.machine import Machine
from failarium._model.minimization import Minimization
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._model.predicates.base import Checked, storable, stored_predicate
from failarium._model.predicates.process import same_failure, stdout_contains
from failarium._model.rules import Rules
from failarium._model.tape import Tape
from failarium._util import validators
from failarium._util.blob import Blob
from failarium._util.errors import invalid
from failarium._util.frozen import frozen_text
from failarium._util.public import public
from failarium._util.regex import compile_regex
from failarium._util.to_json import all_fields, to_document, to_json
from failarium._util.validators import timeout_seconds
from failarium._util.viewable import Viewable
from failarium._util.wording import brief, count

FIXED_ENV = {
    "FAILARIUM_SEED": "0",
    "LANG": "C",
    "LC_ALL": "C",
    "PYTHONHASHSEED": "0",
    "SOURCE_DATE_EPOCH": "0",
    "TZ": "UTC",
}

Command = Iterable[str | os.PathLike[str]]
NoteKind = Literal[
    "excluded", "symlink", "skipped", "secret", "preset", "warning", "varies", "replays"
]


@public
@attrs.frozen
class Note:
    """One thing that capture left out, changed or warns of."""

    kind: NoteKind
    message: str


def words(command: Command) -> tuple[str, ...]:
    """A command as plain words. No shell ever splits or expands them."""
    if isinstance(command, str | bytes):
        raise invalid(f"a command is a list of words, not one string: {command!r}")
    try:
        return tuple(os.fspath(word) for word in command)
    except TypeError as error:
        raise invalid(f"a command is a list of strings: {error}") from error


def _files(content: Mapping[str, bytes | str | Blob]) -> Files:
    return Files.of(content)


def _stdin(content: bytes | str | Blob | None) -> Blob | None:
    return None if content is None else Blob.of(content)


def as_checkpoint(sign: str | Predicate | None) -> Predicate | None:
    return stdout_contains(sign) if isinstance(sign, str) else sign


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _expressions(given: Iterable[str]) -> tuple[str, ...]:
    for pattern in (expressions := _names(validators.items(given, "varies"))):
        compile_regex(pattern)
    return expressions


def patterns(exclude: Iterable[str]) -> tuple[str, ...]:
    return validators.items(exclude, "exclude")


def _check_text(what: str, text: object) -> None:
    if not isinstance(text, str) or "\0" in text:
        raise invalid(f"{what} must be text with no NUL in it")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise invalid(f"{what} is not valid UTF-8, so a case cannot store it") from None


@public
@attrs.frozen(kw_only=True, repr=False)
class Case(Viewable):
    """A command, everything that it needs to run, and how it failed.

    A case is immutable. Make a changed copy with `attrs.evolve`.
    """

    command: tuple[str, ...] = attrs.field(converter=words)
    files: Files = attrs.field(factory=Files, converter=_files)
    """The workspace: each relative path, and its bytes. They are read when asked for."""
    exclude: tuple[str, ...] = attrs.field(default=(), converter=patterns)
    """The patterns that capture was given. What they match stays out when source is swapped."""
    env: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text)
    """The variables that were selected at capture."""
    secrets: tuple[str, ...] = attrs.field(default=(), converter=_names)
    """Variables that are stored by name only, and hold placeholders on replay."""
    requires: tuple[str, ...] = attrs.field(default=(), converter=_names)
    """Variables whose values were left out in sharing. Whoever runs the case must set them."""
    stdin: Blob | None = attrs.field(default=None, converter=_stdin)
    cwd: str = "."
    timeout: float = attrs.field(default=60.0, converter=timeout_seconds)
    tape: Tape = attrs.field(factory=Tape)
    recording: Literal["on", "off", "proxy", "base-url"] | None = None
    """With no tape, how capture was recording. Unless that was "off", the run made no request,
    and every later one is refused. None if the case does not say, and runs use the network."""
    faults: tuple[Fault, ...] = attrs.field(default=(), converter=faults)
    """What goes wrong with the tape's answers in every run."""
    rules: Rules | None = None
    """The effects and matching rules of the plan that made this case. With these or with faults,
    model requests match loosely, a retry is answered, and a run keeps a ledger."""
    expected: Outcome = attrs.field(factory=lambda: Outcome(exit_code=0))
    """How the captured run ended."""
    varies: tuple[str, ...] = attrs.field(default=(), converter=_expressions)
    """RE2 patterns of the output that differs from run to run, which a replay does not compare."""
    predicate: Predicate | None = None
    """What counts as the failure. With none, a replay must end exactly as `expected` did."""
    checkpoint: Predicate | None = attrs.field(default=None, converter=as_checkpoint)
    """What shows that the real check ran, pass or fail. A run without it is inconclusive. Text
    means that it is printed to standard output."""
    name: str = "case"
    description: str = ""
    fixed_env: Mapping[str, str] = attrs.field(default=FIXED_ENV, converter=frozen_text)
    """The variables that make every run alike. `env` overrides them."""
    runtimes: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text)
    """Folders such as `.venv` that the run uses but the case does not hold, and where each was."""
    machine: Machine | None = None
    captured_at: int | None = None
    """When the captured run began, in seconds since 1970, if capture was asked to note it."""
    minimization: Minimization | None = None
    """If `minimize` made this case: how much went, and at what cost."""
    parent: ForkPoint | None = None
    """If `fork` made this case: from which, and at which turn."""
    notes: tuple[Note, ...] = attrs.field(default=(), eq=False)
    """What capture left out or warns of. Notes are not stored in the file."""
    _as_read: Mapping[str, Any] | None = attrs.field(default=None, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if not (self.command and self.command[0]):
            raise invalid("the command is empty; give a program to run")
        for word in self.command:
            _check_text("each word of the command", word)
        for name, value in [*self.fixed_env.items(), *self.env.items()]:
            _check_text(f"the variable {name!r}", value)
        for name in [*self.fixed_env, *self.env, *self.secrets, *self.requires]:
            _check_text("a variable's name", name)
            if not name or "=" in name:
                raise invalid(f"{name!r} cannot be the name of a variable")
        for pattern in self.exclude:
            _check_text("each pattern of exclude", pattern)
        for text in (self.name, self.description, *self.runtimes.values()):
            _check_text("a case's name, description and runtime locations", text)
        for folder in {self.cwd} - {"."} | self.runtimes.keys():
            if problem := path_problem(folder) or (folder in self.files and "is a file"):
                raise invalid(f"the folder {folder!r} {problem}")
        if self.captured_at is not None and not 0 <= self.captured_at < 1 << 33:
            raise invalid(f"{self.captured_at} is not a time of capture, in seconds since 1970")
        if not all(storable(Predicate.of(predicate)) for predicate in self._predicates()):
            raise invalid("a case can store built-in predicates only, not a function of yours")

    @cached_property
    def id(self) -> str:
        """A SHA-256 of the case's content. Equal cases have the same id."""
        return str(self._manifest()["case_id"])

    def failure(self, predicate: PredicateLike | None = None) -> Predicate:
        """Return what counts as the failure: `predicate`, the stored one, or `same_failure()`."""
        chosen = self.predicate if predicate is None else Predicate.of(predicate)
        in_process = self.tape.mode == "in-process"
        return (same_failure() if chosen is None else chosen)._bound(self.expected, in_process)

    def target(self, predicate: PredicateLike | None = None) -> Predicate:
        """Return `failure(predicate)`, made inconclusive for a run that missed the checkpoint."""
        failure = self.failure(predicate)
        if self.checkpoint is None:
            return failure
        return Checked(failure, self.checkpoint._bound(self.expected))

    @property
    def _faulted(self) -> bool:
        """Whether it is a case of a stress plan. The plan's baseline has rules, and no fault."""
        return bool(self.faults or self.rules)

    def _predicates(self) -> list[Predicate]:
        return [stored for stored in (self.predicate, self.checkpoint) if stored is not None]

    def _manifest(self) -> Mapping[str, Any]:
        # Another writer may have added fields of its own. They count towards the id, so a case
        # that was read keeps its manifest for as long as it is not changed.
        return self._as_read or _describe(self)

    def __repr__(self) -> str:
        parts = {"file": self.files, "variable": self.env, "exchange": self.tape}
        held = ", ".join(count(len(items), noun) for noun, items in parts.items())
        return f"<Case {brief(self.name, 60)!r}: {held}; {brief(self.expected.signature)}>"


def payloads(case: Case) -> dict[str, Blob]:
    """What the manifest lists as files, in path order: the workspace, and standard input."""
    listed = dict(case.files.blobs)
    if case.stdin is not None:
        if listed.keys() & {manifest.STDIN_PATH, *parents(manifest.STDIN_PATH)}:
            raise invalid(
                f"{manifest.STDIN_PATH!r} is where standard input is stored; rename that file"
            )
        listed[manifest.STDIN_PATH] = case.stdin
    return dict(sorted(listed.items()))


def _describe(case: Case) -> dict[str, Any]:
    """The manifest of a case, as JSON values."""
    argv, expected = list(case.command), case.expected
    tape = case.tape.mode and manifest.TapeEntry(digest=case.tape.digest, exchanges=len(case.tape))
    described = manifest.Manifest(
        format="failarium",
        format_version=2 if tape else 1,
        tape=tape or None,
        case_id="",
        name=case.name,
        description=case.description,
        command=manifest.portable(argv),
        argv=None if all(argv) else argv,
        cwd=case.cwd,
        timeout_seconds=case.timeout,
        capture=manifest.Capture(
            platform="posix",
            source_date_epoch=0,
            machine=case.machine,
            started_at=case.captured_at,
            traffic=case.recording,
        ),
        environment=manifest.Environment(
            fixed=dict(case.fixed_env),
            workspace_variable=manifest.ROOT_VARIABLE,
            selected=dict(case.env) or None,
            secrets=list(case.secrets) or None,
            required=list(case.requires) or None,
        ),
        files=[
            manifest.FileEntry(
                path=path,
                sha256=blob.sha256,
                size=blob.size,
                mode=0o755 if path in case.files.executable else 0o644,
            )
            for path, blob in payloads(case).items()
        ],
        folders=sorted(case.files.folders) or None,
        exclude=list(case.exclude) or None,
        stdin=None if case.stdin is None else manifest.STDIN_PATH,
        runtimes=dict(case.runtimes) or None,
        expected=manifest.Expected(
            exit_code=manifest.KILLED if expected.exit_code is None else expected.exit_code,
            timed_out=expected.timed_out or None,
            stdout_sha256=expected.stream("stdout").sha256,
            stdout_size=expected.stream("stdout").size,
            stderr_sha256=expected.stream("stderr").sha256,
            stderr_size=expected.stream("stderr").size,
            varies=list(case.varies) or None,
        ),
        faults=to_document(case.faults) or None,
        rules=to_document(case.rules),
        minimization=case.minimization,
        parent=case.parent,
        predicate=None if case.predicate is None else stored_predicate(case.predicate),
        checkpoint=None if case.checkpoint is None else stored_predicate(case.checkpoint),
    )
    document = to_json(described, _present_fields)
    return {**document, "case_id": manifest.identify(document)}


def _present_fields(value: object) -> dict[str, Any]:
    """A manifest leaves out each extension that is unused."""
    return {name: item for name, item in all_fields(value).items() if item is not None}
