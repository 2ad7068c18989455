"""Take real bugs of released libraries from a capture to a verdict on a later release.

    python benchmarks/real_bugs/run.py [BUG...] [--confirm]

It needs uv, unshare and ip, and a package index the first time. The table goes to stdout, and
what Failarium says goes to stderr. The environments and the small cases stay in CACHE.
`--confirm` only runs each agent on both releases, with no capture, to show that the bug is real.

Each file in bugs/ defines these names, and may replace those in DEFAULTS:

    OLD     the pinned packages that have the bug
    NEW     the pins that change in the later release
    FILES   the reporter's project, which `python agent.py` starts
    answer  the provider's script, from a request's JSON to a status and an answer
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from mocks import provider

BUGS = Path(__file__).resolve().parent / "bugs"
TOOLS = Path(sys.executable).parent
CACHE = Path(tempfile.gettempdir()) / "failarium-real-bugs"

DEFAULTS = {
    "MOST_EXCHANGES": 1,  # The small case may keep this many.
    "FIXED": True,  # Whether the later release fixes the bug.
    "PROVIDER_ERROR": False,  # If so, only the provider can judge a smaller request.
    "TIMEOUT": 60,  # After this many seconds, a run counts as a hang.
}
MOST_RUNS, MOST_LIVE_CALLS, REPLAYS, TRIALS = 60, 40, 3, 2
# The exit statuses of verify-fix.
VERDICTS = {0: "fixed", 3: "still fails", 4: "inconclusive"}
COLUMNS = ["bug", "exchanges before", "after", "runs", "verdict", "option", "came through"]
CONFIRM_COLUMNS = ["bug", "old release", "new release"]


def load(name):
    return DEFAULTS | runpy.run_path(str(BUGS / f"{name}.py"))


def build(pins):
    """Return the `bin` folder of an environment with these pins. Of two pins, the later wins."""
    versions = dict(pin.split("==") for pin in pins)
    wanted = [f"{package}=={version}" for package, version in sorted(versions.items())]
    venv = CACHE / f"{zlib.crc32(repr(wanted).encode()):08x}"
    marker = venv / "ready"  # It is written last, so an install that was cut short starts again.
    if not marker.exists():
        uv = shutil.which("uv", path=TOOLS) or "uv"
        create = [uv, "--quiet", "venv", "--clear", "--python", sys.executable, venv]
        install = [uv, "--quiet", "pip", "install", "--python", venv, "--compile-bytecode"]
        subprocess.check_call(create)
        subprocess.check_call(install + wanted)
        marker.write_text("\n".join(wanted))
    return venv / "bin"


def releases(bug):
    return build(bug["OLD"]), build(bug["OLD"] + bug["NEW"])


def write_project(bug):
    project = Path("project").resolve()
    project.mkdir()
    unrelated = {"NOTES.md": "The agent never reads this.\n" * 100}
    for name, text in (bug["FILES"] | unrelated).items():
        (project / name).write_text(text)
    return project


def failarium(*arguments, **variables):
    """Run one command of the CLI. Return its exit status and its JSON data."""
    command = [TOOLS / "failarium", "--json", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    print(f"{arguments[0]} exits {done.returncode}: {done.stdout}", file=sys.stderr)
    return done.returncode, json.loads(done.stdout).get("data")


def report(bug):
    """Do the reporter's part, and leave only small.failarium. Return the data of both commands."""
    project = write_project(bug)
    with provider(bug["answer"]) as variables:
        capture = ["--root", project, "--out", "full.failarium", "--timeout", bug["TIMEOUT"]]
        _, full = failarium("capture", *capture, "--", "python", "agent.py", **variables)
        search = ["--out", "small.failarium", "--effort", "quick", "--max-calls", MOST_RUNS]
        if bug["PROVIDER_ERROR"]:
            search += ["--live", MOST_LIVE_CALLS]
        _, small = failarium("minimize", "full.failarium", *search, **variables)
    shutil.rmtree(project)
    Path("full.failarium").unlink(missing_ok=True)
    return full, small


