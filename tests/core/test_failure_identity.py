"""The same failure means the same cause, however the error is wrapped or reported."""

import json
import logging
from pathlib import Path

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from failarium._model.outcome import raised_through
from support.tools import needs

SHOP = """\
import json
def total():
    return sum([float(order["amount"]) for order in json.load(open("orders.json"))])
def step():
    try:
        return total()
    except Exception as error:
        raise RuntimeError("step failed") from error
"""
ORDERS = json.dumps([{"amount": "10"}, {"amount": "1,299"}, {"amount": "10"}])
CAUSE = "ValueError: could not convert string to float: '1,299'"
CHILD = "subprocess.run([sys.executable, '-c', 'import shop; shop.total()'], check=True)"
MODULES = ["asyncio", "logging", "shop", "subprocess", "sys", "threading", "traceback", "unittest"]


def with_imports(source):
    return "".join(f"import {name}\n" for name in MODULES if f"{name}." in source) + source


def run(project, files, *command):
    root = project({"shop.py": SHOP, "orders.json": ORDERS, **files})
    return fa.capture(list(command), root=root)


def script(project, source):
    return run(project, {"app.py": with_imports(source)}, "python", "app.py")


def chain(outcome):
    return "\n".join([outcome.signature.error, *outcome.signature.causes])


def printed(stderr, stdout=""):
    return fa.Outcome(exit_code=1, stderr=stderr, stdout=stdout).signature


def traceback(error, function="<module>"):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in {function}\n{error}\n'


@pytest.mark.slow
def test_minimize_keeps_the_cause_of_a_generic_error(project):
    case = script(project, "shop.step()")

    result = fa.minimize(case, effort="quick")

    assert str(result.case.expected.signature) == (
        f"exit 1: RuntimeError: step failed (shop.py in step); caused by {CAUSE} (shop.py in total)"
    )
    assert result.case.files["orders.json"].count(b"amount") == 1


WRAPPERS = {
    "context": "try: shop.total()\nexcept Exception: raise KeyError('lost')",
    "task group": "async def work(): shop.step()\nasync def main():\n"
    "    async with asyncio.TaskGroup() as group: group.create_task(work())\nasyncio.run(main())",
    "pool": "from concurrent.futures import ProcessPoolExecutor as Pool\n"
    "if __name__ == '__main__': Pool(1).submit(shop.step).result()",
    "rich": "import rich.traceback; rich.traceback.install(); shop.step()",
    "child": CHILD,
    "logged, then exit": "try: shop.total()\nexcept Exception: logging.exception('x')\n"
    "sys.exit('no')",
    "logged, then generic": "try: shop.total()\nexcept Exception: traceback.print_exc()\n"
    "raise RuntimeError('no result')",
    "thread": "t = threading.Thread(target=shop.total); t.start(); t.join(); {}['result']",
    "unittest": "class T(unittest.TestCase):\n    def test_a(self): shop.step()\n"
    "    def test_b(self): self.fail()\nunittest.main()",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_cause_is_found_behind_a_wrapper(project, name):
    assert f"{CAUSE} (shop.py in total)" in chain(script(project, WRAPPERS[name]).expected)


TESTS = f"""import shop, subprocess, sys
def test_the_total_of_all_refunds_is_computed_from_the_orders_that_were_paid_in_full(): shop.step()
def test_child(): {CHILD.replace("shop.total()", "shop.missing")}
def test_count(): assert len([1, 2]) == 3
"""


@pytest.mark.slow
@pytest.mark.parametrize("style", ["auto", "short", "line", "native"])
def test_every_failure_under_pytest_counts_with_its_cause(project, style):
    plain = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "python", "-m", "pytest", "-q"]

    found = chain(run(project, {"test_shop.py": TESTS}, *plain, f"--tb={style}").expected)

    assert CAUSE in found
    assert "earlier: AttributeError: module 'shop' has no attribute 'missing'" in found
    assert "assert 2 == 3" in found
    assert "[1, 2]" not in found


JAVASCRIPT = """\
function parse(text) { return JSON.parse(text) }
function load() { try { parse("oops") } catch (cause) { throw new Error("failed", { cause }) } }
function caught(f) { try { f() } catch (error) { return error } }
"""


