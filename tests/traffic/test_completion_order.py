"""Concurrent answers finish in the order in which they did."""

import asyncio
import threading

import httpx
import pytest

import failarium as fa
from support.origin import capture_script, origin

NAMES = ["slow", "middling", "fast"]


def in_reverse(streamed):
    """A server that answers once all have asked, the last first."""
    turns = {name: threading.Event() for name in NAMES}
    turns[NAMES[-1]].set()

    def respond(visit):
        name = visit.path[1:]
        if streamed:
            visit.stream()
            visit.chunk("data: wait\n\n")
        turns[name].wait(10)
        visit.server.over.wait(0.15)
        if streamed:
            visit.chunk(name)
            visit.chunk("")
        else:
            visit.reply(name)
        turns[NAMES[NAMES.index(name) - 1]].set()

    return respond


def finishing(url, names):
    async def fetch(client, name):
        await asyncio.sleep(0.03 * NAMES.index(name))
        finished.append((await client.get(f"{url}/{name}")).request.url.path[1:])

    async def main():
        async with httpx.AsyncClient(verify=False) as client:
            await asyncio.gather(*(fetch(client, name) for name in names))

    finished = []
    asyncio.run(main())
    return finished


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_answers_finish_in_their_recorded_order_and_none_waits_for_ever(streamed):
    with origin(in_reverse(streamed)) as server, fa.record() as run:
        assert finishing(server.url, NAMES) == NAMES[::-1]

    with fa.playback(run.case):
        assert finishing(server.url, NAMES) == NAMES[::-1]
    with fa.playback(run.case):
        assert finishing(server.url, NAMES[:2]) == ["middling", "slow"]


@pytest.mark.slow
def test_a_child_process_gets_that_order_from_a_saved_case_and_sees_no_mark(project, tmp_path):
    source = f"""
    from concurrent.futures import ThreadPoolExecutor, as_completed
    with ThreadPoolExecutor() as pool:
        for done in as_completed(pool.submit(fetch, "/" + name) for name in {NAMES}):
            print(done.result().read().decode(), sorted(done.result().headers))
    """
    with origin(in_reverse(streamed=False)) as server:
        case = capture_script(project, source, server.url)

    assert case.expected.stdout.startswith(b"fast")
    assert fa.replay(fa.Archive.write(case, tmp_path / "a.failarium")).matched
