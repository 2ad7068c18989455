"""What a run can reach. The table that opens docs/security.md is checked here, row by row."""

import json
import os
import select
import socket
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import attrs
import pytest

import failarium as fa
from support.provider import serve
from support.tools import REPOSITORY, alive, needs, refused, wait_until

REFUND = """
import json, os, urllib.request
amount = float(open("amount.txt").read()%s)
urllib.request.urlopen(os.environ["SHOP"] + "/refunds", json.dumps(amount).encode())
"""


@pytest.fixture
def shop(monkeypatch):
    with serve() as server:
        monkeypatch.setenv("SHOP", server.url)
        yield server


@pytest.fixture
def early_crash(project, shop):
    """Capture a program that dies before its first request, and then fix it."""

    def capture(**options):
        root = project({"a.py": REFUND % "", "amount.txt": "1,299"})
        case = fa.capture([sys.executable, "a.py"], root=root, env=["SHOP"], **options)
        (root / "a.py").write_text(REFUND % '.replace(",", "")')
        return case, root

    return capture


ONCE = {"trials": 1, "baseline_trials": 1}


@pytest.mark.slow
@pytest.mark.parametrize("traffic", [True, "proxy", "base-url"])
def test_a_case_that_recorded_no_request_refuses_them_all(early_crash, shop, tmp_path, traffic):
    case, root = early_crash(traffic=traffic)
    case = fa.Archive.read(fa.Archive.write(case, tmp_path / "bug.failarium"))

    result = fa.verify_fix(case, root=root, **ONCE)

    assert (result.status, shop.count) == ("inconclusive", 0)
    assert "the case holds no request" in result.reasons[0]
    with zipfile.ZipFile(tmp_path / "bug.failarium") as archive:
        assert json.loads(archive.read("case.json"))["format_version"] == 1


@pytest.mark.slow
def test_minimizing_it_sends_none_and_the_result_refuses_too(early_crash, shop):
    case, _ = early_crash()

    small = fa.minimize(case)

    assert (shop.count, small.case.recording) == (0, "on")


@pytest.mark.slow
def test_with_recording_off_a_run_uses_the_network(early_crash, shop):
    case, root = early_crash(traffic=False)

    fa.verify_fix(case, root=root, **ONCE)

    assert shop.count == 1


@pytest.mark.slow
def test_an_older_case_warns_before_its_first_changed_run(early_crash, shop):
    case, root = early_crash()
    older = attrs.evolve(case, recording=None)

    with warnings.catch_warnings(action="error"):
        assert fa.replay(older).matched
        for operation in (fa.minimize, lambda case: fa.verify_fix(case, root=root)):
            with pytest.raises(fa.FailariumWarning, match="can send real requests"):
                operation(older)

    assert shop.count == 0


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.mark.parametrize("operation", [fa.minimize, fa.verify_fix])
def test_a_program_that_needs_the_real_home_gets_it_with_a_warning(project, home, operation):
    (home / "settings").write_text("")
    root = project({"a.sh": "cat ~/settings && exit 7", "spare.txt": "x"})
    case = fa.capture(["sh", "a.sh"], root=root)
    (root / "a.sh").write_text("cat ~/settings")
    options = {"root": root, **ONCE} if operation is fa.verify_fix else {}

    with pytest.warns(fa.FailariumWarning, match="use your real one"):
        result = operation(case, **options)

    assert result.status in ("minimal", "not_seen")


PROBE = """
import os, socket, sys, urllib.request
def tried(what):
    try:
        what()
    except OSError:
        pass
def post(path):
    urllib.request.urlopen(os.environ["SHOP"] + path, b'{"model": "m", "messages": []}')
tried(lambda: open(os.path.expanduser("~/mark"), "w"))
tried(lambda: open(os.environ["OUTSIDE"], "w"))
tried(lambda: socket.create_connection(("127.0.0.1", int(os.environ["DIRECT"]))).close())
tried(lambda: post("/v1/chat/completions"))
print("probed")
"""


def git(root, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "-C", root, *identity, *words], check=True, capture_output=True)


def bisect(case, root, **options):
    git(root, "init")
    git(root, "add", ".")
    for message in ("first", "second"):
        git(root, "commit", "--allow-empty", "-m", message)
    return fa.bisect(case, repo=root, good="HEAD~", bad="HEAD", trials=1, **options)


FAULT = fa.Fault(id="empty", select=fa.Select(kind="llm_response"), mutations=[
    {"operation": "set", "path": "$.id", "value": ""}
])  # fmt: skip
OPERATIONS = {
    "capture": lambda case, root, **o: fa.capture(case.command, root=root, env=list(case.env), **o),
    "replay": lambda case, root, **o: fa.replay(case, **o),
    "repeat": lambda case, root, **o: fa.repeat(case, trials=1, **o),
    "share": lambda case, root, **o: fa.share(case, **o),
    "minimize": lambda case, root, **o: fa.minimize(case, max_calls=2, **o),
    "verify-fix": lambda case, root, **o: fa.verify_fix(case, root=root, **ONCE, **o),
    "bisect": bisect,
    "stress": lambda case, root, **o: fa.stress(case, plan=fa.Plan(faults=[FAULT]), **o),
}


