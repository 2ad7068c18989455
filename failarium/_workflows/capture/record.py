"""Recording inside the program's own process, for frameworks and notebooks."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import attrs

from failarium._archive import SUFFIX, Archive
from failarium._cases import mirror, tape_settings
from failarium._cases.host_inputs import relocate, select_runtimes, select_variables
from failarium._cases.remove_secrets import withhold
from failarium._cases.snapshot import rules_of
from failarium._model.calls import Traffic
from failarium._model.case import Case, Command, patterns, words
from failarium._model.judge import Judge
from failarium._model.manifest import TRIAL_VARIABLE
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.calls import ToolFailed, tool_called, tool_failed
from failarium._model.predicates.process import same_failure
from failarium._model.tape import MAX_BODY
from failarium._model.verdict import Verdict
from failarium._parallel import off_loop
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._runner import inprocess, machine
from failarium._runner.run import NO_COMMAND
from failarium._traffic.adapters import AdapterLike
from failarium._traffic.options import TrafficOptions
from failarium._traffic.session import TrafficSession
from failarium._util.errors import FailariumError, invalid, warn
from failarium._util.public import public
from failarium._wire import patching

_LONGEST_STEM = 50


@public
class Recording:
    """The context manager that `record` returns. After the block, it has the case."""

    def __init__(self, session: "_OpenRecording | Exception") -> None:
        self._opened: _OpenRecording | Exception | None = session
        self._stack = ExitStack()
        self._result: Case | Exception = invalid("the case is ready once the block has ended")
        self._redactor = Redactor()
        self.path: Path | None = None
        """With `keep`, the file that the case was written to, if the block failed."""

    @property
    def case(self) -> Case:
        """The recorded case. If there is none, this raises an error that says why."""
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def __repr__(self) -> str:
        return f"<Recording: {self._result if isinstance(self._result, Case) else 'no case'}>"

    def __enter__(self) -> Self:
        if copy_files := self._before():
            copy_files()
        return self._attach()

    async def __aenter__(self) -> Self:
        if copy_files := self._before():
            await off_loop.in_thread(copy_files)
        return self._attach()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        for message in self._finish(self._detach(), error):
            warn(message)

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        opened = self._detach()
        finish = partial(self._finish, opened, error)
        # Most blocks pass and leave nothing, which is quicker than handing over to a thread.
        is_slow = isinstance(opened, _OpenRecording) and opened.may_leave_a_case(error)
        for message in await off_loop.in_thread(finish) if is_slow else finish():
            warn(message)

    def _before(self) -> Callable[[], None] | None:
        """Return the blocking work that must be done before the block, if there is any."""
        if self._opened is None:
            raise invalid("a recording is for one block; call record() again")
        return self._opened.before() if isinstance(self._opened, _OpenRecording) else None

    def _attach(self) -> Self:
        if isinstance(opened := self._opened, _OpenRecording):
            try:
                self._stack.enter_context(patching.attached(opened.session, patch=opened.patch))
            except Exception as failure:
                self._opened = failure
        return self

    def _detach(self) -> "_OpenRecording | Exception":
        """End the block. This stays in the caller's thread, whose context the block is in."""
        opened, self._opened = self._opened, None
        try:
            self._stack.close()
        except Exception as failure:
            return failure
        return opened or invalid("a recording is for one block")

    def _finish(
        self, opened: "_OpenRecording | Exception", error: BaseException | None
    ) -> list[str]:
        """Return the warnings for the caller. It never raises."""
        try:
            if isinstance(opened, Exception):
                raise opened
            return self._conclude(opened, error)
        except Exception as failure:  # The host's run matters more than its recording.
            lost = "written" if isinstance(self._result, Case) else "recorded"
            self._result = self._result if isinstance(self._result, Case) else failure
            return [f"the run was not {lost}: {failure}"]

    def _conclude(self, opened: "_OpenRecording", error: BaseException | None) -> list[str]:
        """Make the case and keep it, if either is wanted, and give the warnings."""
        try:
            case = opened.case(error)
        finally:
            opened.session.forget()
            opened.session.redactor.forget()
        if case is None:
            self._result = invalid("there is no case: with keep=, only a real failure leaves one")
            return []
        self._result, self._redactor = case, opened.redactor
        if opened.keep is not None:
            stem = re.sub(r"[^\w.-]+", "-", case.name)[:_LONGEST_STEM].strip("-.") or "case"
            file = opened.keep / f"{stem}-{case.id[:12]}{SUFFIX}"
            self.path = Archive.write(case, file, force=True)  # An equal name is an equal case.
            if error is not None:
                error.add_note(f"Failarium kept this run in {self.path}")
        return [note.message for note in case.notes if note.kind == "warning"]


