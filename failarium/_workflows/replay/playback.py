"""Playing a case's tape inside the program's own process."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from failarium._cases.load import CaseLike, load_case
from failarium._model.calls import Traffic
from failarium._runner import inprocess
from failarium._runner.options import RunSettings
from failarium._runner.serve_tape import problems
from failarium._traffic.adapters import AdapterLike
from failarium._traffic.options import Matching
from failarium._util.errors import invalid, warn
from failarium._util.public import public


@public
class Playback:
    """The value of a `playback` block."""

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
    case: CaseLike,
    *,
    matching: Matching | None = None,
    finish: bool = False,
    realtime: bool = False,
    adapters: Iterable[AdapterLike] = (),
    ignore: Iterable[str] = (),
    patch: bool = True,
) -> Iterator[Playback]:
    """Answer the httpx, httpx2 and wrapped MCP requests of a `with` block from a case's tape.

    A request with no recorded answer gets an error response and is never sent on. Programs swallow
    such errors, so the block ends with a `FailariumWarning` that says what was missed.
    `RunOptions` describes `matching`, `finish`, `realtime`, `adapters` and `ignore`.

    Args:
        patch: False leaves httpx as it is, and answers only clients that use `transport()`.
    """
    case = load_case(case)
    settings = RunSettings.of(
        {"matching": matching, "finish": finish, "realtime": realtime, "adapters": adapters}
    )
    case = RunSettings.of({"ignore": ignore}).ignoring(case)
    session = inprocess.session_for(case, settings.traffic, inprocess.known_secrets(case))
    played = Playback()
    try:
        with inprocess.playing(case, session, patch=patch):
            yield played
    finally:
        played._traffic = session.finish()
        for problem in problems(played._traffic):
            warn(problem.message)
