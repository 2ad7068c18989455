"""Choosing, from the caller's surroundings, what a case needs besides its files."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import attrs

from failarium._model.case import FIXED_ENV, Note
from failarium._model.files import Files
from failarium._model.manifest import ROOT_VARIABLE
from failarium._model.signature import ROOT
from failarium._redact.names import holds_secret
from failarium._redact.secrets import PROVIDER_KEYS, findable
from failarium._runner.environment import HOST_VARIABLES
from failarium._util import validators
from failarium._util.errors import invalid

_NOT_BY_GLOB = {*HOST_VARIABLES, *FIXED_ENV, ROOT_VARIABLE, "TMPDIR", "PWD", "OLDPWD", "SHLVL", "_"}
"""Recording these would tie a case to one machine or shell, so it takes their exact name."""

_SCRIPT_BYTES = 64 << 10
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts", ".jsx", ".tsx", "package.json")


@attrs.frozen
class Variables:
    values: Mapping[str, str]
    secrets: Mapping[str, str] = attrs.field(repr=False)
    notes: tuple[Note, ...]


def select_variables(
    env: Iterable[str],
    secrets: Iterable[str],
    *,
    if_set: Iterable[str] = (),
    keys: Iterable[str] = PROVIDER_KEYS,
    source: Mapping[str, str] = os.environ,
) -> Variables:
    """The variables that these names and globs pick. A credential is a secret even if unnamed.

    Args:
        if_set: More for `env`, which may pick nothing without a warning.
        keys: Secrets to take without being asked, if they are set.
    """
    notes: list[Note] = []
    chosen, named = (
        _matching(env, "env", notes, source),
        _matching(secrets, "secrets", notes, source),
    )
    chosen |= _matching(if_set, "env", [], source)
    for name in named:
        if source[name] and not findable(name, source[name]):
            raise invalid(
                f"the secret {name} is so short that it cannot be told from ordinary text and "
                "removed; use a longer value"
            )
    credentials = {name for name in chosen if holds_secret(name, source[name])}
    hidden = named | credentials | source.keys() & keys
    hidden = {name for name in hidden if source[name]}
    if "PYTHONPATH" in source.keys() - chosen:
        notes.append(Note("excluded", "PYTHONPATH is set, but the run gets it only if selected"))
    return Variables(
        {name: source[name] for name in (chosen | named) - hidden},
        {name: source[name] for name in sorted(hidden)},
        tuple(notes),
    )


def _matching(
    patterns: Iterable[str], option: str, notes: list[Note], source: Mapping[str, str]
) -> set[str]:
    if isinstance(patterns, Mapping):
        raise invalid(f"{option} takes a list of variables' names or globs; set values beforehand")
    names: set[str] = set()
    for pattern in validators.items(patterns, option):
        if "=" in pattern:
            name = pattern.partition("=")[0]
            raise invalid(f"{option} takes a variable's name: set {name} first, and pass {name!r}")
        globbed = {name for name in source.keys() - _NOT_BY_GLOB if fnmatchcase(name, pattern)}
        found = {pattern} if pattern in source else globbed
        if not found:
            notes.append(Note("warning", f"no variable that is set matches {pattern!r}"))
        names |= found
    return names


def relocate(text: str, root: Path) -> str:
    """`text` with absolute paths into `root` made to follow the workspace wherever it is laid."""
    spellings = sorted({os.path.abspath(root), str(root.resolve())} - {"/"}, key=len, reverse=True)
    for spelling in spellings:
        # Neither /srv/app2 nor /backup/srv/app is inside /srv/app, but -I/srv/app is.
        before = r"(^|^-\w|[\s=:,;'\"(\[<>@]|file://)"
        text = re.sub(rf"{before}{re.escape(spelling)}(?=$|[/\s:,;'\")\]])", rf"\1{ROOT}", text)
    return text


def select_runtimes(
    root: Path, excluded: Iterable[str], files: Files, texts: Iterable[str]
) -> dict[str, str]:
    """The excluded folders that the run needs all the same, and where they are.

    These are the virtual environments that `texts` name, directly or in a script, Node's packages,
    and the folder that holds the program, which is the first of the texts.
    """
    program, *_ = texts = list(texts)
    named = {os.path.normpath(word.removeprefix(ROOT + "/")) for t in texts for word in t.split()}
    heads = [files.blobs[path].read(0, _SCRIPT_BYTES) for path in named if path in files]
    mentions = "\n".join([*texts, *(head.decode(errors="replace") for head in heads)])
    uses_node = any(path.endswith(_JAVASCRIPT) for path in files)

    def needed(folder: str) -> bool:
        name = os.path.basename(folder)
        if program.startswith(folder + "/") or (name == "node_modules" and uses_node):
            return True
        is_runtime = name == "node_modules" or (root / folder / "pyvenv.cfg").is_file()
        return is_runtime and re.search(rf"(?<![\w.]){re.escape(name)}/", mentions) is not None

    found = {folder: root / folder for folder in excluded if needed(folder)}
    if uses_node and not (root / "node_modules").exists():  # Node also looks in every folder above
        above = (parent / "node_modules" for parent in root.resolve().parents)
        found |= [("node_modules", folder) for folder in above if folder.is_dir()][:1]
    return {folder: _from_home(place.resolve()) for folder, place in found.items()}


def _from_home(path: Path) -> str:
    home = Path(os.path.expanduser("~")).resolve()
    return f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path)
