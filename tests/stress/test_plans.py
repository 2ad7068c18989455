"""Plans as files and as objects: what is refused, and which cases they give."""

import pytest

import failarium as fa
from failarium import sdk
from support.faulting import fault, recording, tool
from support.incidents import PLAN
from support.tools import refused

CASE = recording(tool("payment.refund", {}, {}))
MANY = fa.Plan(faults=[fault(id=f"f{n}", status=500) for n in range(30)])
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "plan.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fa.stress_plan(CASE, plan=path)

    return read


@pytest.mark.parametrize(
    ("entries", "said", "where"),
    [
        ("{id: a, reset: true, sevrity: low}", "sevrity", "[0]"),
        ("{id: a, reset: true}, {id: a, status: 500}", "used twice", "[1].id"),
        ("{id: a b, reset: true}", "cannot be an id", "[0].id"),
        ("{id: baseline, reset: true}", "has no fault", "[0].id"),
        ("{id: a}", "does nothing", "[0]"),
        ("{id: a, reset: yes}", "true or false", "[0].reset"),
        ("{id: a, status: 600}", "100 to 599", "[0].status"),
        ("{id: a, delay: 61s}", "at most 60 s", "[0].delay"),
        ("{id: a, delay: 40s, timeout: 30s}", "longer than 60 s", "[0]"),
        ("{id: a, reset: true, timeout: 1s}", "only one way", "[0]"),
        ("{id: a, reset: true, select: {kind: tool}}", "mcp_tool_result", "[0].select.kind"),
        ("{id: a, reset: true, select: {path_regex: '(?=x)'}}", "RE2", "[0].select.path_regex"),
        ("{id: a, reset: true, select: {occurrence: -1}}", "from 0", "[0].select.occurrence"),
        ("{id: a, reset: true, select: {provider: acme}}", "no provider", "[0].select.provider"),
        ("{id: a, committed_response_lost: true}", "an effect", "[0].committed_response_lost"),
        ('{id: a, headers: {A: "b\\r\\nC: d"}}', "one line", "[0].headers"),
        ("{id: a, headers: {Content-Length: 1}}", "not a header", "[0].headers"),
        ("{id: a, mutations: [melt]}", "no fault action", "[0].mutations[0].operation"),
        ("{id: a, mutations: [{operation: delete, path: a}]}", "JSONPath", "[0].mutations[0].path"),
        ("{id: a, mutations: [{operation: set, path: $, valu: 1}]}", "valu", "[0].mutations[0]"),
    ],
)
def test_a_bad_fault_is_refused_with_its_path(read, entries, said, where):
    with refused("validation_error", said) as caught:
        read(f"agent: {{faults: [{entries}]}}")

    assert str(caught.value).endswith(f"@ $.agent.faults{where}")


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("command: [rm]\nagent: {}", "validation_error", r"\(command\) @ \$"),
        ("agent: {enabled: false}", "validation_error", "switched off"),
        ("agent: {limits: {max_calls: 10001}}", "validation_error", r"limits\.max_calls"),
        ("agent: {effects: [{name: e, select: {}}]}", "validation_error", r"effects\[0\]"),
        ("agent: {assertions: [{type: max_calls}]}", "validation_error", "needs max"),
        (
            "agent: {assertions: [{type: forbidden_effect, effect: e}]}",
            "validation_error",
            "no effect",
        ),
        (
            "agent: {assertions: [{type: no_unexpected_calls, faults: [f]}]}",
            "validation_error",
            "no fault",
        ),
        ("agent: {}\nagent: {}", "format_error", "twice on line 2"),
        ("agent: !!python/object/apply:os.getcwd []", "format_error", "not valid YAML"),
        ("agent: {metadata: {a: !!binary aGk=}}", "format_error", "not text"),
        ("# nothing\n", "validation_error", "is empty"),
        pytest.param(LAUGHS, "limit_exceeded", "past the limit", id="aliases"),
        pytest.param("[" * 99 + "]" * 99, "limit_exceeded", "nesting", id="nesting"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(read, text, code, said):
    with refused(code, said):
        read(text)


def test_python_objects_are_checked_as_files_are():
    with refused("validation_error", "100 to 599"):
        fa.Fault(id="a", status=7)
    with refused("validation_error", "needs an effect"):
        fa.Plan(faults=[fault(tool="refund", committed_response_lost=True)])


def test_a_plan_has_one_hash_however_it_is_saved(read, tmp_path):
    plan = read(PLAN)
    spellings = [PLAN.replace("\n", "\r\n").encode("utf-8-sig"), PLAN.encode("utf-16")]
    spellings.append(PLAN.replace("duration: 1m", "duration: 60000ms") + "  metadata:\n")
    spellings.append(fa.write_plan(plan, tmp_path / "again.yaml").read_text())

    assert {read(spelling).hash for spelling in spellings} == {plan.hash}
    assert read(PLAN.replace("duration: 1m", "duration: 59s")).hash != plan.hash


def test_text_that_yaml_could_take_for_something_else_survives_a_round_trip(read, tmp_path):
    texts = ["no", "2026-01-01", "1:30", "007", "1.5e3", "12345678e9", "null", "<<"]
    plan = fa.Plan(faults=[fault({"operation": "set", "path": "$", "value": [*texts, 1e-9]})])

    assert read(fa.write_plan(plan, tmp_path / "again.yaml").read_text()) == plan


def test_sections_for_other_work_are_passed_over_with_a_warning(read):
    with pytest.warns(fa.FailariumWarning, match=r"\$\.target"):
        assert read("target: http://app.test\n" + PLAN) == read(PLAN)


def test_an_effect_that_selects_nothing_is_warned_of(read):
    with pytest.warns(fa.FailariumWarning, match="'refund' selects no recorded call"):
        read(PLAN.replace("tool: payment.refund", "tool: payment.refnud"))


def test_case_ids_never_change():
    assert [case.id for case in MANY.cases()[:2]] == ["37517e5f3dc66819", "9ce6420f1cfc0bb3"]


def test_a_budget_takes_the_baseline_and_a_subset_that_the_seed_picks():
    def names(**options):
        return [case.name for case in MANY.cases(budget=5, **options)]

    assert names(seed=1) == names(seed=1) != names(seed=2)
    assert (names()[0], len(set(names()))) == ("baseline", 5)


def test_pairs_are_distinct_and_within_their_budget():
    every = {frozenset(case.faults) for case in MANY.cases(pairs=10_000)[31:]}

    assert len(every) == 30 * 29 // 2
    assert {len(pair) for pair in every} == {2}
    assert len(MANY.cases(pairs=7)) == 38


def test_a_case_is_named_by_its_id_or_its_fault():
    (by_name,) = MANY.cases(only=["f3"])

    assert MANY.cases(only=[by_name.id]) == (by_name,)
    with refused("validation_error", "no case 'f99'"):
        MANY.cases(only=["f99"])


def test_more_cases_than_the_limit_need_a_budget():
    plan = fa.Plan(faults=MANY.faults, limits=fa.PlanLimits(max_cases=30))

    with refused("validation_error", "max_cases"):
        plan.cases()
    assert len(plan.cases(budget=30)) == 30


def test_a_jsonpath_cannot_run_away():
    nested = [[[[[[[[[[0]]]]]]]]]]

    with refused("limit_exceeded", "steps"):
        sdk.edit_json(nested, "$" + "[0,0,0,0,0,0,0,0,0,0]" * 9 + ".x", str)
    assert sdk.edit_json(["a" * 99 + "b"], "$[?match(@, '(a+)+')]", len) == ["a" * 99 + "b"]
    assert sdk.edit_json(["aa"], "$[?match(@, '(a+)+')]", len) == [2]


def test_a_call_budget_for_a_tool_that_was_never_called_gets_a_warning():
    plan = fa.Plan(assertions=[fa.Assertion(id="few", type="max_calls", tool="refnud", max=1)])

    with pytest.warns(fa.FailariumWarning, match="'few' counts no recorded call"):
        fa.stress_plan(recording(tool("refund", {}, {})), plan=plan)
