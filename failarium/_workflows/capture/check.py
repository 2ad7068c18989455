"""Checking a new case: does it replay offline, and if not, why not?

The answer is worth most now, while the failure can still be recorded again. The run is made in a
sandbox, since only there can it do no harm, and only there does it show what another machine lacks.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator

import attrs

from failarium._cases.output_diff import comparable, diff
from failarium._cases.summaries import DOES_NOT_REPLAY
from failarium._model.case import Case, Note
from failarium._model.judge import Judge, ending
from failarium._model.outcome import STREAMS, Outcome, tails
from failarium._model.predicates.process import same_failure
from failarium._model.signature import ROOT
from failarium._model.verdict import Verdict
from failarium._redact.secrets import PREFIX
from failarium._runner import environment
from failarium._runner.machine import probe
from failarium._runner.options import RunSettings
from failarium._runner.run import run
from failarium._runner.sandbox import bubblewrap
from failarium._traffic.adapters import AdapterLike, instances
from failarium._traffic.options import TrafficOptions
from failarium._util.errors import FailariumError, warn
from failarium._util.wording import brief, some
from failarium._workflows.capture.learning import Period, learned, unlearned
from failarium._workflows.capture.withheld import named_variables

_NO_CONNECTION = re.compile(
    r"Connection refused|ConnectionRefused|ECONNREFUSED|Network is unreachable|ENETUNREACH"
    r"|name resolution|Name or service not known|ENOTFOUND|EAI_AGAIN"
    r"|[Cc]ould not (?:connect|resolve)|Cannot connect to|Failed to connect"
)
_SETTLING_SECONDS = 120
"""From the end of the captured run to this check, at most: the time that its case took to make."""


def checked(case: Case, adapters: Iterable[AdapterLike] = (), *, in_terminal: bool = False) -> Case:
    """A case that was just captured, with what a replay taught, and the finding in its notes."""
    period = Period(time.time() - case.expected.seconds - _SETTLING_SECONDS, time.time())
    try:
        if obstacle := bubblewrap.obstacle():
            return _unchecked(case, obstacle)
        traffic = TrafficOptions(adapters=instances(adapters), learning=True)
        settings = RunSettings(isolate=True, trusted=_runtimes(case), traffic=traffic)
        second = run(case, settings)
        taught = learned(case, second, period) if _ends_alike(case, second) else case
        if in_terminal and _ends_alike(case, second):
            # A replay has no terminal, so its output is the one that later replays will have.
            taught = _expecting(case, second, period)
        if (difference := _difference(taught, second)) is None:
            return _noting(taught, Note("replays", "the case replays offline"))
        causes = [*_causes(case, second, settings, in_terminal), difference]
    except KeyboardInterrupt:
        return _unchecked(case, "it was interrupted")
    except FailariumError as error:
        return _unchecked(case, str(error))
    warn(message := f"{DOES_NOT_REPLAY}: {'; '.join(causes)}")
    return _noting(taught, Note("warning", message))


def _unchecked(case: Case, why: str) -> Case:
    return _noting(case, Note("skipped", f"the case was not checked: {why}"))


def _noting(case: Case, note: Note) -> Case:
    return attrs.evolve(case, notes=(*case.notes, note))


def _runtimes(case: Case) -> tuple[str, ...]:
    """What the program runs on. It has just run with the user's rights, so it may be shown them."""
    facts = probe(case, RunSettings())
    program = case.command[0]
    places = [*facts.import_folders, facts.prefix or "", program, os.path.dirname(program)]
    home = os.path.expanduser("~")
    outside = (p for p in places if os.path.isabs(p) and ROOT not in p and p != home)
    return (*environment.find_runtimes(case).values(), *outside)


def _ends_alike(case: Case, second: Outcome) -> bool:
    if case.predicate is not None:
        return Judge()(case, second).verdict is Verdict.SEEN
    if case.expected.exit_code == 0:  # Its last line is no failure, and may well have a time.
        return second.exit_code == 0 and not second.problems
    return Judge(predicate=same_failure())(case, second).verdict is Verdict.SEEN


