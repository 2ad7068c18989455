"""Notes which modules and variables a program uses. Python runs this as it starts.

The program must not notice. So nothing here is on the stack when an error is raised, and the
variables that led here are hidden from `os.environ`, though child processes still inherit them.
"""

from __future__ import annotations

import binascii
import contextlib
import os
import sys
from typing import Any

_environ: Any = os.environ
_encode, _decode = _environ.encodekey, _environ.decodekey
_log = os.environ.get("FAILARIUM_USAGE", os.devnull)
_noted: set[tuple[str, str]] = set()
_listed: set[str] = set()


def _note(kind: str, name: str) -> None:
    if (kind, name) not in _noted:
        _noted.add((kind, name))
        # It is opened each time, since the program may close what it does not know, or be killed.
        with contextlib.suppress(OSError), open(_log, "ab", buffering=0) as file:
            file.write(os.fsencode(f"{kind}\t{sys.executable}\t{name}\n"))


class _ImportWatcher:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        _note("module", name)


def _encode_key(name: str) -> Any:
    key = _encode(name)
    if name in _listed:  # Copying the whole environment lists each name, and then reads it.
        _listed.discard(name)
    elif key in _environ._data and sys._getframe(1).f_code.co_name == "__getitem__":
        # The checksum tells which of the shell and the `.env` files the value came from.
        _note("variable", f"{name}\t{binascii.crc32(_environ._data[key])}")
    return key


def _decode_key(key: bytes) -> Any:
    name = _decode(key)
    _listed.add(name)
    return name


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    _environ._data.pop(b"FAILARIUM_USAGE", None)
    _environ._data.pop(b"PYTHONPATH", None)
    if entries != [here]:
        _environ._data[b"PYTHONPATH"] = os.fsencode(
            os.pathsep.join(e for e in entries if e != here)
        )
    _environ.encodekey, _environ.decodekey = _encode_key, _decode_key
    sys.meta_path.insert(0, _ImportWatcher)

    ours = sys.modules.pop(__name__)
    try:
        with contextlib.suppress(ImportError):
            __import__(__name__)  # the one that this stands in front of
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
