"""Generated wiring: pytest's is run, and the others are validated and have their command run."""

import json
import os
import subprocess
import sys

import pytest
import yaml

import failarium as fa
from support.incidents import LOOP, write_incident
from support.tools import needs, refused

ODD = "${{ github.event.issue.title }} $(touch hacked) 'x\n$HOME"
ALL = ["pytest", "github-actions", "compose", "testcontainers"]


@pytest.fixture
def generated(project, monkeypatch):
    root = project({"loop.py": LOOP.read_text()})
    write_incident(root / "my $incident")
    monkeypatch.chdir(root)
    command = ["python", "-S", "loop.py", "--unsafe", ODD]
    fa.generate_tests("my $incident", "tests/gate", wiring=ALL, program=command, budget=2)
    return root / "tests" / "gate"


@pytest.mark.slow
def test_the_pytest_wiring_runs_one_test_for_each_case(generated):
    command = [sys.executable, "-m", "pytest", "-q", "test_stress.py"]
    bare = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    finished = subprocess.run(command, cwd=generated, env=bare, capture_output=True, text=True)

    assert "1 failed, 2 passed" in finished.stdout, finished.stdout
    assert "refund was committed" in finished.stdout


@pytest.mark.slow
def test_the_workflows_command_gets_its_words_as_they_were_given(generated, tmp_path):
    steps = yaml.safe_load((generated / "stress.yml").read_text())["jobs"]["stress"]["steps"]
    script = next(step["run"] for step in steps if step.get("name") == "Stress the agent")

    finished = subprocess.run(["bash", "-c", script], capture_output=True, text=True)

    assert "${{" not in script
    assert finished.returncode == 3, finished.stderr
    (saved,) = generated.parents[1].glob(".failarium/stress/cases/*.failarium")
    assert fa.Archive.read(saved).command[-1] == ODD


@needs("actionlint")
def test_the_workflow_passes_actionlint(generated):
    finished = subprocess.run(["actionlint", generated / "stress.yml"], capture_output=True)

    assert finished.returncode == 0, finished.stdout


@needs("docker-compose")
def test_compose_reads_its_file_and_expands_nothing_in_it(generated):
    command = ["docker-compose", "-f", generated / "compose.yaml", "config", "--format", "json"]

    service = json.loads(subprocess.check_output(command))["services"]["stress"]

    script = json.loads((generated / "stress-cases.json").read_text())["container"]["script"]
    assert service["command"][-1].replace("$$", "$") == script
    assert service["volumes"][0]["source"] == str(generated.parents[1])


def test_the_testcontainers_wiring_is_valid_python(generated):
    compile((generated / "test_stress_container.py").read_text(), "wiring", "exec")


def test_nothing_is_replaced_unless_asked(generated):
    with refused("conflict_error"):
        fa.generate_tests("my $incident", generated, program=["python"])
