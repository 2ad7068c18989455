"""Runs that make a request for each item of a list, one after another or all at once."""

import asyncio
import json
import sys

import attrs
import httpx
import pytest

import failarium as fa
from support.answers import CHAT
from support.audit import recorded
from support.provider import serve

TICKETS = [f"Ticket {n}" for n in range(24)]
FILES = {"tickets.json": json.dumps(TICKETS)}


def urgency(body):
    return "high" if body["messages"][-1]["content"] == "Ticket 17" else "3"


def asked(case):
    return [json.loads(e.request.body)["messages"][-1]["content"] for e in case.tape]


def body(ticket):
    return {"model": "m", "messages": [{"role": "user", "content": ticket}]}


def number_in(response):
    return int(response.raise_for_status().json()["choices"][0]["message"]["content"])


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True], ids=["apart", "one chat"])
def test_a_run_shrinks_by_its_list_and_the_exchanges_follow(history):
    def program(case):
        messages = []
        for ticket in json.loads(case.files["tickets.json"]):
            messages = [*messages * history, CHAT.user(ticket)]
            answer = int(CHAT.ask(provider.url, messages)[0])
            messages.append({"role": "assistant", "content": str(answer)})

    with serve(urgency) as provider:
        case = recorded(lambda _: program(fa.Case(command=["x"], files=FILES)))

    small = fa.minimize(attrs.evolve(case, files=FILES), program=program, edit="none")

    assert (small.status, asked(small.case)) == ("minimal", ["Ticket 17"])
    assert small.calls <= 30


@pytest.mark.slow
def test_a_folder_with_a_file_for_each_item_is_such_a_list():
    def program(case):
        for name in sorted(case.files):
            int(CHAT.ask(provider.url, [CHAT.user(case.files[name].decode())])[0])

    files = {f"{n:02}.txt": ticket for n, ticket in enumerate(TICKETS)}
    with serve(urgency) as provider:
        case = recorded(lambda _: program(fa.Case(command=["x"], files=files)))

    small = fa.minimize(attrs.evolve(case, files=files), program=program, edit="none")

    assert (list(small.case.files), len(small.case.tape)) == (["17.txt"], 1)
    assert small.calls <= 30


def gathering(url, tickets, read=number_in):
    async def program(_):
        async def rate(ticket):
            response = await client.post(f"{url}/chat/completions", json=body(ticket))
            response.raise_for_status()
            await asyncio.sleep(0.01)  # A refusal that came at once would be raised first.
            return read(response)

        async with httpx.AsyncClient(verify=False) as client:
            return await asyncio.gather(*map(rate, tickets))

    return program


@pytest.fixture
def one_bad_answer():
    with serve(urgency) as provider:
        program = gathering(provider.url, ["Ticket 17"])
        return recorded(lambda _: asyncio.run(program(None))), provider.url


def test_siblings_of_a_crash_do_not_void_the_run_or_change_its_error(one_bad_answer):
    case, url = one_bad_answer

    result = fa.replay(case, program=gathering(url, TICKETS))

    assert result.matched
    assert [miss.sibling for miss in result.outcome.misses] == [True] * 23


def test_a_fix_is_not_excused_for_its_siblings_but_they_may_get_stand_ins(one_bad_answer):
    case, url = one_bad_answer
    fix = gathering(url, TICKETS, read=lambda response: response.status_code)

    assert fa.replay(case, program=fix).verdict is fa.Verdict.INCONCLUSIVE
    finished = fa.replay(case, program=fix, finish=True)
    assert finished.verdict is fa.Verdict.NOT_SEEN
    assert finished.outcome.traffic.stand_ins == ("model",) * 23


def test_a_miss_that_the_program_heard_of_still_voids_its_run(one_bad_answer):
    case, url = one_bad_answer

    def program(_):
        httpx.post(f"{url}/chat/completions", json=body("Ticket 0"), verify=False)
        number_in(httpx.post(f"{url}/chat/completions", json=body("Ticket 17"), verify=False))

    assert fa.replay(case, program=program).verdict is fa.Verdict.INCONCLUSIVE


THREADS = """
import json, os, urllib.request
from concurrent.futures import ThreadPoolExecutor

def rate(ticket):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": ticket}]})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(url, body.encode()) as response:
        return int(json.load(response)["choices"][0]["message"]["content"])

with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(rate, json.load(open("tickets.json")))))
"""


@pytest.mark.slow
def test_one_bad_answer_among_threads_shrinks_to_one_exchange(project, monkeypatch):
    with serve(urgency) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        case = fa.capture([sys.executable, "a.py"], root=project({"a.py": THREADS, **FILES}))

    small = fa.minimize(case, effort="quick")

    assert (small.status, len(small.case.tape)) == ("minimal", 1)
    assert fa.repeat(small.case, trials=10).seen == 10
