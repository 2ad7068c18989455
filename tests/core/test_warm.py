"""Warm runs, in an environment of their own that has no Failarium."""

import json
import os
import subprocess
import sys
import textwrap
import venv
import warnings

import pytest

import failarium as fa
from support.origin import origin
from support.tools import alive, needs, wait_until

SDK = """\
import os, random, sys
IMPORTED_BY = os.getpid()
MODE = os.environ.get("SDK_MODE")
DICE = random.Random()
SEEDED = random.Random(7)
calls = []
print("sdk 1.0", file=sys.stderr)
def is_warm():
    return os.getpid() != IMPORTED_BY
def fail():
    raise KeyError("total")
def main():
    print(is_warm(), sys.argv[1:])
    fail()
"""
PACKAGES = {
    "sdk/__init__.py": SDK,
    "sdk/extra.py": "import sys; NAME = sys.modules[__name__].__name__",
    "sdk/__main__.py": "import sdk; sdk.main()",
    "needs_colorsys.py": "import colorsys; KIND = getattr(colorsys, 'KIND', 'standard')",
    "threaded.py": "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
    "logging_sdk.py": "import tempfile; LOG = tempfile.TemporaryFile()",
    "framework.py": "from sdk import fail",
    "reads_config.py": "import os; IS_STRICT = os.path.exists('strict.txt')",
}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name, text in PACKAGES.items():
        (packages / name).parent.mkdir(exist_ok=True)
        (packages / name).write_text(text)
    (folder / "bin/sdk").write_text(f"#!{folder}/bin/python\nimport sdk\nsdk.main()\n")
    (folder / "bin/sdk").chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def activated(environment, monkeypatch):
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")
    with warnings.catch_warnings():
        warnings.simplefilter("error", fa.FailariumWarning)  # No test falls back unless it says so.
        yield


def program(source, files=(), **fields):
    files = {"agent.py": textwrap.dedent(source), **dict(files)}
    fields = {"command": ["python", "agent.py"], "predicate": fa.nonzero_exit(), **fields}
    return fa.Case(files=files, **fields)


def outputs(case, trials=3, **options):
    """For each trial: its exit code, its standard output and its standard error."""
    run = fa.repeat(case, trials=trials, warm=True, **options)
    outcomes = (run.outcome(at) for at in range(trials))
    return [(o.exit_code, o.stdout.decode(), o.stderr.decode()) for o in outcomes]


ISOLATIONS = [False, pytest.param(True, marks=needs("bwrap"))]


@pytest.mark.parametrize("command", ["python agent.py", "python -u -m sdk", "sdk"])
def test_a_warm_run_ends_as_a_cold_one_does(command):
    case = program("import sdk; sdk.main()", command=[*command.split(), "--go"])

    (code, said, traceback), *warm = outputs(case)

    assert (code, said) == (1, "False ['--go']\n")
    assert traceback.startswith("sdk 1.0\nTraceback")
    assert warm == [(1, "True ['--go']\n", traceback)] * 2


@pytest.mark.parametrize(
    ("ending", "code", "last"),
    [
        ("sys.exit(7)", 7, "bye\n"),
        ("os.kill(os.getpid(), signal.SIGTERM)", -15, ""),
        ("raise KeyboardInterrupt", -2, "bye\n"),
        ("threading.Timer(0.02, print, ['late']).start()", 0, "late\nbye\n"),
        (
            "time.sleep(60) if sdk.is_warm() and os.environ['FAILARIUM_TRIAL'] == '1' else 0",
            None,
            "",
        ),
    ],
)
def test_exits_signals_threads_and_timeouts_are_as_in_a_cold_run(ending, code, last):
    case = program(f"""
        import atexit, os, signal, sys, threading, time, sdk
        atexit.register(print, "bye")
        print(sdk.is_warm(), flush=True)
        {ending}
    """)

    _, second, third = outputs(case, timeout=30 if code is not None else 2)

    assert second[:2] == (code, f"True\n{last}")
    assert third[1].startswith("True\n")


