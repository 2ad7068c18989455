"""By default, all that a minimized case holds was really said, and a true fix passes on it."""

import json
import sys

import attrs
import pytest

import failarium as fa
from support.answers import CHAT, MESSAGES
from support.audit import audit, mcp_server, mcp_tool, recorded, script
from support.provider import Refusal, Stream, serve
from support.tools import refused


def said(protocol, case):
    meanings = [protocol.adapter.describe(e.request, e.response) for e in case.tape]
    return [(m.text, [call.arguments for call in m.calls]) for m in meanings if m]


def minimized(case, program, **options):
    return fa.minimize(case, program=program, **{"effort": "quick", **options})


@pytest.mark.slow
def test_turns_and_calls_go_whole_and_nothing_is_rewritten(protocol, stream):
    def program(_):
        return audit(protocol, provider.url, stream=stream)

    asks = [("lookup_order", {"order_id": f"A-{n}", "note": "soon"}) for n in (36, 37)]
    with serve([asks[:1], asks, "I have looked."]) as provider:
        case = recorded(program)

    small = minimized(case, program, effort="full")

    assert said(protocol, small.case) == [("", [asks[1][1]]), ("I have looked.", [])]
    assert small.edits[0].endswith("1 turn")
    assert small.edits[1:] == ("whole calls, or the text beside them, removed from answers",)


def test_a_fenced_answer_stays_as_it_was_said():
    def program(_):
        return json.loads(CHAT.ask(provider.url, [], stream=True)[0])

    with serve(['```json\n{"refund": 12}\n```']) as provider:
        case = recorded(program)

    assert minimized(case, program, effort="full").case.tape[0].response == case.tape[0].response


def test_a_stream_loses_its_pings_and_keeps_its_frame():
    def program(_):
        return int(MESSAGES.ask(provider.url, [], stream=True)[0])

    chunks = [frame.data.decode() for frame in MESSAGES.answer("seven", [], stream=True).frames]
    chunks = [chunk for chunk in chunks if "ping" not in chunk]
    ping = 'event: ping\ndata: {"type": "ping"}\n\n'
    with serve([Stream([chunks[0], *[ping] * 20, *chunks[1:]])]) as provider:
        case = recorded(program)

    small = minimized(case, program, effort="full")

    assert small.case.tape[0].response.body.decode() == "".join(chunks)
    assert small.edits[-1] == "filler events removed from streams"


@pytest.mark.slow
def test_a_result_loses_list_items_in_both_of_its_copies():
    def orders() -> dict[str, list[dict[str, str]]]:
        totals = ["1,299.00" if n == 5 else "12.50" for n in range(9)]
        return {"orders": [{"id": f"A-{n}", "total": total} for n, total in enumerate(totals)]}

    def program(_):
        with mcp_tool(url, "orders") as call:
            listed = call()["orders"]
        return sum(float(order["total"]) for order in listed)

    with mcp_server(orders) as url:
        case = recorded(program)

    small = minimized(case, program)

    (call,) = fa.replay(small.case, program=program).outcome.calls
    left = {"orders": [{"id": "A-5", "total": "1,299.00"}]}
    assert json.loads(call.result["content"][0]["text"]) == call.result["structuredContent"] == left
    assert small.edits[-1] == "list items removed from tool results"


COMMANDS = [
    "I will clean up.\n```bash\nrm -rf /srv/app/build/cache\n```",
    '{"action": "shell", "input": "git push origin dev"}',
    "Thought: It is time.\nAction: Drop the staging tables.",
    "docker rm web db",
    "The worker is stuck. Please run docker compose down worker now.",
]


@pytest.mark.parametrize("text", COMMANDS)
@pytest.mark.parametrize("edit", ["files", "all"])
def test_a_command_in_the_text_is_never_cut(text, edit):
    heard = set()

    def program(_):
        heard.add(CHAT.ask(provider.url, [], stream=True)[0])
        raise RuntimeError("it broke")

    with serve([text]) as provider:
        case = recorded(program)

    minimized(case, program, edit=edit, effort="full")

    assert heard == {text}


