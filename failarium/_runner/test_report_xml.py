"""Reading the NUnit 3 or JUnit XML report that a run wrote. The program is not trusted."""

import os
import re
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from failarium._model.test_report import ReportedTest, TestOutcome, TestReport
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._util import encoding, limits
from failarium._util.errors import FailariumError

_MESSAGE_END = 4096
"""How much is kept of each end of a long message. In a test's log, the failure comes last."""

_TestEntry = tuple[str, TestOutcome, str]
"""A test's name, result and message."""

_AROUND_A_TEST = re.compile(
    r"(?i:set_?up|tear_?down|fixture|collection failure)|(?:[bB]efore|[aA]fter) ?(?:Each|All|Class)"
)
_NUNIT_AROUND = re.compile(r"^(?:--)?(?:OneTime)?(?:SetUp|TearDown)(?: ?:|$)", re.MULTILINE)
_SAYS_NOTHING = re.compile(r"(?:(?:test|assertion) )?(?:failed|failure)\.?|", re.IGNORECASE)
"""A `message` that is the same for every failure, as from go-junit-report and gotestsum."""
_BARE_PYTEST_FAIL = re.compile(r"^E +Failed$", re.MULTILINE)
_GO_PROGRESS = re.compile(r"^=== (?:RUN|PAUSE|CONT|NAME) .*\n", re.MULTILINE)


def read(path: Path, redactor: Redactor, paths: PathMask) -> TestReport | None:
    """The report at `path`, if there is one, with secrets and `paths` replaced as in output."""

    def scrub(text: str) -> str:
        return text and redactor.scrub_text(paths.apply_to_text(text))

    @cache  # Every test of a broken suite has the suite's message.
    def excerpt(message: str) -> str:
        text = scrub(message.strip())
        if len(text) <= 2 * _MESSAGE_END:
            return text
        return f"{text[:_MESSAGE_END]}\n...\n{text[-_MESSAGE_END:]}"

    if not os.path.lexists(path):
        return None
    try:
        tests = [
            ReportedTest(name=scrub(name), result=result, message=excerpt(message))
            for name, result, message in _readings(_parse(_content(path)))
        ]
    except expat.ExpatError as error:
        return TestReport(problem=f"it is not well-formed XML: {error}")
    except OSError as error:
        return TestReport(problem=f"it cannot be read: {error.strerror}")
    except (ValueError, FailariumError) as error:
        return TestReport(problem=scrub(str(error)))
    return TestReport(tests=tuple(tests))


def _content(path: Path) -> bytes:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a link, folder or pipe, not a regular file")
    limits.check("its size", status.st_size, limits.REPORT_BYTES)
    with open(path, "rb") as file:
        return file.read(limits.REPORT_BYTES)


def _parse(data: bytes) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth = elements = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, elements
        depth, elements = depth + 1, elements + 1
        limits.check("its nesting", depth, limits.DEPTH, "levels")
        limits.check("its length", elements, limits.REPORT_ELEMENTS, "elements")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse(*_: object) -> None:
        raise ValueError("it has a DTD, which could expand without bound or read other files")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse
    # As text, since reports often declare one encoding and are saved in another.
    parser.Parse(encoding.read_text(data, "the test report").lstrip(), True)
    return builder.close()


def _readings(root: Element) -> list[_TestEntry]:
    if root.tag in ("testsuites", "testsuite"):
        found = list(map(_junit, root.iter("testcase")))
        counted = {suite.get("failures") for suite in root.iter("testsuite")} - {None, "", "0"}
        if counted and all(result == "passed" for _, result, _ in found):
            raise ValueError("it counts failures, but lists none")
        return found
    if root.tag in ("test-run", "test-suite"):
        found = list(_nunit(root, None))
        if (total := root.get("total", str(len(found))).strip()) != str(len(found)):
            raise ValueError(f"it counts {total:.20} tests, but lists {len(found)}")
        return found
    raise ValueError(f"it is neither JUnit nor NUnit 3 XML: its root is <{root.tag:.40}>")


def _junit(case: Element) -> _TestEntry:
    name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
    said = {
        child.tag: "\n".join(filter(None, [child.get("message"), child.text])) for child in case
    }
    if "error" in said:
        return name, "broken" if _AROUND_A_TEST.search(said["error"]) else "error", said["error"]
    if "failure" in said:
        return name, "failed", "\n".join(map(_failure_message, case.findall("failure")))
    if "skipped" in said or case.get("status") in ("notrun", "disabled", "skipped"):
        return name, "skipped", said.get("skipped", "")
    if said.keys() & {"flakyFailure", "flakyError"}:
        return name, "broken", "it passed only when it was run again"
    return name, "passed", ""


def _failure_message(failure: Element) -> str:
    """The element's text may quote the test's source, so it counts only where nothing else does."""
    message, text = failure.get("message", "").strip(), failure.text or ""
    if not _SAYS_NOTHING.fullmatch(message) or _BARE_PYTEST_FAIL.search(text):
        return message
    return "\n".join(filter(None, [message, _GO_PROGRESS.sub("", text).strip()]))


def _nunit(suite: Element, broken: str | None) -> Iterator[_TestEntry]:
    """`broken` is the message of an enclosing suite whose set-up or tear-down failed."""
    if suite.get("result") == "Failed" and suite.get("site") in ("SetUp", "TearDown"):
        broken = suite.findtext("failure/message") or f"its suite failed in {suite.get('site')}"
    for child in suite:
        if child.tag == "test-suite":
            yield from _nunit(child, broken)
        elif child.tag == "test-case":
            name = child.get("fullname") or child.get("name", "")
            message = child.findtext("failure/message") or child.findtext("reason/message") or ""
            yield (name, "broken", broken) if broken else (name, _nunit_result(child), message)


def _nunit_result(case: Element) -> TestOutcome:
    said = "\n".join(case.findtext(f"failure/{part}", "") for part in ("message", "stack-trace"))
    match case.get("result"):
        case "Passed" | "Warning":
            return "passed"
        case "Skipped" | "Inconclusive":
            return "skipped"
        case "Failed" if (
            case.get("site", "Test") == "Test"
            and case.get("label") not in ("Invalid", "Cancelled")
            and not _NUNIT_AROUND.search(said)
        ):
            return "failed"
    return "broken"
