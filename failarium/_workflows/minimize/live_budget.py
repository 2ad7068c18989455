"""Live mode: a request that the tape has no answer for goes to the provider, within a budget."""

import threading
from collections.abc import Callable, Sequence

import attrs

from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._model.tape import NO_STATUS, Exchange
from failarium._search.evaluations import OutOfCalls
from failarium._traffic.interpret import interpreter
from failarium._util.validators import check_count
from failarium.sdk._adapter import Adapter

_PASSING = (NO_STATUS, 408, 429, 502, 503, 504, 529)
"""Statuses that tell of the provider's load and not of the request, so they are not kept."""


class Live:
    """The budget of one minimization, and the answers that it has paid for."""

    def __init__(self, budget: int, adapters: Sequence[Adapter], *, afresh: bool) -> None:
        check_count("live", budget)
        self.calls = 0
        self._budget, self._adapters = budget, adapters
        self.afresh = afresh
        """Whether to reuse no answer, since how often the model fails is the very question."""
        self._bought: list[Exchange] = []
        self._lock = threading.Lock()

    def run(self, case: Case, run: Callable[[Case, Callable[[], bool]], Outcome]) -> Outcome:
        """Run `case`, or raise `OutOfCalls` if it needs more of the provider than is left."""
        refused = threading.Event()

        def ask() -> bool:
            with self._lock:
                if self.calls < self._budget:
                    self.calls += 1
                    return True
            refused.set()
            return False

        if self.afresh:
            key_of = interpreter(case.tape, self._adapters).key
            known = [e for e in case.tape if key_of(e.request).kind != "model"]
        else:
            known = [*case.tape, *self._bought]
        outcome = run(attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=known)), ask)
        played = zip(outcome.traffic.tape, outcome.traffic.used, strict=True)
        self._bought += [e for e, used in played if used is None and _lasting(e)]
        if refused.is_set():
            raise OutOfCalls
        return outcome


def _lasting(exchange: Exchange) -> bool:
    return exchange.response.status not in _PASSING and exchange.response.ending != "reset"