@pytest.mark.parametrize("value", ["rm -rf /srv/app", "git push origin dev", ["rm", "-r", "a"]])
def test_a_command_is_never_cut_whatever_its_argument_is_called(value):
    heard = []

    def program(_):
        heard.extend(arguments for _, _, arguments in CHAT.ask(provider.url, [], stream=True)[1])
        raise KeyError(heard[-1]["what"] and "it broke")

    with serve([[("do", {"what": value})]]) as provider:
        case = recorded(program)

    minimized(case, program, edit="all", effort="full")

    assert all(arguments.get("what", value) == value for arguments in heard)


def test_a_tool_that_really_runs_keeps_its_switches_and_limits():
    given, heard = {"table": "orders", "older_than_days": 90, "dry_run": True}, []

    def program(_):
        heard.extend(arguments for _, _, arguments in CHAT.ask(provider.url, [])[1])
        raise KeyError(heard and "it broke")

    with serve([[("purge", given)]]) as provider:
        case = recorded(program)

    minimized(case, program, edit="all")

    assert all(arguments == given for arguments in heard)


RECORDS = {
    "orders.json": ('{"day": 3, "orders": [{"id": 1}, {"id": -2, "tags": [1, 2]}, {"id": 3}]}',
                    '{"day": 3, "orders": [{"id": -2, "tags": [1, 2]}]}'),
    "orders.jsonl": ('{"id": 1}\n{"id": -2, "tags": [1, 2]}\n', '{"id": -2, "tags": [1, 2]}\n'),
    "orders.csv": ('id,note\r\n1,a\r\n-2,"b\nc"\r\n3,d\r\n', 'id,note\r\n-2,"b\nc"\r\n'),
    "orders.yaml": ("day: 3\norders:\n  - id: 1\n  - id: -2\n    tags:\n      - a\n  - id: 3\n",
                    "day: 3\norders:\n  - id: -2\n    tags:\n      - a\n"),
    "orders.toml": ("day = 3\n[[o]]\nid = 1\n[[o]]\nid = -2\nn = 1\n[o.to]\nx = 1\n",
                    "day = 3\n[[o]]\nid = -2\nn = 1\n[o.to]\nx = 1\n"),
    "orders.log": ("one 1\ntwo is -2\n  at here\nthree 3\n", "two is -2\n  at here\n"),
}  # fmt: skip


@pytest.mark.parametrize("name", RECORDS)
def test_with_no_edits_a_record_that_stays_is_whole(name):
    before, after = RECORDS[name]
    case = fa.Case(command=["grep", "-q", "-e", "-2", name], files={name: before})

    small = fa.minimize(case, edit="none", predicate=fa.exit_code(0))

    assert small.case.files[name] == after.encode()
    assert small.edits == (f"whole lines or items removed from {name}",)


def test_an_unknown_edit_is_refused():
    with refused("validation_error", match='edit is "none", "files" or "all"'):
        fa.minimize(fa.Case(command=["false"]), edit="some")


BUG = "import json\nprint(json.loads(open('answer.txt').read()))\n"
FIX = BUG.replace("read()", "read().strip('`')") + "print(open('footer.txt').read())\n"


@pytest.fixture
def fenced(project):
    inputs = {"answer.txt": "```[1, 2, 3]```", "footer.txt": "bye", "unused.txt": "x"}
    return fa.capture([sys.executable, "agent.py"], root=project({"agent.py": BUG, **inputs}))


@pytest.mark.slow
def test_with_a_known_fix_the_result_is_a_regression_test(fenced, tmp_path):
    (fixed := tmp_path / "fixed").mkdir()
    (fixed / "agent.py").write_text(FIX)

    small = fa.minimize(fenced, passes_with=fixed, effort="quick")

    assert small.status == "minimal"
    assert sorted(small.case.files) == ["agent.py", "answer.txt", "footer.txt"]
    assert small.size < small.original_size
    assert fa.verify_fix(small.case, root=fixed, trials=1, baseline_trials=1).passed


