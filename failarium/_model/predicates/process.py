"""Predicates over how a process ended and what it printed."""

from typing import Any

import attrs

from failarium._model.outcome import Outcome, Stream, ran_in_process, tails
from failarium._model.predicates.base import Excused, Predicate
from failarium._model.signature.released import released_signature
from failarium._model.signature.value import Signature, exception_only
from failarium._model.verdict import Verdict
from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.regex import compile_regex


def nonzero_exit() -> Predicate:
    """A predicate: the program exited with any code but 0, or died by a signal."""
    return NonzeroExit()


def exit_code(code: int) -> Predicate:
    """A predicate: the program exited with this code. A negative code -N means signal N."""
    return ExitCode(code)


def stdout_contains(text: str) -> Predicate:
    """A predicate: standard output contains this text."""
    return Contains("stdout", text)


def stderr_contains(text: str) -> Predicate:
    """A predicate: standard error contains this text."""
    return Contains("stderr", text)


def stdout_matches(pattern: str) -> Predicate:
    """A predicate: this RE2 pattern matches standard output. `^` and `$` match at each line."""
    return Matches("stdout", pattern)


def stderr_matches(pattern: str) -> Predicate:
    """A predicate: this RE2 pattern matches standard error. `^` and `$` match at each line."""
    return Matches("stderr", pattern)


def timed_out() -> Predicate:
    """A predicate: the program was still running when its time ran out."""
    return TimedOut()


def same_failure(outcome: Outcome | None = None) -> Predicate:
    """A predicate: the run fails as `outcome` did, or by default as the case's own run did."""
    return SameFailure(None if outcome is None else outcome.signature)


@attrs.frozen(repr=False)
class NonzeroExit(Predicate):
    kind = "nonzero_exit"

    def holds(self, outcome: Outcome) -> bool:
        return outcome.exit_code not in (0, None)


@attrs.frozen(repr=False)
class ExitCode(Predicate):
    kind = "exit_code"
    code: int = attrs.field()

    @code.validator
    def _whole_number(self, _: Any, code: object) -> None:
        if type(code) is not int:
            raise invalid(f"an exit code is a whole number, not {code!r}")

    def holds(self, outcome: Outcome) -> bool:
        return outcome.exit_code == self.code


def _some_text(_: Any, __: Any, text: str) -> None:
    if not (isinstance(text, str) and text):
        raise invalid(f"the text to look for must be a string that is not empty, not {text!r}")


@attrs.frozen(repr=False)
class Contains(Predicate):
    kind = "contains"
    stream: Stream
    text: str = attrs.field(validator=_some_text)

    def holds(self, outcome: Outcome) -> bool:
        needle, window = self.text.encode(errors="surrogateescape"), b""
        for chunk in outcome.stream(self.stream).chunks():
            window = window[-len(needle) :] + chunk
            if needle in window:
                return True
        return False

    def __repr__(self) -> str:
        return f"{self.stream}_contains({self.text!r})"


@attrs.frozen(repr=False)
class Matches(Predicate):
    kind = "matches"
    stream: Stream
    pattern: str = attrs.field(validator=_some_text)

    def __attrs_post_init__(self) -> None:
        compile_regex(self.pattern)

    def holds(self, outcome: Outcome) -> bool | Verdict:
        output = outcome.stream(self.stream)
        if output.size > limits.REGEX_BYTES:
            return Verdict.INCONCLUSIVE
        return compile_regex(f"(?m){self.pattern}").search(output.read()) is not None

    def __repr__(self) -> str:
        return f"{self.stream}_matches({self.pattern!r})"


@attrs.frozen(repr=False)
class TimedOut(Predicate):
    kind = "timed_out"

    def holds(self, outcome: Outcome) -> bool:
        return outcome.timed_out

    def expected_problems(self) -> Excused:
        return frozenset({"timeout"})


@attrs.frozen(repr=False)
class SameFailure(Predicate):
    kind = "same_failure"
    signature: Signature | None = None
    _in_process: bool = attrs.field(default=False, eq=False)
    """Whether the case was recorded in process. It comes from the case, and is not stored."""

    def holds(self, outcome: Outcome) -> bool:
        if self.signature is None:
            raise invalid("same_failure() has nothing to compare with here; give it an outcome")
        if self.signature.causes is None:
            return released_signature(outcome.exit_code, *tails(outcome)) == self.signature
        if self._in_process or ran_in_process(outcome):
            return exception_only(outcome.signature) == exception_only(self.signature)
        return outcome.signature == self.signature

    def expected_problems(self) -> Excused:
        hang = self.signature is not None and self.signature.exit_code is None
        return frozenset({"timeout"} if hang else ())

    def _bound(self, expected: Outcome, in_process: bool = False) -> Predicate:
        return SameFailure(self.signature or expected.signature, in_process)

    def __repr__(self) -> str:
        return f"same_failure(<{self.signature}>)" if self.signature else "same_failure()"
