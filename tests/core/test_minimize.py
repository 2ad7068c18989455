import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import attrs
import pytest

import failarium as fa
from support import archives
from support.tools import cli, cli_json, refused, wait_until

TASK = """\
import json, os
def total(order):
    return float(order["price"])
orders = json.load(open("data/orders.json"))
if os.environ.get("MODE") == "strict":
    print(sum(total(order) for order in orders))
"""
ORDERS = [{"id": n, "price": "1,299" if n == 37 else str(n), "note": "fine"} for n in range(60)]


def python(script="task.py"):
    return [sys.executable, "-S", script]  # without `site` it starts several times sooner


def sh(script):
    return ["sh", "-c", script]


def capture(root, command=None, **options):
    return fa.capture(command or python(), root=root, **options)


@pytest.fixture
def shop(project, monkeypatch):
    for n in range(20):
        monkeypatch.setenv(f"APP_{n}", "unused")
    monkeypatch.setenv("MODE", "strict")
    monkeypatch.setenv("TOKEN", "never-needed")
    files = {f"docs/{n}.md": "unread" for n in range(30)}
    root = project({**files, "task.py": TASK, "data/orders.json": json.dumps(ORDERS)})
    (root / "empty").mkdir()
    return capture(root, env=["APP_*", "MODE", "TOKEN"], stdin="unread")


def test_only_what_the_failure_needs_is_left_and_it_replays(shop, tmp_path):
    before = shop.id

    result = fa.minimize(shop)

    small = fa.Archive.read(fa.Archive.write(result.case, tmp_path / "small.failarium"))
    assert list(small.files) == ["data/orders.json", "task.py"]
    assert json.loads(small.files["data/orders.json"]) == [{"price": "1,299"}]
    assert small.files["task.py"] == TASK.encode()
    assert (small.env, small.secrets, small.stdin) == ({"MODE": "strict"}, (), None)
    assert not small.files.folders
    assert (result.status, result.calls, shop.id) == ("minimal", len(result.history), before)
    assert fa.replay(small).matched
    assert fa.replay(attrs.evolve(small, predicate=None)).matched
    archives.assert_follows_version_1(tmp_path / "small.failarium")


@pytest.mark.slow
def test_jobs_and_processes_give_the_same_case_as_one_job(shop):
    alone = fa.minimize(shop, effort="quick").case

    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as processes:
        assert fa.minimize(shop, effort="quick", executor=processes).case.id == alone.id
    assert fa.minimize(shop, effort="quick", jobs=3).case.id == alone.id


@pytest.mark.slow
def test_unread_files_go_in_the_first_candidate(project):
    files = {f"src/{n // 50}/{n}.c": "x" for n in range(2000)}
    case = capture(project(files), sh("cat src/0/7.c src/20/1000.c src/39/1999.c && exit 7"))

    result = fa.minimize(case, predicate=fa.exit_code(7))

    assert (len(result.case.files), result.calls <= 13) == (3, True)


def test_a_file_that_must_only_exist_is_kept(project):
    root = project({**{f"{n}.txt": "x" for n in range(40)}, "marker": "unread"})

    result = fa.minimize(capture(root, sh("test -e marker && exit 7")))

    assert result.case.files == {"marker": b""}


@pytest.mark.slow
def test_it_never_slips_to_another_crash_even_with_the_same_message(project):
    script = (
        "import json\n"
        "settings = json.load(open('settings.json'))\n"
        "settings['shop']['currency']\n"
        "settings['order']['currency']\n"
    )
    settings = {"shop": {"currency": "EUR", "name": "x"}, "order": {"total": 1}}

    case = capture(project({"task.py": script, "settings.json": json.dumps(settings)}))
    small = fa.minimize(case, effort="quick").case

    assert b"settings['order']['currency']" in small.expected.stderr
    assert "currency" in json.loads(small.files["settings.json"])["shop"]


@pytest.mark.slow
def test_source_is_edited_only_when_named(project):
    script = "unused = 1\nalso_unused = 2\nraise SystemExit('error: boom')\n"
    case = capture(project({"task": script}), python("task"))

    assert fa.minimize(case).case.files["task"] == script.encode()
    assert b"unused" not in fa.minimize(case, shrink=["task"], effort="quick").case.files["task"]


