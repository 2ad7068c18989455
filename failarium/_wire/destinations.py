"""Where one block connects to: the places that its tape speaks for, and a report of the others."""

import os
from collections.abc import Iterable
from functools import cached_property

from failarium._model.tape import TapeNote
from failarium._traffic.session import TrafficSession
from failarium._wire import providers
from failarium._wire.places import Place

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_NO_HTTP = "a connection on which no HTTP/1 request was seen"


class Destinations:
    """Any thread may report to it, since each step is one operation on a dict or a set."""

    def __init__(self, session: TrafficSession) -> None:
        self._session = session
        self._names: dict[str, str] = {}
        self._opened: dict[Place, None] = {}
        self._failed: dict[Place, str] = {}
        self._accounted_for: set[Place] = set()
        self._reported: set[Place] = set()

    def resolved(self, name: str, addresses: Iterable[str]) -> None:
        """Remember a look-up, because a socket knows its peer only by number."""
        self._names.update((address, name) for address in addresses if address != name)

    def named(self, place: Place) -> Place:
        return Place(self._names.get(place.host, place.host), place.port)

    def is_answered(self, place: Place) -> bool:
        """Whether `place` is a provider, or one that the recording spoke HTTP to."""
        return any(
            spelling in self._recorded or spelling in self._providers or _hosts_models(spelling)
            for spelling in {place.canonical(), self.named(place).canonical()}
        )

    def is_proxy(self, place: Place) -> bool:
        return self.named(place).canonical() in self._proxies

    def was_unreachable(self, place: Place) -> bool:
        """Whether the recording tried `place`, and never got through."""
        place = self.named(place).canonical()
        urls = (note.url for note in self._session.tape.notes if note.kind == "unreachable")
        return place not in self._recorded and place in _places(urls)

    def opened(self, place: Place) -> None:
        self._opened[place] = None

    def failed(self, place: Place, error: OSError) -> None:
        self._failed[place] = type(error).__name__

    def accounted_for(self, place: Place) -> None:
        """Say that what went to `place` is on the tape, or has been reported."""
        self._accounted_for.add(place)

    def passed(self, place: Place, what: str = _NO_HTTP) -> None:
        """Report, once, a connection that the tape knows nothing of."""
        place = self.named(place)
        if place not in self._reported:
            self._reported.add(place)
            self._report(TapeNote(kind="unrecorded", what=what, url=f"//{place}"))

    def close(self) -> None:
        """Report the connections that never sent anything, and those that could not be made."""
        understood = {self.named(place) for place in self._accounted_for.copy()}
        opened = {self.named(place): None for place in self._opened.copy()}
        for place in opened:
            if place not in understood:
                self.passed(place)
        reached = {place.canonical() for place in (*opened, *understood)}
        for place, error in self._failed.copy().items():
            # A client tries each address of a name in turn, so one that failed may mean nothing.
            if self.named(place).canonical() not in reached:
                self._report(TapeNote(kind="unreachable", what=error, url=f"//{self.named(place)}"))

    def _report(self, note: TapeNote) -> None:
        if self._session.options.record:
            self._session.note(note)
        else:
            self._session.connections[note.url.removeprefix("//")] = None

    @cached_property
    def _recorded(self) -> set[Place]:
        return _places({exchange.request.url for exchange in self._session.tape})

    @cached_property
    def _providers(self) -> set[Place]:
        return _places(providers.known_urls(self._session.tape))

    @cached_property
    def _proxies(self) -> set[Place]:
        values = (value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES)
        return _places(value if "://" in value else f"http://{value}" for value in values)


def _places(urls: Iterable[str]) -> set[Place]:
    return {place.canonical() for place in map(Place.of_url, urls) if place}


def _hosts_models(place: Place) -> bool:
    return providers.CLOUD_HOSTS.fullmatch(place.host) is not None
