"""How to run a case: the options that users give, and the checked settings made from them."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypedDict, cast

import attrs

from failarium._model.case import Case, Command, words
from failarium._model.judge import Judge
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._redact.secrets import Redactor
from failarium._runner.isolation_default import isolating
from failarium._runner.output import Echo
from failarium._runner.python.usage import PythonUsage
from failarium._traffic.adapters import AdapterLike, instances
from failarium._traffic.ignore import entries
from failarium._traffic.options import Matching, TrafficOptions
from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.validators import check_count, timeout_seconds

if TYPE_CHECKING:
    from failarium._runner.console import Console
    from failarium._runner.python.rebuild import Rebuilt
    from failarium._wire.live import LiveAccess

_PATIENCE, _LEAST_PATIENCE_SECONDS = 10, 5.0

Program = Command | Callable[[Case], object]
"""What may run in place of a case's command: another command, or a function of the case."""


@public
class RunOptions(TypedDict, total=False):
    """The options of every operation that runs a case. None means the operation's default."""

    program: Program | None
    """A command to run in place of the case's, or a function, sync or async, to call with the
    case. What a function returns is its stdout, and what it raises is its failure."""
    timeout: float | None
    """Seconds to allow for each run, in place of the case's own timeout."""
    matching: Matching | None
    """"strict" answers only requests that were recorded. "loose" lets requests to a model differ.
    The default is loose for a case with faults, and in `minimize`, `bisect` and `verify_fix`."""
    finish: bool | None
    """Where the program goes on past the end of the tape, as a fix does, close the conversation
    with a stand-in answer. It is given only if all before it went as recorded."""
    live: int | None
    """Ask the provider what the tape has no answer for, at most this many times in all."""
    live_hosts: Iterable[str] | None
    """More hosts that may be asked, and sent your key, besides providers and your base URLs."""
    safe_tools: Iterable[str] | None
    """Globs of the tools, and of the URLs, that a live run may call for real."""
    realtime: bool | None
    """Let recorded answers take as long as they did."""
    adapters: Iterable[AdapterLike] | None
    """Adapters to try before the installed ones: objects, names, or mappings of options."""
    ignore: Iterable[str] | None
    """More of what varies from run to run, as for `capture`: fields, /patterns/ and URLs."""
    rebuild: bool | None
    """Run on the Python and the packages of the capture. uv builds them once, in a cache."""
    packages: Iterable[str] | None
    """Requirements such as "openai==2.24.0", in place of the captured versions. They imply
    `rebuild`. `verify_fix` gives them to the fix alone."""
    isolate: bool | None
    """Run in a sandbox with no home folder and no network. If there can be none, nothing runs.
    By default, as `FAILARIUM_ISOLATE` or `isolate` in failarium.toml says."""
    clock: bool | None
    """Start each run's clock at `case.captured_at`."""
    max_output: int | None
    """The most bytes in each output stream. A run that prints more is stopped, and inconclusive."""


@public
class VerdictOptions(RunOptions, total=False):
    """`RunOptions`, and those that say how each run is judged."""

    predicate: PredicateLike | None
    """What counts as the failure, in place of the case's own predicate."""
    checkpoint: str | Predicate | None
    """What shows that the real check ran, in place of the case's own checkpoint."""
    healthy_exits: Iterable[int] | None
    """The exit codes with which a run may count as "not seen". Any other is inconclusive."""
    inconclusive_exits: Iterable[int] | None
    """The exit codes by which the program says that it cannot tell."""


class WarmPolicy(Protocol):
    """Decides which runs of an operation are forks of a process that has the imports."""

    count: int
    """How many runs have been warm."""

    def run(
        self, case: Case, settings: "RunSettings", start: Callable[..., Outcome]
    ) -> Outcome: ...

    def fall_back(self, why: str) -> None:
        """Make every later run cold, and say why."""


def _program(program: Program | None) -> Program | None:
    return program if program is None or callable(program) else words(program)


def _live_access(options: RunOptions) -> "LiveAccess | None":
    hosts, tools = options.get("live_hosts") or (), options.get("safe_tools") or ()
    if (most := options.get("live")) is None:
        if hosts or tools:
            raise invalid("live_hosts and safe_tools are for a live run; give --live N (live=N)")
        return None
    from failarium._wire.live import LiveAccess

    return LiveAccess.of(most, hosts, tools, in_process=callable(options.get("program")))


def _specs(given: Iterable[str]) -> tuple[str, ...]:
    if not given:  # Most runs need not wait for the parser of requirements to load.
        return ()
    from failarium._runner.python.rebuild import checked_specs

    return checked_specs(given)