def test_standard_input_shrinks(project):
    lines = "".join(f"line {n}\n" for n in range(100))

    case = capture(project({}), sh("grep -q 'line 42' && exit 7"), stdin=lines)

    assert fa.minimize(case).case.stdin.read() == b"line 42"


@pytest.mark.slow
def test_a_predicate_is_stored_unless_it_is_a_function(project):
    case = capture(project({"log": "one\ntwo\nthree\n"}), ["cat", "log"])

    stored = fa.minimize(case, predicate=fa.stdout_contains("two")).case
    custom = fa.minimize(case, predicate=lambda outcome: b"two" in outcome.stdout).case

    assert (stored.predicate, custom.predicate) == (fa.stdout_contains("two"), None)
    assert stored.files == custom.files == {"log": b"two"}
    assert fa.replay(custom).matched


def test_a_hang_is_minimized_as_a_hang(project):
    root = project({"a.txt": "one\nstall\ntwo\n", "b.txt": "x"})
    case = capture(root, sh("grep -q stall a.txt && sleep 60"), timeout=0.4)

    result = fa.minimize(case, effort="quick")

    assert (result.case.files, result.case.expected.timed_out) == ({"a.txt": b"stall"}, True)


def test_candidates_that_fill_their_temporary_folder_and_hang_leave_nothing(project, tmp_path):
    script = (
        f'echo $TMPDIR >>{tmp_path}/folders; [ -z "$(ls $TMPDIR)" ] || exit 1\n'
        "grep -q needed data || { head -c 5000000 /dev/zero >$TMPDIR/junk; sleep 60; }; exit 7"
    )
    case = capture(project({"data": "a\nb\nneeded\nc\n"}), sh(script))

    result = fa.minimize(case, timeout=0.4, effort="quick", jobs=2)

    assert (result.case.files, result.case.timeout) == ({"data": b"needed"}, case.timeout)
    assert "inconclusive" in {step["verdict"] for step in result.history}
    folders = (tmp_path / "folders").read_text().split()
    assert len(set(folders)) == len(folders)
    assert not any(map(os.path.exists, folders))


@pytest.mark.slow
def test_a_budget_gives_the_best_so_far(shop):
    result = fa.minimize(shop, max_calls=6)

    assert (result.status, result.calls <= 6) == ("budget", True)
    assert result.size < result.original_size
    assert fa.replay(result.case).matched


def test_a_case_that_does_not_fail_is_an_error_that_writes_nothing(project, tmp_path):
    case = capture(project({}), ["true"])

    with refused("validation_error", "exits 0"):
        fa.minimize(case)
    with refused("not_reproduced"):
        fa.minimize(case, predicate=fa.exit_code(1), out=tmp_path / "out" / "small.failarium")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_flaky_case_is_reported_or_reduced_on_request(project, tmp_path):
    every_third = f"echo >>{tmp_path}/runs; [ $(( $(wc -l <{tmp_path}/runs) % 3 )) -ne 0 ]"
    root = project({"data": "".join(f"{n}\n" for n in range(10, 30))})
    case = capture(root, sh(f"grep -q 17 data && {{ {every_third}; }} && exit 7; exit 0"))

    assert fa.minimize(case, effort="quick").status == "flaky"
    result = fa.minimize(case, effort="quick", flaky=True)
    assert (result.case.files, result.rate.estimate) == (
        {"data": b"17"},
        pytest.approx(2 / 3, abs=0.1),
    )


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_its_best_and_goes_on_from_it(
    project, tmp_path, interruption
):
    log, gate = tmp_path / "log", tmp_path / "gate"
    script = (
        f"while [ -e {gate} ] && [ $(wc -c <data) -lt 150 ]\n"
        f"do touch {gate}.reached; sleep 0.02; done\n"
        f"cksum <data >>{log}; grep -q 'line 3$' data && grep -q 'line 150' data && exit 7"
    )
    case = capture(project({"data": "".join(f"line {n}\n" for n in range(200))}), sh(script))
    original = fa.Archive.write(case, tmp_path / "bug.failarium")
    before, out = original.read_bytes(), tmp_path / "out" / "small.failarium"
    command = ["minimize", original, "--out", out, "--effort", "quick"]
    whole = fa.minimize(case, effort="quick")
    log.unlink()

    gate.touch()
    with subprocess.Popen([sys.executable, "-m", "failarium", *command]) as process:
        wait_until((tmp_path / "gate.reached").exists)
        process.send_signal(interruption)
    gate.unlink()
    assert process.returncode in (130, -signal.SIGKILL)
    assert fa.replay(fa.Archive.read(out)).matched
    resumed = cli_json(*command)

    assert resumed["reused"] > 0
    assert resumed["calls"] + resumed["reused"] == whole.calls
    assert fa.Archive.read(out).files == whole.case.files
    assert (original.read_bytes(), os.listdir(out.parent)) == (before, [out.name])


