"""How much one case may hold. Past these, input is refused before any of it is used."""

from failarium._util.errors import FailariumError

MIB = 1 << 20

FILES = 100_000
FILE_BYTES = 1024 * MIB
"""For each file, and for each output stream."""
TOTAL_BYTES = 4096 * MIB
MANIFEST_BYTES = 32 * MIB
PATH_BYTES = 1024
NAME_BYTES = 255
DEPTH = 64
"""Of folders in a path, and of nesting in a document."""
REGEX_BYTES = 64 * MIB
"""The most output that a regular expression is run on, since it must be in memory at once."""
TIMEOUT_SECONDS = 7 * 24 * 3600
CASES = CALLS = 10_000
"""In one plan, and in one run under stress."""
DELAY_SECONDS = 60


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    if amount > limit:
        raise FailariumError(
            f"{what}: {amount:,} {unit} is past the limit of {limit:,}", code="limit_exceeded"
        )
