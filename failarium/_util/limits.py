"""How much one case or file may hold. docs/limits.md states these for users."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from failarium._util.errors import FailariumError

KIB = 1 << 10
MIB = 1 << 20

FILES = 100_000
FILE_BYTES = 1024 * MIB
"""For each file, and for each output stream."""
TOTAL_BYTES = 4096 * MIB
MANIFEST_BYTES = 32 * MIB
"""Also for every other JSON record that Failarium stores, unless it holds a body."""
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

# Time and memory follow the number of values in a file, so its size alone bounds neither.
JSON_VALUES = 2_000_000
"""In one document. A manifest with the most files has 600,000."""
LOG_BYTES_PER_VALUE = 8
"""A log may have one value for each so many bytes, if that is more. Compact OTLP takes 11."""
TAPE_VALUES = 4_000_000
TAPE_VALUES_PER_BYTE = 256
TAPE_VALUES_PER_EXCHANGE = 400
"""What a tape may have beyond TAPE_VALUES: for each compressed byte, and for each exchange.

A recording of a mock that streams the same event again and again has about 115 for each byte.
"""
TAPE_REPEATED_BYTES = 64 * MIB
LOG_RECORDS = 200_000
TRACE_BYTES = 64 * MIB
"""For `read_spans`, which holds all spans at once."""
IMPORT_BYTES = 128 * MIB
RECORD_CHARACTERS = 32 * MIB
"""Of one span or HTTP exchange in a trace: twice the largest body that is recorded."""
ENVELOPE_DEPTH = 16
"""Of the lists and objects around a record. OTLP in Tempo's envelope, in a list, has 8."""
YAML_BYTES_PER_VALUE = 16
"""Twice that of a JSON log, since YAML is far slower to parse."""
INCIDENT_LOG_BYTES = 256 * MIB
INCIDENT_FRAMES = 2048
PLAN_BYTES = 8 * MIB
PLAN_VALUES = 500_000
PLAN_DEPTH = DEPTH // 2
"""A plan's values go into a manifest, which nests them further."""
SETTINGS_BYTES = MIB
SETTINGS_KEY_PARTS = 32
IGNORE_FILE_BYTES = 256 * KIB
IGNORE_FILE_LINES = 10_000
REPORT_BYTES = 16 * MIB
REPORT_ELEMENTS = 200_000
TRIALS = 100_000
"""In one saved run."""
PATTERN_STEPS = 4_000_000
"""To compile all the patterns of one document, which then takes two or three seconds."""

_pattern_steps: ContextVar[int | None] = ContextVar("pattern_steps", default=None)


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    if amount > limit:
        raise FailariumError(
            f"{what}: {amount:,} {unit} is past the limit of {limit:,}", code="limit_exceeded"
        )


@contextmanager
def pattern_budget() -> Iterator[None]:
    """Limit the patterns compiled in this block together. A short one can take 0.1 seconds."""
    token = _pattern_steps.set(0)
    try:
        yield
    finally:
        _pattern_steps.reset(token)


def charge_pattern(steps: int) -> None:
    spent = _pattern_steps.get()
    if spent is not None:
        _pattern_steps.set(spent + steps)
        check("its regular expressions and JSONPaths", spent + steps, PATTERN_STEPS, "steps")


@contextmanager
def memory_errors(what: str) -> Iterator[None]:
    """Refuse input that is within the limits, but too large for this process to hold."""
    try:
        yield
    except MemoryError:
        message = f"{what} needs more memory than this process is allowed"
        raise FailariumError(message, code="limit_exceeded") from None
