"""The evidence of a stress run, for people and for CI. Like the result, it quotes no content."""

import json
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import attrs

from failarium._report.case import page
from failarium._report.pages import render
from failarium._util import atomic, encoding
from failarium._util.errors import os_errors
from failarium._util.wording import safe
from failarium._workflows.stress.plan import PlannedCase
from failarium._workflows.stress.result import Stress, StressCase

_NAMES = ("stress.json", "stress.junit.xml", "stress.sarif", "stress.html")
_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}
_NOT_RUN = {"interrupted": "the run was interrupted", "baseline_failed": "the baseline failed"}
_ID = re.compile(r"""\bid["']?:\s*["']?([\w.-]+)""")


def paths(folder: Path) -> tuple[Path, ...]:
    return tuple(folder / name for name in _NAMES)


def prepare(folder: Path) -> None:
    """Refuse a place that cannot take the reports, before anything has run."""
    for path in paths(folder):
        atomic.check_file(path, force=True)
    with os_errors(f"cannot write {folder}"):
        folder.mkdir(0o700, parents=True, exist_ok=True)


def write(result: Stress, unrun: Sequence[PlannedCase], folder: Path) -> Stress:
    """Write the four reports, in place of an earlier run's, and give `result` with their paths."""
    result = attrs.evolve(result, reports=paths(folder))
    texts = [
        json.dumps(result.to_dict(), indent=2, sort_keys=True) + "\n",
        _junit(result, unrun),
        json.dumps(_sarif(result), indent=2) + "\n",
        _html(result),
    ]
    for path, text in zip(result.reports, texts, strict=True):
        with atomic.new_file(path, force=True) as file:
            file.write(text.encode())
    return result


def page_of(file: Path) -> Path:
    return file.with_suffix(".html")


def write_page(failed: StressCase, file: Path) -> None:
    """Write the page of a failing run beside its case. Unlike the reports, it quotes content."""
    with atomic.new_file(page_of(file), force=True) as out:
        out.write(page(failed.case, file=file.name, stress_id=failed.id).encode())


def _html(result: Stress) -> str:
    def link(path: Path) -> str:
        return quote(os.fsencode(f"{path.parent.name}/{path.name}"))

    saved = {case.id: case.file for case in result.cases if case.file}
    return render(
        "stress.html",
        result=result,
        files={id: link(file) for id, file in saved.items()},
        pages={id: link(page_of(file)) for id, file in saved.items() if page_of(file).exists()},
    )


def _junit(result: Stress, unrun: Sequence[PlannedCase]) -> str:
    def add(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: safe(str(v)) for k, v in values.items()})

    def testcase(case: StressCase | PlannedCase, seconds: float) -> ElementTree.Element:
        names = {"name": case.name, "classname": f"stress.{case.category}"}
        element = add(suite, "testcase", **names, time=f"{seconds:.3f}")
        add(add(element, "properties"), "property", name="case_id", value=case.id)
        return element

    counts = {"tests": result.planned, "failures": result.failed, "errors": 0}
    suites = ElementTree.Element("testsuites", {k: str(v) for k, v in counts.items()})
    suite = add(
        suites, "testsuite", name=result.name, **counts, skipped=len(unrun), time=result.seconds
    )
    add(add(suite, "properties"), "property", name="plan_hash", value=result.plan_hash)
    for case in result.cases:
        element = testcase(case, case.seconds)
        if case.failures:
            first, lines = case.failures[0], [f"{c.id}: {c.failure}" for c in case.failures]
            failure = add(element, "failure", type=first.id, message=first.failure)
            failure.text = safe("\n".join([*lines, f"saved as {case.file}"]))
    for planned in unrun:
        add(testcase(planned, 0), "skipped", message=_NOT_RUN[result.status])
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'


def _sarif(result: Stress) -> dict[str, Any]:
    failures = [(case, check) for case in result.cases for check in case.failures]
    rules = {id: at for at, id in enumerate(dict.fromkeys(check.id for _, check in failures))}
    lines = _lines(result.plan_file)

    def location(case: StressCase, id: str) -> dict[str, Any]:
        """The fault's line in the plan, or with no plan file, the saved case."""
        path = Path(result.plan_file or case.file or "").absolute()
        inside = path.is_relative_to(Path.cwd())
        uri = quote(os.fsencode(path.relative_to(Path.cwd()))) if inside else path.as_uri()
        line = lines.get(case.name.partition("+")[0]) or lines.get(id, 1)
        physical = {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}
        return {"physicalLocation": physical, "logicalLocations": [{"name": case.name}]}

    def text(message: str) -> dict[str, str]:
        """Brackets would make a link, and braces a placeholder."""
        return {
            "text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[][\\]", r"\\\g<0>", safe(message)))
        }

    driver = {
        "name": "Failarium",
        "version": version("failarium"),
        "rules": [{"id": id, "shortDescription": text(f"The check {id} failed")} for id in rules],
    }
    results = [
        {
            "ruleId": check.id,
            "ruleIndex": rules[check.id],
            "level": _LEVELS[case.severity],
            "message": text(f"{case.name}: {check.failure}"),
            "locations": [location(case, check.id)],
            "partialFingerprints": {"failariumCheck/v1": f"{case.id}:{check.id}"},
            "properties": {"caseId": case.id, "category": case.category, "severity": case.severity},
        }
        for case, check in failures
    ]
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": result.status != "interrupted"}],
        "results": results,
        "properties": {"planHash": result.plan_hash},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _lines(plan: Path | None) -> dict[str, int]:
    """The line on which each id stands in a plan file."""
    try:
        text = encoding.decode(plan.read_bytes()) if plan and plan.is_file() else ""
    except OSError:
        text = ""
    numbered = reversed(list(enumerate(text.splitlines(), 1)))
    return {id: number for number, line in numbered for id in _ID.findall(line)}
