"""Record what the installed Failarium offers and writes, as a release that later code must honour.

cd tests && ../.venv/bin/python -m released.record NAME
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import failarium as fa
from released import surface
from released.cli_surface import cli_surface
from released.mcp_surface import mcp_surface
from released.plugin_surface import plugin_surface
from released.project import PASSPHRASE
from released.python_surface import python_surface
from released.scenario import run_scenario


def record(release, scratch):
    surfaces = {
        "python": python_surface(),
        "plugins": plugin_surface(),
        "cli": cli_surface(),
        "json": run_scenario(scratch),
        "mcp": mcp_surface(scratch),
    }
    release.mkdir()
    for part, names in surfaces.items():
        surface.write(names, release / f"{part}.txt")
    _keep_files(scratch, release / "files")


def _keep_files(scratch, files):
    """Keep one file of each format that the scenario wrote, and note what a reader must find."""
    # Two formats travel inside others: the run holds a version 2 case, and the bundle a version 1.
    shutil.copytree(scratch / "runs" / "repeat", files / "run")
    shutil.copy(scratch / "orders.bundle", files / "sealed.bundle")
    (failing,) = (scratch / "stress" / "cases").iterdir()
    shutil.copy(failing, files / "stress.failarium")
    shutil.copy(scratch / "written.yaml", files / "plan.yaml")

    cases = ("sealed.bundle", "run/case.failarium", "stress.failarium")
    plan = fa.stress_plan(files / "run" / "case.failarium", plan=files / "plan.yaml")
    expected = {
        "case_ids": {
            name: fa.Archive.read(files / name, passphrase=PASSPHRASE).id for name in cases
        },
        "plan_hash": plan.hash,
        "planned_cases": [planned.id for planned in plan.cases()],
    }
    (files / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", help="the release's version or commit, which names its folder")
    release = Path(__file__).parent / parser.parse_args().name
    if release.exists():
        parser.error(f"{release} exists, and a release is recorded only once; give another name")
    with tempfile.TemporaryDirectory() as scratch:
        record(release, Path(scratch).resolve())
    print(f"Recorded {release}")


if __name__ == "__main__":
    main()
