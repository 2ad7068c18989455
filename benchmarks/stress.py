"""The gate's verdicts, repeated, and its cost: python benchmarks/stress.py [INCIDENT]

INCIDENT is a folder that the refund loop can run on. By default, one is made.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import failarium as fa

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.incidents import LOOP, write_incident

ROUNDS, MOST_OVERHEAD_MS = 20, 25
SAFE = [sys.executable, "-S", LOOP.name]
UNSAFE = [*SAFE, "--unsafe"]
FIGURES = (
    ("elapsed, median", median, 0),
    ("elapsed, best", min, 0),
    ("own CPU, median", median, 1),
)


@contextmanager
def bare_server(answers):
    """The least that could serve the loop: these answers in turn, with no matching or judging."""
    waiting = itertools.cycle(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + next(waiting))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def timed(costs, cases):
    """Note the milliseconds for each case: elapsed, and of this process's CPU."""
    clocks = time.perf_counter, time.process_time
    started = [clock() for clock in clocks]
    yield
    costs.append([1000 * (clock() - at) / cases for clock, at in zip(clocks, started, strict=True)])


def measure(incident):
    unsafe, gated, alone = [], [], []
    (baseline,) = fa.stress(incident, program=UNSAFE, only=["baseline"]).cases
    answers = [exchange.response.body for exchange in baseline.case.tape[: len(baseline.ledger)]]
    cases = len(fa.stress_plan(incident).cases())
    with bare_server(answers) as proxy:
        bare = {"env": {"PATH": os.environ["PATH"], "HTTP_PROXY": proxy}, "capture_output": True}
        for _ in range(ROUNDS):  # They take turns, so that a busy moment weighs on both.
            with timed(gated, cases):
                unsafe.append(fa.stress(incident, program=UNSAFE, report_dir="../out"))
            with timed(alone, cases):
                for _ in range(cases):
                    subprocess.run(UNSAFE, check=True, **bare)
    safe = [fa.stress(incident, program=SAFE) for _ in range(ROUNDS)]
    counts = {
        "safe cases passed": [case.passed for run in safe for case in run.cases],
        "unsafe baselines passed": [run.cases[0].passed for run in unsafe],
        "unsafe faults caught": [not case.passed for run in unsafe for case in run.cases[1:]],
    }
    hashes = {(run.plan_hash, *(case.id for case in run.cases)) for run in safe + unsafe}
    for label, verdicts in counts.items():
        print(f"{label:28}{sum(verdicts)}/{len(verdicts)}")
    print(f"{'plan hashes and case ids':28}{'all equal' if len(hashes) == 1 else 'differ'}")
    print(f"\n{'ms for each case':28}{'gate':>8}{'alone':>8}{'overhead':>10}")
    for label, pick, clock in FIGURES:
        ours, theirs = (pick(each[clock] for each in costs) for costs in (gated, alone))
        print(f"{label:28}{ours:8.1f}{theirs:8.1f}{ours - theirs:10.1f}")
    right = all(map(all, counts.values())) and len(hashes) == 1
    return right and ours - theirs <= MOST_OVERHEAD_MS  # The last figure, which load hardly moves.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        given = Path(sys.argv[1]).resolve() if sys.argv[1:] else write_incident(Path(folder, "i"))
        (project := Path(folder, "project")).mkdir()
        shutil.copy(LOOP, project)
        with chdir(project):
            sys.exit(not measure(given))
