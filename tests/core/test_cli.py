import json
import signal
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from support import archives
from support.tools import REPOSITORY, alive, cli, cli_json, wait_until

EXAMPLE = REPOSITORY / "examples" / "known-failure"
PREVIEWS = {"stdout_preview", "stderr_preview"}


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "bug.failarium"
    return path, cli_json("capture", "--root", EXAMPLE, "--out", path, "--", "python", "task.py")


@pytest.mark.slow
def test_capture_reports_the_case(captured):
    path, data = captured

    assert data.keys() >= {"case_id", "command", "file_count", *PREVIEWS}
    assert (data["name"], data["expected_exit_code"]) == ("bug", 7)
    assert (data["output"], data["output_bytes"]) == (str(path), path.stat().st_size)


@pytest.mark.slow
def test_inspect_verify_and_dump_describe_the_case(captured):
    path, data = captured
    common = {"case_id": data["case_id"], "file_count": 3, "format_version": 1, "name": "bug"}

    inspected = cli_json("inspect", path)

    assert inspected.items() >= common.items()
    assert inspected.keys() >= {"command", "cwd", "description", "expected", "path", *PREVIEWS}
    assert cli_json("verify", path) == {**common, "path": str(path), "valid": True}
    assert json.loads(cli("format", "dump", path).stdout) == archives.manifest_of(path)


@pytest.mark.slow
def test_replay_exits_0_3_or_4_by_its_verdict(captured, tmp_path):
    case = fa.Archive.read(captured[0])
    fixed = attrs.evolve(case, files={**case.files, "orders.json": "[]"})
    fa.Archive.write(fixed, tmp_path / "fixed.failarium")

    matched = cli_json("replay", captured[0], "--exit-code", "7", "--stderr-matches", r"A-\d+")
    mismatch = cli_json("replay", tmp_path / "fixed.failarium", status=3)
    slow = cli_json("replay", captured[0], "--timeout", "0.001", status=4)

    assert (matched["matched"], matched["mismatches"], matched["workspace"]) == (True, [], None)
    assert mismatch["mismatches"] == ["exit_code", "stdout", "stderr"]
    assert (mismatch["actual"]["exit_code"], mismatch["same_failure"]) == (0, False)
    assert slow["verdict"] == "inconclusive"
    assert "+0 items in all" in cli("replay", tmp_path / "fixed.failarium").stdout


def test_extract_writes_the_files(captured, tmp_path):
    assert cli_json("extract", captured[0], "--out", tmp_path / "out")["file_count"] == 3
    assert (tmp_path / "out/task.py").read_bytes() == (EXAMPLE / "task.py").read_bytes()


@pytest.mark.slow
def test_one_bad_archive_does_not_stop_the_list(captured, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "a.failarium").write_bytes(b"not a zip")
    (tmp_path / "below/b.failarium").write_bytes(captured[0].read_bytes())

    listed = cli_json("cases", "list", tmp_path, "--recursive")["cases"]

    assert [(entry["valid"], "error" in entry) for entry in listed] == [
        (False, True),
        (True, False),
    ]
    assert len(cli_json("cases", "list", cwd=tmp_path)["cases"]) == 1


@pytest.mark.slow
def test_init_writes_an_ignore_file_once(tmp_path):
    assert cli_json("init", cwd=tmp_path)["created"]
    assert cli_json("init", tmp_path)["reason"] == "already_exists"

    (tmp_path / "server.pem").touch()
    assert list(fa.capture(["true"], root=tmp_path).files) == [".failariumignore"]


@pytest.mark.slow
def test_doctor_finds_all_in_order():
    assert cli_json("doctor")["status"] == "ok"


@pytest.mark.slow
def test_capture_refuses_to_overwrite_before_running_and_never_captures_itself(project):
    root = project({})
    command = ["capture", "--out", "bug [1].zip", "sh", "-c", f"echo ran >>{root.parent}/runs"]

    first = cli_json(*command, cwd=root)
    error = cli_json(*command, cwd=root, status=2)
    forced = cli_json(command[0], "--force", *command[1:], cwd=root)

    assert error["code"] == "conflict_error"
    assert (root.parent / "runs").read_text() == "ran\nran\n"
    assert forced["case_id"] == first["case_id"]


@pytest.mark.parametrize(
    "arguments", [[], ["no-such"], ["verify"], ["verify", "absent"], ["--bad"]]
)
def test_usage_errors_come_in_the_envelope_too(arguments):
    assert cli_json(*arguments, status=2)["code"] == "validation_error"


@pytest.mark.slow
def test_without_json_an_error_is_one_line_on_stderr():
    finished = cli("verify", "absent")

    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "error: absent does not exist\n"


@pytest.mark.slow
def test_captured_text_cannot_drive_the_terminal(tmp_path):
    attack = "\x1b]0;title\x07\x9b2J"
    case = fa.Case(
        command=["x", attack], name=attack, expected=fa.Outcome(exit_code=1, stderr=attack)
    )

    shown = cli("inspect", fa.Archive.write(case, tmp_path / "a.failarium")).stdout

    assert shown.count(r"\x1b]0;title\x07\x9b2J") == 4


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_capture_stops_its_command_and_writes_nothing(project, interruption):
    root = project({})
    pid = root.parent / "pid"
    command = ["--json", "capture", "--out", "a", "sh", "-c", f"echo $$ >{pid}; exec sleep 600"]

    with subprocess.Popen(
        [sys.executable, "-m", "failarium", *command], cwd=root, stdout=subprocess.PIPE
    ) as process:
        wait_until(lambda: pid.exists() and pid.read_text())
        process.send_signal(interruption)
        envelope = json.load(process.stdout)

    assert (process.returncode, envelope["ok"], list(root.iterdir())) == (130, False, [])
    assert not alive(int(pid.read_text()))


@pytest.mark.slow
def test_a_reader_that_leaves_early_is_no_error(captured):
    command = [sys.executable, "-m", "failarium", "inspect", captured[0]]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        said = process.stderr.read()

    assert (process.returncode, said) == (0, b"")


@pytest.mark.slow
def test_a_result_in_python_gives_the_data_that_the_command_prints(captured, tmp_path):
    case, out = fa.Archive.read(captured[0]), tmp_path / "small.failarium"

    printed = cli_json("minimize", captured[0], "--out", out, "--max-calls", "3")
    returned = fa.minimize(case, out=out, force=True, max_calls=3).to_dict()

    assert {**returned, "seconds": 0} == {**printed, "seconds": 0}
    assert fa.replay(case).to_dict() == cli_json("replay", captured[0])