@needs("node")
@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("load()", []),
        ("throw new AggregateError([caught(load), new RangeError('b')], 'all failed')", []),
        ("process.argv[2] ? load() : require('child_process').execSync('node a.cjs child')", []),
        ("require('node:test')('loads', load)", ["--test", "--test-reporter=spec"]),
        ("require('node:test')('parses', () => parse('oops'))", ["--test", "--test-reporter=tap"]),
        ("load()", ["--test", "--test-reporter=tap"]),
    ],
)
def test_the_cause_is_found_in_node(project, source, flags):
    outcome = run(project, {"a.cjs": JAVASCRIPT + source}, "node", *flags, "a.cjs").expected

    assert "Unexpected token 'o'" in chain(outcome)
    assert ("a.cjs", "") in raised_through(outcome, innermost=True)


@pytest.mark.parametrize("runner", ["jest", "vitest", "mocha"])
def test_the_cause_is_found_under_a_javascript_runner(runner):
    signature = printed((Path(__file__).parent / "runner_output" / f"{runner}.txt").read_text())

    assert signature.error.endswith("step failed")
    assert signature.causes == (
        "SyntaxError: Unexpected token 'o', \"oops\" is not valid JSON (shop.cjs in parse)",
    )


def test_the_jvm_s_root_cause_is_named():
    output = (
        'Exception in thread "main" java.lang.RuntimeException: step\n\tat A.main(A.java:9)\n'
        "Caused by: java.io.IOException: full\n\tat A.save(A.java:3)\n\t... 1 more\n"
    )

    assert str(printed(output)) == (
        "exit 1: java.lang.RuntimeException: step (A.java in A.main); "
        "caused by java.io.IOException: full (A.java in A.save)"
    )


@pytest.mark.slow
def test_a_group_is_the_set_of_its_members(project):
    def signature(*texts):
        source = "def bad(text):\n    try: int(text)\n    except ValueError as e: return e\n"
        inner = f"ExceptionGroup('inner', [bad(t) for t in {texts}])"
        return script(
            project, f"{source}raise ExceptionGroup('outer', [{inner}])"
        ).expected.signature

    assert signature("a", "b", "a") == signature("b", "a") != signature("a")


def test_a_library_s_error_is_known_by_who_called_it(project):
    source = "import json\ndef config(): json.loads('')\ndef answer(): json.loads('')\n"

    places = [
        script(project, source + f).expected.signature.where for f in ("config()", "answer()")
    ]

    assert places == ["json, called from app.py in config", "json, called from app.py in answer"]


def test_a_message_after_a_logged_traceback_is_the_headline():
    logged = "ERROR:root:no cache\n" + traceback("OSError: cache.db")

    assert str(printed(logged + "negative amount\n")) == (
        "exit 1: negative amount; after OSError: cache.db (a.py in <module>)"
    )
    assert printed(logged, "error: no rows") != printed(logged, "error: bad row")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("ERROR:root:no cache\n" + traceback("OSError", "load"), ""),
        ("", "Unclosed client session\nclient_session: <aiohttp.client.ClientSession object>\n"),
        ("", "2026-01-02 03:04:05,678 - app - INFO - closing\n"),
        ("", "a.py:3: ResourceWarning: unclosed file\n  open(name)\n"),
        ("", "Task exception was never retrieved\nfuture: <Task>\n" + traceback("OSError", "f")),
    ],
)
def test_noise_around_an_error_is_no_part_of_it(before, after):
    error = traceback("KeyError: 'a'")

    assert printed(before + error + after) == printed(error)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("E: no result for call_9fQ2xL7m in turn 12", "E: no result for call_Zp4R8sT1 in turn 1"),
        ("E: over the limit (total_tokens=153)", "E: over the limit (total_tokens=101)"),
        (
            "E: 2 validation errors for A\nrows.3.n\n  missing\nrows.9.n\n  missing",
            "E: 1 validation error for A\nrows.0.n\n  missing",
        ),
    ],
)
def test_what_follows_the_amount_of_input_is_masked(first, second):
    assert printed(traceback(first)) == printed(traceback(second))


def test_a_recording_matches_a_function_that_does_the_same(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)

    def program(case):
        json.loads("oops")

    with pytest.raises(ValueError, match="Expecting"), fa.record() as recording:
        json.loads("oops")

    assert fa.replay(recording.case, program=program).verdict is fa.Verdict.SEEN
    assert fa.replay(recording.case, program=lambda _: int("a")).verdict is fa.Verdict.NOT_SEEN


