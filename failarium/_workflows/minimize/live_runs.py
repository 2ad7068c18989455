"""The live runs of one minimization, and the answers that they have paid for."""

import threading
from collections.abc import Callable, Sequence

import attrs

from failarium._archive.paid_answers import PaidAnswers, is_lasting
from failarium._cases.answers import keeping_answers
from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._model.tape import Exchange
from failarium._search.evaluations import OutOfCalls
from failarium._wire.live import LiveAccess
from failarium.sdk._adapter import Adapter

ACCEPTED = "the provider has accepted the request in question"


@attrs.define(kw_only=True)
class LiveRuns:
    access: LiveAccess
    adapters: Sequence[Adapter]
    afresh: bool
    """Whether to reuse no answer, since how often the model fails is the very question."""
    holds_answers: bool
    """Whether the failure is a provider's error that came after good answers. Those are then held,
    as they are offline, and only the request in the error's place is sent."""
    paid: PaidAnswers | None = None
    _bought: list[Exchange] = attrs.Factory(list)

    def resume(self, paid: PaidAnswers) -> None:
        self.paid = paid
        self._bought += filter(self._is_reusable, paid.read())

    def run(self, case: Case, run: Callable[[Case, LiveAccess], Outcome]) -> Outcome | None:
        """Run `case`. Return None if answers are held and the provider accepted a request.

        Raises `OutOfCalls` if the run needs more of the provider than is left.
        """
        accepted = threading.Event()

        def keep(exchange: Exchange) -> None:
            if exchange.response.status < 400:
                accepted.set()
            if self._is_reusable(exchange):
                self._bought.append(exchange)
            if self.paid:
                self.paid.keep(exchange)

        def veto() -> str | None:
            return ACCEPTED if self.holds_answers and accepted.is_set() else None

        if self.afresh and not self.holds_answers:
            case = keeping_answers(case, (), self.adapters)
        elif not self.afresh:
            tape = attrs.evolve(case.tape, exchanges=[*case.tape, *self._bought])
            case = attrs.evolve(case, tape=tape)
        outcome = run(case, attrs.evolve(self.access, keep=keep, veto=veto))
        if veto():  # If it failed all the same, that was on an answer which the case lacks.
            return None
        if outcome.misses and self.access.budget.ran_out:
            raise OutOfCalls
        return outcome

    def _is_reusable(self, exchange: Exchange) -> bool:
        # Where answers are held, a good one would go to other requests than its own.
        return is_lasting(exchange) and (exchange.response.status >= 400 or not self.holds_answers)
