"""Regular expressions from cases and plans. RE2 runs in linear time, whoever wrote the pattern."""

from functools import lru_cache
from typing import Any

from failarium._util import limits
from failarium._util.errors import invalid

_LONGEST = 4096


@lru_cache(maxsize=256)
def compile_regex(pattern: str) -> Any:
    """The compiled pattern, which searches text or UTF-8 bytes."""
    import re2

    limits.check("a regular expression", len(pattern), _LONGEST, "characters")
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        why = error.args[0]
        why = why.decode(errors="replace") if isinstance(why, bytes) else error
        raise invalid(f"{pattern!r} is not a regular expression in RE2 syntax: {why}") from error
    limits.charge_pattern(compiled.programsize)
    return compiled