def verify(release, *options, **variables):
    status, _ = failarium(
        *["verify-fix", "small.failarium", "--root", "source", *options],
        *["--baseline-trials", TRIALS, "--trials", TRIALS],
        *["--allow-change", "command:a later release", "--", release / "python", "agent.py"],
        **variables,
    )
    return VERDICTS.get(status, f"exit {status}")


def measure(bug):
    """Return the bug's cells of the table."""
    full, small = report(bug)
    if not small:
        return ["", "", "", "", "", "no: no small case"]

    # The maintainer has the small case and both releases, but no project, provider or key.
    replays = [failarium("replay", "small.failarium")[0] for _ in range(REPLAYS)]
    failarium("extract", "small.failarium", "--out", "source")
    _, new = releases(bug)
    verdict, option = verify(new), "none"
    if verdict == "inconclusive" and bug["PROVIDER_ERROR"]:
        with provider(bug["answer"]) as variables:
            verdict, option = verify(new, "--live", MOST_LIVE_CALLS, **variables), "`--live`"
    elif verdict == "inconclusive":
        verdict, option = verify(new, "--finish"), "`--finish`"

    faults = []
    if small["exchange_count"] > bug["MOST_EXCHANGES"]:
        faults.append("size")
    if any(replays):
        faults.append("replay")
    if verdict != ("fixed" if bug["FIXED"] else "still fails"):
        faults.append("verdict")
    outcome = f"no: {', '.join(faults)}" if faults else "yes"
    sizes = [full["exchange_count"], small["exchange_count"], small["calls"]]
    return [*sizes, verdict, option, outcome]


def confirm(bug):
    """Return how the agent ends on each release when nothing records it."""
    project = write_project(bug)
    endings = []
    with provider(bug["answer"]) as variables:
        for release in releases(bug):
            command = ["timeout", str(bug["TIMEOUT"]), release / "python", "agent.py"]
            env = os.environ | variables
            status = subprocess.call(command, cwd=project, env=env, stdout=sys.stderr)
            endings.append(f"exit {status}")
    return endings


def run_offline(name, options):
    """Start this script again for one bug, with only loopback and none of the user's settings."""
    old, _ = releases(load(name))  # Both are built now, while the package index is in reach.
    namespace = ["unshare", "--map-root-user", "--net"]
    with_loopback = ["sh", "-ec", 'ip link set dev lo up; exec "$0" "$@"']
    script = [sys.executable, Path(__file__).resolve(), "--offline", name, *options]
    with tempfile.TemporaryDirectory() as scratch:
        env = {
            "PATH": os.pathsep.join([str(old), str(TOOLS), os.environ["PATH"]]),
            "HOME": scratch,
            "TMPDIR": str(CACHE.parent),
            "LANG": "C.UTF-8",
        }
        cells = subprocess.check_output(namespace + with_loopback + script, cwd=scratch, env=env)
        for case in Path(scratch).glob("small.failarium"):
            shutil.copy(case, CACHE / f"{name}.failarium")
    return json.loads(cells)


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    known = sorted(file.stem for file in BUGS.glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", default=known, metavar="BUG", help=", ".join(known))
    parser.add_argument("--confirm", action="store_true", help="only run the agents themselves")
    parser.add_argument("--offline", metavar="BUG", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.bugs) - set(known):
        parser.error(f"no such bug: {', '.join(sorted(unknown))}")
    if arguments.offline:
        work = confirm if arguments.confirm else measure
        print(json.dumps(work(load(arguments.offline))))
        return

    columns = CONFIRM_COLUMNS if arguments.confirm else COLUMNS
    print_row(columns)
    print_row(["---"] * len(columns))
    came_through = 0
    for name in arguments.bugs:
        print(f"== {name}", file=sys.stderr)
        cells = run_offline(name, ["--confirm"] if arguments.confirm else [])
        print_row([f"`{name}`", *cells])
        came_through += cells[-1] == "yes"
    if not arguments.confirm:
        print(f"\n{came_through} of {len(arguments.bugs)} came through.")


if __name__ == "__main__":
    main()
