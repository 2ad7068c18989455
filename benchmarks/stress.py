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
from collections import defaultdict
from contextlib import chdir, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from measure import medians_ms

import failarium as fa

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.incidents import LOOP, write_incident

ROUNDS, MOST_OVERHEAD_MS = 20, 25
SAFE = [sys.executable, "-S", LOOP.name]
UNSAFE = [*SAFE, "--unsafe"]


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


def measure(incident):
    unsafe, cpu = [], defaultdict(list)

    def costed(work):
        """Also notes this process's CPU time, which is all ours, and which load hardly changes."""
        started = time.process_time()
        work()
        cpu[work].append(1000 * (time.process_time() - started))

    (baseline,) = fa.stress(incident, program=UNSAFE, only=["baseline"]).cases
    answers = [exchange.response.body for exchange in baseline.case.tape[: len(baseline.ledger)]]
    cases = len(fa.stress_plan(incident).cases())
    with bare_server(answers) as proxy:
        bare = {"env": {"PATH": os.environ["PATH"], "HTTP_PROXY": proxy}, "capture_output": True}

        def gate():
            unsafe.append(fa.stress(incident, program=UNSAFE, report_dir="../out"))

        def direct():
            for _ in range(cases):
                subprocess.run(UNSAFE, check=True, **bare)

        gated, alone = medians_ms(partial(costed, gate), partial(costed, direct), repeats=ROUNDS)
    safe = [fa.stress(incident, program=SAFE) for _ in range(ROUNDS)]
    counts = {
        "safe cases passed": [case.passed for run in safe for case in run.cases],
        "unsafe baselines passed": [run.cases[0].passed for run in unsafe],
        "unsafe faults caught": [not case.passed for run in unsafe for case in run.cases[1:]],
    }
    hashes = {(run.plan_hash, *(case.id for case in run.cases)) for run in safe + unsafe}
    overhead = (gated - alone) / cases
    for label, verdicts in counts.items():
        print(f"{label:28}{sum(verdicts)}/{len(verdicts)}")
    print(f"{'plan hashes and case ids':28}{'all equal' if len(hashes) == 1 else 'differ'}")
    print(f"{'a case under the gate':28}{gated / cases:.1f} ms")
    print(f"{'the program alone':28}{alone / cases:.1f} ms")
    print(f"{'overhead for each case':28}{overhead:.1f} ms ({gated / alone:.2f} times)")
    print(f"{'CPU time of the gate':28}{median(cpu[gate]) / cases:.1f} ms a case")
    return all(map(all, counts.values())) and len(hashes) == 1 and overhead <= MOST_OVERHEAD_MS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        given = Path(sys.argv[1]).resolve() if sys.argv[1:] else write_incident(Path(folder, "i"))
        (project := Path(folder, "project")).mkdir()
        shutil.copy(LOOP, project)
        with chdir(project):
            sys.exit(not measure(given))
