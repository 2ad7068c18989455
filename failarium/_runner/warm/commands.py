"""Which commands a launcher can hold up: Python itself, and scripts that name it."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from failarium._runner.environment import is_python

_HEAD_BYTES = 4096
_LONG_SHEBANG = "#!/bin/sh\n'''exec'"
"""How pip and uv begin a script whose Python has a long path, or one with spaces."""
_WITHOUT_SITECUSTOMIZE = re.compile(r"-[bBdiOPqsuvx]*[EIS]")


def runs_sitecustomize(program: str, arguments: Sequence[str]) -> bool:
    """Whether `program` starts a Python that obeys `PYTHONPATH` and imports `site`."""
    if not is_python(program):
        with open(program, "rb") as file:
            head = os.fsdecode(file.read(_HEAD_BYTES))
        if head.startswith(_LONG_SHEBANG):
            return "python" in head.split("\n")[1]
        words = head.partition("\n")[0][2:].split() if head.startswith("#!") else []
        at = next((at for at, word in enumerate(words) if is_python(word)), None)
        if at is None:
            return False
        arguments = words[at + 1 :]
    options = takewhile(
        lambda word: word not in ("-c", "-m") and not word.endswith(".py"), arguments
    )
    return not any(map(_WITHOUT_SITECUSTOMIZE.match, options))
