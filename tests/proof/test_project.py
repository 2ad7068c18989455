"""Named actions, and the inventory."""

import pytest

import failarium as fa
from support.experiments import contents, shell
from support.tools import cli_json, refused

ACTIONS = """
[tool.failarium.defaults]
trials = 3
good = "v1"

[tool.failarium.actions.flaky]
run = "repeat"
description = "How often, déjà vu"
command = ["sh", "main.sh", "--flag"]
stdout_contains = ["--flag"]
no-save = true
"""


@pytest.mark.slow
def test_an_action_runs_from_anywhere_in_the_project_and_takes_more_arguments(project):
    root = project({"pyproject.toml": ACTIONS, "main.sh": 'echo "$1"', "deep/file": ""})

    data = cli_json("actions", "run", "flaky", "--trials", "2", cwd=root / "deep")

    assert (data["seen"], data["path"]) == (2, None)


@pytest.mark.slow
def test_listing_shows_the_whole_command_and_runs_nothing(project, tmp_path):
    root = project({"pyproject.toml": ACTIONS, "main.sh": f"touch {tmp_path}/ran"})

    (listed,) = cli_json("actions", "list", cwd=root)["actions"]

    assert " ".join(listed["arguments"]) == (
        "repeat --trials 3 --no-save --stdout-contains --flag -- sh main.sh --flag"
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("prefix", ["", "tool.failarium."])
def test_a_file_of_its_own_is_read_however_it_was_saved(project, encoding, prefix):
    text = ACTIONS.replace("tool.failarium.", prefix).replace("\n", "\r\n")
    root = project({"failarium.toml": text.encode(encoding), "pyproject.toml": "[tool.ruff]"})

    assert fa.actions(root)["flaky"].description == "How often, déjà vu"


@pytest.mark.parametrize(
    ("files", "code", "why"),
    [
        ({"failarium.toml": "[actions"}, "format_error", "not valid TOML"),
        ({"failarium.toml": "[action.a]"}, "validation_error", "action"),
        ({"failarium.toml": "[actions.a]\ntrials = 1"}, "validation_error", "run"),
        ({"failarium.toml": "[actions.a]\nrun = 'b'\ncommand = 'c d'"}, "validation_error", "list"),
        ({"failarium.toml": "", "pyproject.toml": ACTIONS}, "validation_error", "keep only one"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(project, files, code, why):
    with refused(code, why):
        fa.actions(project(files))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "why"), [("trails = 1", "did you mean 'trials'"), ("jobs = 'x'", "sets jobs wrongly")]
)
def test_listing_checks_each_setting(project, line, why):
    root = project({"pyproject.toml": ACTIONS + line})

    assert why in cli_json("actions", cwd=root, status=2)["message"]


@pytest.fixture
def storage(project):
    root = project({"stray.log": "12345"})
    case = shell("exit 1")
    fa.Archive.write(case, root / "bug.failarium")
    fa.verify_fix(case, root=project({"main.sh": ""}, "fix"), trials=1, out=root / "runs/check")
    return root


def test_the_inventory_counts_each_byte_once_and_changes_nothing(storage):
    before = contents(storage)

    found = fa.inventory(storage)

    assert (found.bytes, found.files) == (sum(map(len, before.values())), len(before))
    assert [(item.path, item.kind, item.refers_to) for item in found.items] == [
        ("bug.failarium", "case", ()),
        ("runs/check", "verify-fix", ("bug.failarium",)),
        ("stray.log", "unknown", ()),
    ]
    assert (found.complete, contents(storage)) == (True, before)


def test_the_inventory_follows_no_link(project):
    root = project({})
    (root / "elsewhere").symlink_to(project({"big": "x" * 9000}, "outside"))
    (root / "loop").symlink_to(root)

    assert fa.inventory(root).bytes < 9000


@pytest.mark.slow
def test_an_incomplete_scan_cannot_say_that_it_is_within_budget(storage):
    def budget(**options):
        return fa.inventory(storage, **options).budget

    assert budget(max_bytes=10**6) == "within"
    assert budget(max_bytes=10**6, max_entries=5) == "unknown"
    assert budget(max_bytes=1, max_entries=5) == "over"
    assert cli_json("runs", "list", storage, "--max-bytes", "1", status=3)["budget"] == "over"


def test_a_damaged_run_is_still_counted(storage):
    (storage / "runs/check/run.json").write_text("{")

    found = fa.inventory(storage)

    assert (found.complete, found.items[1].kind) == (False, "unknown")
    assert found.files == len(contents(storage))
