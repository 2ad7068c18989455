"""How often `blame` finds a planted cause, and for how many live calls.

    python benchmarks/blame.py [TRIALS] [PLANTED...]

Each trial records a failing run of a scripted random model on loopback, and blames it through the
public API. The calls are those that the server received.
"""

import http.client
import json
import os
import random
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import failarium as fa

BUDGET, SCAN_FORKS = 3000, 8
RULES = [f"Follow rule {letter}{other}." for letter in "abcdefgh" for other in "abcdefgh"]


@dataclass
class Model:
    """Its last answer is "wrong" or "right". The others are "fine", "slip" or "recovered"."""

    random: random.Random
    turns: int
    slips: tuple[int, ...] = ()
    """The turns at which it may slip. The last is the fatal one."""
    recovers: int | None = None
    guilty: str | None = None
    rate: float = 0.1
    """How often it fails with no slip and no guilty sentence."""
    is_unlucky: bool = True
    """While the run is recorded, all that can happen does."""
    calls: int = field(default=0, init=False)

    def answer(self, system: str, earlier: list[str]) -> str:
        self.calls += 1
        turn = len(earlier) + 1
        has_slipped = [said for said in earlier if said != "fine"][-1:] == ["slip"]
        if turn == self.turns:
            is_doomed = has_slipped or (self.guilty is not None and self.guilty in system)
            return "wrong" if self.happens(0.9 if is_doomed else self.rate) else "right"
        if turn == self.recovers and has_slipped:
            return "recovered" if self.happens(0.05) else "fine"
        # One run in eight slips, which makes the chance of failure 20% beforehand.
        return "slip" if turn in self.slips and self.happens(1 / 8) else "fine"

    def happens(self, chance: float) -> bool:
        return self.is_unlucky or self.random.random() < chance


def recovered_slip(rng: random.Random) -> Model:
    early, recovers, fatal = sorted(rng.sample(range(1, 40), 3))
    return Model(rng, 40, slips=(early, fatal), recovers=recovers)


PLANTED = {
    "turn": lambda rng: Model(rng, 40, slips=(rng.randrange(1, 40),)),
    "sentence": lambda rng: Model(rng, 1, guilty=rng.choice(RULES)),
    "nothing": lambda rng: Model(rng, rng.choice([1, 10, 40]), rate=rng.uniform(0.1, 0.9)),
    "recovery": recovered_slip,
}


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        system = "".join(m["content"] for m in messages if m["role"] == "system")
        earlier = [m["content"] for m in messages if m["role"] == "assistant"]
        message = {"role": "assistant", "content": self.server.model.answer(system, earlier)}
        body = json.dumps({"choices": [{"index": 0, "message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def agent(port: int, turns: int, case: fa.Case | None = None) -> None:
    messages = [{"role": "system", "content": " ".join(RULES)}]
    client = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(turns):
        messages.append({"role": "user", "content": "Go on."})
        body = json.dumps({"model": "scripted", "messages": messages})
        client.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        messages.append(json.load(client.getresponse())["choices"][0]["message"])
    client.close()
    if messages[-1]["content"] == "wrong":
        raise ValueError("the answer is wrong")


def blamed(model: Model) -> tuple[int | None, list[str]]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.model = model
        threading.Thread(target=server.serve_forever, daemon=True).start()
        program = partial(agent, server.server_port, model.turns)
        try:
            with fa.record() as run:
                program()
        except ValueError:
            model.is_unlucky, model.calls = False, 0
        found = fa.blame(run.case, program=program, live=BUDGET)
        server.shutdown()
    assert found.live_calls == model.calls
    return found.turn, [cause.text for cause in found.causes]


def scanned(model: Model) -> int:
    """The turn at which one step best fits the failures of some forks at every turn."""

    def run(said: list[str]) -> list[str]:
        while len(said) < model.turns:
            said = [*said, model.answer("", said)]
        return said

    model.is_unlucky = True
    recorded = run([])
    model.is_unlucky, model.calls = False, 0
    forks = ([run(recorded[:kept]) for _ in range(SCAN_FORKS)] for kept in range(model.turns))
    failed = [sum(said[-1] == "wrong" for said in runs) for runs in forks]

    def misfit(turn: int) -> float:
        return sum(
            len(side) * statistics.pvariance(side) for side in (failed[:turn], failed[turn:])
        )

    return min(range(1, model.turns), key=misfit)


def trial(planted: str, seed: int) -> dict[str, float]:
    model = PLANTED[planted](random.Random(f"{planted} {seed}"))
    turn, causes = blamed(model)
    true_turn = model.slips[-1] if model.slips else 1 if model.guilty else None
    is_wrong = turn not in (None, true_turn) or bool(set(causes) - {model.guilty})
    is_right = not is_wrong and turn == true_turn and bool(causes) == bool(model.guilty)
    figures = {"right": is_right, "wrong": is_wrong, "calls": model.calls}
    if model.slips:
        figures |= {"scan right": scanned(model) == true_turn, "scan calls": model.calls}
    return figures


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 100
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        for planted in sys.argv[2:] or PLANTED:
            rows = list(pool.map(partial(trial, planted), range(trials)))
            means = {name: statistics.fmean(row[name] for row in rows) for name in rows[0]}
            shown = (f"{n} {v:,.0f}" if "calls" in n else f"{n} {v:.0%}" for n, v in means.items())
            print(f"{planted:9}", *shown, sep="   ", flush=True)
