"""The predicate over a test runner's report."""

from typing import Any

import attrs

from failarium._model import test_report
from failarium._model.outcome import Outcome
from failarium._model.predicates.base import Doubt, Predicate
from failarium._model.verdict import Verdict
from failarium._util.errors import invalid

_NO_VERDICT = {
    "failed": "failed with another message",
    "error": "ended in an error, which counts only if the message to look for is in it",
    "broken": "broke outside its body",
    "skipped": "was skipped",
}


def failed_test(name: str, *, message: str | None = None) -> Predicate:
    """A predicate: this test failed in the NUnit 3 or JUnit XML report that the run wrote.

    The command must write the report to `{test_report}`, which is new for each run. A test that is
    absent, skipped, duplicated or broken in set-up makes the run inconclusive.

    Args:
        name: The test's full name, its pytest node id, or the end of its name if that is unique.
        message: Text that the failure's message must hold. Any other failure is inconclusive.
    """
    return FailedTest(name, message)


@attrs.frozen(repr=False)
class FailedTest(Predicate):
    kind = "failed_test"
    name: str = attrs.field()
    message: str | None = None

    @name.validator
    def _some_name(self, _: Any, name: object) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise invalid(f"a test's name is text that is not empty, not {name!r}")

    def holds(self, outcome: Outcome) -> bool | Verdict:
        answer = self._answer(outcome.report)
        return answer if isinstance(answer, bool) else Verdict.INCONCLUSIVE

    def doubt(self, outcome: Outcome) -> Doubt | None:
        answer = self._answer(outcome.report)
        return None if isinstance(answer, bool) else Doubt("report", answer)

    def _answer(self, written: test_report.TestReport | None) -> bool | str:
        """Whether the test failed, or why the report does not say."""
        if written is None:
            return (
                f"no test report was written to {test_report.PLACEHOLDER} (${test_report.VARIABLE})"
            )
        if written.problem:
            return f"the test report cannot be used: {written.problem}"
        match written.named(self.name):
            case []:
                return f"the test {self.name} is not among the {len(written.tests):,} in the report"
            case [test] if test.result == "passed":
                return False
            case [test] if test.result == "failed" and (self.message or "") in test.message:
                return True
            case [test] if test.result == "error" and self.message and self.message in test.message:
                return True
            case [test]:
                said = test.message.partition("\n")[0][:200]
                return f"the test {test.name} {_NO_VERDICT[test.result]}" + (said and f": {said}")
            case several:
                return f"the report has {len(several):,} tests named {self.name}"

    def __repr__(self) -> str:
        message = "" if self.message is None else f", message={self.message!r}"
        return f"failed_test({self.name!r}{message})"
