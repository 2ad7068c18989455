"""Conformance checks for importers."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from failarium import sdk
from failarium._importers.runs import ALL, read_runs
from failarium._importers.trace_file import RecordFile
from failarium._importers.traced_tape import tape_of
from failarium._redact.secrets import Redactor
from failarium._util.errors import FailariumError
from failarium._util.plugins import IMPORTERS
from failarium.testing._promises import expect, promise, spread

_FOREIGN = (b"", b"{}", b"[null, 7]", b'{"name": "x", "data": [{}]}', b"a,b\n1,2\n", b"\xff\0\x80")
_VALUE = re.compile(rb'(?<=:)\s*(?:"(?:[^"\\]|\\.)*"|[\w.+-]+|\[[^][]*\]|\{[^{}]*\})')
_ODD_VALUES = (b" null", b" 7", b' "x"', b" []", b" [7]", b" {}")
_MOST_PLACES = 40


def check_importer(importer: sdk.Importer | str, samples: Iterable[str | os.PathLike[str]]) -> None:
    """Raise `AssertionError`, naming the broken promise, unless `importer` keeps its contract.

    Args:
        importer: An importer, or an installed one's name.
        samples: Small files in its format. Each is also cut and damaged in many ways.
    """
    plugin = IMPORTERS.get(importer)
    paths = [Path(sample) for sample in samples]
    with promise("an importer is checked on at least one sample", plugin):
        expect(bool(paths), True)
    with tempfile.TemporaryDirectory() as folder:
        for sample in paths:
            label, copy = f" ({sample.name})", Path(folder, sample.name)
            with promise(f"an importer recognises its own format{label}", plugin):
                expect(plugin.recognises(RecordFile(sample)), True)
            with promise(f"an importer reads the same calls every time{label}", plugin):
                calls = list(plugin.read(RecordFile(sample)))
                expect({type(call) for call in calls}, {sdk.TracedCall})
                expect(list(plugin.read(RecordFile(sample))), calls)
            with promise(f"an importer's calls make a tape{label}", plugin):
                _import(plugin, sample)
            for how, data in _damaged(sample.read_bytes()):
                copy.write_bytes(data)
                with promise(
                    f"an importer reads a file {how}, or raises ValueError{label}", plugin
                ):
                    _read_or_refuse(plugin, copy)
        for data in _FOREIGN:
            copy.write_bytes(data)
            with promise(f"an importer does not take {data!r} for its format", plugin):
                expect(_recognises(plugin, copy), False)


def _import(plugin: sdk.Importer, path: Path) -> None:
    tape_of(read_runs(path, ALL, plugin), path.name, Redactor())


def _recognises(plugin: sdk.Importer, path: Path) -> bool:
    try:
        return plugin.recognises(RecordFile(path))
    except (FailariumError, ValueError):
        return False


def _read_or_refuse(plugin: sdk.Importer, path: Path) -> None:
    try:
        if _recognises(plugin, path):
            _import(plugin, path)
    except FailariumError as error:
        if error.code == "plugin_error":
            raise AssertionError(error) from error


def _damaged(data: bytes) -> Iterator[tuple[str, bytes]]:
    for end in spread(range(len(data)), 8):
        yield "that is cut short", data[:end]
    for found in spread(list(_VALUE.finditer(data)), _MOST_PLACES):
        for value in _ODD_VALUES:
            yield (
                "with a value of another type",
                data[: found.start()] + value + data[found.end() :],
            )
