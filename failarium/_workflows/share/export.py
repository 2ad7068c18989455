"""Export: a case as a plain folder, for someone who does not have Failarium."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from failarium._archive import Archive
from failarium._cases.load import CaseLike, load_case
from failarium._model import test_report
from failarium._model.case import Case
from failarium._model.machine import needed_packages
from failarium._model.manifest import ROOT_VARIABLE, TRIAL_VARIABLE
from failarium._model.outcome import STREAMS
from failarium._model.signature import ROOT
from failarium._model.tape import Tape
from failarium._redact.secrets import placeholder
from failarium._runner import environment, workspace
from failarium._runner.run import NO_COMMAND
from failarium._traffic.content_encoding import readable
from failarium._util import atomic
from failarium._util.blob import Blob, Spool
from failarium._util.wording import safe

_ARCHIVE = "case.failarium"
_EXPANSIONS = {ROOT: '"$root"', test_report.PLACEHOLDER: '"$temp/test-report.xml"'}
_HEAD = """\
#!/bin/sh
# Runs the case on a copy of files/, and exits as its command does. This is no sandbox.
set -eu
here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)
"""
_WITH_TRAFFIC = f"""\
if command -v failarium >/dev/null; then
    exec failarium replay "$here/{_ARCHIVE}" "$@"
fi
echo "This case cannot run without Failarium, which plays its recorded traffic." >&2
exit 2
"""
_WORKSPACE = """\
scratch=$(mktemp -d)
scratch=$(cd "$scratch" && pwd -P)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/work temp=$scratch/temp
mkdir "$temp"
cp -R "$here/files" "$root"
"""


def export(case: CaseLike, folder: str | os.PathLike[str]) -> Path:
    """Write the case's files, its output, a README and `replay.sh` into an empty or new folder.

    The script needs only a POSIX shell, unless the case has traffic. Then it needs Failarium, and
    says so; the traffic is also written out as JSON Lines, to read.
    """
    case = load_case(case)
    with atomic.new_folder(Path(folder)) as draft:
        workspace.lay(case.files, draft / "files")
        (draft / "expected").mkdir()
        content = {f"expected/{stream}": case.expected.stream(stream) for stream in STREAMS}
        content["README.md"] = Blob.of("\n\n".join(_readme(case)) + "\n")
        if case.stdin is not None:
            content["stdin"] = case.stdin
        if case.tape.mode:
            content["traffic.jsonl"] = Spool().add(_transcript(case.tape))
            Archive.write(case, draft / _ARCHIVE)
        for name, blob in content.items():
            workspace.write(blob, draft / name, 0o644)
        workspace.write(Blob.of(_HEAD + "".join(_script(case))), draft / "replay.sh", 0o755)
    return Path(folder)


def _script(case: Case) -> Iterator[str]:
    if case.command == (NO_COMMAND,):
        yield 'echo "This case was recorded inside a program, and has no command." >&2\nexit 2\n'
        return
    if case.tape.mode:
        yield _WITH_TRAFFIC
        return
    for name in case.requires:
        missing = shlex.quote(f"Set {name} first: this case was shared without its value.")
        yield f"printenv -- {shlex.quote(name)} >/dev/null ||\n"
        yield f"    {{ printf '%s\\n' {missing} >&2; exit 2; }}\n"
    yield _WORKSPACE
    cwd = _word(f"{ROOT}/{case.cwd}")
    yield f"mkdir -p {cwd}\ncd {cwd}\n\n"

    program, *arguments = case.command
    name = os.path.basename(program)
    yield f"program={_word(program)}\n"
    for other in dict.fromkeys([name, "python3"] if environment.is_python(name) else [name]):
        if other != program:
            yield f'command -v -- "$program" >/dev/null || program={shlex.quote(other)}\n'
    # `env` would take a program with "=" in its name for one more variable.
    launcher = ["/bin/sh", "-c", 'exec "$@"', "sh"] if "=" in program else []
    own = {
        **case.fixed_env,
        **case.env,
        **{name: placeholder(name) for name in case.secrets},
        ROOT_VARIABLE: ROOT,
        TRIAL_VARIABLE: "0",
        test_report.VARIABLE: test_report.PLACEHOLDER,
    }
    words = [
        *(f'${{{name}+"{name}=${name}"}}' for name in environment.HOST_VARIABLES),
        'TMPDIR="$temp"',
        *(_word(f"{name}={value}") for name, value in own.items()),
        *(f'{shlex.quote(n)}="$(printenv -- {shlex.quote(n)})"' for n in case.requires),
        " ".join([*map(shlex.quote, launcher), '"$program"', *map(_word, arguments)]),
    ]
    yield "set -- env -i \\\n    " + " \\\n    ".join(words) + "\n"
    yield f'! command -v timeout >/dev/null || set -- timeout {math.ceil(case.timeout)} "$@"\n\n'
    stdin = "/dev/null" if case.stdin is None else '"$here/stdin"'
    yield f'status=0\n"$@" <{stdin} || status=$?\n'
    yield f'echo "replay.sh: exit status $status; the captured run had {_status(case)}" >&2\n'
    yield 'exit "$status"\n'


def _word(text: str) -> str:
    """`text` as one word for the shell, in which only our own placeholders are expanded."""
    pieces = filter(None, re.split(f"({'|'.join(map(re.escape, _EXPANSIONS))})", text))
    return "".join(_EXPANSIONS.get(piece) or shlex.quote(piece) for piece in pieces) or "''"


def _status(case: Case) -> int:
    """The captured exit code as the shell and `timeout` would give it."""
    code = case.expected.exit_code
    return 124 if code is None else 128 - code if code < 0 else code


def _readme(case: Case) -> Iterator[str]:
    yield "# A failure to reproduce"
    yield _block("\n".join(filter(None, [case.name, case.description])))
    yield "This command, run on the folder `files/`:"
    yield _block(shlex.join(case.command) + ("" if case.cwd == "." else f"\n(in {case.cwd})"))
    yield "fails like this:"
    yield _block(str(case.expected.signature if case.predicate is None else case.failure()))
    yield "Its captured output is in `expected/`. To run it again, on a copy of the files:"
    yield _block("sh replay.sh")
    yield "The script is no sandbox. Read it and the files first, as you would any stranger's code."
    if case.tape.mode:
        yield (
            "**This case cannot run without Failarium**, which plays the recorded traffic in "
            f"`{_ARCHIVE}` to the program. `traffic.jsonl` has the same traffic, to read."
        )
    machine = case.machine
    packages = [(n, machine.packages[n]) for n in needed_packages(machine)] if machine else []
    lists = {
        "Set these variables first. Their values were left out:": case.requires,
        "These folders were used but are not included:": list(case.runtimes),
        "It was captured on:": [
            *([machine.platform] if machine else []),
            *([f"Python {machine.python}"] if machine and machine.python else []),
            *(f"{name}=={version}" for name, version in packages),
        ],
    }
    for heading, lines in lists.items():
        if lines:
            yield from (heading, _block("\n".join(lines)))


def _block(text: str) -> str:
    """An indented code block, in which nothing is markup and no character is hidden."""
    return "\n".join(f"    {line}" for line in safe(text).splitlines())


def _transcript(tape: Tape) -> Iterator[bytes]:
    for exchange in tape:
        request, response = exchange.request, exchange.response
        line = {
            "method": request.method,
            "url": request.url,
            "request": request.body.decode(errors="backslashreplace"),
            "status": response.status,
            "response": readable(response).body.decode(errors="backslashreplace"),
        }
        yield json.dumps(line).encode() + b"\n"
