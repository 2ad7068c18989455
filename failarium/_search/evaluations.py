"""Every run of the test: made once, counted, kept within the budget and written down."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import attrs

from failarium._model.verdict import Verdict
from failarium._parallel.pool import Job, Pool
from failarium._search.journal import Journal, RunId
from failarium._search.options import Observation, SearchOptions, Step

Test = Callable[[Any, int], Verdict | Observation]
"""Judges a value. Its second argument is a number that no other run of the reduction has."""

_Timed = tuple[Observation, float, str | None]
"""An answer, the seconds it took, and the tolerated error that stands behind it, if any."""

ORIGINAL = "original"
"""The label of the runs that check the original."""

RESULT = "result"
"""The label of the fresh runs of the result."""

ABANDONED = "abandoned"
"""What the history gives as the verdict of a run that gave none."""

LINGER = 0.2
"""Having waited for one run, wait this share longer for the others."""


class OutOfCalls(Exception):  # noqa: N818
    """The budget is spent."""


@attrs.frozen
class Candidate:
    """A whole value that may be put to the test."""

    value: Any = attrs.field(eq=False)
    size: int
    key: str


@attrs.frozen
class Evaluation:
    """One run of a candidate. Where runs are repeated, `attempt` tells them apart."""

    candidate: Candidate
    attempt: int
    move: str

    @property
    def id(self) -> RunId:
        return self.candidate.key, self.attempt


class Evaluations:
    """The runs of one reduction: those that have an answer, and those that are under way."""

    def __init__(
        self,
        test: Test,
        options: SearchOptions,
        pool: Pool,
        journal: Journal,
        tolerate: tuple[type[Exception], ...],
        observe: Callable[[str, Observation], None],
    ) -> None:
        self.jobs = pool.jobs
        self.calls = 0
        self.limit: float = options.max_calls or math.inf
        """No call starts once this many were made."""
        self.history: list[Step] = []
        self.reused: set[RunId] = set()
        self.needed: set[RunId] = set()
        """The runs whose answers moved the search: those that one job makes, with no journal."""
        self.tolerated: list[str] = []
        self._tolerate, self._observe = tolerate, observe
        self._test, self._pool, self._journal, self._on_step = test, pool, journal, options.on_step
        self._answers: dict[RunId, Observation | Exception] = {}
        self._witnesses: dict[Candidate, Any] = {}
        self._attempts: Counter[str] = Counter()
        self._running: dict[Job[_Timed], Evaluation] = {}
        self._unreported: list[tuple[Evaluation, str, float]] = []
        self._numbers = itertools.count(len(journal.answers))

    def known(self, run: Evaluation) -> Observation | Exception | None:
        """How `run` went, if it has been made. An error matters only if the search gets there."""
        if run.id not in self._answers and run.id in self._journal.answers:
            self._answers[run.id] = self._journal.answers[run.id]
            self.reused.add(run.id)
        return self._answers.get(run.id)

    def use(self, run: Evaluation, answer: Observation) -> None:
        """Note that the search goes by this answer."""
        if run.id not in self.needed:
            self.needed.add(run.id)
            self._observe(run.move, answer)

    def witness(self, best: Candidate) -> Any:
        """What the latest failing run of `best` left, if this process made one."""
        return self._witnesses.get(best)

    def unused_attempt(self, candidate: Candidate) -> int:
        """An attempt from which on no run of `candidate` was made, now or before."""
        before = (attempt + 1 for key, attempt in self._journal.answers if key == candidate.key)
        return max(self._attempts[candidate.key], *before, 0)

    def advance(self, wanted: Iterable[Evaluation]) -> None:
        """Work on `wanted`, the most needed first, until some run ends. Call off the others."""
        runs = {run.id: run for run in wanted}
        for job, run in self._running.items():
            if runs.pop(run.id, None) is None:
                job.stop.set()
        for run in list(runs.values())[: self.jobs - len(self._running)]:
            if self.calls < self.limit:
                self._start(run)
        if not self._running:
            raise OutOfCalls
        started = time.monotonic()
        for job in self._pool.wait(self._running):
            self._collect(job)
        # Runs that began together tend to end together, and each answer improves the next guesses.
        deadline = time.monotonic() + (time.monotonic() - started) * LINGER
        while self._running and (left := deadline - time.monotonic()) > 0:
            for job in self._pool.wait(self._running, left):
                self._collect(job)

    def close(self) -> None:
        """Keep the answers that are in, and end what still runs.

        Later answers are not believed: Ctrl-C also reaches the processes that a predicate starts.
        """
        for job in [job for job in self._running if job.answered]:
            self._collect(job)
        self._unreported += [(run, ABANDONED, 0.0) for run in self._running.values()]
        self._pool.cancel(self._running)

    def report(self, best: int) -> None:
        """Add the runs that have ended to the history, now that their effect is known."""
        self._witnesses = {c: kept for c, kept in self._witnesses.items() if c.size <= best}
        while self._unreported:
            run, verdict, seconds = self._unreported.pop(0)
            step = Step(
                call=len(self.history) + 1,
                move=run.move,
                size=run.candidate.size,
                verdict=verdict,
                seconds=seconds,
                best=best,
                digest=run.candidate.key,
            )
            self.history.append(step)
            if self._on_step:
                self._on_step(step)

    def _start(self, run: Evaluation) -> None:
        key = run.candidate.key
        self._attempts[key] = max(self._attempts[key], run.attempt + 1)
        tolerate = () if run.move == ORIGINAL else self._tolerate
        work = partial(_timed, self._test, run.candidate.value, next(self._numbers), tolerate)
        self._running[self._pool.submit(work)] = run
        self.calls += 1

    def _collect(self, job: Job[_Timed]) -> None:
        run = self._running.pop(job)
        # A run that was called off may be inconclusive for that reason alone.
        if not job.answered or (
            job.stop.is_set() and job.result()[0].verdict is Verdict.INCONCLUSIVE
        ):
            self._unreported.append((run, ABANDONED, 0.0))
            if not job.stop.is_set():
                try:
                    job.result()
                except Exception as error:
                    self._answers[run.id] = error
            return
        answer, seconds, excuse = job.result()
        self._unreported.append((run, answer.verdict.value, seconds))
        self._journal.add(run.id, answer)
        self._answers[run.id] = Observation(answer.verdict, answer.evidence)
        if answer.verdict is Verdict.SEEN and answer.witness is not None:
            self._witnesses[run.candidate] = answer.witness
        if excuse:
            self.tolerated.append(excuse)


def _timed(test: Test, value: Any, trial: int, tolerate: tuple[type[Exception], ...]) -> _Timed:
    started, excuse = time.perf_counter(), None
    try:
        answer = test(value, trial)
    except tolerate as error:
        answer, excuse = Verdict.INCONCLUSIVE, f"{error!r:.200}"
    seconds = time.perf_counter() - started
    return answer if isinstance(answer, Observation) else Observation(answer), seconds, excuse
