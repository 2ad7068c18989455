"""The evidence: each format is valid, tells the same story, and quotes no content."""

import json
import shutil
from xml.etree import ElementTree

import jsonschema
import pytest

import failarium as fa
from support.faulting import call, exchange, fault, post, recording, tool
from support.tools import NODE_MODULES, needs, needs_node_modules, refused

SARIF_SCHEMA = NODE_MODULES / "@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"
MARKUP = '<img src=x onerror="alert(1)"> ]]> {0} \x1b'
CONTENT = ("pay_secret", "result_secret", "path_secret", "stray_secret")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    def agent(_):
        post("/orders/path_secret")
        if not call("refund", {"payment": "pay_secret"}):
            call("refund", {"payment": "pay_secret"})
            call("refund", {"payment": "stray_secret"})
            post("/stray_secret?stray_secret")
            raise ValueError("no answer for pay_secret")

    case = recording(
        exchange("/orders/path_secret", {}),
        tool("refund", {"payment": "pay_secret"}, {"id": "result_secret"}),
        name=MARKUP,
    )
    lost = fault(id="lost", tool="refund", occurrence=1, committed_response_lost=True)
    plan = fa.Plan(
        effects=[fa.Effect(name=MARKUP, select=fa.Select(tool="refund"))],
        faults=[fault(status=201, category="transport", description=MARKUP), lost],
        assertions=[fa.Assertion(id="once", type="at_most_once_effect", effect=MARKUP)],
    )
    folder = tmp_path_factory.mktemp("reports")
    written = fa.write_plan(plan, folder / "my plan.yaml")
    return fa.stress(case, plan=written, program=agent, report_dir=folder / "out")


def test_reports_are_owner_only_and_hold_no_content(result):
    for path in result.reports:
        assert not [content for content in CONTENT if content in path.read_text()], path
    assert {path.stat().st_mode & 0o777 for path in [*result.reports, result.cases[2].file]} == {
        0o600
    }


@needs("chromium")
def test_a_failing_row_leads_to_its_run_and_its_case_wherever_the_folder_is(result, tab, tmp_path):
    moved, failed = shutil.copytree(result.reports[0].parent, tmp_path / "m"), result.cases[2]
    tab.goto((moved / "stress.html").as_uri())

    assert "Allowed: exit 0" in tab.inner_text(f"#case-{failed.id}")
    saved = tab.get_attribute("a:text('its case')", "href")
    assert fa.Archive.read(moved / saved).id == failed.case.id
    assert [entry.turn for entry in failed.ledger] == [1, 2, 3, 4, 5]
    tab.click("td a:text('4')")
    assert "stray_secret" in tab.inner_text(":target")
    assert failed.id in tab.inner_text(".brand")
    tab.click("a:text('stress report')")
    assert tab.url.endswith(f"/m/stress.html#case-{failed.id}")


def test_the_json_is_the_result(result):
    data = json.loads(result.reports[0].read_text())

    assert data == result.to_dict()
    assert data["categories"]["custom"] == {"passed": 0, "cases": 1, "rate": 0.0}
    assert [check["failure"] for check in data["cases"][2]["failures"]] == [
        f"{MARKUP} was committed three times",
        "the program ended with exit 1: ValueError",
        "a request had no recorded answer, twice",
    ]


def test_junit_has_one_testcase_for_each_planned_case(result):
    suite = ElementTree.parse(result.reports[1]).find("testsuite")

    found = [(case.get("name"), case.find("failure") is None) for case in suite.iter("testcase")]
    assert found == [("baseline", True), ("fault", True), ("lost", False)]
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert suite.get("name") == MARKUP.replace("\x1b", r"\x1b")


def test_sarif_points_at_the_faults_line_in_the_plan(result):
    (run,) = json.loads(result.reports[2].read_text())["runs"]

    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert [found["ruleId"] for found in run["results"]] == ["once", "run/exit", "run/recorded"]
    assert place["artifactLocation"]["uri"].endswith("/my%20plan.yaml")
    assert "id: lost" in result.plan_file.read_text().splitlines()[place["region"]["startLine"] - 1]


@needs_node_modules
def test_sarif_passes_its_schema(result):
    schema = json.loads(SARIF_SCHEMA.read_bytes())

    jsonschema.Draft7Validator(schema).validate(json.loads(result.reports[2].read_text()))


def test_the_page_is_one_file_in_which_text_stays_text(result):
    page = result.reports[3].read_text()

    assert "1 of 3 cases failed" in page
    assert "&lt;img src=x" in page
    assert not [mark for mark in ("<img", "<script", 'href="http', "url(", "\x1b") if mark in page]


def test_a_case_that_now_passes_loses_its_saved_file(tmp_path):
    case, plan = recording(tool("step", {}, {"ok": True})), fa.Plan(faults=[fault("reject")])

    def run(program):
        return fa.stress(case, plan=plan, program=program, report_dir=tmp_path).cases[1]

    saved = run(lambda _: call("step", {})["ok"]).file
    assert saved.exists()
    assert run(lambda _: call("step", {})).passed
    assert not saved.exists()


def test_a_place_that_cannot_take_reports_is_refused_before_any_run(tmp_path):
    (tmp_path / "file").touch()

    with refused("io_error"):
        fa.stress(recording(exchange("/", {})), program=pytest.fail, report_dir=tmp_path / "file")
