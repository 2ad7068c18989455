"""One MCP session on this process's standard input and output, with no capture around it."""

from collections.abc import Iterable, Sequence

import attrs

from failarium._cases.host_inputs import select_variables
from failarium._cases.remove_secrets import withhold
from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.tape import Tape
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._runner import inprocess
from failarium._runner.run import NO_COMMAND
from failarium._traffic.options import TrafficOptions
from failarium._traffic.session import TrafficSession
from failarium._util.errors import invalid
from failarium._wire import mcp_stdio, mcp_wrap
from failarium._wire.proxy_server import ProxyServer
from failarium._wire.upstream import Upstream


def record_session(
    server: Sequence[str], *, name: str | None, secrets: Iterable[str]
) -> tuple[Case, int]:
    """Run `server` for the client, and give their session and the server's exit code."""
    # The server inherits the whole environment, and with it every secret there.
    known = dict(select_variables(["*"], secrets).secrets)
    name = name or mcp_wrap.server_name(server)
    session = TrafficSession(
        Tape(mode="in-process"), TrafficOptions(record=True), Redactor(known), PathMask()
    )
    status = _serve(session, server, name)
    case = Case(command=[NO_COMMAND], name=name, secrets=known)
    return withhold(attrs.evolve(case, tape=session.finish().tape), known, {}), status


def replay_session(case: Case, *, name: str | None, realtime: bool) -> Traffic:
    """Answer the client from the tape until its input ends."""
    names = mcp_stdio.servers(case.tape)
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        choice = f"give --name, one of: {', '.join(names)}"
        raise invalid(choice if names else "the case holds no MCP session on standard input")
    session = inprocess.session_for(
        case, TrafficOptions(realtime=realtime), inprocess.known_secrets(case)
    )
    _serve(session, [name], name)
    return session.finish()


def _serve(session: TrafficSession, server: Sequence[str], name: str) -> int:
    with ProxyServer(session, Upstream({})) as proxy:
        return mcp_wrap.wrap(server, name, proxy.signposted(None))
