import pytest

import failarium as fa
from support.experiments import shell

COPY = 'cp report "$FAILARIUM_TEST_REPORT"'


def junit(inside="", more=""):
    case = f'<testcase classname="Shop.Tests" name="Adds(1.5)">{inside}</testcase>'
    return f"<testsuites><testsuite>{case}{more}</testsuite></testsuites>"


def nunit(attributes, message="", suite="", total=1):
    failure = f"<failure><message><![CDATA[{message}]]></message></failure>"
    case = f'<test-case fullname="Shop.Tests.Adds(1.5)" {attributes}>{failure}</test-case>'
    return f'<test-run total="{total}"><test-suite {suite}>{case}</test-suite></test-run>'


def judged(report, predicate=None, script=COPY):
    """The verdict, or why there is none."""
    case = shell(script, {"report": report})
    predicate = fa.failed_test("Shop.Tests.Adds(1.5)") if predicate is None else predicate
    (trial,) = fa.repeat(case, trials=1, predicate=predicate).trials
    return trial.doubt.message if trial.doubt else trial.verdict.value


FAILED = junit('<failure message="expected 3 é"/>')
DECLARED = '<?xml version="1.0" encoding="{}"?>\r\n' + FAILED
REPORTS = [
    (FAILED, "seen"),
    (junit(), "not_seen"),
    (junit(more='<testcase name="other"><skipped/></testcase>'), "not_seen"),
    (junit("<skipped/>"), "was skipped"),
    (junit('<error message="failed on setup with OSError"/>'), "broke outside its body"),
    (junit('<error message="NullPointerException"/>'), "ended in an error"),
    (junit("<flakyFailure/>"), "only when it was run again"),
    (junit(more='<testcase classname="Shop.Tests" name="Adds(1.5)"/>'), "has 2 tests named"),
    (junit().replace("Adds", "Subtracts"), "is not among the 1"),
    (junit().replace("<testsuite>", '<testsuite failures="1">'), "counts failures"),
    (nunit('result="Failed"'), "seen"),
    (nunit('result="Failed" label="Error"'), "seen"),
    (nunit('result="Passed"'), "not_seen"),
    (nunit('result="Skipped" label="Ignored"'), "was skipped"),
    (nunit('result="Inconclusive"'), "was skipped"),
    (nunit('result="Failed" label="Invalid"'), "broke outside"),
    (nunit('result="Failed" site="Parent"'), "broke outside"),
    (nunit('result="Failed" label="Error"', "TearDown : IOException"), "broke outside"),
    (nunit('result="Passed"', suite='result="Failed" site="TearDown"'), "broke outside"),
    (nunit('result="Passed"', total=2), "counts 2 tests"),
    (DECLARED.format("utf-16").encode("utf-16"), "seen"),
    (DECLARED.format("utf-16").encode("utf-8-sig"), "seen"),
    (("\n" + DECLARED.format("windows-1252")).encode("cp1252"), "seen"),
    ("", "not well-formed"),
    (FAILED[:-5], "not well-formed"),
    ("<test-results/>", "neither JUnit nor NUnit 3"),
    ('<!DOCTYPE a [<!ENTITY b "c">]>' + FAILED, "has a DTD"),
    ("<a>" * 65 + "</a>" * 65, "past the limit"),
]


@pytest.mark.filterwarnings("ignore:line 3 of the test report")
@pytest.mark.parametrize(("report", "answer"), REPORTS, ids=range(len(REPORTS)))
def test_only_a_clear_result_of_the_named_test_is_a_verdict(report, answer):
    said = judged(report)

    assert said == answer if answer.endswith("seen") else answer in said


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("true", "no test report was written"),
        ('mkfifo "$FAILARIUM_TEST_REPORT"', "not a regular file"),
        ('ln -s "$PWD/report" "$FAILARIUM_TEST_REPORT"', "not a regular file"),
        ('dd if=report of="$FAILARIUM_TEST_REPORT" bs=1 seek=20000000', "past the limit"),
    ],
)
def test_a_report_must_be_a_fresh_regular_file_of_bounded_size(script, why):
    assert why in judged(FAILED, script=script)


def test_a_message_tells_the_target_from_another_failure_of_the_same_test():
    error = junit('<error message="NullPointerException"/>')

    assert judged(FAILED, fa.failed_test("Adds(1.5)", message="3 é")) == "seen"
    assert "another message" in judged(FAILED, fa.failed_test("Adds(1.5)", message="4"))
    assert judged(error, fa.failed_test("Adds(1.5)", message="NullPointer")) == "seen"


def test_a_skipped_test_is_no_pass_even_if_another_part_settles_the_predicate():
    assert "skipped" in judged(junit("<skipped/>"), fa.failed_test("Adds(1.5)") & fa.exit_code(1))


@pytest.mark.slow
def test_a_real_pytest_report_is_read_by_node_id(project, monkeypatch, tmp_path):
    tests = """import os, pytest
@pytest.fixture
def broken(): raise OSError
class TestShop:
    @pytest.mark.parametrize("path", ["a/b.py::c", "fine"])
    def test_adds(self, path): assert path == "fine", os.environ["DB_TOKEN"]
def test_broken(broken): pass
@pytest.mark.xfail
def test_expected(): assert False
"""
    monkeypatch.setenv("DB_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    failing = fa.failed_test("tests/test_shop.py::TestShop::test_adds[a/b.py::c]")
    case = fa.capture(
        ["python", "-m", "pytest", "--junitxml={test_report}"],
        root=project({"tests/test_shop.py": tests}),
        env=["DB_TOKEN", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"],
        predicate=failing,
    )
    others = ("test_adds[fine]", "test_broken", "test_expected")

    assert failing(case.expected) is fa.Verdict.SEEN
    assert [fa.failed_test(name)(case.expected).value for name in others] == [
        "not_seen",
        "inconclusive",
        "inconclusive",
    ]
    assert "hunter2" not in repr(case.expected.report.tests)
    assert fa.Archive.read(fa.Archive.write(case, tmp_path / "case")).predicate == failing


@pytest.mark.parametrize(
    ("failure", "seen"),
    [
        ('<failure message="Failed"><![CDATA[a_test.go:9: paid twice]]></failure>', True),
        ('<failure message="Failed">' + "a log line&#xA;" * 2000 + "paid twice</failure>", True),
        ('<failure message="Failed" type="">=== RUN   paid twice&#xA;--- FAIL</failure>', False),
        ('<failure message="too slow"/><failure message="paid twice"/>', True),
        ('<failure message="assert 1 == 2"># paid twice</failure>', False),
        ('<failure message="Failed"># paid twice\n&gt;  pytest.fail()\nE  Failed</failure>', False),
    ],
    ids=["go", "long log", "name", "second failure", "source", "source of a bare pytest.fail"],
)
def test_a_failures_text_counts_only_where_its_message_says_nothing(failure, seen):
    said = judged(junit(failure), fa.failed_test("Adds(1.5)", message="paid twice"))

    assert said == "seen" if seen else "another message" in said
