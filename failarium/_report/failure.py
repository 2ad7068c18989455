"""What a case's failure is called, which cases have the same one, and where to look for it."""

import re
import shlex
from typing import NamedTuple

import attrs

from failarium._model.case import Case
from failarium._model.predicates.base import All
from failarium._model.predicates.consequences import Assertion
from failarium._model.predicates.process import Contains, SameFailure
from failarium._model.signature.traces import EARLIER, LATER
from failarium._model.signature.value import root_cause
from failarium._report.predicate_words import in_words

_QUOTED = re.compile(r"""(?<!\w)(['"`])([^'"`\n]{3,200})\1""")


class Failure(NamedTuple):
    """Cases with equal ones are duplicates."""

    ending: str
    """Such as "exit 1" or "timed out"."""
    what: str
    where: str = ""
    causes: tuple[str, ...] = ()

    def __str__(self) -> str:
        where = f" ({self.where})" if self.where else ""
        return f"{self.ending}: {self.what}{where}{self.root_cause}"

    @property
    def root_cause(self) -> str:
        return root_cause(self.causes)

    @property
    def chain(self) -> list[tuple[str, str]]:
        """Each cause with its label, less the notes that were printed after the error."""
        labels = {EARLIER: "Before it", LATER: "After it", "": "Cause"}
        return [
            next(
                (label, c.removeprefix(mark))
                for mark, label in labels.items()
                if c.startswith(mark)
            )
            for c in self.causes
            if root_cause((c,))
        ]


def failure_of(case: Case) -> Failure:
    """The error, if the run crashed with one. Else what the predicate asks, or the command."""
    signature = case.expected.signature
    ending = str(attrs.evolve(signature, error="", where="", causes=()))
    if signature.exit_code and signature.error:
        return Failure(ending, signature.error, signature.where, signature.causes or ())
    parts = case.predicate.parts if isinstance(case.predicate, All) else [case.predicate]
    if broken := [_named(part) for part in parts if isinstance(part, Assertion)]:
        return Failure(ending, f"broke {', '.join(broken)}")
    says_more = not isinstance(case.predicate, SameFailure)
    if case.predicate is not None and says_more and signature.exit_code == 0:
        return Failure(ending, in_words(case.predicate))
    return Failure(ending, shlex.join(case.command))


def _named(assertion: Assertion) -> str:
    about = filter(None, [assertion.type.replace("_", " "), assertion.effect or assertion.tool])
    return f"{assertion.id} ({': '.join(about)})"


def clues_of(case: Case) -> list[str]:
    """What the errors quote, and the line that raised them. Or else what a predicate seeks."""
    signature = case.expected.signature
    if not signature.exit_code:
        parts = case.predicate.parts if isinstance(case.predicate, All) else [case.predicate]
        return [part.text for part in parts if isinstance(part, Contains)]
    errors = "\n".join([signature.error, *(text for _, text in reversed(failure_of(case).chain))])
    quoted = [match[2] for match in _QUOTED.finditer(errors)]
    return [clue for clue in (*quoted[:8], signature.statement) if len(clue.strip()) >= 3]
