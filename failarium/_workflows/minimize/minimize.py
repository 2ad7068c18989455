"""Minimize: take out of a case all that its failure does not need."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack, get_args

import attrs

from failarium import sdk
from failarium._archive import Archive
from failarium._archive.paid_answers import PaidAnswers
from failarium._cases.load import CaseLike, check_apart, load_case, passphrase_for_copies
from failarium._cases.snapshot import globs
from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._model.minimization import Extent, Minimization, thinned
from failarium._model.predicates.process import SameFailure
from failarium._report import progress
from failarium._runner.options import RunSettings, VerdictOptions, judge_of
from failarium._runner.precautions import (
    can_reach_home,
    needs_home,
    warn_of_live_calls,
    warn_of_network,
)
from failarium._runner.warm.runs import warmed
from failarium._search.engine import Hooks, search
from failarium._search.options import Effort, Reduction, SearchOptions, Step
from failarium._traffic.interpret import interpreter
from failarium._traffic.turns import orphans, turns
from failarium._util import atomic, validators
from failarium._util.errors import FailariumError, invalid
from failarium._util.keywords import spelled_out
from failarium._workflows.minimize.best_so_far import BestSoFarWriter
from failarium._workflows.minimize.candidate_runner import AsWritten, CandidateRunner
from failarium._workflows.minimize.case_reducer import (
    WHOLE_ITEMS,
    CaseReducer,
    Edit,
    WorkspaceReducer,
)
from failarium._workflows.minimize.edits import edits, edits_inside, original_turns
from failarium._workflows.minimize.known_fix import FixLike, KnownFix
from failarium._workflows.minimize.live_runs import LiveRuns
from failarium._workflows.minimize.refusals import OfflineWatch, ends_in_a_refusal
from failarium._workflows.minimize.result import Minimized
from failarium._workflows.minimize.tape_reducer import TapeReducer

_WENT_BACK = (
    "smaller cases failed too seldom for the quorum, so the search went back to an earlier one"
)
_HELD = "the model's answers were held fixed: only a live run shows that it still gives them"


@spelled_out
def minimize(
    case: CaseLike,
    *,
    shrink: Iterable[str] = (),
    edit: Edit = "files",
    passes_with: FixLike | None = None,
    warm: bool = True,
    effort: Effort = "full",
    max_calls: int | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    flaky: bool = False,
    quorum: tuple[int, int] | None = None,
    reducers: Sequence[str | sdk.Reducer[Any]] = (),
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    passphrase: str | bytes | None = None,
    on_step: Callable[[Step], object] | None = None,
    **options: Unpack[VerdictOptions],
) -> Minimized:
    """Shrink `case` for as long as it still fails. Ctrl-C returns the best so far.

    Whole files, variables and turns go, and data files shrink. Each candidate
    runs in a fresh workspace. `reduce` and `VerdictOptions` describe the options that are not
    listed here.

    Args:
        predicate: What counts as the failure. By default the case's own, or else the same exit
            code and error. The result stores it, unless it is a function of yours.
        shrink: Globs, in gitignore syntax, of source files that may be edited too.
        edit: What may be edited inside a value. With "none", only whole lines and list items go
            from data files. "files" edits them freely. Only "all" rewrites recorded answers.
        passes_with: A fix or a good version: a folder of source, a command or a function. Only
            cases on which it passes are kept, so the result is a regression test.
        warm: Import a Python program's packages once, and fork for each run. The result is
            checked cold. With False, the program is started afresh for every run.
        live: Ask the provider whatever the tape has no exact answer for, at most this many times
            in all. By default nothing is sent, and the model's answers are held fixed.
        timeout: Seconds for each run. By default, ten times what the original takes, within the
            case's own timeout.
        out: A file that always holds the best case so far. If the reduction is cut short, the same
            call goes on from there and repeats no run.
        force: Replace `out` if it exists.
        passphrase: Opens a sealed case, and seals `out`. What was read sealed is written sealed.

    Raises:
        FailariumError: With the code `not_reproduced` if `case` itself does not fail here.
    """
    source, case = case, load_case(case, passphrase)
    if edit not in get_args(Edit):
        raise invalid(f'edit is "none", "files" or "all", not {edit!r}')
    search_options = SearchOptions(
        effort=effort,
        max_calls=max_calls,
        jobs=jobs,
        executor=executor,
        flaky=flaky,
        quorum=quorum,
        reducers=reducers,
        on_step=on_step,
    )
    if edit == "none":
        reducers = (*search_options.reducers, *WHOLE_ITEMS)
        search_options = attrs.evolve(search_options, reducers=reducers)
    settings = attrs.evolve(RunSettings.of(options, matching="loose"), watch=True)
    settings = attrs.evolve(settings, own_home=can_reach_home(settings))
    settings.check_executor(executor)
    warn_of_live_calls(case, settings)
    live = _live_runs(case, settings, afresh=flaky or quorum is not None)
    if live:  # Each run is given its access to the provider, so that a known fix's has none.
        matching = settings.traffic.matching or ("loose" if live.holds_answers else "strict")
        settings = settings.with_traffic(live=None, matching=matching)
    case, traffic = settings.ignoring(case), settings.traffic
    runner = CandidateRunner.of(case, judge_of(options), settings)
    shrink = validators.items(shrink, "shrink")
    runner.keeps_trail = isinstance(runner.judge.predicate, SameFailure) and not shrink
    warn_of_network(case, settings)
    if passes_with is not None:
        runner.fix = KnownFix.of(passes_with, case, runner.judge, settings)
    if live is not None:
        runner.live = live
        runner.timeout = runner.timeout or case.timeout  # A replay tells nothing of a model's pace.
    tape = TapeReducer(
        adapters=traffic.adapters,
        live=live is not None and not live.holds_answers,
        asks_provider=live is not None,
        rewrite=edit == "all",
        isolated=settings.isolate,
    )
    reducer = CaseReducer(WorkspaceReducer(editable(case, shrink)), tape=tape, edit=edit)
    if out is None:
        return shrink_case(case, reducer, runner, search_options, warm=warm)
    check_apart(source, out)
    passphrase = passphrase_for_copies(source, passphrase)
    write = partial(Archive.write, path=out, force=True, passphrase=passphrase)
    writer = BestSoFarWriter[Case](Path(out), case.id, write)
    atomic.check_file(Path(out), force=force or writer.resuming)
    if live and passphrase is None:  # What is sealed is never written out plain.
        live.resume(PaidAnswers.beside(Path(out), case.id))
    result = shrink_case(case, reducer, runner, search_options, writer, warm=warm)
    if live and live.paid and result.status not in ("budget", "interrupted"):
        live.paid.discard()
    return result


def _live_runs(case: Case, settings: RunSettings, *, afresh: bool) -> LiveRuns | None:
    if settings.live is None:
        return None
    adapters = settings.traffic.adapters
    is_refusal = ends_in_a_refusal(case.tape, interpreter(case.tape, adapters))
    return LiveRuns(
        access=settings.live, adapters=adapters, afresh=afresh, holds_answers=is_refusal
    )


def editable(case: Case, shrink: Iterable[str]) -> Callable[[str], bool]:
    """Which of the case's files may be edited: its inputs, and the sources that were named."""
    named = globs(shrink, "shrink")
    return cache(lambda path: named.match_file(path) or not is_program(case, path))


