"""Presets: what capture does for a program that it knows, such as a coding agent.

A preset only fills in ordinary parts of a case, so nothing but capture ever reads one.
"""

import os
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import attrs

from failarium._model import decode
from failarium._model.case import Case, Note
from failarium._model.tape import Tape
from failarium._project import settings
from failarium._traffic import ignore
from failarium._util import validators
from failarium._util.errors import FailariumError, invalid
from failarium._util.frozen import FrozenMap, frozen_text
from failarium._util.public import public
from failarium._wire import providers
from failarium._workflows.capture.launchers import Launched, launched

_Tables = Mapping[str, Mapping[str, Any]]


def _words(words: Iterable[str]) -> tuple[str, ...]:
    return validators.items(words, "a preset")


def _by_word(lists: Mapping[str, Iterable[str]]) -> Mapping[str, tuple[str, ...]]:
    return FrozenMap({word: _words(words) for word, words in lists.items()})


def _base_urls(_: Any, __: Any, urls: Mapping[str, str]) -> None:
    for name, url in urls.items():
        if not providers.base_url(name, url):
            raise invalid(f"{name} must end in _BASE_URL or _API_BASE, and be set to an HTTP URL")


@public
@attrs.frozen(kw_only=True)
class Preset:
    """How to record one program so that its runs are alike."""

    name: str
    description: str = ""
    programs: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """The executables, and the npm or PyPI packages, that it is for."""
    modules: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """The modules that it is for, as in `python -m`."""
    env: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """Names or globs of variables to select if they are set."""
    set: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text)
    """Variables for every run. `<FAILARIUM_HOME>` in a value is a new, empty folder each time."""
    base_urls: Mapping[str, str] = attrs.field(
        factory=dict, converter=frozen_text, validator=_base_urls
    )
    """Variables to lead to the recorder, each with the provider to use if it is not set."""
    arguments: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """Words to put after the program. `${NAME}` in one is the value of one of `base_urls`."""
    subcommands: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict, converter=_by_word)
    """Words to put after a subcommand, unless the command has them."""
    ignore: tuple[str, ...] = attrs.field(default=(), converter=ignore.entries)
    """Volatile fields, /patterns/ of volatile text, and URLs of side traffic, as for `capture`."""


def presets(folder: str | os.PathLike[str] = ".") -> Mapping[str, Preset]:
    """Return the built-in presets, and those of the project that `folder` is in, by name.

    A project's preset with the name of a built-in one adds to it.
    """
    return FrozenMap(_with_built_in(settings.find(folder)))


def choose(
    wanted: bool | str | Preset, command: tuple[str, ...], root: Path
) -> tuple[Preset | None, list[Note]]:
    """The preset that `capture` is to use, and what there is to say about the choice."""
    if wanted is False or isinstance(wanted, Preset):
        return wanted or None, []
    if isinstance(wanted, str):
        if wanted not in (known := presets(root)):
            raise invalid(f"there is no preset {wanted!r}; there are {', '.join(known)}")
        return known[wanted], []
    if wanted is not True:
        raise invalid(f"preset is True, False, a name or a Preset, not {wanted!r}")
    try:
        found, notes = settings.find(root), []
    except FailariumError as error:  # A broken pyproject.toml may be the very failure to capture.
        found, notes = None, [Note("warning", f"the project's presets were not read: {error}")]
    program = launched(command)
    return next((p for p in _with_built_in(found).values() if _fits(p, program)), None), notes


def apply(preset: Preset, case: Case, tape: Tape) -> tuple[Case, Tape]:
    """`case`, and the tape that it is to be recorded on, with all that the preset decides."""
    here = {name: os.environ.get(name, "") for name in preset.base_urls}
    own = {name: url for name, url in here.items() if providers.base_url(name, url)}
    bases = {**dict(tape.base_urls), **preset.base_urls, **own}
    added = [Template(word).safe_substitute(bases) for word in preset.arguments]
    fixed = {**case.fixed_env, **preset.set}
    about = f" ({preset.description})" if preset.description else ""
    notes = [Note("preset", f"used the preset {preset.name}{about}")]

    command, program = case.command, launched(case.command)
    if _fits(preset, program) or not (preset.programs or preset.modules):
        head, tail = command[: program.end], command[program.end :]
        command = (*head, *added, *_with_subcommand(preset, tail))
    elif added or preset.subcommands:
        message = f"the command does not start the program of the preset {preset.name}, so the "
        message += "preset's arguments were not added; `failarium presets` shows them"
        notes.append(Note("warning", message))
    if program.registries:  # What a launcher downloads is no part of the failure, and is large.
        fixed["NO_PROXY"] = ",".join(filter(None, [fixed.get("NO_PROXY"), program.registries]))
    ignored = ignore.entries([*tape.ignore, *preset.ignore])
    return (
        attrs.evolve(case, command=command, fixed_env=fixed, notes=(*case.notes, *notes)),
        attrs.evolve(tape, base_urls=sorted(bases.items()), ignore=ignored),
    )


def _fits(preset: Preset, program: Launched) -> bool:
    return program.name in (preset.modules if program.is_module else preset.programs)


def _with_subcommand(preset: Preset, words: tuple[str, ...]) -> tuple[str, ...]:
    for end, word in enumerate(words, 1):
        if (added := preset.subcommands.get(word)) is not None:
            return words if {*added} <= {*words} else (*words[:end], *added, *words[end:])
    return words


def _with_built_in(found: tuple[Path, settings.Settings] | None) -> Mapping[str, Preset]:
    """The project's own come first, so that they win where two are for one program."""
    built_in = _built_in()
    own = _decoded(found[1].presets, str(found[0])) if found else {}
    extended = {n: _extended(p, own[n]) if n in own else p for n, p in built_in.items()}
    return own | extended


@cache
def _built_in() -> Mapping[str, Preset]:
    file = resources.files(__name__) / "presets.toml"
    return _decoded(tomllib.loads(file.read_text("utf-8"))["presets"], file.name)


def _decoded(tables: _Tables, file: str) -> dict[str, Preset]:
    return {
        name: decode.decode(
            {**table, "name": name},
            Preset,
            what=f"the preset {name!r} in {file}",
            code="validation_error",
            converter=decode.strict(),
        )
        for name, table in tables.items()
    }


def _extended(base: Preset, more: Preset) -> Preset:
    """Lists are joined and tables merged. For a text or a key that both have, `more` wins."""

    def both(old: Any, new: Any) -> Any:
        if isinstance(old, str):
            return new or old
        return old + new if isinstance(old, tuple) else {**old, **new}

    names = attrs.fields_dict(Preset)
    return Preset(**{name: both(getattr(base, name), getattr(more, name)) for name in names})
