"""The fix, or the good version, that must pass on every case which a minimization keeps."""

import os
from pathlib import Path
from typing import Self

import attrs

from failarium._cases.swap_source import Roles, version_in, with_source
from failarium._model.case import Case
from failarium._model.judge import Judge, ending
from failarium._model.outcome import Outcome
from failarium._model.verdict import Verdict
from failarium._runner.options import Program, RunSettings, WarmPolicy
from failarium._runner.run import run
from failarium._util.errors import invalid

FixLike = str | os.PathLike[str] | Program


@attrs.frozen(kw_only=True)
class KnownFix:
    """Runs a case as `verify_fix` would, so that the result is one on which that passes."""

    tree: Case | None
    """For a folder, the original case with that folder's files."""
    settings: RunSettings
    judge: Judge

    @classmethod
    def of(cls, fix: FixLike, case: Case, judge: Judge, settings: RunSettings) -> Self:
        tree = None
        if not isinstance(fix, str | os.PathLike):
            settings = attrs.evolve(settings, program=fix)
        elif not Path(fix).is_dir():
            raise invalid(f"passes_with: {fix} is no folder; give a command as a list of words")
        elif callable(settings.program):
            raise invalid("a function runs no source of the case's; give passes_with one too")
        else:
            tree = version_in(Path(fix), case, Roles.of())
        judge = attrs.evolve(
            judge,
            predicate=case.failure(judge.predicate),
            healthy_exits=judge.healthy_exits or (0,),
        )
        return cls(tree=tree, settings=settings, judge=judge)

    @property
    def identity(self) -> object:
        """What a journal must share with this fix, for its answers to hold."""
        return self.tree and self.tree.id, self.settings

    def check(self, case: Case, index: int, warm: WarmPolicy | None) -> tuple[Outcome, str | None]:
        """Run the fix on `case`. Return how that went, and why it did not pass if it did not."""
        fixed = with_source(case, self.tree, Roles.of()) if self.tree else case
        outcome = run(fixed, attrs.evolve(self.settings, index=index, warm=warm))
        judgement = self.judge(fixed, outcome)
        if judgement.verdict is Verdict.NOT_SEEN:
            return outcome, None
        doubt = judgement.doubt
        return outcome, doubt.message if doubt else f"it still fails: {ending(outcome)}"
