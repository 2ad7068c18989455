"""Which runs of an operation are warm: the launchers that it keeps, and when it gives them up."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from types import NoneType

import attrs

from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._runner.options import RunSettings
from failarium._runner.warm.launcher import Launcher, NotPython, NotWarm, Stale
from failarium._util.errors import warn
from failarium._util.wording import brief, count

Start = Callable[[Case, RunSettings, Launcher | None], Outcome]
"""Runs a case's command, in a launcher or else cold."""

_AT_STARTUP = ("PYTHON", "LC_", "LD_", "DYLD_", "LANG", "TZ", "HOME", "PATH", "VIRTUAL_ENV")
"""How the names begin of the variables that Python or the C library reads as it starts."""
_TRIES = 3
"""A flaky program gets this many warm runs in which to end as a cold one did."""
_PATIENCE, _LEAST_PATIENCE_SECONDS = 10, 5.0
"""A warm run that takes this many times as long as the cold one did is taken to hang."""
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

    def __init__(self) -> None:
        self.count = 0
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
            outcome = _run_in(slot, case, settings, start)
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
        except OSError:  # The program has killed its launcher, or spoiled its folders.
            pass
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
def warmed(*, wanted: bool | None) -> Iterator[WarmRuns | None]:
    """Launchers that last as long as the block, if they are wanted."""
    with closing(WarmRuns()) as runs:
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


def _run_in(slot: _Slot, case: Case, settings: RunSettings, start: Start) -> Outcome:
    if slot.lesson:  # Only now, so that an operation of one run pays for nothing.
        lesson, slot.lesson, slot.is_loaded = slot.lesson, None, True
        _learn(slot.launcher, lesson, start)
    outcome = start(case, settings, slot.launcher)
    names = slot.launcher.unloaded - sys.stdlib_module_names
    if any(not name.startswith("_sysconfigdata") for name in names):
        if settings.live:  # Nothing is paid for twice.
            case = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=outcome.traffic.tape))
        slot.lesson = _Lesson(case, settings.with_traffic(live=None), outcome)
    return outcome


def _learn(launcher: Launcher, lesson: _Lesson, start: Start) -> None:
    """Have the launcher import what the run did, and see that the run still ends in its way."""
    patience = max(_PATIENCE * lesson.outcome.seconds, _LEAST_PATIENCE_SECONDS)
    case = attrs.evolve(lesson.case, timeout=min(lesson.case.timeout, patience))
    launcher.is_loading = True
    start(case, lesson.settings, launcher)
    launcher.is_loading = False
    for _ in range(_TRIES):
        try:
            warm = start(case, lesson.settings, launcher)
        except Stale as why:
            raise NotWarm(str(why)) from None
        if _ending(warm) == _ending(lesson.outcome) or _is_as_captured(case, warm):
            return
        if any(problem.kind == "timeout" for problem in warm.problems):
            break
    raise NotWarm(
        f"a warm run ended with {_ending_in_words(warm)}, "
        f"and a cold one with {_ending_in_words(lesson.outcome)}"
    )


def _ending(outcome: Outcome) -> object:
    problems = [problem.kind for problem in outcome.problems]
    return outcome.exit_code, outcome.exit_code and outcome.signature, problems, _requests(outcome)


def _is_as_captured(case: Case, outcome: Outcome) -> bool:
    has_same_end = bool(outcome.exit_code) and outcome.signature == case.expected.signature
    return has_same_end and not outcome.problems and _requests(outcome) == len(case.tape)


def _requests(outcome: Outcome) -> int:
    return len(outcome.traffic.tape)


def _ending_in_words(outcome: Outcome) -> str:
    how = outcome.problems[0].message if outcome.problems else brief(outcome.signature)
    return f"{how} after {count(_requests(outcome), 'request')}"
