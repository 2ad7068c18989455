"""A run's traffic: the proxy that a child process is led to, and what an outcome says of it."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.outcome import Outcome, Problem
from failarium._model.predicates.process import same_failure
from failarium._model.verdict import Verdict
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._traffic.options import TrafficOptions


@contextmanager
def served(
    case: Case,
    options: TrafficOptions,
    redactor: Redactor,
    *,
    env: dict[str, str],
    paths: PathMask,
    scratch: Path,
    listener: socket.socket | None = None,
    token: str | None = None,
) -> Iterator[Callable[[], Traffic]]:
    """Serve the case's tape for the length of the block, and give a function to call after it.

    What leads a program to the proxy is added to `env`, and what it may print of that to `paths`.
    If the case uses the real network, nothing is started or imported.
    """
    if case.tape.mode is None and case.recording in (None, "off"):
        if listener is not None:
            listener.close()
        yield Traffic
        return
    from failarium._traffic.faults.injector import Injector
    from failarium._traffic.session import TrafficSession
    from failarium._wire import providers
    from failarium._wire.proxy_server import ProxyServer
    from failarium._wire.upstream import Upstream

    tape = case.tape
    if tape.mode is None:  # It recorded no request, so an empty tape refuses them all.
        tape = attrs.evolve(tape, mode="proxy" if case.recording == "proxy" else "base-url")
        env |= (providers.DEFAULTS if case.recording == "base-url" else {}) | env
    if not options.record and (aws := providers.for_bedrock(tape, env)):
        env |= aws | env
        env.pop("AWS_PROFILE", None)  # An SDK stops if this machine lacks the profile.
    injector = Injector.of(case, options)
    session = TrafficSession(tape, options, redactor, paths, injector, case)
    # A live call has the user's key in it, so a case must not choose its proxy or its trust.
    upstream = Upstream.like(env if options.record else {})
    with ProxyServer(session, upstream, listener, token) as proxy:
        env |= proxy.variables(env, scratch)
        paths.add(proxy.aliases(scratch))
        yield session.finish


def problems(traffic: Traffic) -> tuple[Problem, ...]:
    """What makes a run with misses no fair test."""
    if not traffic.misses:
        return ()
    more = f" (and {len(traffic.misses) - 1:,} more)" if len(traffic.misses) > 1 else ""
    return (Problem("miss", f"the tape has no answer for {traffic.misses[0]}{more}"),)


def excusing_siblings(outcome: Outcome, case: Case) -> Outcome:
    """`outcome`, less the problem of misses that came while it died as the recorded run did."""
    if not (outcome.misses and all(miss.sibling for miss in outcome.misses)):
        return outcome
    others = tuple(problem for problem in outcome.problems if problem.kind != "miss")
    excused = attrs.evolve(outcome, problems=others)
    return excused if case.failure(same_failure())(excused) is Verdict.SEEN else outcome
