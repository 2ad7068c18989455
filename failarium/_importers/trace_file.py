"""A file of records, as importers and `read_spans` read it."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import attrs

from failarium._importers import spans
from failarium._importers.json_records import JsonRecords, TraceRecord
from failarium._importers.yaml_records import YamlRecords
from failarium._model import decode
from failarium._util import encoding, limits
from failarium._util.errors import os_errors
from failarium.sdk._importer import TraceFile, TraceSpan

_CHUNK_BYTES = 128 * limits.KIB
_YAML = re.compile(r"\s*(?:#|---|%YAML|- |[\w\"'-]{1,100}:\s)")


@attrs.frozen
class RecordFile(TraceFile):
    path: Path
    most_bytes: int = limits.IMPORT_BYTES
    longest_record: int = limits.RECORD_CHARACTERS
    glance: int | None = None
    """For a look at the file's start: how many records to give. Such a look gives no warning."""
    scans_first: bool = False
    """Whether to parse all records before giving any. That takes a tenth of the time of an import,
    and a file that is cut short or too long is refused at once."""

    def records(self, *envelopes: str) -> Iterator[dict[str, Any]]:
        for record in self.placed(envelopes):
            if isinstance(record.value, dict):
                decode.check_depth(record.value, f"{self.path}, line {record.line}")
                yield record.value

    def spans(self) -> Iterator[TraceSpan]:
        for record in self.placed(spans.ENVELOPES):
            if span := spans.read(record, str(self.path)):
                yield span

    def placed(self, envelopes: Collection[str]) -> Iterator[TraceRecord]:
        """Each record, with where it stands."""
        label = str(self.path)
        if self.scans_first:
            whole = attrs.evolve(self, scans_first=False, glance=limits.LOG_RECORDS + 1)
            deque(whole.placed(envelopes), maxlen=0)
        with limits.memory_errors(label), os_errors(f"cannot read {label}"):
            chunks = encoding.read_chunks(self._bytes(), None if self.glance else label)
            head = next(chunks, "")
            text = chain([head], chunks)
            reader = YamlRecords if _YAML.match(head) else JsonRecords
            found = reader(text, label, envelopes, self.longest_record)
            for count, record in enumerate(islice(found, self.glance), 1):
                limits.check(label, count, limits.LOG_RECORDS, "records or spans")
                yield record

    def _bytes(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            limits.check(str(self.path), os.fstat(file.fileno()).st_size, self.most_bytes)
            size = 0
            while chunk := file.read(_CHUNK_BYTES):
                size += len(chunk)  # A pipe has no size beforehand.
                limits.check(str(self.path), size, self.most_bytes)
                yield chunk