@attrs.define(kw_only=True)
class _OpenRecording:
    """A recording in progress."""

    blank: Case
    session: TrafficSession
    redactor: Redactor
    secrets: Mapping[str, str] = attrs.field(repr=False)
    predicate: Predicate | None
    patch: bool
    keep: Path | None
    root: "_Root | None"
    replayed: bool = False

    def before(self) -> Callable[[], None] | None:
        # Or each replay of a kept case, and each trial in minimizing it, would keep another.
        self.replayed = TRIAL_VARIABLE in os.environ or _in_playback()
        if self.root is None or (self.keep and self.replayed):
            return None
        return self.root.copy

    def may_leave_a_case(self, error: BaseException | None) -> bool:
        is_wanted = _is_crash(error) or self.predicate is not None
        return self.keep is None or (is_wanted and not self.replayed)

    def case(self, error: BaseException | None) -> Case | None:
        """The block's case, unless only failures are to be kept and this is none."""
        if not self.may_leave_a_case(error):
            return None
        self.session.redactor.catch_up()
        traffic = self.session.finish()
        outcome = inprocess.outcome_of(error, "", traffic, self.redactor)
        case = attrs.evolve(self.blank, expected=attrs.evolve(outcome, traffic=Traffic()))
        if self.keep and self.predicate is not None:
            seen = Judge()(case, outcome).verdict is Verdict.SEEN
            if not (seen or _is_crash(error)):
                return None
            stored = _pinned(self.predicate, outcome) if seen else same_failure()
            case = attrs.evolve(case, predicate=stored)
        case = tape_settings.with_tape(
            self.root.added_to(case) if self.root else case, traffic.tape
        )
        return withhold(case, self.secrets, self.redactor.learned)


def _in_playback() -> bool:
    try:
        return patching.in_playback()
    except FailariumError:  # There are several, and attaching the block will say so.
        return True


def _is_crash(error: BaseException | None) -> bool:
    return isinstance(error, Exception) or (isinstance(error, SystemExit) and bool(error.code))


def _pinned(predicate: Predicate, outcome: Outcome) -> Predicate:
    """A failed tool as the very call that failed. Minimizing would find an easier one to break."""
    if not isinstance(predicate, ToolFailed):
        return predicate
    call = predicate.failed_calls(outcome)[0]
    failed = tool_failed(call.tool or None, containing=predicate.containing)
    arguments = call.arguments if isinstance(call.arguments, dict) else None
    return failed & tool_called(call.tool or None, arguments=arguments)


