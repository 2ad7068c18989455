"""Codex CLI, Aider and Strands, from real/install.sh, where the only network is loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import failarium as fa
from support.tools import OFFLINE, REPOSITORY, STRANDS, needs

REAL = Path(__file__).parent / "real"
CODEX, AIDER = REAL / "node_modules/.bin/codex", REAL / ".venv/bin/aider"
EDIT = "calc.py\n```python\n<<<<<<< SEARCH\ntotal = 1\n=======\ntotal = 2\n>>>>>>> REPLACE\n```\n"
SHELL_CALL = [["exec_command", {"cmd": "sed -i s/1/2/ calc.py && cat calc.py"}]]

pytestmark = [pytest.mark.slow, needs("bwrap")]


@pytest.mark.parametrize(
    ("command", "answers", "preset"),
    [
        pytest.param(
            [CODEX, "exec", "--sandbox", "workspace-write", *flags, "Make the total 2."],
            [SHELL_CALL, "Done."],
            "codex",
            marks=needs(CODEX),
            id=" ".join(["codex", *flags]),
        )
        for flags in ([], ["--json"])
    ]
    + [
        pytest.param(
            [AIDER, "--model", "gpt-4o", "--yes-always", "-m", "Make the total 2.", "calc.py"],
            [EDIT],
            "aider",
            marks=needs(AIDER),
            id="aider",
        )
    ],
)
def test_an_agents_edit_is_captured_and_made_again_on_replay(
    command, answers, preset, project, tmp_path
):
    project({"calc.py": "total = 1\n"})
    (home := tmp_path / "home").mkdir()
    env = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONPATH": REPOSITORY / "tests"}
    session = [sys.executable, REAL / "session.py", json.dumps(answers), *command]

    finished = subprocess.run(
        [*OFFLINE, *session], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )

    assert finished.returncode == 0, finished.stderr
    said, case = json.loads(finished.stdout), fa.Archive.read(tmp_path / "bug.failarium")
    assert said["captured"]["notes"][0]["message"].startswith(f"used the preset {preset}")
    assert case.expected.exit_code == 0
    assert len(case.tape) == said["requests"] == len(answers)  # so there was no side traffic
    assert not case.tape.notes
    assert said["replayed"]["comparisons"] == {"exit_code": True, "stdout": True, "stderr": True}
    assert (tmp_path / "replayed/calc.py").read_text() == "total = 2\n"


@needs(STRANDS)
def test_strands_on_bedrock_replays_shrinks_and_is_fixed_without_aws(tmp_path):
    env = {"HOME": tmp_path, "PATH": os.environ["PATH"], "PYTHONPATH": REPOSITORY / "tests"}
    session = [*OFFLINE, STRANDS, REAL / "strands/session.py"]

    finished = subprocess.run(
        session, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=280
    )

    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == {
        "recorded": 3,
        "replays": True,
        "small": [["lookup", {"order": "A-37"}]],
        "fixed": "not_seen",
    }
