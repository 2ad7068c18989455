"""Running a case with its answers kept up to a turn, and asked anew from there."""

from collections.abc import Callable
from functools import cached_property

import attrs

from failarium._cases.answers import keeping_answers
from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._model.tape import Exchange
from failarium._runner.options import RunSettings
from failarium._runner.run import check_started, run
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.turns import turns
from failarium._util.errors import invalid
from failarium._util.wording import some
from failarium.sdk._conversation import Conversation, ConversationReader, ConversationWriter

ConversationEdit = Callable[[Conversation], Conversation]


@attrs.frozen
class Forker:
    case: Case
    settings: RunSettings

    @cached_property
    def positions(self) -> dict[int, int]:
        """For the number of each of the model's turns, where on the tape it is."""
        numbered = enumerate(turns(self.case.tape, self.settings.traffic.adapters), 1)
        return {number: turn.position for number, turn in numbered if turn.by_model}

    @property
    def reader(self) -> Interpreter:
        return interpreter(self.case.tape, self.settings.traffic.adapters)

    def exchange(self, turn: int) -> Exchange:
        return self.case.tape[self.positions[turn]]

    def check(self, turn: int | None) -> None:
        if not self.positions:
            raise invalid("the case holds no call of a model, so there is nothing to ask anew")
        if turn is not None and (type(turn) is not int or turn not in self.positions):
            numbers = some(map(str, self.positions), 30)
            raise invalid(f"{turn!r} is no turn of a model's in this case; those are {numbers}")

    def conversation(self, turn: int) -> Conversation | None:
        """What a turn's request holds, if its adapter can also write that back."""
        request = self.exchange(turn).request
        adapter = self.reader.adapter(request)
        is_editable = isinstance(adapter, ConversationWriter)
        return (
            adapter.read_request(request)
            if is_editable and isinstance(adapter, ConversationReader)
            else None
        )

    def before(self, turn: int) -> Case:
        return keeping_answers(
            self.case, range(self.positions[turn]), self.settings.traffic.adapters
        )

    def run(self, case: Case, edit: ConversationEdit | None, index: int = 0) -> Outcome:
        settings = attrs.evolve(self.settings.with_live(edit=edit), index=index)
        return check_started(run(case, settings))