def _expecting(case: Case, second: Outcome, period: Period) -> Case:
    if case.predicate is None:
        streams = {stream: second.stream(stream) for stream in STREAMS}
        case = attrs.evolve(case, expected=attrs.evolve(case.expected, **streams))  # type: ignore[arg-type]
    return learned(case, second, period)


def _difference(case: Case, second: Outcome) -> str | None:
    """What would keep a replay that goes like `second` from being a match."""
    if any(problem.kind == "miss" for problem in second.problems):
        return f"the tape has no answer for {second.misses[0]}"
    if not _ends_alike(case, second):
        return f"it ended with {ending(second)}, and not with {ending(case.expected)}"
    for change in unlearned(case, second):
        return f"a request differs in {change}; see --ignore"
    for stream in STREAMS if case.predicate is None else ():
        changed = diff(*comparable(case, second, stream), ("", "")).splitlines()[2:]
        was, now = (next((line[1:] for line in changed if line[:1] == s), "") for s in "-+")
        if changed:
            lines = f"{brief(was, 80)!r} and then {brief(now, 80)!r}"
            return f"it ends in the same way, but printed {lines}; see --same-failure and --ignore"
    return None


def _causes(case: Case, second: Outcome, settings: RunSettings, in_terminal: bool) -> Iterator[str]:
    """What the captured run had that a replay lacks, as far as there is a sign of it."""
    before = set("\n".join(tails(case.expected)).splitlines())
    lines = "\n".join(tails(second)).splitlines()
    said = "\n".join([*(line for line in lines if line not in before), *map(str, second.misses)])
    unrecorded = [note for note in case.tape.notes if note.kind == "unrecorded"]
    home = re.escape(os.path.expanduser("~"))
    if variables := named_variables(case, second):
        yield f"it lacks the variable {some(variables)}; select it with --env or --secret"
    elif unrecorded or (_NO_CONNECTION.search(said) and not second.misses):
        which = f" ({some(map(str, unrecorded), 3)})" if unrecorded else ""
        yield f"it uses a service that was not recorded{which}"
    elif placeholders := sorted(set(re.findall(rf"{PREFIX}([\w-]+)", said))):
        yield f"it needs the real value of {some(placeholders)}, which was redacted"
    elif missing := re.search(rf"""(?:No such file|ENOENT).*?({home}/[^\s'"]*)""", said):
        yield f"it needs {missing[1]}, in the home folder, which a case does not hold"
    elif _replays_at_home(case, settings):
        yield "it needs something in the home folder, such as a cache, which a case does not hold"
    elif re.search("No module named|Cannot find module|No such file|ENOENT", said):
        yield "it needs a file that the case lacks; see --root and --exclude"
    else:
        yield from _guesses(case, second, in_terminal)


def _replays_at_home(case: Case, settings: RunSettings) -> bool:
    """Whether it goes as captured once the sandbox may read the home folder."""
    if not os.path.isdir(home := os.path.expanduser("~")):
        return False
    third = run(case, attrs.evolve(settings, trusted=(*settings.trusted, home)))
    anytime = Period(time.time(), time.time())
    return _difference(learned(case, third, anytime), third) is None


def _guesses(case: Case, second: Outcome, in_terminal: bool) -> Iterator[str]:
    if _ends_alike(case, second):
        return
    if second.misses and len(second.traffic.tape) == len(case.tape):
        yield "a cache, as in the home folder, may have answered a request of the captured run"
    if case.secrets or any(note.kind == "secret" for note in case.notes):
        which = f" ({some(case.secrets)})" if case.secrets else ""
        yield f"it may need the real value of a secret that was redacted{which}"
    if in_terminal:
        yield "it may need a terminal, which a replay does not have"
