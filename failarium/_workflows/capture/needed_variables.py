"""Which of the shell's variables, and of those in `.env`, a program needs.

A Python program says which it reads. For any other, and for one that reads them all at once, the
program's own source is searched for their names.
"""

import io
import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._redact.secrets import PROVIDER_KEYS
from failarium._runner.python.usage import PythonUsage
from failarium._util import encoding, limits

_DOTENV = re.compile(r"\.env(?:\.(?!example$|sample$|template$)[\w.-]+)?")
_READ_BY_RUNTIMES = re.compile(r"PYTHON(?:PATH|WARNINGS|OPTIMIZE|UTF8|IOENCODING|DEVMODE)|NODE_\w+")
"""An interpreter reads these before any program does."""
_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM\w*|COLORTERM|COLUMNS|LINES|TE?MP(?:DIR)?|DISPLAY|HOSTNAME"
    r"|(?:XDG|SSH|LC|CONDA|FAILARIUM)_\w+|LANG(?:UAGE)?|TZ|PYTHONHASHSEED|(?i:\w+_proxy)"
)
"""Libraries look at these, but they tell of one shell on one machine."""


def dotenv_files(root: Path, cwd: str) -> dict[str, dict[str, str]]:
    """The variables in each `.env` file from the root down to `cwd`, by the file's path."""
    from dotenv import dotenv_values

    found = {}
    for folder in reversed([Path(cwd), *Path(cwd).parents]):
        for file in sorted((root / folder).glob(".env*")):
            is_readable = file.is_file() and os.access(file, os.R_OK)
            if _DOTENV.fullmatch(file.name) and is_readable and file.stat().st_size <= limits.MIB:
                text = encoding.decode(file.read_bytes())
                values = dotenv_values(stream=io.StringIO(text)).items()
                found[(folder / file.name).as_posix()] = {n: v for n, v in values if v is not None}
    return found


class Needs:
    def __init__(self, case: Case, files: Mapping[str, Mapping[str, str]]) -> None:
        self._case = case
        self.files = {path: values for path, values in files.items() if self._may_load(path)}
        """The `.env` files that the program may load."""

    def loaded(self) -> dict[str, str]:
        """All variables as the program has them once it has loaded its `.env`, if it does."""
        from_files = {n: v for values in self.files.values() for n, v in values.items()}
        if re.search(r"(?i)override ?[=:] ?true", self._source):
            return {**os.environ, **from_files}
        return {**from_files, **os.environ}

    def variables(self, usage: PythonUsage) -> dict[str, str]:
        return {name: value for name, value in self.loaded().items() if self.has(name, usage)}

    def named_files(self) -> list[str]:
        """Those that it opens by name, and that a replay must therefore have too."""
        return [path for path in self.files if self._names(path) or "dotenv_values" in self._words]

    def has(self, name: str, usage: PythonUsage) -> bool:
        if _OF_THE_SESSION.fullmatch(name):
            return False
        if name in usage.variables or name in self._words or _READ_BY_RUNTIMES.fullmatch(name):
            return True
        if "BaseSettings" in self._words and name.lower() in self._words:
            return True
        # An SDK in another language reads its key without a word in the program.
        return name.startswith(self._prefixes) or (name in PROVIDER_KEYS and not usage.python)

    def _may_load(self, path: str) -> bool:
        is_plain = os.path.basename(path) == ".env"
        loader = re.search(r"dotenv|decouple|environs|litellm|crewai|\bbun\b", self._source)
        return self._names(path) or bool(is_plain and loader)

    def _names(self, path: str) -> bool:
        name = re.escape(os.path.basename(path))
        return (
            re.search(rf"""(?:["'/=]|^\s*(?:source|\.) ){name}(?![\w.])""", self._source, re.M)
            is not None
        )

    @cached_property
    def _source(self) -> str:
        case = self._case
        programs = (blob for path, blob in case.files.blobs.items() if is_program(case, path))
        texts = (blob.read(0, limits.MIB).decode(errors="replace") for blob in programs)
        return "\n".join([*(f'"{word}"' for word in case.command), *texts])

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._source))

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        """Such as "APP_", from which a program builds names, or by which it picks them."""
        quoted = re.findall(r"""["'`]([A-Za-z][A-Za-z0-9_]+_)(?:["'`]|\$?\{)""", self._source)
        return tuple({prefix.upper() for prefix in quoted})
