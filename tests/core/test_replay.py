import os

import attrs
import pytest

import failarium as fa
from support import archives
from support.tools import refused

TASK = "import json\nprint(open('greeting').read())\njson.load(open('data.json'))['total']"


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for name, text in {"task.py": TASK, "greeting": "hello", "data.json": "{}"}.items():
        (root / name).write_text(text)
    return fa.capture(["python", "task.py"], root=root)


def edited(case, **files):
    return attrs.evolve(case, files={**case.files, **files})


def test_a_matching_replay_has_nothing_to_explain(case):
    result = fa.replay(case)

    assert (result.matched, result.verdict, result.same_failure) == (True, fa.Verdict.SEEN, True)
    assert (result.outcome, result.diff, result.differences) == (case.expected, "", ())


def test_other_output_is_a_mismatch_with_a_diff_but_may_be_the_same_failure(case):
    result = fa.replay(edited(case, greeting="goodbye"))

    assert (result.matched, result.same_failure) == (False, True)
    assert result.comparisons == {"exit_code": True, "stdout": False, "stderr": True}
    assert result.diff.splitlines()[-2:] == ["-hello", "+goodbye"]


def test_another_crash_is_not_the_same_failure(case):
    result = fa.replay(edited(case, **{"data.json": "{"}))

    assert (result.verdict, result.same_failure) == (fa.Verdict.NOT_SEEN, False)


def test_a_mismatch_names_what_differs_from_the_capturing_machine(case):
    machine = attrs.evolve(
        case.machine, platform="plan9-mips", python="3.0.1", packages={"attrs": "1.0"}
    )

    result = fa.replay(attrs.evolve(edited(case, greeting=""), machine=machine))

    assert [line.split(" at capture")[0] for line in result.differences] == [
        "platform: plan9-mips",
        "Python: 3.0.1",
        "attrs: 1.0",
    ]


@pytest.mark.slow
def test_the_diff_of_long_output_starts_where_it_matters(project):
    lines = "".join(f"line {n}\n" for n in range(400_000))
    case = fa.capture(["cat", "log"], root=project({"log": lines}))

    diff = fa.replay(edited(case, log=lines.replace("line 300000\n", "changed\n"))).diff

    assert "\n-line 300000\n+changed\n" in diff
    assert len(diff) < 2000


def test_a_stored_predicate_decides_and_a_given_one_overrides_it(case):
    stored = attrs.evolve(edited(case, greeting="x"), predicate=fa.stderr_contains("KeyError"))

    assert fa.replay(stored).matched
    assert not fa.replay(stored, predicate=lambda outcome: b"hello" in outcome.stdout).matched


def test_a_replay_that_times_out_is_inconclusive(case):
    result = fa.replay(edited(case, **{"task.py": "while True: pass"}), timeout=0.2)

    assert (result.verdict, result.matched) == (fa.Verdict.INCONCLUSIVE, False)


def test_a_program_that_is_not_here_is_an_error(case):
    with refused("execution_error", "no-such-program"):
        fa.replay(attrs.evolve(case, command=["no-such-program"]))


def test_an_interpreter_from_another_machine_is_stood_in_for(case):
    assert fa.replay(attrs.evolve(case, command=["/their/venv/bin/python", "task.py"])).matched


def test_the_workspace_is_kept_on_request_and_must_be_empty(case, tmp_path):
    assert fa.replay(case, workspace=tmp_path / "kept").matched
    assert sorted(os.listdir(tmp_path / "kept")) == list(case.files)

    with refused("conflict_error"):
        fa.replay(case, workspace=tmp_path / "kept")


def test_a_run_leaves_nothing_behind_even_what_it_locked(tmp_path):
    script = f"mkdir -p a/b $TMPDIR/c; chmod 0 a/b a $TMPDIR/c; dirname $PWD >{tmp_path}/where"

    fa.replay(fa.Case(command=["sh", "-c", script]))

    assert not os.path.exists((tmp_path / "where").read_text().strip())


def test_the_recorded_fixed_environment_is_applied(tmp_path):
    path = fa.Archive.write(
        fa.Case(command=["sh", "-c", "echo $TZ $HERE"]), tmp_path / "a.failarium"
    )
    recorded = {"fixed": {"TZ": "Asia/Tokyo"}, "workspace_variable": "HERE"}
    archives.edit_manifest(path, lambda manifest: manifest.update(environment=recorded))

    assert fa.replay(fa.Archive.read(path)).outcome.stdout == b"Asia/Tokyo <FAILARIUM_CASE_ROOT>\n"
