"""What it means that a fix got answers which were recorded for other requests."""

from collections.abc import Sequence

from failarium._model.calls import Traffic
from failarium._model.tape import Request, Tape
from failarium._traffic import differences
from failarium._traffic.interpret import Interpreter, interpreter
from failarium.sdk._adapter import Adapter
from failarium.sdk._conversation import ConversationReader

WAY_ON = "only a live run shows what the model would say; pass --live N (live=N)"


def changes_the_prompt(tape: Tape, traffic: Traffic, adapters: Sequence[Adapter]) -> bool:
    """Whether a run told the model something else than the recording did, or asked another one."""
    reader = interpreter(tape, adapters)
    pairs = zip(traffic.used, traffic.tape, strict=True) if traffic.loose else ()
    for position, sent in pairs:
        if position is not None and tape[position].request != sent.request:
            was, now = (
                _prompt(reader, request) for request in (tape[position].request, sent.request)
            )
            if not all(
                differences.is_volatile(c, model=True) for c in differences.changes(was, now)
            ):
                return True
    return False


def _prompt(reader: Interpreter, request: Request) -> dict[str, object]:
    """The words that the program chose. How a library lays them out is no part of that."""
    adapter = reader.adapter(request)
    if not isinstance(adapter, ConversationReader):
        return {}
    held = adapter.read_request(request)
    told = (message.text for message in held.messages if message.role != "assistant")
    return {
        "model": held.model,
        "text": reader.ignored.strip(" ".join(" ".join([held.system, *told]).split())),
        "tools": {tool.name: tool.description.strip() for tool in held.tools},
    }
