"""Wiring that makes a plan's cases part of a project's tests. Its commands are the user's own."""

import json
import shlex
from collections.abc import Callable
from importlib import resources
from typing import Any, Literal

import yaml

Wiring = Literal["pytest", "github-actions", "compose", "testcontainers"]

MANIFEST = "stress-cases.json"
_REPORTS = ".failarium/stress"
_PYTHON = "3.12"
_HEADING = "# Written by `failarium testgen`, for you to edit.\n"
_INSTALL = "# List Failarium in this file, by its git URL.\npip install -r requirements.txt\n"


def files(manifest: dict[str, Any], wirings: list[Wiring]) -> dict[str, str]:
    """The names and texts of the manifest and of each wiring."""
    script = _script(manifest)
    container = {"image": f"python:{_PYTHON}-slim", "script": f"set -e\n{_INSTALL}{script}\n"}
    manifest = {**manifest, "container": container}
    makers: dict[Wiring, Callable[[], tuple[str, str]]] = {
        "pytest": lambda: _copied("test_stress.py"),
        "testcontainers": lambda: _copied("test_stress_container.py"),
        "github-actions": lambda: ("stress.yml", _yaml(_workflow(script))),
        "compose": lambda: ("compose.yaml", _yaml(_compose(manifest))),
    }
    return dict(
        [(MANIFEST, json.dumps(manifest, indent=2) + "\n"), *(makers[w]() for w in wirings)]
    )


def _copied(name: str) -> tuple[str, str]:
    """These read all that they need from the manifest, so no text of the user's becomes code."""
    source = resources.files(__package__) / "templates" / f"{name}.txt"
    return name, _HEADING + source.read_text("utf-8")


def _script(manifest: dict[str, Any]) -> str:
    options = manifest["options"]
    words = ["failarium", "stress", manifest["source"], f"--report-dir={_REPORTS}"]
    words += [f"--{n}={v}" for n, v in options.items() if v and n not in ("program", "env")]
    words += [f"--env={name}" for name in options["env"]]
    return shlex.join([*words, "--", *options["program"]] if options["program"] else words)


def _workflow(script: str) -> dict[str, Any]:
    always = {"if": "always()"}
    steps = [
        {"uses": "actions/checkout@v4", "with": {"persist-credentials": False}},
        {"uses": "actions/setup-python@v5", "with": {"python-version": _PYTHON}},
        {"name": "Install", "run": _INSTALL},
        # GitHub expands ${{ }} before the shell runs. A `$` is always inside single quotes here.
        {"name": "Stress the agent", "run": script.replace("${{", "$''{{")},
        {
            **always,
            "uses": "github/codeql-action/upload-sarif@v4",
            "continue-on-error": True,
            "with": {"sarif_file": f"{_REPORTS}/stress.sarif", "category": "failarium"},
        },
        {
            **always,
            "uses": "actions/upload-artifact@v4",
            # The reports only: the saved cases hold prompts and results.
            "with": {
                "name": "stress",
                "path": f"{_REPORTS}/stress.*",
                "include-hidden-files": True,
            },
        },
    ]
    return {
        "name": "Stress",
        "on": ["push", "pull_request"],
        "permissions": {"contents": "read", "security-events": "write"},
        "jobs": {"stress": {"runs-on": "ubuntu-latest", "timeout-minutes": 30, "steps": steps}},
    }


def _compose(manifest: dict[str, Any]) -> dict[str, Any]:
    def literal(text: str) -> str:
        return text.replace("$", "$$")

    service = {
        "image": manifest["container"]["image"],
        "working_dir": "/project",
        "volumes": [{"type": "bind", "source": literal(manifest["project"]), "target": "/project"}],
        "command": ["sh", "-c", literal(manifest["container"]["script"])],
    }
    return {"services": {"stress": service}}


class _WiringDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _yaml(document: dict[str, Any]) -> str:
    return _HEADING + yaml.dump(document, Dumper=_WiringDumper, sort_keys=False, width=1 << 20)