def shrink_case(
    case: Case,
    reducer: CaseReducer,
    runner: CandidateRunner,
    options: SearchOptions,
    writer: BestSoFarWriter[Case] | None = None,
    *,
    warm: bool = False,
) -> Minimized:
    started, adapters = time.monotonic(), runner.settings.traffic.adapters
    watch = OfflineWatch(case.tape, adapters)
    hooks = Hooks[Case](
        hint=runner.hint,
        finish=partial(runner.finish, case),
        as_result=AsWritten,
        observe=watch.observe,
    )
    question = case.id, runner.judge, runner.settings, runner.timeout, runner.live is None
    identity = (*question, runner.fix.identity) if runner.fix else question

    with progress.or_shown(options.on_step, progress.step_line) as on_step, writer or nullcontext():
        options = attrs.evolve(options, on_step=on_step)
        if writer:
            options = attrs.evolve(options, journal=writer.journal, on_best=writer.offer)
        attempt = partial(search, case, reducer, runner, hooks=hooks, identity=identity)
        with _explained(runner), warmed(runner.judge, wanted=warm) as runner.warm:
            found = _in_a_home_that_works(partial(attempt, options), case, runner, options)
            if runner.warm and runner.warm.count and found.rate.runs and not found.rate.hits:
                runner.warm.fall_back("what warm runs had found does not fail in a cold run")
                found = _searched_again(attempt, found, options)
        doubt = None if runner.live and not watch.result_missed else watch.doubt(found.value.tape)
        if doubt and (found.status == "minimal" or watch.result_missed):
            found = attrs.evolve(found, status="inconclusive")
        went_back = any(step["best"] < found.size for step in found.history)
        notes = [doubt, _WENT_BACK if went_back else None]
        found = _recorded(found, case, reducer, runner)
        if writer:
            writer.finish(found)
    return Minimized(
        **attrs.asdict(found, recurse=False),
        original=case,
        seconds=time.monotonic() - started,
        path=writer.out.absolute() if writer else None,
        edits=edits(case, found.value, reducer.edit, adapters),
        notes=tuple(filter(None, [*notes, *_notes(found.value, runner)])),
        live_calls=runner.live.access.budget.calls if runner.live else None,
        live_tokens=runner.live.access.budget.tokens if runner.live else None,
        isolated=runner.settings.isolate,
    )


