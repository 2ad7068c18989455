"""Named actions: the settings of an operation, kept in the project. Reading them runs nothing."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from failarium._model import decode
from failarium._project.settings import Settings, find
from failarium._util.frozen import FrozenMap
from failarium._util.public import public


@public
@attrs.frozen(kw_only=True)
class Action:
    """A named operation with its settings. Its paths are relative to the folder of `file`."""

    name: str
    run: str
    """The command line's name for the operation, such as "verify-fix"."""
    description: str = ""
    case: str | None = None
    command: tuple[str, ...] = ()
    options: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """Its settings, named as the command line's options are."""
    defaults: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """Settings of all actions. Each applies to the operations that have it."""
    file: Path


@attrs.frozen(kw_only=True)
class _ActionTable:
    run: str
    description: str = ""
    case: str | None = None
    command: tuple[str, ...] = ()


def actions(folder: str | os.PathLike[str] = ".") -> Mapping[str, Action]:
    """Return the actions of the project that `folder` is in, by name.

    They come from the nearest `failarium.toml`, or `pyproject.toml` with `[tool.failarium]`, up to
    the top of the repository.
    """
    found = find(folder)
    return _actions(*found) if found else FrozenMap()


def _actions(file: Path, settings: Settings) -> Mapping[str, Action]:
    found = {}
    for name, given in settings.actions.items():
        what = f"the action {name!r} in {file}"
        own = attrs.asdict(decode.decode(given, _ActionTable, what=what, code="validation_error"))
        options, defaults = (
            FrozenMap({key.replace("_", "-"): v for key, v in values.items() if key not in own})
            for values in (given, settings.defaults)
        )
        found[name] = Action(name=name, options=options, defaults=defaults, file=file, **own)
    return FrozenMap(found)
