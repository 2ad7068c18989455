"""Running a function of the user's in place of a case's command."""

import contextvars
import inspect
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.outcome import Outcome, Problem
from failarium._model.signature import ROOT
from failarium._parallel import awaiting
from failarium._redact.paths import PathMask
from failarium._redact.secrets import PROVIDER_KEYS, Redactor, placeholder
from failarium._runner.output import Output
from failarium._runner.serve_tape import problems
from failarium._traffic.faults.injector import Injector
from failarium._traffic.options import TrafficOptions
from failarium._traffic.session import TrafficSession
from failarium._util import cancel
from failarium._wire import patching, providers


def known_secrets(case: Case) -> Redactor:
    """A program in this process has the real secrets, where a child would get placeholders."""
    values = {name: os.environ.get(name, "") for name in (*PROVIDER_KEYS, *case.secrets)}
    real = {name: value for name, value in values.items() if value != placeholder(name)}
    return Redactor(real, replaying=case)


def session_for(case: Case, options: TrafficOptions, redactor: Redactor) -> TrafficSession:
    paths = {} if case.tape.mode == "in-process" else {os.getcwd(): ROOT}
    paths.pop(os.sep, None)
    injector = Injector.of(case, options)
    return TrafficSession(case.tape, options, redactor, PathMask(paths), injector, case)


@contextmanager
def playing(case: Case, session: TrafficSession, *, patch: bool = True) -> Iterator[None]:
    """Answer this process's requests from the session. SDKs get the variables they insist on."""
    # A case may be a stranger's, so it sets only variables that are known to be harmless.
    wanted = {name: placeholder(name) for name in case.secrets if name in PROVIDER_KEYS}
    wanted |= {name: url for name, url in case.tape.base_urls if name in providers.VARIABLES}
    with patching.lending(wanted if patch else {}), patching.attached(session, patch=patch):
        yield


def call(program: Callable[[Case], object], case: Case, options: TrafficOptions) -> Outcome:
    """Call `program` under playback. It gets a thread, so that a hang can be left behind."""
    redactor = known_secrets(case)
    session = session_for(case, options, redactor)
    ended: list[tuple[object, BaseException | None]] = []
    is_async = threading.Event()

    def work() -> None:
        try:
            with playing(case, session):
                result = program(case)
                if inspect.isawaitable(result):
                    is_async.set()
                    with cancel.scope(session.closed):
                        result = awaiting.run_program(result)
                ended.append((result, None))
        except BaseException as error:
            ended.append((None, error))

    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    started = time.monotonic()
    thread.start()
    try:
        while thread.is_alive() and time.monotonic() - started < case.timeout:
            cancel.check()
            thread.join(cancel.POLL_SECONDS)
    finally:
        finished = bool(ended)
        result, error = ended[0] if finished else (None, None)
        seconds = time.monotonic() - started
        session.closed.set()
        if is_async.is_set():  # It is being cancelled, and the next run needs its loop.
            thread.join(2 * awaiting.GRACE_SECONDS)
    if isinstance(error, KeyboardInterrupt):
        raise error
    text = "" if result is None else f"{result}\n"
    outcome = outcome_of(error, text, session.finish(), redactor)
    if not finished:
        hang = Problem("timeout", f"timed out after {case.timeout:g} s")
        outcome = attrs.evolve(outcome, exit_code=None, problems=(hang, *outcome.problems))
    return attrs.evolve(outcome, seconds=seconds)


def outcome_of(
    error: BaseException | None, text: str, traffic: Traffic, redactor: Redactor
) -> Outcome:
    """How a script would have ended if it had printed `text` and then raised `error`."""
    code, report = int(error is not None), ""
    if isinstance(error, SystemExit):
        status = error.code or 0
        code, report = (status, "") if isinstance(status, int) else (1, f"{status}\n")
    elif error is not None:
        report = "".join(traceback.format_exception(error))
    paths = PathMask({f"{os.getcwd()}/": f"{ROOT}/"})
    stdout, stderr = Output(redactor, paths), Output(redactor, paths)
    stdout.write(text.encode(errors="backslashreplace"))
    stderr.write(report.encode(errors="backslashreplace"))
    return Outcome(
        exit_code=code,
        stdout=stdout.finish(),
        stderr=stderr.finish(),
        problems=problems(traffic),
        traffic=traffic,
        redacted=frozenset(redactor.found),
    )