def test_a_recording_matches_its_script_which_also_shows_what_was_logged():
    def agent():
        logging.getLogger("agent").error("lookup failed")
        raise RuntimeError("no result")

    with pytest.raises(RuntimeError), fa.record() as recording:
        agent()
    stderr = b"lookup failed\n" + recording.case.expected.stderr

    assert recording.case.failure()(fa.Outcome(exit_code=1, stderr=stderr)) is fa.Verdict.SEEN


def test_the_workspace_s_frames_are_listed_across_the_chain(project):
    outcome = script(project, "shop.step()").expected

    innermost = {("shop.py", SHOP.splitlines()[at].strip()) for at in (2, 7)}
    callers = {("app.py", "shop.step()"), ("shop.py", "return total()")}
    assert raised_through(outcome, innermost=True) == innermost
    assert raised_through(outcome, innermost=False) == innermost | callers


LOGS = (
    "def {0}(text): return float(text)\ntry: {0}('1,299')\nexcept Exception: logging.exception('x')"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("original", "changed", "status"),
    [
        (LOGS.format("parse"), LOGS.format("parse_amount"), "inconclusive"),
        (LOGS.format("parse"), LOGS.format("parse").replace("1,299", "1299"), "not_seen"),
        ("float('1,299')", LOGS.format("parse"), "not_seen"),
    ],
)
def test_a_rename_is_no_fix_but_handling_a_crash_is(project, original, changed, status):
    case = attrs.evolve(script(project, original), predicate=fa.same_failure())
    root = project({"app.py": with_imports(changed)})

    result = fa.verify_fix(case, root=root, trials=2, baseline_trials=2)
    trial = fa.repeat(
        fa.capture(["python", "app.py"], root=root),
        trials=1,
        healthy_exits=[0],
        predicate=fa.same_failure(case.expected),
    ).trials[0]

    assert result.status == status
    assert ("renamed or moved" in str(trial)) == (status == "inconclusive")


def test_a_signature_that_the_first_release_stored_still_matches_and_keeps_its_form(
    project, tmp_path
):
    case = script(project, "shop.step()")
    stored = fa.Signature(exit_code=1, error="RuntimeError: step failed", where="shop.py in step")
    old = attrs.evolve(case, predicate=attrs.evolve(case.failure(), signature=stored))

    read = fa.Archive.read(fa.Archive.write(old, tmp_path / "old.failarium"))

    assert attrs.evolve(read).id == old.id
    assert read._manifest()["predicate"] == {
        "kind": "same_failure",
        "signature": {
            "exit_code": 1,
            "error": stored.error,
            "where": stored.where,
            "statement": "",
        },
    }
    assert fa.replay(read).verdict is fa.Verdict.SEEN


def test_a_pinned_signature_keeps_its_causes_in_a_file(project, tmp_path):
    case = script(project, "shop.step()")
    pinned = attrs.evolve(case, predicate=fa.same_failure(case.expected))

    read = fa.Archive.read(fa.Archive.write(pinned, tmp_path / "new.failarium"))

    assert read.predicate.signature.causes == (f"{CAUSE} (shop.py in total)",)


def test_a_traceback_on_standard_output_does_not_hide_what_the_program_exits_with():
    logged = traceback("KeyError: 'order 2'")
    one, other = (printed(stdout=logged, stderr=f"{why}\n") for why in ("bad total", "no report"))

    assert one != other
    assert str(one).startswith("exit 1: bad total; after KeyError: 'order 2'")


FRAGMENTS = [
    *traceback("KeyError: 1").splitlines(),
    *("", "  + Exception Group Traceback", "  +-+----------------- 1", "    | E: a", "╭ Traceback"),
    *("│ a.py:1 in f │", "╰", "╭─ Sub-exception", "During handling of the above", "Error: a"),
    *("    at f (a.js:1:1) {", "  [cause]: 1", "}", "= FAILURES =", "_ t _", "E   a", "a.py:1: E"),
    *(
        "- Captured stderr call -",
        "not ok 1 - a",
        "  error: |-",
        "  ● a",
        "FAIL: a (b)",
        "make: ***",
    ),
]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=40), min_size=2, max_size=2))
def test_any_mixture_of_fragments_has_a_signature(streams):
    assert str(printed(*map("\n".join, streams))).startswith("exit 1")
