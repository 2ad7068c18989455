"""Blame: after which turn did the failure become likely, and what in its request caused that?"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

import attrs

from failarium._archive.paid_answers import PaidAnswers
from failarium._cases.load import CaseLike, load_case, warn_of_plain_copy
from failarium._model.case import Case
from failarium._model.judge import Judge, ending
from failarium._model.predicates.process import SameFailure
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Pool
from failarium._report import progress
from failarium._report.case import page
from failarium._runner.options import RunSettings, VerdictOptions, judge_of
from failarium._runner.precautions import for_changed_runs
from failarium._runner.run import NO_COMMAND
from failarium._runner.warm.runs import warmed
from failarium._util import atomic
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._util.keywords import spelled_out
from failarium._util.wording import brief, count
from failarium._workflows.live.asking import answer_of
from failarium._workflows.live.forking import Forker
from failarium._workflows.live.inquiry import Inquiry
from failarium._workflows.live.result import Blame, BlameProgress, BlameStatus, progress_line
from failarium._workflows.live.samples import Sampler, Undecided

_BLIND_SPOTS = (
    "it cannot see two causes that each suffice, or an instruction that is missing; "
    "and signed reasoning may not survive an edited request"
)
_OFFLINE_TRIES = 5


@spelled_out
def blame(
    case: CaseLike,
    *,
    at: int | None = None,
    jobs: int | None = None,
    warm: bool = False,
    out: str | os.PathLike[str] | None = None,
    on_sample: Callable[[BlameProgress], object] | None = None,
    **options: Unpack[VerdictOptions],
) -> Blame:
    """Find the turn, and the parts of its request, that made the failure likely.

    It forks the case many times, so `live` must be given. With no program, as for an imported
    trace, the predicate judges one answer of the model's: its text is the output, and its calls
    are the calls. Ctrl-C returns what is known. `VerdictOptions` describes the other options.

    Args:
        at: Look only at this turn's request. With no program, the default is the first turn whose
            answer shows the predicate, or else the last one that makes a call.
        jobs: How many runs of a confirmation are made at once.
        warm: Import a Python program's packages once, and fork for each run.
        out: A folder for the samples, the result and a page. The same call goes on from there,
            and pays only for new samples.
        on_sample: Called after each sample, with what has been spent.
    """
    warn_of_plain_copy(case, out)
    case, judge, settings = load_case(case), judge_of(options), RunSettings.of(options)
    if settings.live is None:
        raise invalid("blame asks a live model, so give it a budget: --live N (live=N)")
    budget, case = settings.live.budget, settings.applied_to(case)
    forker = Forker(case, settings.remaining())
    forker.check(at)
    has_program = callable(settings.program) or case.command != (NO_COMMAND,)
    by_predicate = not isinstance(case.failure(judge.predicate), SameFailure)
    if has_program:
        _check_fails(forker, judge)
        forker = attrs.evolve(forker, settings=for_changed_runs(case, forker.settings, judge))
    else:
        at = _turn_in_question(forker, judge if by_predicate else None, at)
    folder = None if out is None else Path(out).absolute()
    if folder is not None:
        paid = PaidAnswers(folder / "paid")
        forker = attrs.evolve(forker, settings=forker.settings.with_live(keep=paid.keep))

    def tell() -> None:
        if on_sample:
            spent = settings.spent()
            on_sample(BlameProgress(stage=inquiry.stage, samples=sampler.count, **spent))

    stopped: tuple[BlameStatus, str] | None = None
    with (
        warmed(judge, wanted=warm) as runs,
        Pool(jobs=jobs) as pool,
        progress.or_shown(on_sample, progress_line) as on_sample,
    ):
        forker = attrs.evolve(forker, settings=attrs.evolve(forker.settings, warm=runs))
        sampler = Sampler(budget, pool, folder and _journal(folder, case, judge), tell)
        inquiry = Inquiry(forker, judge, sampler)
        try:
            if at is None:
                inquiry.by_forks()
            elif has_program:
                inquiry.in_request(at)
            else:
                inquiry.in_answer(at, by_predicate=by_predicate)
        except Undecided as why:
            stopped = "undecided", str(why)
        except KeyboardInterrupt:
            stopped = "interrupted", "it was interrupted"
    result = _result(inquiry, stopped, folder)
    if folder is not None:
        for name, text in [
            ("blame.json", json.dumps(result.to_dict(), indent=2)),
            ("blame.html", page(case, blame=result)),
        ]:
            with atomic.new_file(folder / name, force=True) as file:
                file.write(text.encode())
    return result


def _check_fails(forker: Forker, judge: Judge) -> None:
    """Nothing is paid for a case that does not show its failure. This replay is free."""
    case = forker.case
    if case.expected.exit_code == 0 and isinstance(case.failure(judge.predicate), SameFailure):
        raise invalid("the case exits 0; say what is wrong with it, such as with --stdout-contains")
    offline = attrs.evolve(forker, settings=forker.settings.with_traffic(live=None))
    for index in range(_OFFLINE_TRIES):
        outcome = offline.run(case, None, index)
        if judge(case, outcome).verdict is Verdict.SEEN:
            return
    how = outcome.problems[0].message if outcome.problems else ending(outcome)
    raise FailariumError(f"a replay does not show the failure: {how}", code="not_reproduced")


def _turn_in_question(forker: Forker, judge: Judge | None, at: int | None) -> int:
    turns = list(forker.positions) if at is None else [at]
    answers = {t: answer_of(forker.case, forker.exchange(t), forker.settings) for t in turns}
    why = "with no program, say what is wrong with the answer, such as with --stdout-contains"
    if judge is None:
        found = [turn for turn, answer in answers.items() if answer.calls][-1:]
    else:
        found = [t for t, a in answers.items() if judge(forker.case, a).verdict is Verdict.SEEN]
        why = f"no recorded answer shows {forker.case.failure(judge.predicate)!r}; {why}"
    if not found:
        raise invalid(why)
    return found[0]


def _journal(folder: Path, case: Case, judge: Judge) -> Path:
    """Samples hold for one case and one failure only, so those name the file."""
    target = judge.target(case)
    named = getattr(judge.predicate, "__qualname__", None) or repr(target)
    question = ascii([case.id, named, judge.healthy_exits, judge.inconclusive_exits])
    with os_errors(f"cannot write {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / f"samples-{hashlib.sha256(question.encode()).hexdigest()[:12]}.jsonl"


def _result(inquiry: Inquiry, stopped: tuple[BlameStatus, str] | None, out: Path | None) -> Blame:
    said = [f"failure became likely after turn {inquiry.turn}"] if inquiry.rates else []
    said += [
        f"the {c.kind.replace('_', ' ')} {brief(c.text, 100)!r} is a cause" for c in inquiry.causes
    ]
    status, why = stopped or (
        "undecided",
        "no turn, and no part of the prompt, tells on the failure",
    )
    is_found = bool(said) and status != "interrupted"
    asked_anew, kept = inquiry.rates or (None, None)
    return Blame(
        case=inquiry.forker.case,
        status="found" if is_found else status,
        reason="; ".join(said) if is_found else why,
        turn=inquiry.turn,
        kept=kept,
        asked_anew=asked_anew,
        causes=tuple(inquiry.causes),
        turns=tuple(inquiry.remaining()),
        samples=inquiry.sampler.count,
        notes=tuple(_notes(inquiry, why if stopped and is_found else None)),
        isolated=inquiry.forker.settings.isolate,
        path=out,
        **inquiry.forker.settings.spent(),
    )


def _notes(inquiry: Inquiry, cut_short: str | None) -> Iterator[str]:
    if cut_short:
        yield f"the search for causes was cut short: {cut_short}"
    elif inquiry.rates and not inquiry.causes:
        yield "no cause in that turn's request was confirmed: the model may have slipped by chance"
    if inquiry.remaining():
        yield "it may yet be that no turn is to blame, and that the cause is in the prompt"
    for message, times in inquiry.sampler.unjudged.most_common(1):
        yield f"{count(times, 'run')} could not be judged, and the rates leave them out: {message}"
    yield _BLIND_SPOTS
