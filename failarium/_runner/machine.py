"""Asking the Python that a case would use what it is and what it has installed."""

import json
import os
import platform
import re
import sys
from pathlib import Path

import attrs

from failarium._model.case import Case
from failarium._model.machine import Machine, missing_packages
from failarium._model.outcome import Outcome, Problem, tails
from failarium._runner import environment
from failarium._runner.child import run_child
from failarium._runner.options import RunSettings
from failarium._runner.python import describe
from failarium._runner.python.usage import PythonUsage
from failarium._runner.sandbox.mounts import View
from failarium._util.wording import some

_SCRIPT = Path(describe.__file__)
_NO_MODULE = re.compile(r"No (?:module named|package metadata was found for) '?([\w.-]+)")
_MOST_NAMED = 3
_SECONDS = 20
_SHEBANG_BYTES = 512


@attrs.frozen
class MachineFacts:
    machine: Machine
    import_folders: tuple[str, ...] = ()
    """Where that Python imports from, editable installs included."""
    prefix: str | None = None


def probe(case: Case, settings: RunSettings, usage: PythonUsage | None = None) -> MachineFacts:
    """This machine as `case` meets it. The question is a run like any other, under `settings`.

    With what a run of the case used, the answer also says which packages it needs.
    """
    bare = _bare()
    shows = View(settings.trusted).shows if settings.isolate else environment.everything
    python = _interpreter(case, shows) or (usage and usage.python)
    if not (python or (case.machine and case.machine.python)):
        return MachineFacts(bare)
    question = Case(
        command=[python or "python3", "-c", _SCRIPT.read_text("utf-8")],
        files=case.files.only([".python-version", ".tool-versions"]),
        stdin=os.fsencode(" ".join(usage.modules)) if usage else None,
        cwd=case.cwd,
        env=case.env,
        runtimes=case.runtimes,
        timeout=_SECONDS,
    )
    asking = RunSettings(isolate=settings.isolate, trusted=settings.trusted)
    answer = run_child(question, asking, given={}, built=settings.rebuilt(case))
    try:
        said = json.loads(answer.stdout.splitlines()[-1])
        folders, prefix = tuple(said.pop("path")), said.pop("prefix")
        return MachineFacts(attrs.evolve(bare, **said), folders, prefix)
    except (AttributeError, LookupError, TypeError, ValueError):
        return MachineFacts(bare)


def of_this_process() -> Machine:
    said = describe.describe(set(sys.modules))
    return attrs.evolve(_bare(), **{name: said[name] for name in said.keys() - {"path", "prefix"}})


def _bare() -> Machine:
    return Machine(platform=f"{sys.platform}-{platform.machine()}")


def with_missing_packages(case: Case, settings: RunSettings, outcome: Outcome) -> Outcome:
    """`outcome`, as no fair test if it failed for want of packages that the captured run had."""
    then = case.machine
    if outcome.exit_code == 0 or not (then and then.packages):
        return outcome
    wanted = _not_found(outcome) - _not_found(case.expected)
    if any(problem.kind == "spawn" for problem in outcome.problems):
        wanted |= {os.path.basename(case.command[0])} & then.packages.keys()
    if not wanted:
        return outcome
    missing = missing_packages(then, probe(case, settings).machine, wanted)
    if not missing:
        return outcome
    names = some((f"{name} {then.packages[name]}" for name in missing), _MOST_NAMED)
    why = f"this Python lacks {names}; pass --rebuild (rebuild=True) to build the case's own"
    if settings.rebuild:
        why = f"the rebuild lacks {names}, which it cannot take from the index; see --with"
    others = (problem for problem in outcome.problems if problem.kind != "spawn")
    return attrs.evolve(outcome, problems=(Problem("package", why), *others))


def _not_found(outcome: Outcome) -> set[str]:
    return set(_NO_MODULE.findall("\n".join(tails(outcome))))


def _interpreter(case: Case, shows: environment.Shows) -> str | None:
    """The Python that the command is, or that its `#!` line names."""
    program = case.command[0]
    if environment.is_python(program):
        return program
    words = _first_line(case, shows).split()
    return next(filter(environment.is_python, words), None)


def _first_line(case: Case, shows: environment.Shows) -> str:
    program, files = case.command[0], case.files
    path = os.path.normpath(os.path.join(case.cwd, environment.expand(program, Path("."))))
    if "/" in program and path in files:
        head = files.blobs[path].read(0, _SHEBANG_BYTES)
    else:
        for folder, place in environment.find_runtimes(case, shows).items():
            if path.startswith(folder + "/"):
                program = place + path.removeprefix(folder)
        try:
            with open(
                environment.locate(program, Path("/"), os.environ, shows) or "", "rb"
            ) as file:
                head = file.read(_SHEBANG_BYTES)
        except OSError:
            return ""
    line = head.partition(b"\n")[0].decode(errors="replace")
    return line[2:] if line.startswith("#!") else ""