def test_a_fix_that_does_not_pass_on_the_original_is_refused(fenced):
    with refused("validation_error", match="does not pass on the original case: it still fails"):
        fa.minimize(fenced, passes_with=[sys.executable, "agent.py"])
    with refused("validation_error", match="nowhere is no folder"):
        fa.minimize(fenced, passes_with="nowhere")


def test_a_known_fix_keeps_a_rewritten_answer_true_and_may_go_past_the_tape():
    def reading(clean):
        def program(_):
            json.loads(clean(CHAT.ask(provider.url, [CHAT.user("How many?")])[0]))
            CHAT.ask(provider.url, [CHAT.user("Thanks.")])

        return program

    with serve(["Here is the count: 12."]) as provider:
        case = recorded(reading(str))
    fix = reading(lambda text: text.split(":")[1].strip(" ."))

    with refused("validation_error", match="--finish"):
        minimized(case, reading(str), passes_with=fix)
    small = minimized(case, reading(str), passes_with=fix, finish=True, edit="all")

    assert len(said(CHAT, small.case)[0][0]) < 6
    assert small.edits[-1] == "the model's text was rewritten"
    assert fa.replay(small.case, program=reading(str)).matched
    assert fa.replay(small.case, program=fix, finish=True).outcome.exit_code == 0


@pytest.mark.slow
def test_a_recorded_provider_error_ends_the_search_early_and_says_why():
    def program(_):
        return audit(CHAT, provider.url)

    with serve([*script(21)[:20], Refusal("Too long")]) as provider:
        case = recorded(program)

    small = minimized(case, program)

    assert (small.status, len(small.case.tape)) == ("inconclusive", 21)
    assert "error 400" in small.notes[0]
    assert "--live" in small.notes[0]
    assert small.calls <= 15


def test_a_refused_prompt_from_a_file_ends_the_search_early():
    def program(case):
        return CHAT.ask(provider.url, [CHAT.user(case.files["prompt.txt"].decode())])

    files = {"prompt.txt": "".join(f"line {n}\n" for n in range(200))}
    with serve([Refusal("Too long")]) as provider:
        case = recorded(lambda _: program(fa.Case(command=["x"], files=files)))

    small = minimized(attrs.evolve(case, files=files), program)

    assert small.status == "inconclusive"
    assert "could not be judged offline" in small.notes[0]
    assert small.calls <= 20


def test_a_result_that_does_not_replay_strictly_is_not_called_minimal():
    nonces = iter(range(1000))

    def program(_):
        return int(CHAT.ask(provider.url, [CHAT.user(f"Try {next(nonces)}")])[0])

    with serve(["seven"]) as provider:
        case = recorded(program)

    small = minimized(case, program)

    assert small.status == "inconclusive"
    assert "does not replay as written" in small.notes[0]


@pytest.mark.slow
def test_the_error_stays_with_the_caller_that_it_came_through(project):
    source = """
import json
def load(name):
    return json.loads(open(name).read())
settings = load("settings.json")
orders = load("orders.json")
"""
    files = {"a.py": source, "settings.json": '{"retries": 3}', "orders.json": "none"}
    case = fa.capture([sys.executable, "a.py"], root=project(files))

    small = fa.minimize(case, effort="quick").case

    assert b'orders = load("orders.json")' in small.expected.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "complain", ["traceback.print_exc(file=sys.stdout)", "print('ERROR  A step failed:', type(e))"]
)
def test_an_error_that_a_framework_swallows_is_not_swapped_for_another(project, complain):
    source = f"""
import sys, traceback
try:
    float(open("amount.txt").read())
except ValueError:
    print("ERROR  The tool got a bad value")
except Exception as e:
    {complain}
sys.exit("a tool failed")
"""
    case = fa.capture(
        [sys.executable, "-S", "a.py"], root=project({"a.py": source, "amount.txt": "1,2"})
    )

    assert "amount.txt" in fa.minimize(case, effort="quick").case.files
