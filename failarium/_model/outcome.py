"""What came of running a case: all that a predicate may judge."""

from functools import cached_property
from typing import Literal

import attrs

from failarium._model.calls import Call, Miss, Traffic
from failarium._model.signature.chain import failure_chain
from failarium._model.signature.traces import PrintedError
from failarium._model.signature.value import Signature, signature_of
from failarium._model.test_report import TestReport
from failarium._util.blob import EMPTY, Blob
from failarium._util.public import public
from failarium._util.viewable import Viewable
from failarium._util.wording import brief

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")

ProblemKind = Literal["timeout", "spawn", "overflow", "miss", "package"]

_TAIL = 64 << 10


@public
@attrs.frozen
class Problem:
    """Something that kept a run from being a fair test of its program."""

    kind: ProblemKind
    message: str = attrs.field(eq=False)


def _blob(content: bytes | str | Blob) -> Blob:
    return Blob.of(content)


@public
@attrs.frozen(kw_only=True, repr=False)
class Outcome(Viewable):
    """How one run ended. Output has its line ends, workspace path and secrets normalised."""

    exit_code: int | None
    """-N for death by signal N. None if the program never started, or had to be stopped."""
    _stdout: Blob = attrs.field(alias="stdout", default=EMPTY, converter=_blob)
    _stderr: Blob = attrs.field(alias="stderr", default=EMPTY, converter=_blob)
    problems: tuple[Problem, ...] = ()
    """What kept the run from being a fair test, such as a timeout. Any of these makes a verdict
    inconclusive, unless the predicate looks for that very problem."""
    seconds: float = attrs.field(default=0.0, eq=False)
    notes: tuple[str, ...] = attrs.field(default=(), eq=False)
    """What the runner had to do differently on this machine."""
    redacted: frozenset[str] = attrs.field(default=frozenset(), eq=False)
    """The name or kind of each secret that was taken out of the output."""
    touched: frozenset[str] | None = attrs.field(default=None, eq=False)
    """The case's files that the run read or changed, if that was watched."""
    traffic: Traffic = attrs.field(default=Traffic(), eq=False)
    """The run's requests and answers. It is empty in `Case.expected`: see `Case.tape`."""
    isolated: bool = attrs.field(default=False, eq=False)
    """Whether the run was in a sandbox. Only then is it certain that it reached no network."""
    report: TestReport | None = attrs.field(default=None, eq=False)
    """The test report that the run wrote, if any. An archive does not store it."""

    @property
    def calls(self) -> tuple[Call, ...]:
        """Every call of a tool, in order."""
        return self.traffic.calls

    @property
    def misses(self) -> tuple[Miss, ...]:
        return self.traffic.misses

    @property
    def stdout(self) -> bytes:
        return self._stdout.read()

    @property
    def stderr(self) -> bytes:
        return self._stderr.read()

    def stream(self, name: Stream) -> Blob:
        """Return one output stream as a `Blob`, which reads only what is asked for."""
        return self._stdout if name == "stdout" else self._stderr

    @property
    def timed_out(self) -> bool:
        return any(problem.kind == "timeout" for problem in self.problems)

    @cached_property
    def signature(self) -> Signature:
        """What this failure has in common with every other run that fails the same way."""
        return signature_of(self.exit_code, self._chain)

    @cached_property
    def _chain(self) -> list[PrintedError]:
        return [] if self.exit_code is None else failure_chain(*tails(self))

    def __repr__(self) -> str:
        summary = "; ".join(problem.message for problem in self.problems) or self.signature
        return f"<Outcome {brief(summary)}>"


def tails(outcome: Outcome) -> tuple[str, str]:
    """Return the ends of standard output and standard error, from which a failure is read."""
    stdout, stderr = (outcome.stream(s).read(-_TAIL).decode(errors="replace") for s in STREAMS)
    return stdout, stderr


def raised_through(outcome: Outcome, *, innermost: bool) -> frozenset[tuple[str, str]]:
    """Return the path and source line of each of the workspace's frames in the failure's chain.

    With `innermost`, each error gives only its innermost such frame. The line is "" where the
    trace does not quote it, as in JavaScript.
    """
    stacks = (error.own_frames[-1:] if innermost else error.own_frames for error in outcome._chain)
    return frozenset((frame.workspace_path, frame.statement) for stack in stacks for frame in stack)


def ran_in_process(outcome: Outcome) -> bool:
    """Whether the error came from a function that ran in place of the case's command."""
    outermost = (frame for error in outcome._chain for frame in error.frames[:1])
    return any(frame.file.endswith("failarium/_runner/inprocess.py") for frame in outermost)