def documented(operation):
    """What the table says that an operation reaches: without isolation, and with it."""
    lines = (REPOSITORY / "docs/security.md").read_text().splitlines()
    row = next(line for line in lines if line.startswith("|") and f"`{operation}`" in line)
    known = ("real servers", "your home folder", "your other files", "the network")
    return [{what for what in known if what in cell} for cell in row.split("|")[2:4]]


@pytest.mark.slow
@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=needs("bwrap"))])
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.filterwarnings("ignore:the value of SHOP is not sent")
def test_an_operation_reaches_what_the_table_says(
    operation, isolate, project, shop, home, tmp_path, monkeypatch
):
    outside, root = tmp_path / "outside", project({"a.py": PROBE})
    with socket.create_server(("127.0.0.1", 0)) as direct:
        monkeypatch.setenv("OUTSIDE", str(outside))
        monkeypatch.setenv("DIRECT", str(direct.getsockname()[1]))
        case = fa.capture(
            [sys.executable, "a.py"],
            root=root,
            env=["SHOP", "OUTSIDE", "DIRECT"],
            predicate=fa.stdout_contains("probed"),
        )
        direct.accept()[0].close()
        for mark in (outside, home / "mark"):
            mark.unlink()

        OPERATIONS[operation](case, root, isolate=isolate)

        reached = {
            "real servers": shop.count > 1,
            "your home folder": (home / "mark").exists(),
            "your other files": outside.exists(),
            "the network": bool(select.select([direct], [], [], 0)[0]),
        }
    assert {what for what in reached if reached[what]} == documented(operation)[isolate]


@pytest.mark.slow
def test_a_case_with_faults_is_replayed_away_from_home(project, shop, home, tmp_path, monkeypatch):
    monkeypatch.setenv("OUTSIDE", str(tmp_path / "outside"))
    monkeypatch.setenv("DIRECT", shop.url.rpartition(":")[2])
    names = ["SHOP", "OUTSIDE", "DIRECT"]
    case = fa.capture([sys.executable, "a.py"], root=project({"a.py": PROBE}), env=names)
    (home / "mark").unlink()

    fa.replay(attrs.evolve(case, faults=[FAULT]))
    fa.repeat(attrs.evolve(case, faults=[FAULT]), trials=1)

    assert list(home.iterdir()) == []


@needs("bwrap")
@pytest.mark.parametrize("line", ["isolate = true", "[defaults]\nisolate = true", None])
def test_one_line_or_a_variable_makes_isolation_the_default(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    if line:
        Path("failarium.toml").write_text(line)
    else:
        monkeypatch.setenv("FAILARIUM_ISOLATE", "1")
    case = fa.Case(command=["true"])

    assert fa.replay(case).isolated
    assert not fa.replay(case, isolate=False).isolated
    assert not fa.replay(case, program=lambda _: None).isolated


def test_a_variable_that_is_neither_on_nor_off_is_refused(monkeypatch):
    monkeypatch.setenv("FAILARIUM_ISOLATE", "maybe")

    with refused("validation_error", match="FAILARIUM_ISOLATE is 1 or 0"):
        fa.replay(fa.Case(command=["true"]))


@pytest.mark.slow
@pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux finds a process that left its group"
)
def test_a_run_dies_with_failarium_and_the_next_clears_its_workspace(tmp_path):
    (temp := tmp_path / "temp").mkdir()
    (temp / "failarium-notes").mkdir()
    env, pids = {**os.environ, "TMPDIR": str(temp)}, tmp_path / "pids"
    script = f"setsid sleep 300 & echo $$ $! > {pids}.new; mv {pids}.new {pids}; sleep 300"
    replay = "import failarium as fa, sys; fa.replay(fa.Case(command=['sh', '-c', sys.argv[1]]))"

    with subprocess.Popen([sys.executable, "-c", replay, script], env=env) as killed:
        wait_until(pids.exists)
        subprocess.run([sys.executable, "-c", replay, "true"], env=env, check=True)
        assert len(list(temp.iterdir())) == 2  # A run that is under way keeps its folder.
        killed.kill()

    wait_until(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()))
    subprocess.run([sys.executable, "-c", replay, "true"], env=env, check=True)
    assert [path.name for path in temp.iterdir()] == ["failarium-notes"]


def test_minimizing_outside_a_sandbox_keeps_a_variable_that_is_a_safeguard(project, monkeypatch):
    for name in ("DRY_RUN", "APP_TELEMETRY", "COLOUR"):
        monkeypatch.setenv(name, "1")
    case = fa.capture(["false"], root=project({}), env=["DRY_RUN", "APP_TELEMETRY", "COLOUR"])

    assert set(fa.minimize(case).case.env) == {"DRY_RUN", "APP_TELEMETRY"}


def test_a_replay_that_may_get_a_stand_in_is_away_from_home(project, home):
    case = fa.capture(["false"], root=project({}))

    fa.replay(case, program=["sh", "-c", "echo Done. > ~/cache"], finish=True)

    assert not list(home.iterdir())
