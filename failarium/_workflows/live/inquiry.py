"""The steps of one blame: find the turn, confirm it, find causes in its request, confirm those."""

import hashlib
from collections.abc import Sequence
from functools import partial

import attrs

from failarium._model.judge import Judge, Judgement
from failarium._model.outcome import Outcome
from failarium._model.predicates.base import Doubt
from failarium._model.verdict import Verdict
from failarium._util.stats import Rate
from failarium._workflows.live import beliefs
from failarium._workflows.live.asking import answer_of, ask
from failarium._workflows.live.cause_search import CauseSearch
from failarium._workflows.live.forking import Forker
from failarium._workflows.live.parts import RequestPart, parts_of, without
from failarium._workflows.live.result import Cause, Counted
from failarium._workflows.live.samples import Draw, Sampler, Undecided
from failarium._workflows.live.turn_search import TurnSearch

_MOST_FORKS, _MOST_OMISSIONS = 300, 70
"""Samples for one search. Past these, the rates are too near for the search to settle."""
_MOST_CAUSES = 3
_TRIES = 2
"""Guesses that may fail their confirmation. Each adds to the risk that a wrong one passes."""
_CHEAP = 5
"""Calls for a run. Dearer ones are not used to find or confirm a cause, if a step can be."""
_WORTH_LOWERING = 0.35


@attrs.frozen(kw_only=True)
class _Yardstick:
    """How the parts of one turn's request are tried."""

    turn: int
    counted: Counted
    cost: int


