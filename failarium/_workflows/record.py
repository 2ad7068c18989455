"""Recording and playback inside the program's own process, for frameworks and notebooks."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case, Command, words
from failarium._model.errors import FailariumWarning, invalid
from failarium._model.predicates import Predicate
from failarium._model.predicates.process import same_failure
from failarium._model.tape import MAX_BODY
from failarium._runner import inprocess
from failarium._runner.run import NO_COMMAND
from failarium._runner.traffic import problems
from failarium._traffic.junction import Junction
from failarium._traffic.play import Matching, Play
from failarium._traffic.secrets import Redactor
from failarium._wire import hooks
from failarium._workflows import recording
from failarium._workflows.selection import relocate, select_runtimes, select_variables
from failarium._workflows.snapshot import snapshot
from failarium._workflows.withhold import withhold


class Recording:
    """What `record` gives: a block to enter, and afterwards its case."""

    def __init__(self, blank: Case, play: Play, secrets: dict[str, str], *, patch: bool) -> None:
        self._blank, self._secrets, self._patch = blank, secrets, patch
        self._redactor = Redactor(secrets)
        self._junction: Junction | None = Junction(blank.tape, play, self._redactor, {})
        self._stack = ExitStack()
        self._result: Case | Exception = invalid("the case is ready once the block has ended")

    @property
    def case(self) -> Case:
        """The block's files, traffic and ending. If recording failed, this raises the reason."""
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def __enter__(self) -> Self:
        if self._junction is None:
            raise invalid("a recording is for one block; call record() again")
        self._stack.enter_context(hooks.attached(self._junction, patch=self._patch))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._stack.close()
        junction, self._junction = self._junction, None
        assert junction is not None
        try:
            traffic = junction.finish()
            outcome = inprocess.outcome_of(error, "", Traffic(), self._redactor)
            case = recording.with_tape(attrs.evolve(self._blank, expected=outcome), traffic.tape)
            self._result = withhold(case, self._secrets, self._redactor.learned)
            messages = [note.message for note in self._result.notes if note.kind == "warning"]
        except Exception as failure:  # The host's run matters more than its recording.
            self._result, messages = failure, [f"the run was not recorded: {failure}"]
        for message in messages:
            warnings.warn(message, FailariumWarning, stacklevel=2)


def record(
    *,
    root: str | os.PathLike[str] | None = None,
    command: Command | None = None,
    env: Iterable[str] = (),
    secrets: Iterable[str] = (),
    exclude: Iterable[str] = (),
    timeout: float = 60,
    predicate: Predicate | None = None,
    name: str = "case",
    description: str = "",
    adapters: Iterable[recording.AdapterLike] = (),
    ignore: Iterable[str] = (),
    max_body: int = MAX_BODY,
    patch: bool = True,
) -> Recording:
    """Record the httpx, httpx2 and wrapped MCP traffic of a `with` block, and how the block ends.

    An exception passes through, and becomes the case's failure. Options are those of `capture`.

    Args:
        root: A folder whose files the case is to hold, as they are now. By default, none.
        command: What would run the same work in a fresh process. By default, this process's own
            command if its script is in `root`. Without one, replay needs `program=`.
        patch: False leaves httpx as it is, and records only clients that use `transport()`.
    """
    variables = select_variables(env, secrets)
    tape, extra = recording.blank_tape("in-process", adapters, ignore)
    play = Play(record=True, adapters=extra, max_body=max_body)
    case = Case(
        command=[NO_COMMAND] if command is None else command,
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
    if root is not None:
        case = _with_files(case, Path(root), exclude, own_command=command is None)
    return Recording(case, play, dict(variables.secrets), patch=patch)


def _with_files(case: Case, root: Path, exclude: Iterable[str], *, own_command: bool) -> Case:
    if not root.is_dir():
        raise invalid(f"the root {root} is not a folder")
    copy, command, cwd = snapshot(root, exclude), case.command, "."
    home = root.resolve()
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or os.sep).resolve()
    if own_command and script.is_relative_to(home) and str(script.relative_to(home)) in copy.files:
        command = words([sys.executable, script, *sys.argv[1:]])
        cwd = os.path.relpath(Path.cwd(), home) if Path.cwd().is_relative_to(home) else "."
    command = tuple(relocate(word, root) for word in command)
    return attrs.evolve(
        case,
        command=command,
        cwd=cwd,
        files=copy.files,
        runtimes=select_runtimes(root, copy.excluded, copy.files, list(command)),
        notes=(*case.notes, *copy.notes),
    )


class Playback:
    """What `playback` gives."""

    def __init__(self) -> None:
        self._traffic: Traffic | None = None

    @property
    def traffic(self) -> Traffic:
        """The calls, misses and requests of the block."""
        if self._traffic is None:
            raise invalid("the traffic is ready once the block has ended")
        return self._traffic


@contextmanager
def playback(
    case: Case,
    *,
    matching: Matching = "strict",
    realtime: bool = False,
    adapters: Iterable[recording.AdapterLike] = (),
    patch: bool = True,
) -> Iterator[Playback]:
    """Answer the httpx, httpx2 and wrapped MCP requests of a `with` block from a case's tape.

    A request with no recorded answer gets an error response and is never sent on. Programs swallow
    such errors, so the block ends with a `FailariumWarning` that says what was missed.
    """
    play = Play(matching=matching, realtime=realtime, adapters=recording.instances(adapters))
    junction, played = inprocess.junction_for(case, play, inprocess.known_secrets(case)), Playback()
    try:
        with inprocess.playing(case, junction, patch=patch):
            yield played
    finally:
        played._traffic = junction.finish()
        for problem in problems(played._traffic):
            warnings.warn(problem.message, FailariumWarning, stacklevel=3)


def transport(inner: Any = None) -> Any:
    """A transport for one httpx or httpx2 client, sync or async, as in `Client(transport=...)`.

    Inside `record` or `playback` it serves that block, and elsewhere it only passes requests on.

    Args:
        inner: The transport that reaches real servers. By default, the library's usual one.
    """
    return hooks.Transport(inner)
