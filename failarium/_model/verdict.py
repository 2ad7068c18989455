"""The three answers to "did the failure show?"."""

import inspect
from enum import Enum
from typing import NoReturn

from failarium._util.errors import invalid
from failarium._util.public import public


@public
class Verdict(Enum):
    """Whether a run showed the target failure. A run that went wrong some other way is neither.

    Verdicts combine with `&`, `|` and `~` by Kleene's rules: a doubt stays a doubt unless the
    other side settles the matter alone.
    """

    SEEN = "seen"
    NOT_SEEN = "not_seen"
    INCONCLUSIVE = "inconclusive"

    @classmethod
    def of(cls, answer: object) -> "Verdict":
        """Convert a check's answer: a verdict stays as it is, and anything else counts by its
        truth."""
        if isinstance(answer, Verdict):
            return answer
        if inspect.iscoroutine(answer):  # It would count as true, whatever it came to.
            answer.close()
            raise invalid("a predicate of an outcome cannot be async; make it a plain function")
        return cls.SEEN if answer else cls.NOT_SEEN

    def __and__(self, other: "Verdict") -> "Verdict":
        return min(self, other, key=_TRUTH.index)

    def __or__(self, other: "Verdict") -> "Verdict":
        return max(self, other, key=_TRUTH.index)

    def __invert__(self) -> "Verdict":
        return _TRUTH[-1 - _TRUTH.index(self)]

    def __bool__(self) -> NoReturn:
        raise TypeError("a verdict has three values; compare it, as in `verdict is Verdict.SEEN`")


_TRUTH = (Verdict.NOT_SEEN, Verdict.INCONCLUSIVE, Verdict.SEEN)
