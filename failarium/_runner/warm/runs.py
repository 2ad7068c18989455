"""Which runs of an operation are warm: the launchers that it keeps, and when it gives them up."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from types import NoneType
from typing import NamedTuple

import attrs

from failarium._model.case import Case
from failarium._model.judge import Judge
from failarium._model.outcome import Outcome
from failarium._model.signature import Signature
from failarium._model.verdict import Verdict
from failarium._runner.options import RunSettings, patience_for
from failarium._runner.warm.launcher import Launcher, NotPython, NotWarm, Stale
from failarium._util.errors import warn
from failarium._util.wording import brief, count

Start = Callable[[Case, RunSettings, Launcher | None], Outcome]
"""Runs a case's command, in a launcher or else cold."""

_AT_STARTUP = ("PYTHON", "LC_", "LD_", "DYLD_", "LANG", "TZ", "HOME", "PATH", "VIRTUAL_ENV")
"""How the names begin of the variables that Python or the C library reads as it starts."""
_TRIES = 3
"""A flaky program gets this many warm runs in which to end as a cold one did."""
_MOST_COMMANDS = 2
"""A minimization goes back and forth between two: the program and a known fix."""


@attrs.frozen
class _Lesson:
    """A run that imported packages which its launcher lacked, and which a warm one must repeat."""

    case: Case
    settings: RunSettings
    outcome: Outcome


@attrs.define(eq=False)
class _Slot:
    command: Hashable
    launcher: Launcher = attrs.Factory(Launcher)
    lesson: _Lesson | None = None
    is_loaded: bool = False
    was_stale: bool = False


class WarmRuns:
    """The launchers of one operation. Any thread may run a case here."""

    def __init__(self, judge: Judge | None) -> None:
        self.count = 0
        self._judge = judge
        self._idle: list[_Slot] = []
        self._not_python: set[Hashable] = set()
        self._is_off = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return NoneType, ()  # A worker of another process has no launchers, and runs cold.

    def run(self, case: Case, settings: RunSettings, start: Start) -> Outcome:
        command = _command(case, settings)
        if self._is_off or command is None or command in self._not_python:
            return start(case, settings, None)
        slot, is_sound = self._take(command), False
        try:
            outcome = _run_in(slot, case, settings, start, self._judge)
            is_sound, slot.was_stale = True, False
            self.count += slot.is_loaded
            return outcome
        except Stale:
            # Twice in a row, and the change has come to stay: a new launcher is then made for it.
            is_sound, slot.was_stale = not slot.was_stale, True
        except NotPython:
            self._not_python.add(command)
        except NotWarm as why:
            self.fall_back(str(why))
        except OSError as error:  # The program has killed its launcher, or spoiled its folders.
            self.fall_back(f"the process that holds the imports cannot go on ({error.strerror})")
        finally:
            self._give_back(slot, is_sound=is_sound)
        return start(case, settings, None)

    def fall_back(self, why: str) -> None:
        if not self.close():
            warn(f"runs start the program afresh, which is slower: {why}")

    def close(self) -> bool:
        """Return whether it was closed already."""
        with self._lock:
            was_off, self._is_off = self._is_off, True
            idle, self._idle = self._idle, []
        for slot in idle:
            slot.launcher.close()
        return was_off

    def _take(self, command: Hashable) -> _Slot:
        with self._lock:
            for slot in reversed(self._idle):
                if slot.command == command:
                    self._idle.remove(slot)
                    return slot
        return _Slot(command)

    def _give_back(self, slot: _Slot, *, is_sound: bool) -> None:
        with self._lock:
            slots = [*self._idle, slot]
            sound = slots if is_sound and not self._is_off else self._idle
            latest = list(dict.fromkeys(each.command for each in reversed(sound)))
            self._idle = [each for each in sound if each.command in latest[:_MOST_COMMANDS]]
            dropped = [each for each in slots if each not in self._idle]
        for each in dropped:
            each.launcher.close()


@contextmanager
def warmed(judge: Judge | None, *, wanted: bool | None) -> Iterator[WarmRuns | None]:
    """Launchers that last as long as the block. Warm and cold must get one verdict from `judge`."""
    with closing(WarmRuns(judge)) as runs:
        yield runs if wanted else None


def _command(case: Case, settings: RunSettings) -> Hashable | None:
    """What is fixed once a launcher has started. None if these runs can have no launcher."""
    env = {**case.fixed_env, **case.env}
    has_own_hash_seeds = not env.get("PYTHONHASHSEED", "").isdigit()
    if settings.clock or settings.workspace or settings.beside or has_own_hash_seeds:
        return None
    at_startup = frozenset(item for item in env.items() if item[0].startswith(_AT_STARTUP))
    place = settings.own_home, settings.isolate, settings.trusted, tuple(case.runtimes.items())
    return case.command, case.cwd, at_startup, place, settings.rebuild, settings.packages


def _run_in(
    slot: _Slot, case: Case, settings: RunSettings, start: Start, judge: Judge | None
) -> Outcome:
    if slot.lesson:  # Only now, so that an operation of one run pays for nothing.
        lesson, slot.lesson, slot.is_loaded = slot.lesson, None, True
        _learn(slot.launcher, lesson, start, judge)
    outcome = start(case, settings, slot.launcher)
    names = slot.launcher.unloaded - sys.stdlib_module_names
    if any(not name.startswith("_sysconfigdata") for name in names):
        if settings.live:  # Nothing is paid for twice.
            case = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=outcome.traffic.tape))
        slot.lesson = _Lesson(case, settings.with_traffic(live=None), outcome)
    return outcome


def _learn(launcher: Launcher, lesson: _Lesson, start: Start, judge: Judge | None) -> None:
    """Have the launcher import what the run did, and see that the run still ends in its way."""
    case = attrs.evolve(lesson.case, timeout=patience_for(lesson.case, lesson.outcome.seconds))
    launcher.is_loading = True
    start(case, lesson.settings, launcher)
    launcher.is_loading = False
    cold = _ending(case, lesson.outcome, judge)
    for _ in range(_TRIES):
        try:
            warm = start(case, lesson.settings, launcher)
        except Stale as why:
            raise NotWarm(str(why)) from None
        if _ending(case, warm, judge) == cold or _is_as_captured(case, warm):
            return
        if any(problem.kind == "timeout" for problem in warm.problems):
            break
    raise NotWarm(f"a warm run ended with {_ending(case, warm, judge)}, and a cold one with {cold}")


class _Ending(NamedTuple):
    crash: Signature | None
    problems: tuple[str, ...]
    requests: int
    verdict: Verdict | None

    def __str__(self) -> str:
        how = ", ".join(f"a {kind}" for kind in self.problems) or brief(self.crash or "exit 0")
        verdict = "" if self.verdict is None else f" ({self.verdict.value.replace('_', ' ')})"
        return f"{how} after {count(self.requests, 'request')}{verdict}"


def _ending(case: Case, outcome: Outcome, judge: Judge | None) -> _Ending:
    return _Ending(
        crash=outcome.signature if outcome.exit_code else None,
        problems=tuple(problem.kind for problem in outcome.problems),
        requests=len(outcome.traffic.tape),
        verdict=judge(case, outcome).verdict if judge else None,
    )


def _is_as_captured(case: Case, outcome: Outcome) -> bool:
    """A flaky program's cold run may have been the odd one out."""
    has_same_end = bool(outcome.exit_code) and outcome.signature == case.expected.signature
    return has_same_end and not outcome.problems and len(outcome.traffic.tape) == len(case.tape)
