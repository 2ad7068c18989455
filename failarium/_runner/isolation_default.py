"""Whether to isolate a run when its caller does not say."""

import os

from failarium._project.settings import find
from failarium._util.errors import invalid

VARIABLE = "FAILARIUM_ISOLATE"
_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def isolating(asked: bool | None) -> bool:
    """What was asked, or else the variable, or else the settings of the current project."""
    if asked is not None:
        return bool(asked)
    if word := os.environ.get(VARIABLE, "").strip().lower():
        if word not in _WORDS:
            raise invalid(f"{VARIABLE} is 1 or 0, not {word!r}")
        return _WORDS[word]
    found = find(".")
    return found is not None and True in (found[1].isolate, found[1].defaults.get("isolate"))
