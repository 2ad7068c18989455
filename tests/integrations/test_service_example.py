"""As docs/performance/embedding.md says: examples/service on each framework, under load."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from support.tools import OFFLINE, REPOSITORY, STRANDS, needs

pytestmark = [pytest.mark.slow, needs("bwrap")]

# For each, the module that must be installed.
FRAMEWORKS = {
    "litellm": "litellm",
    "dspy": "dspy",
    "smolagents": "smolagents",
    "llama_index": "llama_index",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
    "langgraph": "langchain",
}


@pytest.mark.parametrize("framework", [*FRAMEWORKS, pytest.param("strands", marks=needs(STRANDS))])
def test_a_service_keeps_replays_shrinks_stresses_and_verifies_a_run(framework, tmp_path):
    python = STRANDS if framework == "strands" else sys.executable
    modules = ["fastapi", FRAMEWORKS[framework]] if framework in FRAMEWORKS else []
    if not (os.environ.get("CI") or all(map(importlib.util.find_spec, modules))):
        pytest.skip("install the `frameworks` extra")
    session = [sys.executable, "-m", "integrations.service_session", framework, python]
    env = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(REPOSITORY / "tests")}

    done = subprocess.run([*OFFLINE, *session], cwd=tmp_path, env=env, capture_output=True)

    assert done.returncode == 0, done.stderr.decode()[-5000:]
    found = json.loads(done.stdout)
    assert (len(found["kept"]), found["replays"], found["fix"]) == (1, True, "not_seen")
    assert found["exchanges"] == [6, 1]
    assert found["stress"] == {"baseline": True, "pay_back-response-lost": False}
    # The other users were served throughout, and no trial reached the provider or the database.
    assert set(found["answers"]) == {"49.0"}
    assert len(found["answers"]) > 4
    assert found["refunds"] == {"A-1": len(found["answers"]), "B-2": 1}
    assert found["asked"] == 4
