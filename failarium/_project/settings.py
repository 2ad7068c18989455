"""The project's settings: `failarium.toml`, or `[tool.failarium]`. Reading them runs nothing."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import attrs

from failarium._model import decode
from failarium._util import encoding, limits
from failarium._util.errors import FailariumError, invalid, os_errors

_FILES = {"failarium.toml": (), "pyproject.toml": ("tool", "failarium")}
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{limits.SETTINGS_KEY_PARTS}}}")
"""tomllib takes time and memory by the square of the number of parts in a dotted key."""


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
        limits.check(str(file), file.stat().st_size, limits.SETTINGS_BYTES)
        text = encoding.read_text(file.read_bytes(), str(file))
    document: Any = _parse(text.replace("\r\n", "\n").replace("\r", "\n"), str(file))
    # People move the table from one file to the other with its heading as it is.
    for key in ("tool", "failarium") if "tool" in document else keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _parse(text: str, what: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        message = f"{what} has a key of more than {limits.SETTINGS_KEY_PARTS} parts"
        raise FailariumError(message, code="limit_exceeded")
    try:
        document = tomllib.loads(text)
        json.dumps(document, default=str)  # A number in hex is read at any length, but not printed.
    except RecursionError:
        raise FailariumError(f"{what} is nested too deeply", code="limit_exceeded") from None
    except ValueError as error:
        message = f"{what} is not valid TOML: {decode.reason(error)}"
        raise FailariumError(message, code="format_error") from error
    decode.check_depth(document, what)
    return document