def _in_a_home_that_works(
    attempt: Callable[[], Reduction[Case]],
    case: Case,
    runner: CandidateRunner,
    options: SearchOptions,
) -> Reduction[Case]:
    """Search with an empty home folder, or with the real one if only that shows the failure.

    The search begins with the unchanged case, so as a rule this takes no run of its own.
    """
    try:
        return attempt()
    except FailariumError as error:
        if error.code != "not_reproduced" or not runner.settings.own_home or runner.fix_failure:
            raise
        at_home = attrs.evolve(runner.settings, own_home=False, timeout=runner.timeout)
        if not needs_home(case, at_home, runner.judge, options.executor):
            raise
    if options.journal:
        os.unlink(options.journal)
    runner.go_home()
    return attempt()


def _searched_again(
    attempt: Callable[[SearchOptions], Reduction[Case]],
    first: Reduction[Case],
    options: SearchOptions,
) -> Reduction[Case]:
    """Search from the start, with none of the answers of `first`, in what it left of the budget."""
    if options.max_calls is not None:
        if first.calls >= options.max_calls:
            return first
        options = attrs.evolve(options, max_calls=options.max_calls - first.calls)
    if options.journal:
        Path(options.journal).unlink(missing_ok=True)
    second = attempt(options)
    return attrs.evolve(second, calls=first.calls + second.calls)


@contextmanager
def _explained(runner: CandidateRunner) -> Iterator[None]:
    """Say why the original was not accepted, which the engine cannot know."""
    try:
        yield
    except FailariumError as error:
        if error.code != "not_reproduced":
            raise
        if runner.fix_failure:
            message = f"passes_with does not pass on the original case: {runner.fix_failure}"
            raise invalid(message) from None
        last = f". The last run ended with {runner.otherwise}" if runner.otherwise else ""
        raise FailariumError(f"{error}{last}", code=error.code) from None


def _notes(case: Case, runner: CandidateRunner) -> Iterator[str]:
    for id, at in orphans(case.tape, runner.settings.traffic.adapters).items():
        yield f"exchange {at + 1} sends the result of {id} without its call"
    if case.minimization and case.minimization.answers_held_fixed:
        yield _HELD
    if runner.settings.traffic.finish:
        yield "the case itself needs a stand-in answer, so replay it with --finish"


def _recorded(
    found: Reduction[Case], original: Case, reducer: CaseReducer, runner: CandidateRunner
) -> Reduction[Case]:
    """`found` with its true size, and with a case that remembers how it was made."""
    # The result holds its requests as last sent, which the search never saw.
    size, (start, *gains) = reducer.measure(found.value)[0], found.curve
    curve = (start, *((calls, size if best == found.size else best) for calls, best in gains))
    adapters = runner.settings.traffic.adapters
    by_model = (turn.by_model for turn in turns(found.value.tape, adapters))
    record = Minimization(
        answers_held_fixed=(runner.live is None or runner.live.holds_answers) and any(by_model),
        status=found.status,
        before=Extent.of(original),
        after=Extent.of(found.value),
        curve=thinned(curve),
        turns=original_turns(original.tape, found.value.tape, adapters) or None,
        edits=edits_inside(original, found.value, reducer.edit, adapters) or None,
    )
    case = attrs.evolve(found.value, minimization=record.following(original.minimization))
    return attrs.evolve(found, value=case, size=size, curve=curve)
