import os

import pytest

from support.tools import cli_json

FAULTS = {
    "missing": ("no_such_module:Thing", "ModuleNotFoundError"),
    "exits": ("exiting:Thing", "SystemExit"),
    "partial": ("partial_plugin:Half", "lacks dump, moves"),
    "text": ("partial_plugin:Half", "taken"),
}


@pytest.fixture
def broken(project):
    """An environment in which a package with only broken plugins is installed."""
    points = "".join(f"{name} = {target}\n" for name, (target, _) in FAULTS.items())
    site = project(
        {
            "broken-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n",
            "broken-1.0.dist-info/entry_points.txt": f"[failarium.reducers]\n{points}",
            "exiting.py": "raise SystemExit(9)",
            "partial_plugin.py": "class Half:\n    def parse(self, data): return data",
        },
        "site",
    )
    return {**os.environ, "PYTHONPATH": str(site)}


def test_each_broken_plugin_is_named_with_its_cause(broken):
    listed = cli_json("plugins", env=broken)["plugins"]

    errors = {entry["name"]: entry["error"] for entry in listed if entry["error"]}
    assert errors.keys() == FAULTS.keys()
    assert all(cause in errors[name] for name, (_, cause) in FAULTS.items())
    assert {"text", "json", "files", "env"} <= {e["name"] for e in listed if not e["error"]}


@pytest.mark.slow
def test_a_broken_plugin_breaks_only_what_asks_for_it(broken, project):
    root = project({"a.txt": "one\nbad\ntwo\n"})
    command = ["reduce", "a.txt", "--out", "b.txt", "--exit-code", "0"]
    test = ["--", "grep", "-q", "bad", "{input}"]

    error = cli_json(*command, "--reducer", "missing", *test, cwd=root, env=broken, status=2)
    cli_json(*command, *test, cwd=root, env=broken)

    assert (error["code"], "no_such_module" in error["message"]) == ("plugin_error", True)
    assert (root / "b.txt").read_text() == "bad"
