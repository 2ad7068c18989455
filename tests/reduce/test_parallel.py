"""Threads, coroutines, processes and clusters all give the result that one job gives."""

import asyncio
import contextvars
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import failarium as fa
from support.tools import cli_json, refused

LOG = "".join(f"event {n} went (or did not go) well\n" for n in range(200))
SMALLEST = "t 41t 177"


def make_predicate():
    """A closure travels by value, so a worker need not import this module."""
    return lambda text: "t 41" in text and "t 177" in text


class Metered:
    """An executor that counts the content in what it is given."""

    def __init__(self, executor):
        self.executor, self.sent = executor, 0

    def submit(self, work):
        self.sent += len(pickle.dumps(work))
        return self.executor.submit(work)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    folder = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(n_workers=2, processes=True, local_directory=folder, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("jobs", [2, 8])
@pytest.mark.parametrize("seed", range(3))
def test_any_number_of_jobs_takes_the_same_path(jobs, seed):
    def fails(text):  # It is far from monotone, so each other path ends somewhere else.
        time.sleep(random.random() / 1000)
        return text == LOG or ("41" in text and random.Random(f"{seed}{text}").random() < 0.7)

    alone, together = fa.reduce(LOG, fails), fa.reduce(LOG, fails, jobs=jobs)

    assert (together.value, together.curve) == (alone.value, alone.curve)


def test_jobs_run_side_by_side_and_never_more_than_asked():
    lock, full, running, counts = threading.Lock(), threading.Event(), set(), []

    def fails(text):
        with lock:
            running.add(threading.get_ident())
            counts.append(len(running))
        if len(running) == 4:
            full.set()
        assert text == LOG or full.wait(60)
        running.remove(threading.get_ident())
        return make_predicate()(text)

    assert fa.reduce(LOG, fails, jobs=4).value == SMALLEST
    assert max(counts) == 4


def test_an_error_from_a_candidate_that_one_job_never_tries_is_not_raised():
    tried = set()
    fa.reduce(LOG, lambda text: tried.add(text) or make_predicate()(text))

    def fails(text):
        if text not in tried:
            raise ConnectionError
        return make_predicate()(text)

    assert fa.reduce(LOG, fails, jobs=4).value == SMALLEST


def test_threads_get_the_callers_context():
    user = contextvars.ContextVar("user")
    user.set("t 41")

    with ThreadPoolExecutor(2) as executor:
        for options in ({"jobs": 2}, {"executor": executor}):
            assert fa.reduce(LOG, lambda text: user.get() in text, **options).value == "t 41"


@pytest.mark.parametrize("jobs", [1, 4])
def test_an_async_predicate_works_inside_a_running_loop_and_stays_on_one_loop(jobs):
    loops = set()

    async def fails(text):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return make_predicate()(text)

    async def notebook():
        return fa.reduce(LOG, fails, jobs=jobs)

    assert asyncio.run(notebook()).value == SMALLEST
    assert len(loops) == 1


def test_ctrl_c_cancels_the_calls_in_flight():
    started, cancelled = threading.Event(), threading.Event()

    async def fails(text):
        if text == LOG:
            return True
        try:
            if not started.is_set():
                started.set()
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    result = fa.reduce(LOG, fails, jobs=2)

    assert (result.status, result.value) == ("interrupted", LOG)
    assert cancelled.wait(60)


@pytest.mark.slow
def test_a_process_pool_works_and_its_death_gives_the_best_so_far():
    def dies(text):
        return os._exit(1) if len(text) < 1000 else "t 41" in text

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert fa.reduce(LOG, make_predicate(), executor=executor).value == SMALLEST
        with refused("validation_error", match="cannot be sent"):
            fa.reduce(LOG, lambda _, lock=threading.Lock(): True, executor=executor)  # noqa: B008
        with pytest.warns(fa.FailariumWarning, match="executor broke"):
            result = fa.reduce(LOG, dies, executor=executor, jobs=1)

    assert result.status == "interrupted"
    assert 1000 <= result.size < result.original_size


def test_content_travels_to_a_worker_once_and_not_once_a_trial(client):
    big = random.Random(0).randbytes(500_000)
    files = {"model.bin": big, **{f"{n}.txt": b"text" for n in range(99)}}

    def fails(found):
        return len(found.get("model.bin", b"")) == 500_000 and {"7.txt", "70.txt"} <= found.keys()

    executor = Metered(client.get_executor())
    result = fa.reduce(files, fails, reducer="files", executor=executor, jobs=2, max_calls=20)

    assert result.calls == 20
    assert executor.sent < 8 * len(big)


@pytest.mark.slow
def test_a_worker_killed_midway_loses_nothing(client, tmp_path):
    holds, killed = make_predicate(), tmp_path / "killed"

    def fails(text):
        if len(text) < 2000 and not killed.exists():
            killed.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return holds(text)

    result = fa.reduce(LOG, fails, executor=client.get_executor())

    assert (result.value, result.status) == (SMALLEST, "minimal")
    assert int(killed.read_text()) != os.getpid()


@pytest.mark.slow
def test_the_command_minimizes_a_case_on_a_cluster(client, project, tmp_path):
    root = project({"log": LOG, "unread": "x"})
    script = f"echo $PPID >>{tmp_path}/parents; grep -q 't 41' log && exit 7"
    case = fa.Archive.write(fa.capture(["sh", "-c", script], root=root), tmp_path / "bug.failarium")
    out, address = tmp_path / "small.failarium", client.scheduler.address

    cli_json("minimize", case, "--out", out, "--effort", "quick", "--scheduler", address)

    assert fa.Archive.read(out).files == {"log": b"event 41"}
    _, *parents = map(int, (tmp_path / "parents").read_text().split())
    assert set(parents) <= set(client.run(os.getpid).values())


@pytest.mark.slow
def test_content_is_not_sent_again_and_again_to_a_worker_that_has_it():
    big = random.Random(1).randbytes(500_000)
    files = {"model.bin": big, **{f"{n}.txt": b"text" for n in range(99)}}
    spawn = multiprocessing.get_context("spawn")

    def fails(found):
        return "model.bin" in found and {"7.txt", "70.txt"} <= found.keys()

    class Unlucky:
        """Content always lands on the first worker. The second gets every other piece of work."""

        turn = itertools.count()

        def submit(self, work):
            has_content = len(pickle.dumps(work)) > len(big)
            return (first if has_content or next(self.turn) % 2 else second).submit(work)

    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        executor = Metered(Unlucky())
        result = fa.reduce(files, fails, reducer="files", executor=executor, jobs=1, max_calls=20)

    assert result.calls == 20
    assert executor.sent < 4 * len(big)
