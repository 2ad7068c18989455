"""Finding the program that a command starts, behind launchers such as npx, uvx and `python -m`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from failarium._model.case import Case
from failarium._runner import environment


class _Family(NamedTuple):
    launchers: str
    valued: str
    """The options whose value is the next word."""
    registries: str = ""


_FAMILIES = (
    _Family(
        "npx, npm exec, npm x, pnpx, pnpm dlx, pnpm exec, yarn dlx, yarn exec, bunx, bun x",
        "-p --package -w --workspace --prefix --registry --cache",
        "registry.npmjs.org,registry.yarnpkg.com",
    ),
    _Family(
        "uvx, uv tool run, uv run, pipx run, poetry run",
        "-p --python -w --with --with-requirements --from --spec --index --index-url --project "
        "--directory --package --extra --group --env-file",
        "pypi.org,files.pythonhosted.org",
    ),
    _Family("python", "-W -X"),
    _Family("node, bun", "-r --require --import"),
    _Family("env, nice, nohup, timeout", "-u --unset -n -k --kill-after -s --signal"),
)
_SETTING = re.compile(r"-.*|\w+=[^=].*|\w+=|[\d.]+[smhd]?", re.DOTALL)
"""A launcher's option, a variable for `env`, or a duration for `timeout`."""
_INSTALLED = re.compile(r"(?:^|.*/)node_modules/(?!\.bin/)((?:@[^/]+/)?[^/]+)/")
_VERSION = re.compile(r"(?<=.)[@=<>~\[].*")
_NODE = re.compile(
    r"(?:^|[\s;&|(/])(?:node|nodejs|npm|npx|pnpm|tsx|ts-node|yarn)(?!\S)|\.[cm]?js(?!\S)"
)
_SHELL = re.compile(r"(?:^|[\s/])(?:ba|da|k|z)?sh(?!\S)")
_COMMENT = re.compile(r"(?:^|\s)#(?!!).*")
_SCRIPT_BYTES = 64 << 10


class Launched(NamedTuple):
    name: str
    """An executable, a package without its version, or a Python module."""
    is_module: bool
    start: int
    """Where in the command it stands."""
    end: int
    """Where in the command the program's own arguments begin."""
    registries: str
    """Hosts from which its launcher may download it, as `NO_PROXY` lists them."""


def launched(command: Sequence[str]) -> Launched:
    at, is_module, registries = 0, False, ""
    while found := _launcher(command[at:]):
        family, length = found
        start, after = at + length, at + length
        while after < len(command) and _SETTING.fullmatch(command[after]):
            after += 1 + (command[after] in family.valued.split())
        if after >= len(command):
            break
        at, is_module = after, "-m" in command[start:after]
        registries = registries or family.registries
    end = at + 1 + (command[at + 1 : at + 2] == ("--",) and at > 0)  # npm exec PACKAGE -- ...
    return Launched(_name(command[at]), is_module, at, end, registries)


def runs_on_node(case: Case, root: Path) -> bool:
    """Whether the command starts Node: itself, by its program's first line, or through a shell."""
    root = root.resolve()
    command = [environment.expand(word, root) for word in case.command]
    start, cwd = launched(command).start, root / case.cwd
    env = environment.variables(case, root, root, {})
    script = _script(environment.locate(command[start], cwd, env))
    shebang = script.partition("\n")[0] if script.startswith("#!") else ""
    texts = [*command[: start + 1], script if _SHELL.search(shebang) else shebang]
    if _SHELL.search(command[start]):  # Its script is an argument, or the file that one names.
        texts += [_script(cwd / word) or word for word in command[start + 1 :]]
    return any(_NODE.search(_COMMENT.sub("", text)) for text in texts)


def _script(file: str | Path | None) -> str:
    if not (file and os.path.isfile(file) and os.access(file, os.R_OK)):
        return ""
    with open(file, "rb") as opened:
        return opened.read(_SCRIPT_BYTES).decode(errors="replace")


def _launcher(words: Sequence[str]) -> tuple[_Family, int] | None:
    first = "python" if environment.is_python(words[0]) else os.path.basename(words[0])
    for family in _FAMILIES:
        for launcher in map(str.split, family.launchers.split(",")):
            if launcher == [first, *words[1 : len(launcher)]]:
                return family, len(launcher)
    return None


def _name(word: str) -> str:
    if installed := _INSTALLED.match(word):
        return installed[1]
    return _VERSION.sub("", word if word.startswith("@") else os.path.basename(word))
