"""Running independent work: in the caller's thread, on threads, or on any executor."""

import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent import futures
from functools import partial
from typing import Any, Generic, Self, TypeVar

import attrs

from failarium._parallel import remote_blobs
from failarium._util import cancel
from failarium._util.errors import invalid
from failarium._util.validators import check_count

A = TypeVar("A")
R = TypeVar("R")

EXECUTOR_JOBS = 4
"""How much runs at once on an executor unless `jobs` is given: executors do not tell their size."""

GRACE_SECONDS = 5
"""How long cancelled work gets to clean up. Work that never checks is then left behind."""


@attrs.define(eq=False)
class Job(Generic[R]):
    """One piece of work. Take its `result` once `Pool.wait` has named it."""

    future: futures.Future[Any]
    stop: threading.Event
    """Setting it asks work in this process to end. Work elsewhere runs on."""
    parcel: remote_blobs.Parcel | None = None

    @property
    def answered(self) -> bool:
        """Whether the work ran to its end and returned."""
        ended = self.future.done() and not self.future.cancelled() and not self.future.exception()
        return ended and not isinstance(self.future.result(), remote_blobs.Lacking)

    def result(self) -> R:
        result: R = self.future.result()
        return result


class Pool:
    """Runs up to `jobs` things at once. Leaving its `with` block cancels what is unfinished.

    One job with no executor runs in the caller's own thread. Threads get the caller's context,
    and so its cancel scopes. The executor stays the caller's to shut down.
    """

    def __init__(self, *, jobs: int | None = None, executor: futures.Executor | None = None):
        check_count("jobs", jobs)
        if executor is not None and not callable(getattr(executor, "submit", None)):
            raise invalid(f"executor is a concurrent.futures.Executor, not {executor!r}")
        self.jobs = jobs or (1 if executor is None else EXECUTOR_JOBS)
        self._executor = executor
        self._shipper = remote_blobs.Shipper()
        self._open: set[Job[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel(self._open)

    def map(self, work: Callable[[A], R], items: Iterable[A]) -> Generator[R, None, None]:
        """`work(item)` for each item, in order. Closing the iterator cancels the rest.

        Work starts at most `jobs` items ahead of the result being waited for.
        """
        queue: deque[Job[R]] = deque()

        def first() -> R:
            while queue[0] in self._open:
                self.wait([job for job in queue if job in self._open])
            return queue.popleft().result()

        try:
            for item in items:
                queue.append(self.submit(partial(work, item)))
                if len(queue) == self.jobs:
                    yield first()
            while queue:
                yield first()
        finally:
            self.cancel(queue)

    def submit(self, work: Callable[[], R]) -> Job[R]:
        """Start `work` now. It is for the caller to keep to `jobs`."""
        cancel.check()
        job: Job[R] = Job(futures.Future(), threading.Event())
        self._open.add(job)  # First, so that Ctrl-C cannot leave it running and unknown.
        local = partial(contextvars.copy_context().run, _scoped, job.stop, work)
        if isinstance(self._executor, futures.ThreadPoolExecutor):
            job.future = self._executor.submit(local)
        elif self._executor is not None:
            self._ship(job, self._shipper.first_try(work))
        elif self.jobs == 1:
            _settle(job.future, work)
        else:
            # A daemon, unlike an executor's thread, cannot hold up the exit after Ctrl-C.
            threading.Thread(target=_settle, args=(job.future, local), daemon=True).start()
        return job

    def wait(self, jobs: Collection[Job[R]], timeout: float = math.inf) -> list[Job[R]]:
        """Those of `jobs` that have finished, as soon as there is one or the time is up."""
        deadline = time.monotonic() + timeout
        while not (finished := [job for job in jobs if self._finished(job)]):
            cancel.check()
            if (left := min(deadline - time.monotonic(), cancel.POLL_SECONDS)) <= 0:
                break
            futures.wait([job.future for job in jobs], left, futures.FIRST_COMPLETED)
        self._open.difference_update(finished)
        return finished

    def _finished(self, job: Job[R]) -> bool:
        """Whether `job` has its result. One whose worker asked for content is sent again."""
        if not job.future.done():
            return False
        if job.future.cancelled() or job.future.exception() is not None:
            return True
        if isinstance(reply := job.future.result(), remote_blobs.Lacking):
            assert job.parcel is not None
            self._ship(job, self._shipper.next_try(job.parcel, reply))
            return False
        return True

    def cancel(self, jobs: Iterable[Job[Any]]) -> None:
        """Stop `jobs`, and give those in this process a moment to clean up."""
        jobs = list(jobs)
        self._open.difference_update(jobs)
        for job in jobs:
            job.stop.set()
        running = [job.future for job in jobs if not job.future.cancel() and job.parcel is None]
        futures.wait(running, GRACE_SECONDS)

    def _ship(self, job: Job[R], parcel: remote_blobs.Parcel) -> None:
        assert self._executor is not None
        job.parcel = parcel
        job.future = self._executor.submit(parcel.delivery())


def _scoped(stop: threading.Event, work: Callable[[], R]) -> R:
    with cancel.scope(stop):
        return work()


def _settle(future: futures.Future[R], work: Callable[[], R]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:  # Ctrl-C too: `result` raises it in the caller
            future.set_exception(error)
