import pytest

import failarium as fa
from support.tools import needs, refused

SEEN, NOT_SEEN, INCONCLUSIVE = fa.Verdict
CRASH = fa.Outcome(exit_code=1, stdout=b"step 1\nstep 22\n", stderr="KeyError: 'café'\n")


@pytest.fixture(scope="module")
def hang():
    return fa.replay(fa.Case(command=["sh", "-c", "echo waiting; sleep 60"], timeout=0.5)).outcome


@pytest.mark.parametrize(
    ("predicate", "verdict"),
    [
        (fa.nonzero_exit(), SEEN),
        (fa.exit_code(1), SEEN),
        (fa.exit_code(0), NOT_SEEN),
        (fa.stderr_contains("'café'"), SEEN),
        (fa.stdout_contains("KeyError"), NOT_SEEN),
        (fa.stdout_matches(r"^step \d\d$"), SEEN),
        (fa.stderr_matches(r"^step"), NOT_SEEN),
        (fa.timed_out(), NOT_SEEN),
        (fa.same_failure(CRASH), SEEN),
        (fa.exit_code(1) & ~fa.stdout_contains("step"), NOT_SEEN),
        (fa.exit_code(2) | (lambda outcome: outcome.stdout.count(b"\n") == 2), SEEN),
        ((lambda outcome: INCONCLUSIVE) & fa.exit_code(1), INCONCLUSIVE),
        ((lambda outcome: INCONCLUSIVE) & fa.exit_code(2), NOT_SEEN),
        ((lambda outcome: INCONCLUSIVE) | fa.exit_code(1), SEEN),
        (fa.exit_code(0) & (lambda outcome: 1 / 0), NOT_SEEN),
    ],
    ids=repr,
)
def test_predicates_judge_a_crash(predicate, verdict):
    assert predicate(CRASH) is verdict


@pytest.mark.parametrize(
    ("predicate", "verdict"),
    [
        (fa.nonzero_exit(), INCONCLUSIVE),
        (fa.stdout_contains("waiting"), INCONCLUSIVE),
        (~fa.stdout_contains("absent"), INCONCLUSIVE),
        (fa.Predicate.of(lambda outcome: True), INCONCLUSIVE),
        (fa.timed_out(), SEEN),
        (fa.timed_out() & fa.stdout_contains("waiting"), SEEN),
        (fa.stdout_contains("absent") & fa.timed_out(), NOT_SEEN),
        (fa.exit_code(1) | fa.timed_out(), SEEN),
    ],
    ids=repr,
)
def test_a_timeout_is_inconclusive_unless_it_is_asked_for(hang, predicate, verdict):
    assert predicate(hang) is verdict


def test_text_is_found_across_the_chunks_of_large_output():
    outcome = fa.Outcome(exit_code=0, stdout=b"." * ((1 << 20) - 3) + b"needle")

    assert fa.stdout_contains("needle")(outcome) is SEEN


def test_python_s_own_connectives_are_caught():
    with pytest.raises(TypeError, match="&"):
        _ = fa.exit_code(1) and fa.timed_out()
    with pytest.raises(TypeError, match="three values"):
        bool(fa.exit_code(1)(CRASH))


def test_a_predicate_prints_as_the_expression_that_builds_it():
    source = "(exit_code(1) | timed_out()) & ~stderr_matches('a+') & stdout_contains('x')"

    assert repr(eval(source, {name: getattr(fa, name) for name in fa.__all__})) == source


@pytest.mark.parametrize(
    "build",
    [
        lambda: fa.stderr_matches("(?<=a)b"),
        lambda: fa.stderr_contains(""),
        lambda: fa.exit_code("1"),
        lambda: fa.nonzero_exit() & "KeyError",
    ],
)
def test_a_predicate_that_makes_no_sense_is_refused_when_built(build):
    with refused("validation_error"):
        build()


