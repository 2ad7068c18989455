import re
import shlex
import subprocess
import sys

import pytest

from support.experiments import git
from support.tools import REPOSITORY, cli_json, needs

EXAMPLE = REPOSITORY / "examples" / "regression"


@needs("git")
@pytest.mark.slow
def test_the_example_goes_from_a_regression_to_a_verified_fix_with_no_provider(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "prepare.py", tmp_path], check=True)
    steps = re.findall(
        r"^failarium (.+?) +# exits (\d)$", (EXAMPLE / "README.md").read_text(), re.M
    )
    fewer = {"verify-fix": ["--trials=1", "--baseline-trials=1"], "bisect": ["--trials=1"]}

    bisected, minimized, skips, crashes, changes_input, real = (
        cli_json(*words, *fewer.get(words[0], []), cwd=tmp_path, status=int(status))
        for words, status in ((shlex.split(line), status) for line, status in steps)
    )

    history = git(tmp_path / "repo", "rev-list", "--reverse", "main").split()
    assert (len(history), bisected["first_bad"]) == (30, history[18])
    assert "skipped" in {probe["state"] for probe in bisected["probes"]}
    assert minimized["size"] < minimized["original_size"]
    assert "missed the checkpoint" in skips["reasons"][0]
    assert "AttributeError" in crashes["reasons"][0]
    assert "orders.json" in changes_input["reasons"][1]
    assert real["passed"]