@pytest.mark.parametrize("isolate", ISOLATIONS)
def test_nothing_passes_from_one_run_to_the_next(isolate):
    source = f"""
        import json, os, random, subprocess, sys, tempfile, sdk, helper
        places = ["left", tempfile.gettempdir() + "/left"]
        places += ["/tmp/left", "/dev/shm/left"] * {isolate}
        found = [place for place in places if os.path.exists(place)] + sdk.calls + helper.calls
        found += os.environ.get("LEFT", "") + open("data.txt").read()
        for place in (*places, "data.txt"):
            open(place, "w").write("x")
        os.environ["LEFT"] = "x"
        sdk.calls.append(1), helper.calls.append(1)
        print(json.dumps({{
            "warm": sdk.is_warm(), "found": found, "input": sys.stdin.read(),
            "trial": os.environ["FAILARIUM_TRIAL"], "own": helper.IMPORTED_BY == os.getpid(),
            "drawn": [random.random(), sdk.DICE.random()], "seeded": sdk.SEEDED.random(),
        }}))
    """
    files = {"helper.py": "import os; calls, IMPORTED_BY = [], os.getpid()", "data.txt": ""}

    ran = outputs(program(source, files, stdin=b"order 7"), 4, isolate=isolate)

    seen = [json.loads(said) for _, said, _ in ran]
    assert [(s["warm"], s["trial"]) for s in seen] == [(at > 0, str(at)) for at in range(4)]
    assert all((s["found"], s["input"], s["own"]) == ([], "order 7", True) for s in seen)
    assert len({number for s in seen for number in s["drawn"]}) == 8
    assert len({s["seeded"] for s in seen}) == 1


def test_a_run_sees_no_module_before_it_imports_it():
    case = program("""
        import sys
        print("sdk" in sys.modules, "socket" in sys.modules)
        import sdk
        print(hasattr(sdk, "extra"))
        from sdk import extra
        is_whole = extra.__spec__.origin == extra.__file__
        print(sys.modules[extra.NAME] is extra, is_whole, sdk.is_warm())
    """)

    assert outputs(case)[-1][1] == "False False\nFalse\nTrue True True\n"


def test_a_variable_that_an_import_reads_is_never_another_runs():
    case = program("""
        import os
        os.environ["SDK_MODE"] = "strict" if os.environ["FAILARIUM_TRIAL"] == "2" else "lax"
        import sdk
        print(sdk.MODE, sdk.is_warm())
    """)

    said = [said for _, said, _ in outputs(case, 4)]

    assert said == ["lax False\n", "lax True\n", "strict False\n", "lax True\n"]


def test_what_a_run_started_dies_with_it_and_so_does_the_launcher():
    case = program("""
        import os, subprocess, sdk
        print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, sdk.IMPORTED_BY)
    """)

    pids = [int(pid) for _, said, _ in outputs(case) for pid in said.split()]

    assert not any(map(alive, pids))


@pytest.mark.slow
def test_a_launcher_and_its_run_die_with_a_killed_failarium(tmp_path):
    source = f"""
        import os, time, sdk
        if os.environ["FAILARIUM_TRIAL"] == "1":
            open("{tmp_path}/pids.part", "w").write(f"{{os.getpid()}} {{sdk.IMPORTED_BY}}")
            os.rename("{tmp_path}/pids.part", "{tmp_path}/pids")
            time.sleep(60)
    """
    fa.Archive.write(program(source), path := tmp_path / "case.failarium")

    command = [sys.executable, "-m", "failarium", "repeat", path, "--warm"]
    with subprocess.Popen(command, cwd=tmp_path) as repeating:
        wait_until((tmp_path / "pids").exists)
        repeating.kill()

    pids = set(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 2
    wait_until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import threaded", "importing threaded starts a thread"),
        ("import logging_sdk", "leaves a connection or a file open"),
        ("import needs_colorsys", "a colorsys of its own, which needs_colorsys would import"),
        ("sdk.fail = print; import framework", "replaces sdk.fail before it imports framework"),
        ("import sdk; assert not sdk.is_warm()", "a warm run ended with exit 1: AssertionError"),
    ],
)
def test_a_program_that_cannot_be_warm_runs_cold_and_is_told_why(source, why):
    case = program(f"import sdk\n{source}\nprint(sdk.is_warm())", {"colorsys.py": "KIND = 'own'"})

    with pytest.warns(fa.FailariumWarning, match=why):
        ran = outputs(case)

    assert [each[:2] for each in ran] == [(0, "False\n")] * 3