@pytest.mark.slow
def test_the_command_says_what_was_kept_and_overwrites_nothing(shop, tmp_path):
    original = fa.Archive.write(shop, tmp_path / "bug.failarium")
    command = ["minimize", original, "--effort", "quick", "--jobs", "2", "--out"]

    finished = cli(*command, tmp_path / "small.failarium")

    assert "2 of 32: data/orders.json" in finished.stdout
    assert "1 of 22: MODE" in finished.stdout
    assert "after 1 call" in finished.stderr
    assert cli_json(*command, tmp_path / "small.failarium", status=2)["code"] == "conflict_error"
    assert cli_json(*command, original, "--force", status=2)["code"] == "conflict_error"


@pytest.mark.slow
def test_reduce_shrinks_a_loose_file_with_a_command_run_here(project, monkeypatch):
    check = (
        "import json, os, sys\nfor row in json.load(open(sys.argv[1])): int(row[os.environ['KEY']])"
    )
    rows = [{"n": "x" if n == 11 else n, "other": n} for n in range(30)]
    root = project({"check.py": check, "rows.json": json.dumps(rows)})
    monkeypatch.setenv("KEY", "n")

    data = cli_json(
        "reduce", "rows.json", "--out", "small.json", "--", *python("check.py"), "{input}", cwd=root
    )

    assert (data["status"], json.loads((root / "small.json").read_text())) == (
        "minimal",
        [{"n": "x"}],
    )
    assert json.loads((root / "rows.json").read_text()) == rows


@pytest.mark.slow
def test_reduce_shrinks_a_folder_and_spares_its_source(project):
    root = project({"in/a.txt": "x\nbad\ny\n", "in/b.txt": "fine", "in/c.py": "x = 1\nworse = 2\n"})
    script = "grep -rq bad {input} && grep -rq worse {input} && exit 3"
    command = ["reduce", "in", "--out", "out", "--exit-code", "3"]

    cli_json(*command, "--", *sh(script), cwd=root)

    assert {path.name: path.read_text() for path in (root / "out").iterdir()} == {
        "a.txt": "bad",
        "c.py": "x = 1\nworse = 2\n",
    }
    assert cli_json(*command, "--", *sh(script), cwd=root, status=2)["code"] == "conflict_error"
    cli_json(*command, "--force", "--shrink", "*.py", "--", *sh(script), cwd=root)
    assert (root / "out/c.py").read_text() == "worse"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["a.txt", "--out", "b.txt", "--", "cat", "a.txt"], "validation_error"),
        (["a.txt", "--out", "b.txt", "--", "cat", "{input}"], "validation_error"),
        (["absent", "--out", "b.txt", "--", "cat", "{input}"], "validation_error"),
        (["a.txt", "--out", "b.txt", "--", "no-such-program", "{input}"], "execution_error"),
        (["a.txt", "--out", "a.txt", "--force", "--", "false", "{input}"], "conflict_error"),
    ],
)
def test_reduce_refuses_what_cannot_work(project, arguments, code):
    root = project({"a.txt": "text"})

    assert cli_json("reduce", *arguments, cwd=root, status=2)["code"] == code
    assert os.listdir(root) == ["a.txt"]


def test_an_original_that_does_not_fail_is_reported_with_how_it_ended():
    case = fa.Case(command=sh("echo gone >&2; exit 9"), expected=fa.Outcome(exit_code=1))

    with refused("not_reproduced", "ended with exit 9: gone"):
        fa.minimize(case)
