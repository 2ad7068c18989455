"""The members of an archive's ZIP container: their names, and how large they may be."""

from collections.abc import Mapping

from failarium._model.outcome import Stream
from failarium._util import limits

MANIFEST = "case.json"
OUTPUT: dict[Stream, str] = {"stdout": "expected/stdout.bin", "stderr": "expected/stderr.bin"}
FILES = "files/"
TAPE = "tape.jsonl.zst"


def check_sizes(sizes: Mapping[str, int], label: str) -> None:
    limits.check(label, sum(name.startswith(FILES) for name in sizes), limits.FILES, "files")
    limits.check(label, sum(sizes.values()), limits.TOTAL_BYTES)
    for name, size in sizes.items():
        limit = limits.MANIFEST_BYTES if name == MANIFEST else limits.FILE_BYTES
        limits.check(f"{name!r} in {label}", size, limit)
