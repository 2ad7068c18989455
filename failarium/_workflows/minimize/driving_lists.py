"""Finding the input that drives a run: a list with a request, or a conversation, for each item.

No exchange of such a run can go while its item stays, since the program would still ask for it.
So the list is tried before the tape, however small it is. The exchanges that are then unused go
together, in one run.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from failarium._model.tape import Tape
from failarium._traffic.turns import turns
from failarium._util.blob import Blob
from failarium._util.limits import MIB
from failarium.sdk._adapter import Adapter

_FEWEST_REQUESTS = 3
_MOST_FILES, _LARGEST_FILE = 200, MIB
_WORD = re.compile(rb"[0-9A-Za-z\x80-\xff]+")


def drivers(inputs: Mapping[str, Blob], tape: Tape, adapters: Sequence[Adapter]) -> list[str]:
    """The inputs with words in which the program's own requests differ, the likeliest first."""
    if not 0 < len(inputs) <= _MOST_FILES or not (varying := _varying_words(tape, adapters)):
        return []
    small = {name: blob for name, blob in inputs.items() if blob.size <= _LARGEST_FILE}
    shared = Counter({name: len(varying & _words(blob)) for name, blob in small.items()})
    return [name for name, count in shared.most_common() if count]


def _varying_words(tape: Tape, adapters: Sequence[Adapter]) -> set[bytes]:
    """The words that are in some, and not all, of the requests that no model asked for."""
    asked = []
    for turn in turns(tape, adapters):
        request = tape[turn.position].request
        if not turn.by_model:
            asked.append(request.url.encode() + b" " + request.body)
        elif turn.meaning and turn.meaning.prompt:
            asked.append(turn.meaning.prompt.encode(errors="replace"))
    if len(asked) < _FEWEST_REQUESTS:
        return set()
    words = [set(_WORD.findall(text)) for text in asked]
    return set.union(*words) - set.intersection(*words)


def _words(blob: Blob) -> frozenset[bytes]:
    return frozenset(_WORD.findall(blob.read().replace(b"\0", b"")))  # NULs, for UTF-16
