"""Fork: replay a case up to a turn, and let a live model go on from there."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import attrs

from failarium._archive import Archive
from failarium._archive.paid_answers import PaidAnswers
from failarium._cases.load import CaseLike, check_apart, load_case, passphrase_for_copies
from failarium._cases.snapshot import globs
from failarium._cases.summaries import Contents, contents
from failarium._cases.swap_source import Roles, swapped, version_in, with_source
from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.file_roles import PROMPT_FILES
from failarium._model.fork_point import ForkPoint
from failarium._model.judge import Judge
from failarium._model.outcome import Outcome
from failarium._model.predicates.process import same_failure
from failarium._model.verdict import Verdict
from failarium._runner.options import RunSettings, VerdictOptions, judge_of
from failarium._runner.precautions import for_changed_runs
from failarium._runner.warm.runs import warmed
from failarium._util import atomic
from failarium._util.errors import invalid
from failarium._util.keywords import spelled_out
from failarium._util.public import public
from failarium._util.to_json import Result
from failarium._util.wording import some
from failarium._workflows.live.forking import Forker


@public
@attrs.frozen(kw_only=True, repr=False)
class Fork(Result):
    """The result of `fork`: a new case, and whether the parent's failure shows in it."""

    case: Case
    verdict: Verdict
    doubts: tuple[str, ...]
    """Why the verdict is inconclusive, if it is."""
    outcome: Outcome
    live_calls: int
    live_tokens: int
    notes: tuple[str, ...]
    path: Path | None

    def _data(self) -> "Forked":
        return forked(self)

    def __repr__(self) -> str:
        return f"<Fork {self.verdict.value} after {self.live_calls:,} live calls: {self.outcome!r}>"


class Forked(Contents):
    parent: ForkPoint | None
    verdict: Verdict
    doubts: Sequence[str]
    live_calls: int
    live_tokens: int
    notes: Sequence[str]
    isolated: bool
    output: Path | None


def forked(result: Fork) -> Forked:
    return {
        **contents(result.case),
        "parent": result.case.parent,
        "verdict": result.verdict,
        "doubts": result.doubts,
        "live_calls": result.live_calls,
        "live_tokens": result.live_tokens,
        "notes": result.notes,
        "isolated": result.outcome.isolated,
        "output": result.path,
    }


@spelled_out
def fork(
    case: CaseLike,
    *,
    at: int,
    model: str | None = None,
    root: str | os.PathLike[str] | None = None,
    warm: bool = False,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    passphrase: str | bytes | None = None,
    **options: Unpack[VerdictOptions],
) -> Fork:
    """Replay `case` up to a turn, and go on with a live model. `live` must be given.

    The new case replays offline. `VerdictOptions` describes the options that are not listed here.

    Args:
        at: The first turn to ask anew. Turns count from 1, as on the case's page.
        model: Another model of the same provider to ask.
        root: A folder to take the source from, and each file with "prompt" in its path.
        warm: As for `blame`. A fork has too few runs to gain much by it.
        out: A file to write the new case to. If the run is cut short, the same call goes on with
            the answers that it had paid for.
        force: Replace `out` if it exists.
        passphrase: Opens a sealed case, and seals `out`.
    """
    source, parent, judge = case, load_case(case, passphrase), judge_of(options)
    settings = RunSettings.of(options)
    if settings.live is None:
        raise invalid("a fork asks a live model, so give it a budget: --live N (live=N)")
    forker = Forker(settings.applied_to(parent), settings.remaining())
    forker.check(at)
    if model is not None and forker.conversation(at) is None:
        raise invalid("the adapter of this case cannot change a request's model")
    case, notes = _with_files_of(root, forker.before(at))
    paid = None
    if out is not None:
        check_apart(source, out)
        atomic.check_file(Path(out), force=force)
        passphrase = passphrase_for_copies(source, passphrase)
        question = hashlib.sha256(ascii([case.id, model]).encode()).hexdigest()
        # What is sealed is never written out plain.
        paid = None if passphrase else PaidAnswers.beside(Path(out), question)

    settings = forker.settings
    if root is not None:  # The earlier answers are held, whatever the new prompts say.
        settings = settings.with_traffic(matching=settings.traffic.matching or "loose")
    if paid:
        settings = settings.with_live(keep=paid.keep)
        case = attrs.evolve(
            case, tape=attrs.evolve(case.tape, exchanges=[*case.tape, *paid.read()])
        )
    edit = None if model is None else partial(attrs.evolve, model=model)
    with warmed(judge, wanted=warm) as runs:
        settings = for_changed_runs(forker.case, attrs.evolve(settings, warm=runs), judge)
        outcome = attrs.evolve(forker, settings=settings).run(case, edit)
    judgement = judge(case, outcome)

    made = _as_run(case, outcome, judge, judgement.verdict)
    made = attrs.evolve(made, parent=ForkPoint(case_id=parent.id, turn=at, model=model))
    if out is not None:
        Archive.write(made, out, force=force, passphrase=passphrase)
    if paid and not outcome.misses:
        paid.discard()
    if outcome.misses:
        notes.append("the run was cut off at a request that got no answer, and so is its replay")
    return Fork(
        case=made,
        verdict=judgement.verdict,
        doubts=tuple(doubt.message for doubt in judgement.doubts),
        outcome=outcome,
        notes=(*notes, *outcome.notes),
        path=None if out is None else Path(out).absolute(),
        **settings.spent(),
    )


def _with_files_of(root: str | os.PathLike[str] | None, case: Case) -> tuple[Case, list[str]]:
    if root is None:
        return case, []
    tree, prompts = version_in(Path(root), case, Roles.of()), globs([PROMPT_FILES], "prompts")
    case = swapped(with_source(case, tree, Roles.of()), tree, prompts.match_file)
    kept = [p for p, blob in case.files.blobs.items() if tree.files.blobs.get(p, blob) != blob]
    return case, [f"these inputs differ in the root, and stay the case's: {some(kept)}"] * bool(
        kept
    )


def _as_run(case: Case, outcome: Outcome, judge: Judge, verdict: Verdict) -> Case:
    """The case of a run. It keeps the parent's predicate only if that is what it shows."""
    case = judge.stored_in(case)
    if verdict is not Verdict.SEEN:
        is_exact = outcome.exit_code == 0 and case.tape.mode != "in-process"
        case = attrs.evolve(case, predicate=None if is_exact else same_failure())
    return attrs.evolve(
        case,
        tape=attrs.evolve(case.tape, exchanges=outcome.traffic.tape),
        expected=attrs.evolve(outcome, traffic=Traffic()),
        minimization=None,
    )
