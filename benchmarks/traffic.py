"""What recording and replay cost, beside vcrpy on the same conversation.

    python benchmarks/traffic.py [--long-turns 2000]

It exits with 1 if a figure misses its bound.
"""

import argparse
import gc
import json
import pickle
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import attrs
import httpx
import vcr
from measure import MIB, medians_ms, report

import failarium as fa

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import serve

TURNS, RESULT_BYTES, SAMPLES = 200, 2000, 100
PATH = "/v1/chat/completions"


def results() -> Iterator[str]:
    """Tool results of real text: the standard library's source."""
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")) * 2:
        text = file.read_text(errors="replace")
        yield from (
            text[at - RESULT_BYTES : at] for at in range(RESULT_BYTES, len(text), RESULT_BYTES)
        )


def converse(client: httpx.Client, url: str, turns: int) -> tuple[bytes, float]:
    """Run the agent, and give its last request and the CPU seconds that its answer took."""
    messages: list[object] = [{"role": "user", "content": "Find the bug."}]
    for _, result in zip(range(turns), results(), strict=False):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        message, seconds = ask(client, url, body)
        call = message["tool_calls"][0]["id"]
        messages += [message, {"role": "tool", "tool_call_id": call, "content": result}]
    return body, seconds


def ask(client: httpx.Client, url: str, body: bytes) -> tuple[dict, float]:
    started = time.process_time()
    answer = client.post(url + PATH, content=body, headers={"Content-Type": "application/json"})
    seconds = time.process_time() - started
    return answer.raise_for_status().json()["choices"][0]["message"], seconds


def reading(_: object) -> list[tuple[str, dict]]:
    return [("read_file", {"path": "module.py"})]


def beside_vcrpy(folder: Path) -> Iterator[tuple[str, float, float | None]]:
    ours, theirs = folder / "run.failarium", folder / "run.yaml"
    cassettes = vcr.VCR(match_on=["method", "uri", "body"])
    with serve(reading) as provider, httpx.Client() as client:
        with fa.record() as run:
            our_last, _ = converse(client, provider.url, TURNS)
        fa.Archive.write(run.case, ours)
        with vcr.use_cassette(theirs, record_mode="all"):
            their_last, _ = converse(client, provider.url, TURNS)
    del run
    with httpx.Client() as client:
        with cassettes.use_cassette(theirs, record_mode="none"):
            _, their_seconds = ask(client, provider.url, their_last)
        gc.collect()
        with fa.playback(fa.Archive.read(ours)):
            _, in_order = converse(client, provider.url, TURNS)
        gc.collect()  # so that nothing is remembered of the tape
        with fa.playback(fa.Archive.read(ours)):
            _, out_of_order = ask(client, provider.url, our_last)
    yield "last request, kB", len(our_last) / 1e3, None
    yield "vcrpy's cassette, kB", theirs.stat().st_size / 1e3, None
    yield "our file, kB", ours.stat().st_size / 1e3, theirs.stat().st_size / 1e3 / 100
    yield "vcrpy's match at the last turn, CPU ms", their_seconds * 1e3, None
    yield "ours, CPU ms", in_order * 1e3, their_seconds * 1e3 / 100
    yield "ours if that turn is asked first, CPU ms", out_of_order * 1e3, None


def long_run(turns: int, folder: Path) -> list[tuple[str, float, float | None]]:
    """In a process of its own, with a provider that keeps nothing."""

    def answer(request: httpx.Request) -> httpx.Response:
        call = {
            "id": f"call_{len(request.content)}",
            "function": {"name": "read", "arguments": "{}"},
        }
        message = {"role": "assistant", "tool_calls": [call]}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        gc.collect(1)  # httpx keeps each request in a reference cycle
        return httpx.Response(200, stream=httpx.ByteStream(body))

    def peak() -> float:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MIB

    with httpx.Client(transport=fa.transport(httpx.MockTransport(answer))) as client:
        converse(client, "http://llm.test", turns)
        unrecorded = peak()
        with fa.record(patch=False) as run:
            last, _ = converse(client, "http://llm.test", turns)
    case, total = run.case, run.case.tape.size / MIB
    return [
        (f"sum of {turns:,} requests, MiB", total, None),
        ("last request, MiB", len(last) / MIB, None),
        ("peak memory added by recording, MiB", peak() - unrecorded, total / 20),
        ("pickle, MiB", len(pickle.dumps(case)) / MIB, None),
        ("case.id, ms", medians_ms(lambda: case.id, repeats=1)[0], None),
        ("file, MiB", fa.Archive.write(case, folder / "long.failarium").stat().st_size / MIB, None),
    ]


FIRST_EVENT = """
import http.client, json, os, statistics, sys, time
from urllib.parse import urlsplit
def timer(base):
    url = urlsplit(base)
    link = http.client.HTTPConnection(url.netloc)
    def first_event():
        started = time.perf_counter()
        link.request("POST", url.path + "/chat/completions", body)
        stream = link.getresponse()
        stream.read1()
        seconds = time.perf_counter() - started
        stream.read()
        return seconds
    return first_event
for size in (1_000, 460_000):
    messages = [{"role": "user", "content": f"{n:<1000}"} for n in range(size // 1000)]
    body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
    direct, recorded = timer(sys.argv[1]), timer(os.environ["OPENAI_BASE_URL"])
    print(1000 * statistics.median(recorded() - direct() for _ in range(int(sys.argv[2]))))
"""


def first_event(folder: Path) -> Iterator[tuple[str, float, float | None]]:
    (root := folder / "stream").mkdir()
    (root / "main.py").write_text(FIRST_EVENT)
    with serve(["hello"]) as provider:
        command = [sys.executable, "main.py", provider.url + "/v1", str(SAMPLES)]
        capture = ["capture", "--out", folder / "stream.failarium", "--root", root, "--", *command]
        env = {"OPENAI_BASE_URL": provider.url + "/v1"}
        subprocess.run(
            [sys.executable, "-m", "failarium", *capture], env=env, check=True, capture_output=True
        )
    small, large = map(float, fa.Archive.read(folder / "stream.failarium").expected.stdout.split())
    yield "first event's delay, 1 kB request, ms", small, 5
    yield "first event's delay, 460 kB request, ms", large, 5


def door(folder: Path) -> Iterator[tuple[str, float, float | None]]:
    plain = fa.Case(command=["true"])
    taped = attrs.evolve(plain, tape=fa.Archive.read(folder / "run.failarium").tape)
    without, with_door = medians_ms(
        lambda: fa.replay(plain), lambda: fa.replay(taped), repeats=SAMPLES
    )
    yield "opening and closing a replay's door, ms", with_door - without, None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long-turns", type=int, default=2000)
    turns = parser.parse_args().long_turns
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        pool.submit(int).result()  # A child's peak memory starts at its parent's, so it starts now.
        parts: list[Callable] = [
            beside_vcrpy,
            first_event,
            door,
            lambda f: pool.submit(long_run, turns, f).result(),
        ]
        return report(figure for part in parts for figure in part(Path(name)))


if __name__ == "__main__":
    sys.exit(main())
