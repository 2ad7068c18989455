"""Playing a case's tape inside the program's own process."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from failarium._cases import tape_settings
from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._runner import inprocess
from failarium._runner.serve_tape import problems
from failarium._traffic.options import Matching, TrafficOptions
from failarium._util.errors import invalid, warn


class Playback:
    """What `playback` gives."""

    def __init__(self) -> None:
        self._traffic: Traffic | None = None

    @property
    def traffic(self) -> Traffic:
        """The calls, misses and requests of the block."""
        if self._traffic is None:
            raise invalid("the traffic is ready once the block has ended")
        return self._traffic

    def __repr__(self) -> str:
        return f"<Playback: {self._traffic or 'not ended'}>"


@contextmanager
def playback(
    case: Case,
    *,
    matching: Matching = "strict",
    realtime: bool = False,
    adapters: Iterable[tape_settings.AdapterLike] = (),
    patch: bool = True,
) -> Iterator[Playback]:
    """Answer the httpx, httpx2 and wrapped MCP requests of a `with` block from a case's tape.

    A request with no recorded answer gets an error response and is never sent on. Programs swallow
    such errors, so the block ends with a `FailariumWarning` that says what was missed.
    """
    play = TrafficOptions(
        matching=matching, realtime=realtime, adapters=tape_settings.instances(adapters)
    )
    session, played = inprocess.session_for(case, play, inprocess.known_secrets(case)), Playback()
    try:
        with inprocess.playing(case, session, patch=patch):
            yield played
    finally:
        played._traffic = session.finish()
        for problem in problems(played._traffic):
            warn(problem.message)
