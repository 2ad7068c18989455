"""Asking a model one recorded request again, with no program."""

import http.client
from contextlib import closing, suppress
from urllib.parse import urlsplit

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.outcome import Outcome, Problem
from failarium._model.tape import Exchange, Request, Tape
from failarium._runner import inprocess
from failarium._runner.options import RunSettings
from failarium._runner.serve_tape import problems
from failarium._traffic.interpret import interpreter
from failarium._traffic.tool_calls import tool_calls
from failarium._wire import providers
from failarium._wire.bypass import bypassed
from failarium._wire.proxy_server import ProxyServer
from failarium._wire.upstream import Upstream


def ask(case: Case, request: Request, settings: RunSettings) -> Outcome:
    """The answer as the outcome of a run: its text is the output, and its calls are the calls.

    The request goes through a proxy and a session, as a program's would, so the same rules hold.
    """
    blank = attrs.evolve(case.tape, exchanges=())
    case = attrs.evolve(case, tape=blank, faults=(), rules=None, expected=Outcome(exit_code=0))
    session = inprocess.session_for(case, settings.traffic, inprocess.known_secrets(case))
    request = providers.with_key_placeholder(request)
    headers = {"content-type": "application/json"}
    headers |= {name.lower(): value for name, value in request.headers}
    headers.pop("content-encoding", None)  # The tape has the body plain.
    with ProxyServer(session, Upstream.like({})) as proxy, bypassed():
        url = urlsplit(proxy.address.leading_to(request.url))
        timeout = settings.timeout or case.timeout
        client = http.client.HTTPConnection(url.netloc, timeout=timeout)
        with closing(client), suppress(OSError, http.client.HTTPException):
            target = url._replace(scheme="", netloc="").geturl()
            client.request(request.method, target, request.body, headers)
            client.getresponse().read()
    traffic = session.finish()
    if traffic.misses:
        return Outcome(exit_code=None, problems=problems(traffic), traffic=traffic)
    answered = [e for e in traffic.tape if e.response.ending == "complete"]
    if not answered or answered[0].response.status != http.HTTPStatus.OK:
        said = f"status {answered[0].response.status}" if answered else "no answer"
        return Outcome(exit_code=None, problems=(Problem("miss", f"the provider gave {said}"),))
    return answer_of(case, answered[0], settings)


def answer_of(case: Case, exchange: Exchange, settings: RunSettings) -> Outcome:
    meaning = interpreter(case.tape, settings.traffic.adapters).meaning(exchange)
    assert meaning
    traffic = Traffic(tape=Tape([exchange]), used=(None,), calls=tool_calls([(0, meaning)]))
    return Outcome(exit_code=0, stdout=meaning.text, traffic=traffic)
