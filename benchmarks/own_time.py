"""Failarium's own processor time on large cases: a long stream, and a long conversation.

    python benchmarks/own_time.py [stream] [conversation] [--events N] [--turns N]

The program and the provider are other processes, whose time is not counted. It exits with 1 if a
ratio misses its bound.
"""

import argparse
import gc
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from measure import Figure, report

import failarium as fa

CLIENT = """
import http.client, json, os, sys
from urllib.parse import urlsplit
url = urlsplit(os.environ["OPENAI_BASE_URL"])
link = http.client.HTTPConnection(url.netloc)
def ask(**body):
    text, headers = json.dumps({"model": "m", **body}), {"Content-Type": "application/json"}
    link.request("POST", url.path + "/chat/completions", text, headers)
    return link.getresponse()
"""

READS_A_STREAM = f"""{CLIENT}
answer = ask(messages=[{{"role": "user", "content": "Go."}}], stream=True, kind=sys.argv[1:])
for line in answer.read().splitlines():
    if line.startswith(b"data: {{"):
        for piece in json.loads(line[6:])["choices"][0]["delta"].values():
            piece.encode("ascii")
"""

CONVERSES = f"""{CLIENT}
messages = [{{"role": "user", "content": "Go."}}]
for turn in range(int(sys.argv[1])):
    message = json.load(ask(messages=messages))["choices"][0]["message"]
    call = message["tool_calls"][0]["id"]
    result = f"Order {{turn}} was paid in full and has been shipped. " * 4
    messages += [message, {{"role": "tool", "tool_call_id": call, "content": result}}]
sys.exit("the conversation is over")
"""


def stream(field: str, count: int) -> list[bytes]:
    """Pieces of one field of an answer. One that is not ASCII, half way, breaks the reader."""
    chunks = [[{"index": 0, "delta": {field: f"word{n} "}}] for n in range(count)]
    chunks[count // 2][0]["delta"][field] = "café "
    chunks.append([{"index": 0, "delta": {}, "finish_reason": "stop"}])
    about = {"id": "c1", "object": "chat.completion.chunk", "model": "m"}
    payloads = [json.dumps({**about, "choices": choices}) for choices in chunks]
    return [f"data: {payload}\n\n".encode() for payload in (*payloads, "[DONE]")]


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if b'"stream": true' in body:
            field, count = json.loads(body)["kind"]
            self.answer("text/event-stream", stream(field, int(count)))
        else:
            function = {"name": "lookup", "arguments": json.dumps({"order": len(body)})}
            call = {"id": f"call_{len(body)}", "type": "function", "function": function}
            choice = {"message": {"role": "assistant", "tool_calls": [call]}}
            self.answer("application/json", [json.dumps({"choices": [choice]}).encode()])

    def answer(self, media_type: str, pieces: list[bytes]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in (*pieces, b""):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def capturing(source: str) -> Iterator[Callable[..., fa.Case]]:
    """Give a function that captures the program, run with its arguments against the provider."""
    with HTTPServer(("127.0.0.1", 0), Provider) as server, tempfile.TemporaryDirectory() as root:
        provider = get_context("fork").Process(target=server.serve_forever)
        provider.start()
        Path(root, "main.py").write_text(source)
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield lambda *words: fa.capture(
                [sys.executable, "main.py", *map(str, words)], root=root, timeout=3600
            )
        finally:
            provider.kill()


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def streams(events: int) -> Iterator[Figure]:
    kinds = {
        "text, which stays": ("content", "files"),
        "reasoning, which goes": ("reasoning_content", "files"),
        'text, with edit="all"': ("content", "all"),
    }
    for label, (field, edit) in kinds.items():
        with capturing(READS_A_STREAM) as capture:
            fa.minimize(capture(field, 10), edit=edit)  # Importing is not what is measured.
            cases = [capture(field, count) for count in (events, 10 * events)]
        (_, short), (_, long) = (timed(partial(fa.minimize, case, edit=edit)) for case in cases)
        yield f"minimizing {events:,} events of {label}, s", short, None
        yield "  ten times as many, times as long", long / short, 12


def conversation(turns: int) -> Iterator[Figure]:
    with capturing(CONVERSES) as capture:
        case, captured = timed(partial(capture, turns))
    stored = pickle.dumps(case)
    del case
    gc.collect()  # so that nothing is remembered of the tape, as in a process of its own
    case = pickle.loads(stored)
    replay, replayed = timed(partial(fa.replay, case))
    if not replay.matched:
        raise AssertionError("the conversation does not replay")
    yield f"capturing {turns:,} turns, {case.tape.size / 1e6:,.0f} MB in all, s", captured, None
    yield "  replaying them, times as long", replayed / captured, None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="stream or conversation (both)")
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=2_000)
    args = parser.parse_args()
    parts = {"stream": streams(args.events), "conversation": conversation(args.turns)}
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    return report((figure for name in args.parts or parts for figure in parts[name]), digits=2)


if __name__ == "__main__":
    sys.exit(main())
