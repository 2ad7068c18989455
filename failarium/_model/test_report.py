"""What a test runner said of one run, whichever format it said it in."""

from typing import Literal

import attrs

from failarium._util.public import public

PLACEHOLDER = "{test_report}"
"""Stands for the path of the run's own report, in arguments and variables."""
VARIABLE = "FAILARIUM_TEST_REPORT"

TestOutcome = Literal["passed", "failed", "error", "broken", "skipped"]
"""`error` is an exception that the report does not place. `broken` is one outside the test's body,
or a test that could not be run."""


@public
@attrs.frozen(kw_only=True)
class ReportedTest:
    """One test in a `TestReport`."""

    name: str
    """Its full name, with dots between the parts, and with any parameters."""
    result: TestOutcome
    message: str = ""


@public
@attrs.frozen(kw_only=True)
class TestReport:
    """The JUnit or NUnit report that a run wrote."""

    __test__ = False  # or pytest would try to collect it from a test module that imports it

    tests: tuple[ReportedTest, ...] = attrs.field(default=(), repr=False)
    problem: str | None = None
    """Why the report cannot be used."""

    def named(self, name: str) -> list[ReportedTest]:
        """Return the tests with this full name or pytest node id, or else those whose names end
        with it."""
        path, separator, rest = name.partition(".py::")
        inner, bracket, parameters = rest.partition("[")
        dotted = f"{path.replace('/', '.')}.{inner.replace('::', '.')}{bracket}{parameters}"
        wanted = dotted.lstrip(".") if separator else name
        return [test for test in self.tests if test.name in (name, wanted)] or [
            test for test in self.tests if test.name.endswith(f".{wanted}")
        ]