@attrs.frozen(kw_only=True)
class RunSettings:
    """How to run a case this time, as opposed to what the case is."""

    program: Program | None = attrs.field(default=None, converter=_program)
    timeout: float | None = attrs.field(
        default=None, converter=attrs.converters.optional(timeout_seconds)
    )
    traffic: TrafficOptions = TrafficOptions()  # noqa: RUF009
    """How the case's tape is matched, timed or recorded."""
    ignore: tuple[str, ...] = ()
    rebuild: bool = False
    packages: tuple[str, ...] = ()
    isolate: bool = False
    clock: bool = False
    max_output: int | None = None
    """None allows as much as a case can store."""
    index: int = 0
    """Tells repeats of one case apart, for the program, and as a cluster merges equal work."""
    secrets: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Real values, for capture. The run gets them, and its outcome does not."""
    redactor: Redactor | None = None
    """One that knows `secrets`, for a caller who needs what it learns from the traffic."""
    workspace: Path | None = None
    """An empty or new folder to run in, which is kept. By default a temporary one is used."""
    beside: Path | None = None
    """A folder of the user's to run in, with their variables. The workspace is then just input."""
    console: "Console | None" = None
    """The user's own folder, variables and streams, for a run in place with no time limit."""
    show: tuple[Echo | None, Echo | None] = (None, None)
    """What is shown standard output, and standard error, as they come."""
    usage: PythonUsage | None = None
    """Is filled with what the run's Python processes use."""
    own_home: bool = False
    """Whether the home folder is an empty one that goes with the run."""
    watch: bool = False
    """Whether to note which files the run touches."""
    trusted: tuple[str, ...] = ()
    """More paths for the sandbox to show. They must be the user's choice, never a case's."""
    warm: WarmPolicy | None = attrs.field(default=None, eq=False)
    """The launchers to fork runs from. With none, every run is cold."""

    def __attrs_post_init__(self) -> None:
        check_count("max_output", self.max_output, most=limits.FILE_BYTES)
        if (self.isolate or self.clock) and (callable(self.program) or self.beside):
            raise invalid("only a command in a workspace of its own can have isolate= or clock=")
        if self.rebuild and callable(self.program):
            raise invalid("a function runs in this process, so it cannot have rebuilt packages")

    @classmethod
    def of(cls, options: RunOptions, *, matching: Matching | None = None) -> Self:
        """Check a user's options. `matching` is the operation's default."""
        given, live = options.get("matching"), _live_access(options)
        traffic = TrafficOptions(
            matching=matching if given is None and live is None else given,
            live=live,
            finish=bool(options.get("finish")),
            realtime=bool(options.get("realtime")),
            adapters=instances(options.get("adapters") or ()),
        )
        # No sandbox can hold a function, so the default passes one over.
        asked = options.get("isolate")
        isolate = bool(asked) if callable(options.get("program")) else isolating(asked)
        packages = _specs(options.get("packages") or ())
        return cls(
            ignore=entries(options.get("ignore") or ()),
            rebuild=bool(options.get("rebuild") or packages),
            packages=packages,
            program=options.get("program"),
            timeout=options.get("timeout"),
            traffic=traffic,
            isolate=isolate,
            clock=bool(options.get("clock")),
            max_output=options.get("max_output"),
        )

    @property
    def live(self) -> "LiveAccess | None":
        return cast("LiveAccess | None", self.traffic.live)

    def spent(self) -> dict[str, Any]:
        """The fields by which a result says what live mode has cost."""
        budget = self.live.budget if self.live else None
        return {"live_calls": budget.calls, "live_tokens": budget.tokens} if budget else {}

    def with_traffic(self, **changes: Any) -> Self:
        return attrs.evolve(self, traffic=attrs.evolve(self.traffic, **changes))

    def with_live(self, **changes: Any) -> Self:
        """These settings with another form of their live policy, if they have one."""
        return self.with_traffic(live=attrs.evolve(self.live, **changes)) if self.live else self

    def check_executor(self, executor: Executor | None) -> None:
        if self.live and not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            raise invalid("live mode counts its calls in this process; use jobs, not an executor")

    def applied_to(self, case: Case) -> Case:
        """Return `case` with the settings that a case can hold: command, timeout and ignore."""
        case = self.ignoring(case)
        if self.program is not None and not callable(self.program):
            case = attrs.evolve(case, command=self.program)
        return case if self.timeout is None else attrs.evolve(case, timeout=self.timeout)

    def ignoring(self, case: Case) -> Case:
        if set(self.ignore).issubset(case.tape.ignore):
            return case
        tape = attrs.evolve(case.tape, ignore=entries([*case.tape.ignore, *self.ignore]))
        return attrs.evolve(case, tape=tape)

    def rebuilt(self, case: Case) -> "Rebuilt | None":
        """The environment to run in, if one is asked for. The first call builds it."""
        if not self.rebuild:
            return None
        from failarium._runner.python.rebuild import rebuilt

        return rebuilt(case, self.packages)

    def remaining(self) -> Self:
        """These settings less those of `applied_to`, for a case that may be changed further."""
        function = self.program if callable(self.program) else None
        return attrs.evolve(self, program=function, timeout=None)


def patience_for(case: Case, usual_seconds: float) -> float:
    """The seconds after which a run of `case` is taken to hang, given how long one has taken."""
    return min(max(_PATIENCE * usual_seconds, _LEAST_PATIENCE_SECONDS), case.timeout)


def judge_of(options: VerdictOptions) -> Judge:
    return Judge(
        predicate=options.get("predicate"),
        checkpoint=options.get("checkpoint"),
        healthy_exits=options.get("healthy_exits"),
        inconclusive_exits=options.get("inconclusive_exits"),
    )
