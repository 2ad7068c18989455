"""Asking the Python that a case would use what it is and what it has installed."""

import json
import os
import platform
import sys
from pathlib import Path

import attrs

from failarium._model.case import Case
from failarium._model.machine import Machine
from failarium._runner import environment
from failarium._runner.options import RunSettings
from failarium._runner.run import run
from failarium._runner.sandbox.mounts import View

# It reads folder names, since importlib.metadata would take longer than most commands do.
_SCRIPT = """
import json, os, sys
packages, sources = {}, [entry for entry in sys.path if entry]
for folder in reversed(list(filter(os.path.isdir, sources))):
    for entry in os.listdir(folder):
        name, dash, version = entry[: -len(".dist-info")].partition("-")
        if dash and entry.endswith(".dist-info"):
            packages[name.lower().replace("_", "-")] = version
            try:
                with open(os.path.join(folder, entry, "direct_url.json")) as file:
                    origin = json.load(file)
                if origin["dir_info"]["editable"]:
                    from urllib.parse import unquote
                    sources.append(unquote(origin["url"][len("file://") :]))
            except (OSError, ValueError, KeyError):
                pass
print(json.dumps(["%d.%d.%d" % sys.version_info[:3], packages, sources]))
"""
_SECONDS = 20
_SHEBANG_BYTES = 512


@attrs.frozen
class MachineFacts:
    machine: Machine
    import_folders: tuple[str, ...] = ()
    """Where that Python imports from, editable installs included."""


def probe(case: Case, settings: RunSettings) -> MachineFacts:
    """This machine as `case` meets it. The question is a run like any other, under `settings`."""
    bare = Machine(platform=f"{sys.platform}-{platform.machine()}")
    python = _interpreter(
        case, View(settings.trusted).shows if settings.isolate else environment.everything
    )
    if python is None:
        return MachineFacts(bare)
    question = Case(
        command=[python, "-c", _SCRIPT],
        files=case.files.only([".python-version", ".tool-versions"]),
        cwd=case.cwd,
        env=case.env,
        runtimes=case.runtimes,
        timeout=_SECONDS,
    )
    answer = run(
        question,
        attrs.evolve(
            settings, workspace=None, program=None, clock=False, timeout=None, max_output=None
        ),
    )
    try:
        version, packages, folders = json.loads(answer.stdout.splitlines()[-1])
        return MachineFacts(attrs.evolve(bare, python=version, packages=packages), tuple(folders))
    except (IndexError, TypeError, ValueError):
        return MachineFacts(bare)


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
