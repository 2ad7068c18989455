"""Run every command that has a JSON envelope, on small real inputs.

All commands run in one child process, through the function that the `failarium` script calls.
A process for each would spend most of the time on imports.
"""

import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from released import project
from released.surface import json_type

# Releases know a step by its label. Add steps, and leave the inputs of the old ones as they are.
# -S spares each run the start-up of site-packages, and shows that the standard library is enough.
STEPS = {
    "capture": "capture --root orders --out cases/orders.failarium -- python -S task.py",
    "capture-traffic": "capture --root buggy --out cases/refund.failarium --env SHOP"
    " --secret SHOP_KEY --stdin plan.yaml --exit-code 1 --checkpoint money -- python -S agent.py",
    "capture-passing": "capture --root fixed --out passing.failarium -- python -S agent.py",
    "capture-drifting": "capture --root drifting --out drifting.failarium -- python -S agent.py",
    "capture-dated": "capture --root dated --out dated.failarium -- python -S agent.py",
    "record": "record --out recorded.failarium --no-check -- false",
    "replay": "replay cases/refund.failarium --workspace workspace",
    "replay-miss": "replay drifting.failarium",
    "replay-tolerated": "replay dated.failarium",
    "inspect": "inspect cases/refund.failarium",
    "verify": "verify cases/refund.failarium",
    "extract": "extract cases/orders.failarium --out extracted",
    "report": "report cases/refund.failarium --out refund.html",
    "format-dump": "format dump cases/refund.failarium",
    "minimize": "minimize cases/orders.failarium --out small.failarium --max-calls 8",
    "minimize-traffic": "minimize cases/refund.failarium --out less.failarium --max-calls 2",
    "reduce": "reduce plan.yaml --out small.yaml --max-calls 8 --exit-code 0"
    " -- grep -q agent {input}",
    "repeat": "repeat cases/refund.failarium --trials 2 --out runs/repeat",
    "repeat-doubt": "repeat cases/orders.failarium --trials 1 --checkpoint never --out runs/doubt",
    "compare": "compare runs/repeat drifting.failarium",
    "compare-runs": "compare runs/repeat runs/doubt",
    "bisect": "bisect cases/refund.failarium --repo history --good HEAD~1 --trials 1"
    " --out runs/bisect",
    "verify-fix": "verify-fix runs/repeat --root fixed --trials 2 --out runs/fix",
    "fork": "fork cases/refund.failarium --at 1 --live 5 --out forked.failarium",
    "blame": "blame cases/refund.failarium --live 2 --out runs-of-blame",
    "runs-list": "runs list runs --max-bytes 100000000",
    "runs-show": "runs show runs/repeat",
    "runs-show-trial": "runs show runs/doubt --trial 0",
    "runs-show-fix": "runs show runs/fix",
    "actions-list": "actions list",
    "actions-run": "actions run again",
    "stress": "stress passing.failarium --plan plan.yaml --report-dir stress",
    "stress-list": "stress passing.failarium --plan plan.yaml --list",
    "stress-write-plan": "stress passing.failarium --plan plan.yaml --write-plan written.yaml",
    "import": "import incident --out incident.failarium",
    "otel-import": "otel import trace.json --out spans.jsonl",
    "testgen": "testgen passing.failarium --plan plan.yaml --out generated",
    "share": "share cases/refund.failarium",
    "share-out": "share cases/orders.failarium --out shared.failarium --no-isolate"
    " --redact-text twenty",
    "bundle-seal": "bundle seal cases/orders.failarium --out orders.bundle",
    "bundle-open": "bundle open orders.bundle --out opened",
    "cases-list": "cases list cases",
    "cases-search": "cases search error cases",
    "cases-site": "cases site cases --out site",
    "init": "init",
    "init-again": "init",
    "doctor": "doctor",
    "plugins": "plugins",
    "presets": "presets",
    "error": "verify cases/broken.failarium",
    "usage-error": "verify",
}

# The keys of these objects are data, such as the names of variables, and not part of the format.
_MAPS = ("packages", "set", "base_urls", "subcommands", "categories")
# Each is null or text, according to what the machine has installed.
_EITHER_TYPE = ("doctor.data.clock.reason", "doctor.data.isolation.reason")


def run_scenario(folder):
    """Run the steps in the empty `folder`, and return the surface of what they printed."""
    # The caller's keys, proxies and settings must not reach the commands or the recorded files.
    environment = {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "HOME": str(folder),
        "FAILARIUM_PASSPHRASE": project.PASSPHRASE,
        "SHOP": "north",
        "SHOP_KEY": "dummy-shop-key",
    }
    command = [sys.executable, "-m", "released.scenario", str(folder)]
    tests = Path(__file__).parents[1]
    finished = subprocess.run(command, cwd=tests, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr

    surface = defaultdict(set)
    for label, (status, envelope) in json.loads(finished.stdout).items():
        _add_keys(surface, label, envelope)
        surface[label].add(f"exits {status}")
    for route in surface.keys() & _EITHER_TYPE:
        surface[route].clear()
    return dict(surface)


def _add_keys(surface, route, value):
    # JSON has one type of number, and a measured time can happen to be whole.
    surface[route].add(f"gives {json_type(value)}".replace("integer", "number"))
    if isinstance(value, list):
        for item in value:
            _add_keys(surface, f"{route}[]", item)
    elif isinstance(value, dict) and route.rpartition(".")[2] not in _MAPS:
        for key, item in value.items():
            _add_keys(surface, f"{route}.{key}", item)


def _run_step(main, line):
    sys.argv = ["failarium", "--json", *shlex.split(line)]
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            main()
    except SystemExit as ending:
        return int(ending.code), json.loads(printed.getvalue())
    raise AssertionError(f"`failarium {line}` gave no exit status")


def _run_steps(folder):
    (script,) = metadata.entry_points(group="console_scripts", name="failarium")
    project.write_project(folder)
    os.chdir(folder)
    with project.serve() as url:
        os.environ["OPENAI_BASE_URL"] = url
        return {label: _run_step(script.load(), line) for label, line in STEPS.items()}


if __name__ == "__main__":
    print(json.dumps(_run_steps(Path(sys.argv[1]))))
