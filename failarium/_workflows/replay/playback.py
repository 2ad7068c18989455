"""Playing a case's tape inside the program's own process."""

from collections.abc import Callable, Iterable
from contextlib import ContextDecorator, ExitStack
from typing import Self

from failarium._cases.load import CaseLike, load_case
from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._parallel import off_loop
from failarium._runner import inprocess
from failarium._runner.options import RunSettings
from failarium._runner.serve_tape import problems
from failarium._traffic.adapters import AdapterLike
from failarium._traffic.options import Matching
from failarium._traffic.session import TrafficSession
from failarium._util.errors import invalid, warn
from failarium._util.public import public


@public
class Playback(ContextDecorator):
    """The context manager that `playback` returns. After the block, it has the traffic."""

    def __init__(
        self, load: Callable[[], tuple[Case, TrafficSession]] | None = None, patch: bool = True
    ) -> None:
        self._load, self._patch = load, patch
        self._stack = ExitStack()
        self._session: TrafficSession | None = None
        self._traffic: Traffic | None = None

    @property
    def traffic(self) -> Traffic:
        """The calls, misses and requests of the block."""
        if self._traffic is None:
            raise invalid("the traffic is ready once the block has ended")
        return self._traffic

    def __repr__(self) -> str:
        return f"<Playback: {self._traffic or 'not ended'}>"

    def __enter__(self) -> Self:
        return self._begin(*self._loader()())

    def __exit__(self, *_: object) -> None:
        self._conclude(self._end().finish())

    async def __aenter__(self) -> Self:
        return self._begin(*await off_loop.in_thread(self._loader()))

    async def __aexit__(self, *_: object) -> None:
        self._conclude(await off_loop.in_thread(self._end().finish))

    def _recreate_cm(self) -> Self:
        """As a decorator, it plays the tape afresh for each call."""
        return type(self)(self._load, self._patch)

    def _loader(self) -> Callable[[], tuple[Case, TrafficSession]]:
        load, self._load = self._load, None
        if load is None:
            raise invalid("a playback is for one block; call playback() again")
        return load

    def _begin(self, case: Case, session: TrafficSession) -> Self:
        self._stack.enter_context(inprocess.playing(case, session, patch=self._patch))
        self._session = session
        return self

    def _end(self) -> TrafficSession:
        session, self._session = self._session, None
        assert session is not None
        self._stack.close()
        return session

    def _conclude(self, traffic: Traffic) -> None:
        self._traffic = traffic
        for problem in problems(traffic):
            warn(problem.message)


def playback(
    case: CaseLike,
    *,
    matching: Matching | None = None,
    finish: bool = False,
    realtime: bool = False,
    adapters: Iterable[AdapterLike] = (),
    ignore: Iterable[str] = (),
    patch: bool = True,
) -> Playback:
    """Answer the HTTP and wrapped MCP requests of a `with` or `async with` block from a tape.

    A request with no recorded answer gets an error response and is never sent on. Programs swallow
    such errors, so the block ends with a `FailariumWarning` that says what was missed.
    `RunOptions` describes `matching`, `finish`, `realtime`, `adapters` and `ignore`.

    Args:
        patch: False patches nothing, and answers only httpx clients that use `transport()`.
    """

    def load() -> tuple[Case, TrafficSession]:
        loaded = load_case(case)
        settings = RunSettings.of(
            {"matching": matching, "finish": finish, "realtime": realtime, "adapters": adapters}
        )
        loaded = RunSettings.of({"ignore": ignore}).ignoring(loaded)
        secrets = inprocess.known_secrets(loaded)
        return loaded, inprocess.session_for(loaded, settings.traffic, secrets)

    return Playback(load, patch)
