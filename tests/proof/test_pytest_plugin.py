import re
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from support.experiments import BUGGY, FIXED, comma_case
from support.provider import serve

ASKS = """import os, httpx, pytest

def ask(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    answer = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return answer.is_success and answer.json()["choices"][0]["message"]["content"]
"""


@pytest.fixture(autouse=True)
def _only_this_plugin(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p failarium --assert=plain")


def run_pytest(root, *arguments):
    """Each test's result by the end of its id, and all that was printed."""
    command = [sys.executable, "-m", "pytest", "-v", "-W", "error", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    results = re.findall(r"^(?:\S+/)?(\S+::\S+) ([A-Z]+)\b", done.stdout, re.MULTILINE)
    return dict(results), done.stdout + done.stderr


def test_unless_asked_it_collects_nothing_and_loads_next_to_nothing(project):
    check = """import sys
def test_light():
    ours = {name for name in sys.modules if name.startswith(("failarium", "attr", "click"))}
    assert ours == {"failarium", "failarium.testing", "failarium.testing._pytest"}
"""
    root = project({"test_it.py": check, "bug.failarium": "not even a case"})

    assert run_pytest(root)[0] == {"test_it.py::test_light": "PASSED"}


@pytest.mark.slow
def test_a_folder_of_cases_runs_against_todays_source(project):
    scripts = {"fixed": FIXED, "regressed": BUGGY, "skips": "exit 0"}
    settings = "[pytest]\ntestpaths = tests\nfailarium_cases = .cases"
    root = project({"pytest.ini": settings, "tests/test_it.py": "def test_own(): pass"})
    case = comma_case()
    for name, script in scripts.items():
        project({f"{name}.sh": script})
        files = {f"{name}.sh": BUGGY, "input.txt": "1,299"}
        own = attrs.evolve(case, command=["sh", f"{name}.sh"], files=files)
        fa.Archive.write(own, root / ".cases" / f"{name}.failarium")
    project({".cases/damaged.failarium": "not a ZIP"})

    results, printed = run_pytest(root)
    reproduced, _ = run_pytest(root, "--failarium-expect=reproduced", ".cases/fixed.failarium")

    assert results == {
        "test_it.py::test_own": "PASSED",
        "damaged.failarium::fixed": "FAILED",
        "fixed.failarium::fixed": "PASSED",
        "regressed.failarium::fixed": "FAILED",
        "skips.failarium::fixed": "FAILED",
    }
    assert "the failure showed in 1 of 1 trials" in printed
    assert "inconclusive: it missed the checkpoint" in printed
    assert reproduced == {"fixed.failarium::reproduced": "PASSED"}


@pytest.mark.slow
def test_a_failing_test_is_saved_with_the_answer_that_failed_it_and_a_mark_plays_it(
    project, monkeypatch
):
    tests = """
def test_fails(): assert ask("hello") == "polite", "it was rude"
def test_passes(): pass
"""
    root = project(
        {"test_agent.py": ASKS + tests, "pytest.ini": "[pytest]\nfailarium_env = PYTEST_[AD]*"}
    )
    with serve(["rude"]) as provider, monkeypatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", provider.env["OPENAI_BASE_URL"])
        _, printed = run_pytest(root, "--failarium-save=saved")
        assert provider.count == 1
    (path,) = (root / "saved").iterdir()
    played = f"""
pytestmark = pytest.mark.failarium("saved/{path.name}")
def test_by_mark(): assert ask("hello") == "rude"
def test_by_fixture(failarium_playback): assert len(failarium_playback.tape) == 1
def test_swallows_a_miss(): ask("something else")
"""

    results, told = run_pytest(project({"test_played.py": ASKS + played}), "test_played.py")

    assert f"saved {path}\n" in printed
    assert fa.Archive.read(path).predicate == fa.failed_test(
        "test_agent.py::test_fails", message="AssertionError: it was rude"
    )
    assert list(results.values()) == ["PASSED", "PASSED", "ERROR"]
    assert "had no answer for" in told


@pytest.mark.slow
def test_a_failing_test_with_no_traffic_is_saved_as_a_case_that_replays(project):
    settings = "[pytest]\naddopts = --failarium-save saved\nfailarium_env = PYTEST_[AD]*"
    root = project({"pytest.ini": settings, "test_it.py": "def test_sum(): assert 1 + 1 == 3"})

    run_pytest(root)

    (path,) = (root / "saved").iterdir()
    assert fa.replay(fa.Archive.read(path)).matched
