"""Lines outside any trace: which tell of an error, and which are noise."""

import re

_LONGEST_LINE = 2000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ERROR_WORD = re.compile(r"error|exception|fail|fatal|panic|abort|assert|denied", re.IGNORECASE)
_LOG_LEVEL = re.compile(r"\b(?:CRITICAL|ERROR|WARN(?:ING)?|INFO|DEBUG)\b")
_TALLY = re.compile(r"\b\d+ [a-z]+s\b")
_NOISE = re.compile(
    "|".join(
        [
            r"\b\d+ (?:failed|errors?)\b.{0,200} in [\d.]+s",  # a test runner's closing count
            r"^[^a-zA-Z]*(?:T[^a-zA-Z]+Z?\W+)?(?:WARN(?:ING)?|INFO|DEBUG|[Ww]arning)\b",
            # The level may also follow the time and a logger's name.
            r"^\S+ [\d:,.]+ [-| ]*(?:[\w.]+ [-| ]*)?\[?(?:WARNING|INFO|DEBUG)\b",
            r"\wWarning: ",
            # What Python, asyncio, aiohttp and Node say as they shut down.
            r"Exception ignored|was never retrieved|Task was destroyed|\bUnclosed (?:client|conn)",
            r"^(?:client_session|connector|connections|task|future|handle|asyncgen): [<\[]",
            r"^Node\.js v\d|^\(Use `node --trace|^(?:node:|file:|/|<)\S*:\d+$",
            r"^Failarium kept this run in ",
            # npm's log has a new name in each run.
            r"^npm (?:notice|warn|(?:error|ERR!) (?:A complete log|path|location|workspace))",
        ]
    )
)


def split(text: str) -> list[str]:
    """Return the lines of `text`, without colour, and none longer than a fixed length."""
    return [line[:_LONGEST_LINE].rstrip() for line in _COLOUR.sub("", text).split("\n")]


def is_noise(line: str) -> bool:
    return bool(_NOISE.search(line))


def is_error(line: str) -> bool:
    return bool(_ERROR_WORD.search(line)) and not is_noise(line)


def is_log_record(line: str) -> bool:
    return bool(_LOG_LEVEL.search(line))


def is_tally(line: str) -> bool:
    """Whether the line only counts the work that was done, as "read 12 records" does."""
    return bool(_TALLY.search(line)) and not is_error(line)


def is_message(line: str) -> bool:
    """Whether the line begins something that the program had to say."""
    has_words = any(map(str.isalpha, line))
    return has_words and not line[0].isspace() and not is_noise(line)
