"""Named actions: the settings of an operation, kept in the project. Reading them runs nothing."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from failarium._model import decode, limits
from failarium._model.errors import FailariumError, invalid, os_errors
from failarium._model.frozen import FrozenMap

_FILES = {"failarium.toml": (), "pyproject.toml": ("tool", "failarium")}


@attrs.frozen(kw_only=True)
class Action:
    """One operation and its settings. Paths in them start from the folder of `file`."""

    name: str
    run: str
    """The command line's name for the operation, such as "verify-fix"."""
    description: str = ""
    case: str | None = None
    command: tuple[str, ...] = ()
    options: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """By the names of the command line's options."""
    defaults: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """Settings of all actions. Each applies to the operations that have it."""
    file: Path


@attrs.frozen(kw_only=True)
class _Settings:
    defaults: dict[str, Any] = attrs.Factory(dict)
    actions: dict[str, dict[str, Any]] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class _Entry:
    run: str
    description: str = ""
    case: str | None = None
    command: tuple[str, ...] = ()


def actions(folder: str | os.PathLike[str] = ".") -> Mapping[str, Action]:
    """The actions of the project that `folder` is in, by name.

    They come from the nearest `failarium.toml`, or `pyproject.toml` with `[tool.failarium]`, up to
    the top of the repository.
    """
    if not (start := Path(folder).resolve()).is_dir():
        raise invalid(f"{folder} is not a folder")
    for home in (start, *start.parents):
        tables = {home / name: _table(home / name, keys) for name, keys in _FILES.items()}
        match [(file, table) for file, table in tables.items() if table is not None]:
            case [(file, table)]:
                return _actions(file, table)
            case [_, _]:
                raise invalid(f"{home} has failarium.toml and [tool.failarium] too; keep only one")
        if (home / ".git").exists():
            break
    return FrozenMap()


def _table(file: Path, keys: tuple[str, ...]) -> Any:
    if not file.is_file():
        return None
    with os_errors(f"cannot read {file}"):
        limits.check(str(file), file.stat().st_size, limits.MIB)
        text = decode.text(file.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
    try:
        document: Any = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FailariumError(f"{file} is not valid TOML: {error}", code="format_error") from error
    # People move the table from one file to the other with its heading as it is.
    for key in ("tool", "failarium") if "tool" in document else keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _actions(file: Path, table: Any) -> Mapping[str, Action]:
    strict = decode.strict_converter(forbid_extra_keys=True)
    settings = decode.decode(
        table, _Settings, what=str(file), code="validation_error", converter=strict
    )
    found = {}
    for name, given in settings.actions.items():
        what = f"the action {name!r} in {file}"
        own = attrs.asdict(decode.decode(given, _Entry, what=what, code="validation_error"))
        options, defaults = (
            FrozenMap({key.replace("_", "-"): v for key, v in values.items() if key not in own})
            for values in (given, settings.defaults)
        )
        found[name] = Action(name=name, options=options, defaults=defaults, file=file, **own)
    return FrozenMap(found)