def test_a_warm_run_must_get_the_verdict_of_a_cold_one():
    case = program("import sdk; print(sdk.is_warm())", predicate=fa.stdout_contains("True"))

    with pytest.warns(fa.FailariumWarning, match=r"\(seen\), and a cold one .* \(not seen\)"):
        assert fa.repeat(case, trials=3, warm=True).seen == 0


@needs("bwrap")
def test_each_job_has_a_launcher_in_a_sandbox_of_its_own():
    ran = outputs(program("import sdk; print(sdk.is_warm())"), 6, jobs=2, isolate=True)

    assert sum(said == "True\n" for _, said, _ in ran) >= 4


@pytest.mark.parametrize("jobs", [1, 2])
def test_minimize_is_warm_by_default_and_checks_its_result_cold(project, tmp_path, jobs):
    source = f"""\
import sdk
open("{tmp_path}/log", "a").write("w" if sdk.is_warm() else "c")
if "1,299" in open("totals.txt").read():
    sdk.fail()
"""
    root = project({"agent.py": source, "totals.txt": "5\n1,299\n7\n"})
    case, log = fa.capture(["python", "agent.py"], root=root), tmp_path / "log"
    log.unlink()

    small = fa.minimize(case, effort="quick", jobs=jobs)
    kinds, _ = log.read_text(), log.unlink()
    cold = fa.minimize(case, effort="quick", warm=False)

    assert (small.status, small.case.id) == ("minimal", cold.case.id)
    assert (kinds[0], kinds[-1], set(log.read_text())) == ("c", "w", {"c"})
    assert "c" in kinds[-10:]
    assert kinds.count("c") <= 2 * jobs + 1


@pytest.mark.slow
def test_minimize_searches_again_when_its_result_fails_only_warm(project):
    source = "import reads_config\nassert not reads_config.IS_STRICT"
    case = fa.capture(["python", "agent.py"], root=project({"agent.py": source, "strict.txt": "1"}))

    with pytest.warns(fa.FailariumWarning, match="does not fail in a cold run"):
        small = fa.minimize(case, effort="quick")

    assert (small.status, list(small.case.files)) == ("minimal", ["agent.py", "strict.txt"])


@pytest.mark.slow
def test_stress_overturns_a_failure_that_only_a_warm_run_has(project):
    with origin(lambda visit: visit.reply("paid")) as shop:
        source = f"""\
import urllib.request, sdk
try:
    urllib.request.urlopen({shop.url!r} + "/orders/1", timeout=0.5).read()
except Exception:
    assert not sdk.is_warm()
"""
        case = fa.capture(["python", "agent.py"], root=project({"agent.py": source}))

    with pytest.warns(fa.FailariumWarning, match="passes in a cold one"):
        stressed = fa.stress(case, budget=3)

    assert [each.passed for each in stressed.cases] == [True] * 3


@pytest.mark.slow
def test_pytest_runs_warm_with_its_plugins_and_a_real_sdk(project, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(":")[2])
    test = """\
import logging, os, time, openai
LAID_AT = os.stat("test_total.py").st_ctime
def test_total():
    print("warm:", logging.makeLogRecord({}).relativeCreated / 1000 > time.time() - LAID_AT)
    assert openai.OpenAI(api_key="none").max_retries == 3
"""
    case = program("", {"test_total.py": test}, command=["pytest", "-q"])

    ran = outputs(case)

    assert [(code, "warm: True" in said) for code, said, _ in ran] == [
        (1, False),
        (1, True),
        (1, True),
    ]
    assert all("assert 2 == 3" in said for _, said, _ in ran)
