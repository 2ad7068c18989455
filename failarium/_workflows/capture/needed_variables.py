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

from failarium._cases.snapshot import Snapshot
from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._redact.secrets import PROVIDER_KEYS
from failarium._runner.python.usage import PythonUsage
from failarium._util import encoding, limits

_READ_BY_RUNTIMES = re.compile(r"PYTHON(?:PATH|WARNINGS|OPTIMIZE|UTF8|IOENCODING|DEVMODE)|NODE_\w+")
"""An interpreter reads these before any program does."""
_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM\w*|COLORTERM|COLUMNS|LINES|TE?MP(?:DIR)?|DISPLAY|HOSTNAME"
    r"|(?:XDG|SSH|LC|CONDA|FAILARIUM)_\w+|LANG(?:UAGE)?|TZ|PYTHONHASHSEED|(?i:\w+_proxy)"
)
"""Libraries look at these, but they tell of one shell on one machine."""


def dotenv_files(root: Path, copy: Snapshot) -> dict[str, dict[str, str]]:
    """The variables in each file that a program may load them from, by its path from the root."""
    from dotenv import dotenv_values

    # Loaders look for a plain `.env` in each folder above, and stop at the first.
    above = [folder / ".env" for folder in root.resolve().parents if (folder / ".env").is_file()]
    paths = [os.path.relpath(file, root.resolve()) for file in above[:1]]
    paths += [*copy.dotenvs, *(path for path in copy.files if path.endswith(".env"))]
    found = {}
    for path in paths:
        file = root / path
        if file.is_file() and os.access(file, os.R_OK) and file.stat().st_size <= limits.MIB:
            values = dotenv_values(stream=io.StringIO(encoding.decode(file.read_bytes())))
            found[path] = {name: value for name, value in values.items() if value is not None}
    return found


class Needs:
    def __init__(self, case: Case, files: Mapping[str, Mapping[str, str]]) -> None:
        self._case = case
        # A file that the case holds is read again on replay.
        self.files = {path: values for path, values in files.items() if path not in case.files}

    def likely(self) -> dict[str, str]:
        """All variables as the program will have them, going by what its source seems to load."""
        loaded = filter(self._seems_loaded, self.files)
        from_files = {name: value for path in loaded for name, value in self.files[path].items()}
        if re.search(r"(?i)override ?[=:] ?true", self._source):
            return {**os.environ, **from_files}
        return {**from_files, **os.environ}

    def variables(self, usage: PythonUsage) -> dict[str, str]:
        needed = {n: value for n, value in self.likely().items() if self.is_mentioned(n, usage)}
        for source in (*self.files.values(), os.environ):
            needed |= {n: value for n, value in source.items() if usage.has_read(n, value)}
        return {n: value for n, value in needed.items() if not _OF_THE_SESSION.fullmatch(n)}

    def named_files(self) -> list[str]:
        """Those that it opens by name, and that a replay must therefore have too."""
        inside = (path for path in self.files if not path.startswith("../"))
        return [path for path in inside if self._names(path) or "dotenv_values" in self._words]

    def is_mentioned(self, name: str, usage: PythonUsage) -> bool:
        if name in self._words or _READ_BY_RUNTIMES.fullmatch(name):
            return True
        # Pydantic matches fields in any case, and a nested one by the part before "__".
        if "BaseSettings" in self._words and name.lower().partition("__")[0] in self._words:
            return True
        # An SDK in another language reads its key without a word in the program.
        return name.startswith(self._prefixes) or (name in PROVIDER_KEYS and not usage.python)

    def _seems_loaded(self, path: str) -> bool:
        is_plain = os.path.basename(path) == ".env"
        loader = re.search(r"dotenv|decouple|environs|\bbun\b", self._source)
        return self._names(path) or bool(is_plain and loader)

    def _names(self, path: str) -> bool:
        before, name = r"""(?m)(?:["'/=]|^\s*(?:source|\.) )""", re.escape(os.path.basename(path))
        return re.search(rf"{before}{name}(?![\w.])", self._source) is not None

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
