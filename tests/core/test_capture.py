import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import failarium as fa
from support import archives
from support.tools import alive, needs, refused


def sh(script):
    return ["sh", "-c", script]


def reread(case, tmp_path):
    path = fa.Archive.write(case, tmp_path / "case.failarium", force=True)
    archives.assert_follows_version_1(path)
    return fa.Archive.read(path)


def notes(case, kind):
    return [note.message for note in case.notes if note.kind == kind]


def test_a_command_that_edits_and_deletes_its_inputs_harms_neither_root_nor_case(project, tmp_path):
    root = project({"a.txt": "one", "b.txt": "two"})

    case = fa.capture(sh("cat a.txt b.txt; echo new >a.txt; rm b.txt; exit 3"), root=root)

    assert case.files == {"a.txt": b"one", "b.txt": b"two"}
    assert [(root / name).read_text() for name in case.files] == ["one", "two"]
    assert fa.replay(reread(case, tmp_path)).matched


def test_dot_env_and_dot_git_are_left_out_but_not_their_undotted_namesakes(project):
    kept = [".env.example", "env", "git/hook", "idea/plan", "src/venv", "vscode/x"]
    left = [
        ".env",
        "src/.env.local",
        ".git/HEAD",
        ".venv/x",
        "a/__pycache__/m.pyc",
        "old.failarium",
    ]

    case = fa.capture(["true"], root=project(dict.fromkeys([*kept, *left, "py/pyvenv.cfg"], "")))

    assert list(case.files) == kept
    assert [note.split()[0] for note in notes(case, "excluded")] == [".env", "src/.env.local"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.filterwarnings("ignore:line 6 of")
def test_the_ignore_file_has_gitignore_syntax_however_it_was_saved(project, encoding):
    rules = "*.log\r\n# a comment\r\n!keep.log\r\n/top\r\nbuild/\r\ndocs/**/é.md\r\n!.env"
    kept = [".env", ".failariumignore", "a/build", "a/keep.log", "a/top"]
    left = ["a/x.log", "top", "b/build/keep.log", "docs/a/b/é.md", "extra.tmp"]
    root = project({**dict.fromkeys(kept + left, ""), ".failariumignore": rules.encode(encoding)})

    assert list(fa.capture(["true"], root=root, exclude=["*.tmp"]).files) == kept


def test_no_symlink_is_stored_and_each_is_accounted_for(project, tmp_path):
    root = project({"data/a.txt": "inside", ".env": "KEY=1"})
    (tmp_path / "private.txt").write_text("outside")
    links = {
        "file": "data/a.txt",
        "folder": "data",
        "out": "../private.txt",
        "broken": "nowhere",
        "loop": ".",
        "sneaky": ".env",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)

    case = reread(captured := fa.capture(["cat", "file", "folder/a.txt"], root=root), tmp_path)

    assert case.files == dict.fromkeys(["data/a.txt", "file", "folder/a.txt"], b"inside")
    assert case.expected.stdout == b"insideinside"
    said = {note.split()[2]: note for note in notes(captured, "symlink")}
    assert said.keys() == links.keys()
    assert {name for name in said if "left out" in said[name]} == {
        "out",
        "broken",
        "loop",
        "sneaky",
    }


def test_what_no_archive_can_hold_is_left_out_with_a_note(project, tmp_path):
    root = project({"back\\slash": "", os.fsdecode(b"caf\xe9"): "", "fine": ""})
    os.mkfifo(root / "pipe")

    case = fa.capture(["true"], root=root)

    assert list(reread(case, tmp_path).files) == ["fine"]
    assert len(notes(case, "skipped")) == 3


def test_empty_folders_and_the_working_directory_replay(project, tmp_path):
    root = project({})
    (root / "out/deep").mkdir(parents=True)
    (root / "here").mkdir()

    case = fa.capture(sh("touch ../out/deep/x && basename $PWD"), root=root, cwd=root / "here")

    assert fa.replay(reread(case, tmp_path)).outcome.stdout == b"here\n"


def test_standard_input_is_stored_apart_from_the_files(project, tmp_path):
    (tmp_path / "in.bin").write_bytes(b"\x00typed\n")
    root = project({})

    case = reread(fa.capture(sh("cat; ls -A"), root=root, stdin=tmp_path / "in.bin"), tmp_path)

    assert fa.replay(case).outcome.stdout == b"\x00typed\n"
    assert fa.capture(["cat"], root=root).expected.stdout == b""


def test_only_selected_variables_reach_the_run_and_replay_applies_them(
    project, tmp_path, monkeypatch
):
    for name in ("APP_MODE", "APP_SIZE", "OTHER", "TZ", "LANG"):
        monkeypatch.setenv(name, name.lower())
    command = sh("echo $APP_MODE $APP_SIZE [$OTHER] $TZ $LANG")

    case = reread(fa.capture(command, root=project({}), env=["APP_*", "TZ"]), tmp_path)
    monkeypatch.setenv("APP_MODE", "changed")
    monkeypatch.delenv("APP_SIZE")

    assert case.env == {"APP_MODE": "app_mode", "APP_SIZE": "app_size", "TZ": "tz"}
    assert fa.replay(case).outcome.stdout == b"app_mode app_size [] tz C\n"


def test_a_glob_does_not_tie_the_case_to_this_machine(project):
    assert (
        not {"PATH", "HOME", "PWD"} & fa.capture(["true"], root=project({}), env=["*"]).env.keys()
    )


def test_selecting_a_variable_that_is_not_set_warns(project):
    with pytest.warns(fa.FailariumWarning, match="NO_SUCH"):
        fa.capture(["true"], root=project({}), env=["NO_SUCH"])


def test_a_hang_is_kept_and_replays(project, tmp_path):
    case = fa.capture(sh("trap '' TERM INT; echo stuck; sleep 600"), root=project({}), timeout=0.5)

    result = fa.replay(reread(case, tmp_path))

    assert (case.expected.timed_out, case.expected.stdout) == (True, b"stuck\n")
    assert (result.matched, result.outcome.exit_code) == (True, None)


@pytest.mark.parametrize("ending", ["exit 1", "sleep 600"])
@pytest.mark.parametrize(
    "start",
    [
        "",
        pytest.param("setsid", marks=needs("setsid")),
        pytest.param("setsid env -i", marks=needs("setsid")),
    ],
)
def test_no_child_outlives_the_run(project, start, ending):
    child = "sh -c \"trap '' TERM HUP; echo \\$\\$ >pid; exec /bin/sleep 600\""
    script = f"{start} {child} & until [ -s pid ]; do sleep 0.01; done; cat pid; {ending}"

    case = fa.capture(sh(script), root=project({}), timeout=30 if ending == "exit 1" else 1)

    assert case.expected.timed_out is (ending != "exit 1")
    assert not alive(int(case.expected.stdout))


def test_death_by_a_signal_is_a_negative_exit_code(project):
    assert fa.capture(sh("kill -SEGV $$"), root=project({})).expected.exit_code == -11


def test_output_is_normalised_even_across_reads(project):
    script = (
        "import os, time\n"
        "cwd = os.getcwdb()\n"
        "for _ in range(3):\n"
        "    for piece in [b'.' * 9000 + b'\\r', b'\\n' + cwd[:9], cwd[9:] + b'\\r']:\n"
        "        os.write(1, piece); time.sleep(0.01)\n"
        "os.write(1, (b'x' * 999 + cwd + b'\\r\\n') * 3000)"
    )

    output = fa.capture(["python", "-c", script], root=project({})).expected.stdout

    root = b"<FAILARIUM_CASE_ROOT>\n"
    assert output == (b"." * 9000 + b"\n" + root) * 3 + (b"x" * 999 + root) * 3000


def test_absolute_paths_into_the_root_follow_the_workspace(project, tmp_path, monkeypatch):
    root = project(
        {"a.txt": "A", "b.txt": "B", "show": '#!/bin/sh\ncat "${1#*=}" "$DATA"; echo $2'}
    )
    (root / "show").chmod(0o755)
    monkeypatch.setenv("DATA", f"{root}/b.txt")

    command = [root / "show", f"--in={root}/a.txt", f"{root}2"]
    case = reread(fa.capture(command, root=root, env=["DATA"]), tmp_path)
    shutil.rmtree(root)

    assert fa.replay(case).outcome.stdout == f"AB{root}2\n".encode()


@pytest.fixture
def venv_project(project):
    """A project with its own environment, which has version 1.0 of a package `only_here`."""
    root = project({"task.py": "import only_here; exit(7)", "src/mine.py": ""})
    venv.create(root / ".venv", symlinks=True)
    packages = next((root / ".venv").glob("lib/*/site-packages"))
    (packages / "only_here.py").touch()
    (packages / "only_here-1.0.dist-info").mkdir()
    return root, packages


@pytest.mark.parametrize(
    "command",
    [[".venv/bin/python", "task.py"], sh(". .venv/bin/activate; python task.py"), "absolute"],
)
def test_a_program_in_an_excluded_folder_runs_and_replays(venv_project, tmp_path, command):
    root, _ = venv_project
    command = [root / ".venv/bin/python", "task.py"] if command == "absolute" else command

    case = reread(fa.capture(command, root=root), tmp_path)

    assert (case.expected.exit_code, list(case.files)) == (7, ["src/mine.py", "task.py"])
    assert fa.replay(case).matched


def test_without_its_environment_a_case_runs_on_this_machines_python_and_says_so(
    venv_project, monkeypatch
):
    root, _ = venv_project
    monkeypatch.chdir(root.parent)
    case = fa.capture([".venv/bin/python", "task.py"], root=root)
    shutil.rmtree(root)

    result = fa.replay(case)

    assert b"No module named 'only_here'" in result.outcome.stderr
    assert "ran in its place" in result.outcome.notes[-1]
    assert result.differences == ("only-here: 1.0 at capture, missing here",)


def test_an_editable_install_of_the_root_warns_until_the_copy_comes_first(
    venv_project, monkeypatch
):
    root, packages = venv_project
    (packages / "mine.pth").write_text(f"{root}/src\n")
    command = [".venv/bin/python", "-c", "import mine; print(mine.__file__)"]

    with pytest.warns(fa.FailariumWarning, match="editable install"):
        fa.capture(command, root=root)

    monkeypatch.setenv("PYTHONPATH", f"{root}/src")
    case = fa.capture(command, root=root, env=["PYTHONPATH"])
    assert (case.expected.stdout, notes(case, "warning")) == (
        b"<FAILARIUM_CASE_ROOT>/src/mine.py\n",
        [],
    )


@needs("node")
def test_node_finds_its_packages_although_they_are_not_stored(project):
    root = project({"a.js": "require('left')", "node_modules/left/index.js": "process.exit(7)"})

    case = fa.capture(["node", "a.js"], root=root)

    assert (list(case.files), fa.replay(case).outcome.exit_code) == (["a.js"], 7)


@pytest.mark.parametrize(
    ("command", "options", "code", "cause"),
    [
        ("python task.py", {}, "validation_error", "list of words"),
        ([], {}, "validation_error", "empty"),
        (["no-such-program"], {}, "execution_error", "not found"),
        (["./task.py"], {}, "execution_error", "not an executable"),
        (["true"], {"cwd": ".."}, "validation_error", "inside"),
        (["true"], {"root": "/no/such/root"}, "validation_error", "not a folder"),
        (["true"], {"timeout": 0}, "validation_error", "timeout"),
        (["true"], {"timeout": float("nan")}, "validation_error", "timeout"),
        (["true"], {"env": "HOME"}, "validation_error", "list"),
        (["true"], {"env": ["A=1"]}, "validation_error", "set A first"),
        (["true"], {"stdin": Path("/no/such/input")}, "validation_error", "not a file"),
        (["true"], {"predicate": lambda outcome: True}, "validation_error", "built-in"),
    ],
)
def test_bad_arguments_are_refused_by_name(project, command, options, code, cause):
    with refused(code, cause):
        fa.capture(command, **{"root": project({"task.py": ""}), **options})


def test_a_file_past_the_limit_is_refused_before_it_is_read(project):
    root = project({"huge.bin": ""})
    os.truncate(root / "huge.bin", 50 << 30)

    with refused("limit_exceeded", "huge.bin"):
        fa.capture(["true"], root=root)


def test_captures_run_side_by_side_off_the_main_thread(project):
    roots = [project({"n": str(n)}, f"p{n}") for n in range(6)]
    before = os.getcwd(), dict(os.environ)

    with ThreadPoolExecutor(6) as pool:
        cases = list(pool.map(lambda root: fa.capture(sh("sleep 0.1; cat n"), root=root), roots))

    assert [int(case.expected.stdout) for case in cases] == list(range(6))
    assert (os.getcwd(), dict(os.environ)) == before


@pytest.mark.slow
def test_importing_the_library_prints_starts_and_loads_nothing():
    script = (
        "import sys, threading, failarium\n"
        "heavy = {'attrs', 'cattrs', 'click', 'cryptography', 're2', 'rich', 'stevedore'}\n"
        "assert not heavy & sys.modules.keys() and threading.active_count() == 1\n"
        "assert all(getattr(failarium, name) is not None for name in failarium.__all__)"
    )

    assert subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT) == b""