def record(
    *,
    keep: str | os.PathLike[str] | None = None,
    files: Mapping[str, bytes | str] | None = None,
    root: str | os.PathLike[str] | None = None,
    command: Command | None = None,
    env: Iterable[str] = (),
    secrets: Iterable[str] = (),
    exclude: Iterable[str] = (),
    timeout: float = 60,
    predicate: Predicate | None = None,
    name: str = "case",
    description: str = "",
    adapters: Iterable[AdapterLike] = (),
    ignore: Iterable[str] = (),
    max_body: int = MAX_BODY,
    patch: bool = True,
) -> Recording:
    """Record the HTTP and wrapped MCP traffic of a `with` block, and how the block ends.

    An exception passes through, and becomes the case's failure. If recording fails, the block goes
    on and a `FailariumWarning` says so. The options not described here are those of `capture`.

    Calls of `@tool` functions are recorded too. Under `async with`, the files are read and the case
    is saved in a thread, so that the event loop goes on.

    Args:
        keep: A folder to write the case to if the block raises or `predicate` holds. Any other
            block leaves no case and no file, and so does one that is being replayed. With `keep`,
            even a wrong option is only a warning.
        files: The block's input, such as `{"task.txt": task}`, for `program=` to read back.
        root: A folder whose files the case is to hold, as they are when the block begins. By
            default, none.
        command: What would run the same work in a fresh process. By default, this process's own
            command if its script is in `root`. Without one, replay needs `program=`.
        patch: False patches nothing, and records only httpx clients that use `transport()`.
    """
    try:
        variables = select_variables(env, secrets)
        tape, extra = tape_settings.blank_tape("in-process", adapters, ignore)
        case = Case(
            command=[NO_COMMAND] if command is None else command,
            files=files or {},
            env=variables.values,
            secrets=variables.secrets,
            timeout=timeout,
            # A traceback's outer frames depend on who called, so exact output is too much to ask.
            predicate=same_failure() if predicate is None else predicate,
            name=name,
            description=description,
            tape=tape,
            notes=tuple(variables.notes),
        )
        redactor = Redactor(variables.secrets)
        options = TrafficOptions(record=True, adapters=extra, max_body=max_body)
        session = TrafficSession(tape, options, redactor, PathMask())
        session.redactor.put_off_learning()  # It would be most of what a passing run costs.
        opened = _OpenRecording(
            blank=case,
            session=session,
            redactor=redactor,
            secrets=variables.secrets,
            predicate=predicate,
            patch=patch,
            keep=None if keep is None else Path(keep).absolute(),
            root=None if root is None else _Root.of(Path(root), exclude, strict=keep is None),
        )
    except Exception as failure:
        if keep is None and getattr(failure, "code", None) == "validation_error":
            raise
        return Recording(failure)
    return Recording(opened)


@attrs.define
class _Root:
    """The folder whose files a case is to hold, and how this process was started in it."""

    folder: Path
    exclude: tuple[str, ...]
    cwd: Path
    argv: list[str]
    state: mirror.FolderState | Exception | None = None

    @classmethod
    def of(cls, folder: Path, exclude: Iterable[str], *, strict: bool) -> "_Root":
        exclude = patterns(exclude)
        if strict and not folder.is_dir():
            raise invalid(f"the root {folder} is not a folder")
        if strict:
            rules_of(folder, exclude)  # A wrong pattern is refused at once.
        return cls(folder.absolute(), exclude, Path.cwd(), sys.argv[1:])

    def copy(self) -> None:
        """Take the files as they are now. A failure matters only if a case is wanted later."""
        try:
            self.state = mirror.state_of(self.folder, self.exclude)
        except Exception as failure:
            self.state = failure

    def added_to(self, case: Case) -> Case:
        if not isinstance(self.state, mirror.FolderState):
            raise self.state or invalid("the block was never entered")
        copy, command, cwd = self.state.snapshot(), case.command, "."
        home = self.folder.resolve()
        main = getattr(sys.modules.get("__main__"), "__file__", None) or os.sep
        script = (self.cwd / main).resolve()
        if command == (NO_COMMAND,) and os.path.relpath(script, home) in copy.files:
            command = words([sys.executable, script, *self.argv])
            cwd = os.path.relpath(self.cwd, home) if self.cwd.is_relative_to(home) else "."
        runs_here = command[0] == sys.executable
        command = tuple(relocate(word, self.folder) for word in command)
        return attrs.evolve(
            case,
            command=command,
            cwd=cwd,
            files=copy.files.added(case.files.blobs),
            exclude=self.exclude,
            machine=machine.of_this_process() if runs_here else None,
            runtimes=select_runtimes(self.folder, copy.excluded, copy.files, list(command)),
            notes=(*case.notes, *copy.notes),
        )


def transport(inner: Any = None) -> Any:
    """Return a transport for one httpx or httpx2 client, as in `Client(transport=...)`.

    Inside `record` or `playback` it serves that block, and elsewhere it only passes requests on.

    Args:
        inner: The transport that reaches real servers. By default, the library's usual one.
    """
    return patching.Transport(inner)
