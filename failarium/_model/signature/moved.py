"""Whether a failure may only have moved: a new name or place changes a signature, and no bug."""

from difflib import SequenceMatcher

from failarium._model.signature.traces import EARLIER, PrintedError, error_type
from failarium._model.signature.value import Signature

_ALIKE = 0.6
"""The share of their words that two plain lines must have in common. It is difflib's cutoff."""


def lingering(captured: Signature, shown: list[PrintedError]) -> str:
    """Return the first line of an error in `shown` that is of a captured error's type, or "".

    A plain line has no type, so there a line with much the same words counts.
    """
    messages = [captured.error, *(cause.removeprefix(EARLIER) for cause in captured.causes or ())]
    types = {error_type(message) for message in messages} - {""}
    words = [] if error_type(captured.error) else captured.error.split()
    for error in shown:
        line = error.message.partition("\n")[0]
        if error_type(line) in types:
            return line
        if words and SequenceMatcher(None, words, line.split()).ratio() >= _ALIKE:
            return line
    return ""
