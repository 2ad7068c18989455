"""Whose work is a playback's: what it started stays refused, and live work is never answered."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import anyio
import httpx
import pytest
import requests

import failarium as fa
from support.origin import origin

EMPTY = fa.Case(command=["unused"])
ran = []


@pytest.fixture(autouse=True)
def _nothing_has_run():
    ran.clear()


@fa.tool(effect=True)
def refund(order: str) -> None:
    ran.append(order)


def attempt(order):
    with suppress(fa.FailariumError):
        refund(order)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("way", ["thread", "pool"])
def test_work_that_outlives_a_replay_is_refused_and_then_the_patches_go(way, is_recorded):
    def late():
        over.wait(30)
        attempt("late")
        with suppress(OSError):
            requests.post(server.url)
        httpx.post(server.url, verify=False)
        ran.append("ended")

    def program(_):
        with fa.record() if is_recorded else nullcontext():
            thread.start() if way == "thread" else pool.submit(late)
        raise ValueError("early")

    over, thread, unpatched = (
        threading.Event(),
        threading.Thread(target=late),
        threading.Thread.start,
    )
    with origin(lambda visit: visit.reply("")) as server, ThreadPoolExecutor(1) as pool:
        fa.replay(EMPTY, program=program)
        refund("live")
        over.set()
        thread.join() if way == "thread" else pool.submit(int).result()
        pool.submit(refund, "live job").result()

        assert (ran, len(server.visits)) == (["live", "ended", "live job"], 0)
        assert threading.Thread.start is unpatched


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_worker_task_is_refused_the_playbacks_items_and_then_serves_live_ones(loop):
    async def serve(orders):
        while order := await orders.get():
            attempt(order)

    async def main():
        orders = asyncio.Queue()
        with fa.playback(EMPTY):
            worker = asyncio.create_task(serve(orders))
            orders.put_nowait("late")
        orders.put_nowait("live")
        orders.put_nowait(None)
        await worker

    pytest.importorskip(loop).run(main())

    assert ran == ["live"]


def test_a_worker_thread_is_refused_the_playbacks_items_and_then_serves_live_ones():
    def serve():
        over.wait(30)
        while order := orders.get():
            attempt(order)

    over, orders, worker = threading.Event(), queue.Queue(), threading.Thread(target=serve)
    with fa.playback(EMPTY):
        worker.start()
        orders.put("late")
    orders.put("live")
    orders.put(None)
    over.set()
    worker.join()

    assert ran == ["live"]


@pytest.mark.parametrize("is_on_main_thread", [True, False])
def test_a_services_live_work_runs_while_it_replays(is_on_main_thread):
    def program(_):
        with fa.record():
            inside.set()
            done.wait(30)

    async def service():
        replay = asyncio.create_task(asyncio.to_thread(fa.replay, EMPTY, program=program))
        await asyncio.to_thread(inside.wait, 30)
        try:
            refund("task")
            await asyncio.to_thread(refund, "job")
            await anyio.to_thread.run_sync(refund, "endpoint")
        finally:
            done.set()
        return await replay

    inside, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        main = service()
        replay = asyncio.run(main) if is_on_main_thread else pool.submit(asyncio.run, main).result()

    assert (ran, replay.outcome.misses) == (["task", "job", "endpoint"], ())


def test_an_earlier_worker_cannot_get_out_by_running_a_loop_of_its_own():
    async def job():
        attempt("worker")

    opened = threading.Event()
    worker = threading.Thread(target=lambda: opened.wait(30) and asyncio.run(job()))
    worker.start()

    replay = fa.replay(EMPTY, program=lambda _: opened.set() or worker.join())

    assert (ran, len(replay.outcome.misses)) == ([], 1)
