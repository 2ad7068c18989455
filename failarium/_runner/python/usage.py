"""What the Python processes of a captured run used, as `sitecustomize` noted it."""

import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import attrs


@attrs.define
class PythonUsage:
    """It is empty until a run has filled it, and stays so if no Python took part."""

    python: str | None = None
    """The interpreter that imported the most, and so is no mere launcher."""
    modules: frozenset[str] = frozenset()
    _variables: frozenset[tuple[str, str]] = frozenset()

    def has_read(self, name: str, value: str) -> bool:
        """Whether a variable was read by name while it had this value."""
        return (name, str(zlib.crc32(os.fsencode(value)))) in self._variables

    def watch(self, env: Mapping[str, str], scratch: Path, log: Path) -> dict[str, str]:
        """What to add to a program's environment `env`, for it to write to `log`."""
        (folder := scratch / "site").mkdir()
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), folder)
        path = os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")]))
        return {"PYTHONPATH": path, "FAILARIUM_USAGE": str(log)}

    def read(self, log: Path) -> None:
        modules, variables = defaultdict(set), set()
        for line in os.fsdecode(log.read_bytes() if log.is_file() else b"").splitlines():
            match line.split("\t"):
                case "module", python, name:
                    modules[python].add(name)
                case "variable", _, name, checksum:
                    variables.add((name, checksum))
        self.python = max(modules, key=lambda python: len(modules[python]), default=None)
        self.modules = frozenset().union(*modules.values())
        self._variables = frozenset(variables)
