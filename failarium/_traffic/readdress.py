"""Giving recorded answers the ids of this run's requests, in protocols such as JSON-RPC.

Most messages name the request in whose response they stand. Some name an earlier one: a result on
a stream that was resumed, or a subscription's notification that comes during another call.
"""

import attrs

from failarium._model.tape import Exchange, Request, Response
from failarium._traffic.interpret import Interpreter
from failarium.sdk._frames import Event, read_events, write_events
from failarium.sdk._session import SessionAdapter

_Requests = tuple[Request, Request]
"""One request, as it was recorded and as it was sent in this run."""


class Readdresser:
    """It is for one run, and one thread at a time."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._suspended: dict[str, list[_Requests]] = {}
        """For each answer that goes on elsewhere, the requests that its messages may name."""

    def response(self, rpc: SessionAdapter, recorded: Exchange, sent: Request) -> Response:
        response, meaning = recorded.response, self._interpreter.meaning(recorded)
        names = meaning.resumes if meaning else ()
        earlier = [pair for name in names for pair in self._suspended.get(name, ())]
        pairs = [(recorded.request, sent), *earlier]
        if meaning and meaning.suspended:
            self._suspended[meaning.suspended] = pairs
        if not earlier:
            return rpc.readdress(response, recorded.request, sent)

        def readdressed(event: Event) -> list[Event]:
            """Each event is changed once, since one request's new id may be another's old one."""
            alone = write_events(response, [event])
            for pair in pairs:
                new = rpc.readdress(alone, *pair)
                if new.body != alone.body:
                    return [attrs.evolve(each, joined=event.joined) for each in read_events(new)]
            return [event]

        events = read_events(response)
        new = [each for event in events for each in readdressed(event)]
        return response if new == events else write_events(response, new)
