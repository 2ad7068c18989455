"""A folder of the answers that live mode has paid for. Each is on disk as soon as it has come."""

import shutil
import time
import uuid
from pathlib import Path

from failarium._archive import tape
from failarium._model.tape import NO_STATUS, Exchange, Tape
from failarium._util import atomic
from failarium._util.errors import os_errors

_PASSING = (NO_STATUS, 408, 429, 502, 503, 504, 529)
"""Statuses that tell of the provider's load and not of the request."""


class PaidAnswers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def beside(cls, out: Path, question: str) -> "PaidAnswers":
        """For work that writes `out`. Only the same `question` finds them again."""
        return cls(out.with_name(f"{out.name}.paid-{question[:12]}"))

    def keep(self, exchange: Exchange) -> None:
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:6]}.tape"
        with atomic.new_file(self._folder / name, force=True) as file:
            file.write(tape.dump(Tape([exchange])))

    def read(self) -> list[Exchange]:
        """Those that are worth giving again, in the order in which they came."""
        with os_errors(f"cannot read {self._folder}"):
            tapes = [tape.load(f.read_bytes(), str(f)) for f in sorted(self._folder.glob("*.tape"))]
        return [exchange for each in tapes for exchange in each if is_lasting(exchange)]

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def is_lasting(exchange: Exchange) -> bool:
    return exchange.response.status not in _PASSING and exchange.response.ending != "reset"
