import os
import pty
import subprocess
import sys

import pytest

import failarium as fa
from support import bundles
from support.bundles import PASSPHRASE
from support.tools import cli, cli_json, needs, refused

CASE = fa.Case(command=["cat", "note"], files={"note": "for your eyes only"})


@pytest.mark.slow
def test_a_sealed_case_is_the_plain_archive_in_a_bundle(tmp_path, monkeypatch):
    sealed = fa.Archive.write(CASE, tmp_path / "sealed", passphrase=PASSPHRASE)

    assert list(tmp_path.iterdir()) == [sealed]
    [(info, data)] = bundles.members(sealed)
    assert info.name == "case.failarium"
    assert data == fa.Archive.write(CASE, tmp_path / "plain").read_bytes()
    assert fa.Archive.read(tmp_path / "plain", passphrase=PASSPHRASE) == CASE
    with refused("validation_error", "FAILARIUM_PASSPHRASE"):
        fa.Archive.read(sealed)
    monkeypatch.setenv("FAILARIUM_PASSPHRASE", PASSPHRASE)
    assert fa.Archive.read(sealed).id == CASE.id


@pytest.mark.slow
def test_a_sealed_folder_is_a_case_only_if_it_holds_exactly_one(tmp_path):
    archive = fa.Archive.write(CASE, tmp_path / "plain").read_bytes()

    def read(*names):
        content = {name: archive if name.endswith(".failarium") else b"text" for name in names}
        plaintext = bundles.packed(*map(bundles.entry, content, content.values()))
        path = bundles.save(tmp_path / "b", bundles.envelope(plaintext))
        return fa.Archive.read(path, passphrase=PASSPHRASE)

    assert read("README", "bug.failarium", "notes") == CASE
    for names in [("a.failarium", "b.failarium"), ("a", "b")]:
        with refused("format_error", "bundle open"):
            read(*names)


@pytest.mark.slow
def test_capture_seals_with_no_plain_copy_and_other_commands_read_it(project, tmp_path):
    root, temp, out = project({"note": "hello"}), project({}, "temp"), tmp_path / "out" / "bug"
    env = {**os.environ, "PHRASE": PASSPHRASE, "TMPDIR": str(temp)}
    named = ["--passphrase-env", "PHRASE"]

    data = cli_json("capture", "--root", root, "--out", out, *named, "cat", "note", env=env)

    assert data["sealed"]
    assert [*out.parent.iterdir(), *temp.iterdir()] == [out]
    assert [info.name for info, _ in bundles.members(out)] == ["case.failarium"]
    assert cli_json("replay", out, *named, env=env)["matched"]
    error = cli_json("inspect", out, status=2, stdin=subprocess.DEVNULL)
    assert "--passphrase-env" in error["message"]


@pytest.mark.slow
def test_a_passphrase_given_as_an_argument_is_neither_used_nor_echoed(project, tmp_path):
    root = project({"a": "x"})

    finished = cli("bundle", "seal", root, "--out", tmp_path / "b", "--passphrase-env", PASSPHRASE)

    assert finished.returncode == 2
    assert PASSPHRASE not in finished.stdout + finished.stderr


@pytest.mark.slow
def test_the_prompt_asks_twice_to_seal_and_shows_nothing(project, tmp_path):
    root, bundle = project({"a": "x"}), tmp_path / "b"
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "failarium", "bundle", "seal", root, "--out", bundle]
    shown = b""
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        for prompt in (b"New passphrase", b"confirmation"):
            while prompt not in shown or not shown.endswith(b": "):
                shown += os.read(ours, 1000)
            os.write(ours, PASSPHRASE.encode() + b"\n")
    os.close(ours)

    assert process.returncode == 0
    assert PASSPHRASE.encode() not in shown
    env = {**os.environ, "FAILARIUM_PASSPHRASE": PASSPHRASE}
    assert cli_json("bundle", "open", bundle, "--out", tmp_path / "out", env=env)["files"] == ["a"]


@pytest.mark.slow
@needs("bwrap")
def test_minimize_keeps_a_sealed_case_sealed_at_every_step(project, tmp_path):
    root = project({"private-name": "private-text\nother\n", "unused": ""})
    case = fa.capture(["sh", "-c", "! grep private-text private-name"], root=root)
    folder, seen = project({}, "out"), set()

    def look(_):
        seen.update((path.name, path.read_bytes()) for path in folder.iterdir())

    options = {"predicate": fa.stdout_contains("private-text"), "effort": "quick", "jobs": 1}
    result = fa.minimize(
        case, out=folder / "small", passphrase=PASSPHRASE, isolate=True, on_step=look, **options
    )

    assert result.isolated
    assert {name.rpartition(".")[2] for name, _ in seen} == {"small", "journal"}
    assert not any(b"private" in data or data.startswith(b"PK") for _, data in seen)
    assert list(fa.Archive.read(folder / "small", passphrase=PASSPHRASE).files) == ["private-name"]


@pytest.mark.slow
def test_a_command_that_reads_a_sealed_case_writes_a_sealed_one(tmp_path):
    failing = fa.Case(command=["false"], expected=fa.Outcome(exit_code=1))
    path = fa.Archive.write(failing, tmp_path / "bug", passphrase=PASSPHRASE)
    env = {**os.environ, "FAILARIUM_PASSPHRASE": PASSPHRASE}

    assert not cli_json("minimize", path, "--out", tmp_path / "small", env=env)["isolated"]
    assert [info.name for info, _ in bundles.members(tmp_path / "small")] == ["case.failarium"]
