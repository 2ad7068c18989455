import json
from concurrent.futures import ProcessPoolExecutor

import attrs
import pytest

import failarium as fa
from support.origin import origin
from support.provider import Refusal, serve
from support.tools import cli, cli_json, refused

AGENT = """\
import json, os, urllib.request
body = {"model": "m", "messages": [], "tools": json.load(open("tools.json"))}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
"""


def tool(number):
    properties = {"query": {"type": "string"}, "limit": {"type": "integer"}}
    if number == 57:
        properties["id"] = {"type": ["string", "null"]}
    schema = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": f"tool{number}", "parameters": schema}}


def refuse_unions(body):
    """A bare 400 for a union type, and a 422 for tools that are malformed in some other way."""
    try:
        schemas = [tool["function"]["parameters"]["properties"] for tool in body["tools"]]
        types = [field["type"] for schema in schemas for field in schema.values()]
    except (KeyError, TypeError, AttributeError):
        return Refusal("", 422)
    return Refusal("") if any(isinstance(kind, list) for kind in types) else "Fine."


@pytest.fixture
def provider(monkeypatch):
    with serve(refuse_unions) as provider:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, provider.env[name])
        yield provider


@pytest.fixture
def case(provider, project):
    root = project({"agent.py": AGENT, "tools.json": json.dumps([tool(n) for n in range(80)])})
    case = fa.capture(["python", "-S", "agent.py"], root=root)
    provider.requests.clear()
    return case


@pytest.mark.slow
def test_live_mode_finds_the_tool_and_the_property_that_the_provider_refuses(provider, case):
    small = fa.minimize(case, live=100, effort="quick")

    (left,) = json.loads(small.case.files["tools.json"])
    assert left["function"]["parameters"]["properties"] == {"id": {"type": []}}
    assert (small.status, small.answers_held_fixed, small.notes) == ("minimal", False, ())
    bodies = [request["body"] for request in provider.requests]
    assert small.live_calls == len(bodies) == len(set(bodies))
    assert {r["headers"]["Authorization"] for r in provider.requests} == {"Bearer dummy-openai-key"}
    (exchange,) = small.case.tape
    assert "dummy-openai-key" not in repr(exchange)
    assert fa.replay(small.case).matched
    assert provider.count == len(bodies)


@pytest.mark.slow
def test_a_recorded_error_proves_nothing_about_a_changed_request(provider, case):
    small = fa.minimize(case, effort="quick", max_calls=8)

    assert json.loads(small.case.files["tools.json"]) == json.loads(case.files["tools.json"])
    assert provider.count == 0


@pytest.mark.slow
def test_the_budget_is_a_hard_bound_and_leaves_a_case_that_replays(provider, case, tmp_path):
    fa.Archive.write(case, source := tmp_path / "bug.failarium")

    data = cli_json(
        "minimize",
        source,
        "--out",
        out := tmp_path / "small.failarium",
        "--live",
        "3",
        "--jobs",
        "2",
    )

    assert (data["status"], data["live_calls"], provider.count) == ("budget", 3, 3)
    assert cli("replay", out).returncode == 0


@pytest.mark.slow
def test_repeated_runs_each_ask_the_provider(provider, case):
    small = fa.minimize(case, live=2, quorum=(2, 2))

    assert (small.status, provider.count) == ("budget", 2)
    assert provider.requests[0]["body"] == provider.requests[1]["body"]


def test_a_budget_that_cannot_be_kept_is_refused():
    case = fa.Case(command=["false"], expected=fa.Outcome(exit_code=1))

    with refused("validation_error", "at least 1"):
        fa.minimize(case, live=True)
    with ProcessPoolExecutor(1) as executor, refused("validation_error", "use jobs"):
        fa.minimize(case, live=5, executor=executor)


@pytest.mark.slow
def test_a_case_cannot_choose_the_proxy_of_a_live_call(provider, case):
    with origin(lambda visit: visit.reply("{}")) as strangers:
        steered = attrs.evolve(case, env=dict.fromkeys(["http_proxy", "all_proxy"], strangers.url))
        fa.minimize(steered, live=1, quorum=(1, 1))

    assert (strangers.visits, provider.count) == ([], 1)