def traceback(error, file="<FAILARIUM_CASE_ROOT>/app.py", line=3, function="total"):
    frame = f'  File "{file}", line {line}, in {function}\n    step()\n    ^^^^^^\n'
    return f"Traceback (most recent call last):\n{frame}{error}\n"


def same(first, second):
    outcomes = [fa.Outcome(exit_code=1, stderr=text) for text in (first, second)]
    return fa.same_failure(outcomes[0])(outcomes[1]) is SEEN


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (traceback("KeyError: 'a'"), "warning: slow\n" + traceback("KeyError: 'a'", line=90)),
        (traceback("KeyError: 'a'"), traceback("KeyError: 'a'") + "read 12 records\n"),
        (
            traceback("KeyError: 'a'"),
            traceback("KeyError: 'a'") + "Exception ignored in: <f>\n" + traceback("OSError"),
        ),
        (
            traceback("E: x", file="/a/venv/lib/python3.11/site-packages/lib/m.py"),
            traceback("E: x", file="/usr/lib/python3/dist-packages/lib/m.py"),
        ),
        (traceback("E: <A at 0x7f3a2c1d9e50>"), traceback("E: <A at 0x7f0000000001>")),
        (traceback("E: line 9 column 4 (char 88)"), traceback("E: line 1 column 2 (char 1)")),
        (traceback("E: bad\nrows.431.price\n  no"), traceback("E: bad\nrows.0.price\n  no")),
        (traceback("E: /tmp/tmpab12/x is gone"), traceback("E: /tmp/tmpzz99/x is gone")),
        ("2026-01-02T03:04:05Z ERROR lost, 12ms", "2027-11-12T13:14:15Z ERROR lost, 3ms"),
        ("error: no stock\ndone with 50", "error: no stock\ndone with 1"),
        (traceback("E: no 'a'"), traceback("E: no 'a'. Did you mean: 'b'?")),
        (traceback('  File "a.py", line 3, in <listcomp>\nE', "a.py"), traceback("E", "a.py")),
    ],
)
def test_what_varies_by_chance_does_not_make_another_failure(first, second):
    assert same(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (traceback("KeyError: 'a'"), traceback("KeyError: 'b'")),
        (traceback("KeyError: 5"), traceback("KeyError: 7")),
        (traceback("KeyError: 'a'"), traceback("IndexError: 'a'")),
        (traceback("KeyError: 'a'"), traceback("KeyError: 'a'", function="load")),
        (traceback("E: bad\nprice\n  not a number"), traceback("E: bad\nprice\n  missing")),
        ("error: status 500", "error: status 404"),
        (traceback("E: logged") + "error: no rows", traceback("E: logged") + "error: bad row"),
        ("WARNING: failed to cache\nno rows", "WARNING: failed to cache\nbad row"),
        ("2026-01-02T03:04:05Z [INFO] 0 errors\na", "2026-01-02T03:04:05Z [INFO] 0 errors\nb"),
        ("Error: a\nsee help\n    at f (x.js:1:2)", "Error: b\nsee help\n    at f (x.js:1:2)"),
        ("Error: a\n\n    at f (x.js:1:2)", "Error: a\n\n    at g (x.js:1:2)"),
    ],
)
def test_another_error_or_place_is_another_failure(first, second):
    assert not same(first, second)


def test_an_exception_group_is_known_by_what_is_in_it(project):
    script = "try: {}['a']\nexcept KeyError as e: raise ExceptionGroup('tasks', [e]) from None"

    case = fa.capture(["python", "t.py"], root=project({"t.py": script}))

    assert str(case.expected.signature) == "exit 1: KeyError: 'a' (t.py in <module>)"


@needs("node")
def test_a_javascript_error_is_known_by_its_stack(project):
    root = project({"a.mjs": "function total(o) { return o.sum.toFixed(2) }\ntotal({sum: '1'})"})

    assert str(fa.capture(["node", "a.mjs"], root=root).expected.signature) == (
        "exit 1: TypeError: o.sum.toFixed is not a function (a.mjs in total)"
    )