@attrs.define
class Inquiry:
    forker: Forker
    judge: Judge
    sampler: Sampler
    stage: str = ""
    turn: int | None = None
    rates: tuple[Rate, Rate] | None = None
    """With the turn asked anew, and with it kept."""
    causes: list[Cause] = attrs.Factory(list)
    _search: TurnSearch | None = None
    _is_rare: bool = False
    """Whether a run seldom fails once the turn is asked anew. No omission could show in that."""

    @property
    def numbers(self) -> list[int]:
        return list(self.forker.positions)

    def remaining(self) -> list[int]:
        if self.turn is not None or self.causes or self._search is None:
            return []
        return [self.numbers[at] for at in self._search.likely()]

    def by_forks(self) -> None:
        last = self.numbers[-1]
        if len(self.numbers) > 1 and (turn := self._find_turn()):
            self.in_request(turn)
            return
        self._search = None
        # The failure is as likely from the start, so it is the prompt's. That may act on any turn.
        self._find_causes(
            _Yardstick(turn=last, counted="the run fails", cost=1), last, answers=False
        )
        if not self.causes and len(self.numbers) > 1:
            afresh = _Yardstick(
                turn=self.numbers[0], counted="the run fails", cost=len(self.numbers)
            )
            self._find_causes(afresh, last, answers=False)

    def in_request(self, turn: int) -> None:
        """Look for causes in a turn's request, with the program."""
        runs = _Yardstick(turn=turn, counted="the run fails", cost=self._cost(turn))
        if runs.cost > 1 and self._step(self._recorded(turn)):
            steps = _Yardstick(turn=turn, counted="the model takes the same step", cost=1)
            by_step = runs.cost > _CHEAP or self._is_rare
            self._find_causes(steps, turn, confirm=steps if by_step else runs)
        elif not self._is_rare:
            self._find_causes(runs, turn)

    def in_answer(self, turn: int, *, by_predicate: bool) -> None:
        """Look for causes in a turn's request, with no program."""
        counted: Counted = "the answer fails" if by_predicate else "the model takes the same step"
        self._find_causes(_Yardstick(turn=turn, counted=counted, cost=1), turn)

    def _find_turn(self) -> int | None:
        """The confirmed turn, or None if failure is as likely from any turn on."""
        search = self._search = TurnSearch(len(self.numbers))
        tries = 0
        for _ in range(_MOST_FORKS):
            belief = search.belief()
            best = max(range(len(belief)), key=belief.__getitem__)
            if belief[best] < beliefs.SURE:
                self.stage, at = "finding the turn", search.next_fork()
                search.add(at, self.sampler.failed(self._fork(self.numbers[at])))
                continue
            if best == len(belief) - 1:
                return None
            turn, after = self.numbers[best : best + 2]
            self.stage = f"confirming turn {turn}"
            ways = self._fork(turn), self._fork(after)
            *rates, is_confirmed = self._confirm(ways, search.rates(best), self._cost(turn))
            for at, rate in enumerate(rates, best):
                for run in range(rate.runs):
                    search.add(at, run < rate.hits)
            if is_confirmed:
                self.turn, self.rates = turn, (rates[0], rates[1])
                self._is_rare = search.rates(best)[0] < _WORTH_LOWERING
                return turn
            if (tries := tries + 1) == _TRIES:
                break
        raise Undecided("the failure rates are too near each other to tell one turn from the rest")

    def _find_causes(
        self,
        test: _Yardstick,
        source: int,
        *,
        answers: bool = True,
        confirm: _Yardstick | None = None,
    ) -> None:
        """`source` is the turn whose request is searched. `answers` are the model's own texts."""
        conversation = self.forker.conversation(source)
        parts = parts_of(conversation, with_answers=answers) if conversation else []
        confirm, tries = confirm or test, 0
        while parts and len(self.causes) < _MOST_CAUSES and tries < _TRIES:
            self.stage = "finding a cause"
            if (guess := self._guess(test, parts)) is None:
                return
            part, rates = guess
            self.stage = "confirming a cause"
            ways = self._without([part], confirm), self._without([], confirm)
            low, high, is_confirmed = self._confirm(ways, rates, confirm.cost)
            if is_confirmed:
                rated = {"with_it": high, "without": low}
                self.causes.append(
                    Cause(kind=part.kind, text=part.text, counted=confirm.counted, **rated)
                )
            if is_confirmed and test.turn == source:
                self.turn = source
            tries += not is_confirmed
            parts.remove(part)

    def _guess(
        self, test: _Yardstick, parts: Sequence[RequestPart]
    ) -> tuple[RequestPart, beliefs.Rates] | None:
        search = CauseSearch(range(len(parts)))
        for _ in range(_MOST_OMISSIONS):
            belief = search.belief()
            best = max(belief, key=belief.__getitem__)
            if belief[best] >= beliefs.SURE:
                return None if best is None else (parts[best], search.rates(best))
            left_out = search.next_left_out()
            way = self._without([parts[at] for at in sorted(left_out)], test)
            search.add(left_out, self.sampler.failed(way))
        return None

    def _confirm(
        self, ways: tuple[Draw, Draw], rates: beliefs.Rates, cost: int
    ) -> tuple[Rate, Rate, bool]:
        """Two fresh samples, and whether the second fails clearly more often than the first."""
        affordable = min(self.sampler.affordable(way, 2 * cost) for way in ways)
        runs = beliefs.sample_size(rates, affordable)
        if runs is None:
            raise Undecided(f"the budget is too small for {self.stage}")
        low, high = (self.sampler.rate(way, runs) for way in ways)
        return low, high, high.hits - low.hits >= beliefs.margin(runs)

    def _cost(self, turn: int) -> int:
        return len(self.numbers) - self.numbers.index(turn)

    def _fork(self, turn: int) -> Draw:
        return self._without(
            [], _Yardstick(turn=turn, counted="the run fails", cost=self._cost(turn))
        )

    def _without(self, parts: Sequence[RequestPart], test: _Yardstick) -> Draw:
        name = hashlib.sha256(ascii([test.turn, test.counted, parts]).encode()).hexdigest()[:16]
        forker, edit = self.forker, partial(without, parts) if parts else None

        def by_run(index: int) -> Judgement:
            return self.judge(forker.case, forker.run(forker.before(test.turn), edit, index))

        def by_answer(index: int) -> Judgement:
            request = forker.exchange(test.turn).request
            outcome = ask(forker.case, request, forker.settings.with_live(edit=edit))
            if outcome.problems:
                return Judgement(
                    Verdict.INCONCLUSIVE, (Doubt("miss", outcome.problems[0].message),)
                )
            if test.counted == "the answer fails":
                return self.judge(forker.case, outcome)
            is_same = self._step(outcome) == self._step(self._recorded(test.turn))
            return Judgement(Verdict.SEEN if is_same else Verdict.NOT_SEEN)

        return Draw(name, by_run if test.counted == "the run fails" else by_answer)

    def _recorded(self, turn: int) -> Outcome:
        return answer_of(self.forker.case, self.forker.exchange(turn), self.forker.settings)

    @staticmethod
    def _step(answer: Outcome) -> list[str]:
        return sorted(call.identity for call in answer.calls)
