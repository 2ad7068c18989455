"""The project's settings: `failarium.toml`, or `[tool.failarium]`. Reading them runs nothing."""

import os
import tomllib
from pathlib import Path
from typing import Any

import attrs

from failarium._model import decode
from failarium._util import limits
from failarium._util.errors import FailariumError, invalid, os_errors

_FILES = {"failarium.toml": (), "pyproject.toml": ("tool", "failarium")}


@attrs.frozen(kw_only=True)
class Settings:
    """Each table is checked further by whatever uses it."""

    isolate: bool | None = None
    defaults: dict[str, Any] = attrs.Factory(dict)
    actions: dict[str, dict[str, Any]] = attrs.Factory(dict)
    presets: dict[str, dict[str, Any]] = attrs.Factory(dict)


def find(folder: str | os.PathLike[str]) -> tuple[Path, Settings] | None:
    """The nearest file with settings, from `folder` up to the top of its repository."""
    if not (start := Path(folder).resolve()).is_dir():
        raise invalid(f"{folder} is not a folder")
    for home in (start, *start.parents):
        tables = {home / name: _table(home / name, keys) for name, keys in _FILES.items()}
        match [(file, table) for file, table in tables.items() if table is not None]:
            case [(file, table)]:
                return file, decode.decode(
                    table,
                    Settings,
                    what=str(file),
                    code="validation_error",
                    converter=decode.strict(),
                )
            case [_, _]:
                raise invalid(f"{home} has failarium.toml and [tool.failarium] too; keep only one")
        if (home / ".git").exists():
            break
    return None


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
