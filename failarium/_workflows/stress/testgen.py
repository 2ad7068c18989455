"""Testgen: list a plan's cases in a manifest, and wire them into a project's tests."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from failarium._archive import Archive
from failarium._cases.load import CaseLike, path_of
from failarium._model.case import Command, words
from failarium._runner.run import NO_COMMAND
from failarium._util import atomic, validators
from failarium._util.errors import invalid
from failarium._workflows.stress import testgen_files
from failarium._workflows.stress.inputs import load, stress_plan
from failarium._workflows.stress.testgen_files import Wiring

PathLike = str | os.PathLike[str]

_CASE_FILE = "recording.failarium"


def generate_tests(
    source: CaseLike,
    out: PathLike,
    *,
    wiring: Iterable[Wiring] = ("pytest",),
    plan: PathLike | None = None,
    program: Command | None = None,
    root: PathLike | None = None,
    env: Iterable[str] = (),
    budget: int | None = None,
    seed: int = 0,
    pairs: int = 0,
    passphrase: str | bytes | None = None,
    force: bool = False,
) -> tuple[Path, ...]:
    """Write `stress-cases.json` and each `wiring` into the folder `out`, and give their paths.

    The current folder is taken for the project's root, and the files name all else from there.
    A case that is not given by its path is written into `out` too. The other options are those
    of `stress`.
    """
    wirings = list(dict.fromkeys(validators.items(wiring)))
    for unknown in set(wirings) - set(get_args(Wiring)):
        raise invalid(f"wiring is any of {', '.join(get_args(Wiring))}, not {unknown!r}")
    case = load(source, passphrase)
    if program is None and case.command == (NO_COMMAND,):
        raise invalid(f"{case.name!r} has no command; say what to run, after -- or as program=")
    chosen = stress_plan(case, plan=plan)
    subset = {"budget": budget, "seed": seed, "pairs": pairs}
    planned = chosen.cases(budget=budget, seed=seed, pairs=pairs)
    place = path_of(source) or Path(out, _CASE_FILE)
    manifest = {
        "version": 1,
        "project": _relative(".", out),
        "source": _relative(place),
        "options": {
            "plan": plan and _relative(plan),
            "root": root and _relative(root),
            "env": validators.texts(env),
            "program": program and words(program),
            **subset,
        },
        "plan_hash": chosen.hash,
        "cases": [{"id": c.id, "fault": c.fault, "category": c.category} for c in planned],
    }
    texts = {Path(out, name): text for name, text in testgen_files.files(manifest, wirings).items()}
    for path in texts:
        atomic.check_file(path, force=force)
    written = (
        [Archive.write(case, place, force=force, passphrase=passphrase)] if case is source else []
    )
    for path, text in texts.items():
        with atomic.new_file(path, force=force) as file:
            file.write(text.encode())
    return (*texts, *written)


def _relative(path: PathLike, start: PathLike = ".") -> str:
    """With a dot in front, so that no tool takes it for an option or a volume's name."""
    found = os.path.relpath(os.path.realpath(path), os.path.realpath(start))
    return found if found.partition("/")[0] in (".", "..") else f"./{found}"
