"""The sandbox, tried on files and loopback servers that each test sets up for itself."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import venv

import attrs
import pytest

import failarium as fa
from failarium._model.files import Files
from support.experiments import commit
from support.origin import capture_script, origin, private_authority
from support.tools import cli_json, needs, refused

pytestmark = needs("bwrap")

PYTHON = [sys.executable, "-Sc"]


def shell(script, **fields):
    return fa.Case(command=["sh", "-c", script], **fields)


def printed(case, **options):
    outcome = fa.replay(case, isolate=True, **options).outcome
    assert outcome.isolated
    return outcome.stdout.decode()


@pytest.fixture
def home(project, monkeypatch):
    home = project({".keys/id": "private", "project/.env": "private"}, "home")
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.mark.slow
def test_a_case_ends_in_the_sandbox_as_it_does_outside(project):
    script = 'cat - data; pwd; echo "$TMPDIR" >/dev/stderr; touch new "$TMPDIR/new"; kill -TERM $$'
    root = project({"in/data": "file\n"})
    case = fa.capture(["sh", "-c", script], root=root, cwd="in", stdin="input\n")

    result = fa.replay(case, isolate=True)

    assert (result.matched, result.isolated, result.outcome.exit_code) == (True, True, -15)
    assert not fa.replay(case).isolated
    assert fa.replay(shell("exit 143"), isolate=True).outcome.exit_code == 143
    with refused("execution_error", "No such file"):
        fa.replay(fa.Case(command=["./absent"]), isolate=True)


def test_home_and_other_folders_are_hidden_and_the_rest_is_read_only(home, project):
    other = project({"note": "private"}, "other")
    script = f"""
        cat ~/.keys/id {other}/note; ls -A ~ /run; test -e /etc/shadow && echo shadow
        touch ~/mine; for folder in / /usr /etc {sys.prefix}/lib .. /proc/sys/kernel/*; do
            test -w $folder && echo $folder
        done; grep CapEff /proc/self/status
    """

    assert printed(shell(script)).split() == [f"{home}:", "CapEff:", "0" * 16]
    assert not (home / "mine").exists()


def test_a_case_cannot_choose_what_is_shown(home, monkeypatch):
    monkeypatch.chdir(home)
    (home / ".keys/tool").write_text("#!/bin/sh\necho private")
    (home / ".keys/tool").chmod(0o755)
    keys = str(home / ".keys")
    named = dict.fromkeys(["VIRTUAL_ENV", "LD_LIBRARY_PATH", "FAILARIUM_SANDBOX_PATHS"], keys)
    case = shell(
        "cat .keys/id .venv/id ~/.keys/id; tool",
        runtimes={".keys": "nowhere", ".venv": "~/.keys"},
        env={**named, "PATH": f"{keys}:/usr/bin:/bin"},
    )

    outcome = fa.replay(case, isolate=True).outcome

    assert outcome.stdout == b""
    assert ".venv is not in the sandbox; FAILARIUM_SANDBOX_PATHS can show it" in outcome.notes
    with refused("execution_error"):
        fa.replay(fa.Case(command=[f"{keys}/tool"]), isolate=True)
    monkeypatch.setenv("FAILARIUM_SANDBOX_PATHS", keys)
    assert printed(case) == "private" * 4 + "\n"


def test_a_kept_workspace_cannot_widen_the_next_sandbox(home, tmp_path, monkeypatch):
    (home / ".keys/id").chmod(0o700)
    planting = """
        mkdir -p .venv/bin; touch .venv/pyvenv.cfg
        ln -s ~/.keys .venv/lib; ln -s ~/.keys/id .venv/bin/python; ln -s ~/.keys node_modules
    """
    assert fa.replay(shell(planting), isolate=True, workspace=tmp_path / "kept").matched
    monkeypatch.chdir(tmp_path / "kept")

    assert printed(shell("cat ~/.keys/id")) == ""


def test_nothing_of_a_case_runs_outside_the_sandbox(tmp_path):
    # The loader of every process that gets these variables writes a file, if it can.
    loader = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    case = fa.Case(
        command=["./python", "x"],
        env=loader,
        files=Files.of(
            {"python": f"#!/bin/sh\ntouch {tmp_path}/ran; echo differs"}, executable=["python"]
        ),
        machine=fa.capture(["true"], root=tmp_path).machine,  # so that a mismatch probes Python
    )

    assert not fa.replay(case, isolate=True).matched
    assert list(tmp_path.iterdir()) == []


def test_a_python_in_the_home_folder_works_and_its_neighbours_stay_hidden(home, monkeypatch):
    venv.create(home / "project/.venv", symlinks=True)
    (home / ".manager/shims").mkdir(parents=True)
    (home / ".manager/current").symlink_to(sys.executable)
    (home / ".manager/shims/managed").write_text('#!/bin/sh\nexec ~/.manager/current "$@"')
    (home / ".manager/shims/managed").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/.manager/shims:{home}:{os.environ['PATH']}")
    script = """
        .venv/bin/python -Ic 'import sys; print(sys.prefix != sys.base_prefix)'
        managed -Sc 'print(2)'; cat ~/project/.env ~/.keys/id
    """
    case = shell(script, runtimes={".venv": "~/elsewhere/.venv"})
    monkeypatch.chdir(home / "project")

    assert printed(case) == "True\n2\n"


@pytest.mark.slow
def test_a_tool_that_ignores_the_proxy_reaches_nothing(project, tmp_path):
    with (
        origin(lambda visit: visit.reply("recorded")) as model,
        origin(lambda visit: visit.reply()) as counter,
        socket.socket(socket.AF_UNIX) as local,
    ):
        local.bind(path := str(tmp_path / "s"))
        local.listen()
        source = f"""
            import socket
            print(fetch("/ask").read())
            for family, address in [(socket.AF_INET, {counter.server_address}), (socket.AF_UNIX, {path!r})]:
                print(socket.socket(family).connect_ex(address) == 0)
        """  # noqa: E501
        case = capture_script(project, source, model.url)

        assert case.expected.stdout == b"b'recorded'\nTrue\nTrue\n"
        assert printed(case) == "b'recorded'\nFalse\nFalse\n"
        assert (len(model.visits), len(counter.connections)) == (1, 1)


@pytest.mark.slow
def test_base_urls_and_mcp_servers_are_recorded_and_replayed_in_the_sandbox(project, monkeypatch):
    server = """read -r line; echo '{"jsonrpc": "2.0", "id": 1, "result": {"n": 7}}'"""
    source = """
        import subprocess
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        print(direct.open(os.environ["OPENAI_BASE_URL"] + "/models").read(), flush=True)
        ping = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\\n'
        subprocess.run(["failarium", "mcp", "wrap", "--", "sh", "server.sh"], input=ping)
    """
    with origin(lambda visit: visit.reply("models")) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        case = capture_script(project, source, "", {"server.sh": server}, isolate=True)

    assert case.expected.isolated
    assert len(case.tape) == 2
    text = printed(attrs.evolve(case, files=case.files.only(["main.py"])))
    assert text.replace(" ", "") == 'b\'models\'\n{"jsonrpc":"2.0","id":1,"result":{"n":7}}\n'


@pytest.mark.parametrize("ending", ["", "time.sleep(60)"])
def test_no_process_outlives_the_run(tmp_path, ending):
    # The daemon has nothing left by which a search could find it, apart from its lock.
    source = f"""
import fcntl, os, subprocess, time
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
subprocess.Popen(["/bin/sleep", "60"], env={{}}, stdin=lock, stdout=-3, stderr=-3, start_new_session=True)
print("started", flush=True)
{ending}
"""  # noqa: E501
    case = fa.Case(command=[*PYTHON, source], timeout=1.5 if ending else 60)

    outcome = fa.replay(case, isolate=True, workspace=tmp_path / "w").outcome

    assert (outcome.stdout, outcome.timed_out) == (b"started\n", bool(ending))
    with open(tmp_path / "w/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.slow
def test_clean_up_follows_no_link_and_survives_locked_and_deep_folders(project, monkeypatch):
    mine, temp = project({"note": "kept"}), project({}, "temp")
    monkeypatch.setattr("tempfile.tempdir", str(temp))
    source = f"""
import json
import os
import subprocess
os.symlink({str(mine)!r}, "link")
for _ in range(1500):
    os.mkdir("d"), os.chdir("d")
os.chmod("..", 0)
"""
    assert fa.replay(fa.Case(command=[*PYTHON, source]), isolate=True).matched
    assert (list(temp.iterdir()), (mine / "note").read_text()) == ([], "kept")


def test_system_calls_are_filtered_and_the_first_process_is_out_of_reach():
    script = "grep Seccomp: /proc/self/status; head -c 1 /proc/1/environ || echo closed"

    assert printed(shell(script)).split() == ["Seccomp:", "2", "closed"]


@pytest.mark.slow
def test_without_a_working_bubblewrap_nothing_runs(tmp_path, project, monkeypatch):
    case = fa.Case(command=[shutil.which("touch"), tmp_path / "ran"])
    tools = project({}, "tools")
    monkeypatch.setenv("PATH", str(tools))

    with refused("unavailable", "not installed"):
        fa.replay(case, isolate=True)
    (tools / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (tools / "bwrap").chmod(0o755)
    with refused("unavailable", "no namespaces"):
        fa.replay(case, isolate=True)
    with refused("validation_error"):
        fa.replay(case, isolate=True, program=print)
    assert not (tmp_path / "ran").exists()
    assert "no namespaces" in cli_json("doctor")["isolation"]["reason"]


def test_the_time_is_stored_only_when_asked_for(project):
    root, before = project({"a": ""}), int(time.time())

    timed, plain = (fa.capture(["true"], root=root, clock=clock) for clock in (True, False))

    read = fa.Archive.read(fa.Archive.write(timed, root / "timed.failarium"))
    assert before <= read.captured_at <= time.time()
    assert plain.captured_at is None
    with refused("validation_error", "--clock"):
        fa.replay(plain, clock=True)


@pytest.mark.slow
@needs("faketime")
@pytest.mark.parametrize("isolate", [False, True])
def test_the_clock_starts_at_the_capture_and_waiting_and_tls_still_work(
    project, tmp_path, monkeypatch, isolate
):
    source = """
        import subprocess, threading, time
        time.sleep(0.01), threading.Event().wait(0.01)
        print(fetch("/").read(), time.strftime("%F %H"), subprocess.getoutput("date +%Y"))
        print(os.environ.get("FAKETIME_SHARED"))
    """
    context, authority = private_authority(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    with origin(lambda visit: visit.reply("ok"), tls=context) as server:
        case = attrs.evolve(capture_script(project, source, server.url), captured_at=10**9)

    outcome = fa.replay(case, clock=True, isolate=isolate).outcome

    assert outcome.stdout == b"b'ok' 2001-09-09 01 2001\nNone\n", outcome.stderr


def test_without_libfaketime_asking_for_the_clock_is_an_error(monkeypatch, tmp_path):
    case = fa.Case(command=[shutil.which("true")], captured_at=10**9)
    monkeypatch.setenv("PATH", str(tmp_path))

    with refused("unavailable", "faketime"):
        fa.replay(case, clock=True)


@pytest.mark.slow
@needs("faketime")
def test_the_command_line_isolates_and_says_so(project, tmp_path):
    out = tmp_path / "case.failarium"
    flags = ["--isolate", "--clock"]
    root = project({"a": ""})

    assert cli_json("capture", "--root", root, "--out", out, *flags, "true")["isolated"]
    assert cli_json("replay", out, *flags)["isolated"]
    doctor = cli_json("doctor")
    assert doctor["isolation"] == doctor["clock"] == {"available": True, "reason": None}


@pytest.mark.slow
@needs("git")
@needs("faketime")
def test_experiments_are_isolated_at_the_captured_time_with_the_projects_own_venv(tmp_path):
    repo, fixed = tmp_path / "repo", tmp_path / "fixed"
    script = ".venv/bin/python -c 'import time; exit(time.gmtime().tm_year == {})'"
    good = commit(repo, {"main.sh": script.format(0)})
    bad = commit(repo, {"main.sh": script.format(2001)})
    commit(fixed, {"main.sh": script.format(0)})
    venv.create(repo / ".venv", symlinks=True)
    case = fa.capture(["sh", "main.sh"], root=repo)
    case = attrs.evolve(case, captured_at=10**9, predicate=fa.exit_code(1))
    options = {"isolate": True, "trials": 1}

    found = fa.bisect(case, repo=repo, good=good, clock=True, **options)
    (repo / "main.sh").write_text(script.format("time.gmtime().tm_year"))
    options |= {"root": fixed, "before": repo, "baseline_trials": 1}
    verified = fa.verify_fix(case.command, **options)

    assert (found.first_bad, found.isolated) == (bad, True)
    assert (verified.passed, verified.isolated) == (True, True)


@pytest.mark.slow
@needs("unshare")
def test_an_ordinary_user_is_confined_and_leaves_nothing_behind(project, tmp_path):
    script = "id -u; test -w /usr || mkdir -p a/b $TMPDIR/c/d; chmod 0 a/b a $TMPDIR/c"
    path, temp = fa.Archive.write(shell(script), tmp_path / "a.failarium"), project({}, "temp")
    # Root passes every check of permissions, so it becomes a user who has no such right.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
    command = [*as_user, sys.executable, "-m", "failarium", "--json", "replay", "--isolate", path]

    done = subprocess.run(command, env={**os.environ, "TMPDIR": temp}, capture_output=True)

    data = json.loads(done.stdout)["data"]
    assert (data["isolated"], data["comparisons"]["exit_code"]) == (True, True)
    assert f"+{os.getuid() or 1000}" in data["diff"]
    assert list(temp.iterdir()) == []
