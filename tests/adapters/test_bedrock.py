"""Bedrock's Converse and InvokeModel, as boto3 sends and parses them."""

import json
import os
import runpy
import sys
import uuid

import attrs
import httpx
import pytest
from botocore.eventstream import ChecksumMismatch, EventStreamBuffer
from botocore.validate import validate_parameters

import failarium as fa
from failarium import sdk
from failarium._wire import providers
from failarium.testing import check_adapter
from failarium_plugins.adapters.bedrock import BedrockConverse
from failarium_plugins.adapters.bedrock_invoke import BedrockAnthropic, BedrockChat, BedrockText
from support import bedrock as mock
from support.answers import request
from support.audit import recorded
from support.origin import origin
from support.provider import AGENTS

SOURCE = AGENTS / "bedrock_converse.py"
CONVERSE = BedrockConverse()
KEY = "AKIA" + "X" * 16
CALLS = [("lookup", {"order": "A-1", "note": "for the audit"}), ("clock", {})]
USER = {"role": "user", "content": [{"text": "Go on."}]}
REASONING = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2lnbmVk"}}}
USE = {"toolUse": {"toolUseId": "u1", "name": "lookup", "input": {"order": "A-1"}}}
RESULT = {"toolResult": {"toolUseId": "u1", "content": [{"json": {"total": 1}}]}}
SPEC = {"toolSpec": {"name": "lookup", "inputSchema": {"json": {"type": "object"}}}}
CACHED = {"cachePoint": {"type": "default"}}
BODY = {
    "system": [{"text": "Be brief."}, CACHED],
    "messages": [
        USER,
        {"role": "assistant", "content": [REASONING, USE]},
        {"role": "user", "content": [RESULT, CACHED]},
    ],
    "toolConfig": {"tools": [SPEC, CACHED], "toolChoice": {"tool": {"name": "lookup"}}},
}
CLAUDE = {
    "anthropic_version": "bedrock-2023-05-31",
    "messages": [{"role": "user", "content": "Hi"}],
}


@pytest.fixture(scope="module")
def agent():
    return type("Agent", (), runpy.run_path(str(SOURCE)))


@pytest.fixture(scope="module")
def served(agent):
    """A client and its server, whose script a test sets. A client takes long to make."""
    state = type("State", (), {})
    with mock.bedrock(lambda body: state.script(body)) as server, pytest.MonkeyPatch.context() as m:
        for name, value in {**mock.KEYS, "AWS_DEFAULT_REGION": "eu-west-1"}.items():
            m.setenv(name, value)
        state.client, state.server = agent.connect(server.url), server
        m.undo()
        yield state


def response(pieces):
    return sdk.Response(frames=tuple(map(sdk.Frame, pieces)))


def payloads(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return [json.loads(message.payload) for message in buffer]


def heard(agent, served, case, answer):
    """What boto3 makes of a Converse stream."""
    tape = fa.Tape([attrs.evolve(case.tape[0], response=answer)])
    with fa.playback(attrs.evolve(case, tape=tape)):
        got = agent.ask(served.client, [USER])
    return [b.get("text") or (b["toolUse"]["name"], b["toolUse"]["input"]) for b in got]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adapter", "operation", "body"),
    [
        (CONVERSE, "converse", BODY),
        (CONVERSE, "converse-stream", BODY),
        pytest.param(CONVERSE, "invoke-with-response-stream", BODY, marks=pytest.mark.slow),
        pytest.param(BedrockAnthropic(), "invoke", CLAUDE, marks=pytest.mark.slow),
        (BedrockAnthropic(), "invoke-with-response-stream", CLAUDE),
    ],
)
def test_each_operation_is_read_and_conforms(adapter, operation, body):
    asked = request(f"/model/arn%3Aaws%3Aprofile%2Fx/{operation}", body)
    answer = response(mock.answer(operation, body, "Let me look.", CALLS[:1]))

    meaning = adapter.describe(asked, answer)

    assert (meaning.route, meaning.text) == ("arn:aws:profile/x", "Let me look.")
    assert [(call.name, call.arguments) for call in meaning.calls] == CALLS[:1]
    assert meaning.usage == sdk.Usage(input_tokens=20, output_tokens=7)
    check_adapter(adapter, [(asked, answer)])


def test_other_makers_formats_are_read_in_chunks():
    path = "/model/{}/invoke-with-response-stream"
    asked = request(
        path.format("openai.gpt-oss"), {"messages": [{"role": "user", "content": "Hi"}]}
    )
    composed = BedrockChat().compose(asked, sdk.Answer(text="Yes."))
    llama = request(path.format("meta.llama3"), {"prompt": "Hi"})
    said = response(mock.chunk({"generation": piece}) for piece in ("Ye", "s."))

    assert payloads(composed.body)[0].keys() == {"bytes"}
    assert BedrockChat().describe(asked, composed).text == "Yes."
    assert BedrockText().describe(llama, said).text == "Yes."
    check_adapter(BedrockText(), [(llama, said)])


@pytest.mark.slow
def test_boto3_reads_edited_and_composed_streams(agent, served):
    served.script = lambda _: ("Hi.", [])
    case = recorded(lambda _: agent.ask(served.client, [USER]))
    answer = response(mock.answer("converse-stream", BODY, "Let me look.", CALLS))
    asked = request("/model/m/converse-stream", BODY)
    call = sdk.ToolCall(name="other", arguments={"é": 1})

    for edited, expected in [
        (CONVERSE.with_text(answer, ""), CALLS),
        (CONVERSE.with_call(answer, 0, None), ["Let me look.", CALLS[1]]),
        (CONVERSE.with_call(answer, 1, call), ["Let me look.", CALLS[0], ("other", {"é": 1})]),
        (
            CONVERSE.compose(asked, sdk.Answer(text="So.", calls=(call,))),
            ["So.", ("other", {"é": 1})],
        ),
    ]:
        assert heard(agent, served, case, edited) == expected


def test_a_tool_that_bedrock_runs_has_its_result_and_goes_with_it():
    use = {"toolUse": USE["toolUse"] | {"type": "server_tool_use"}}
    blocks = [{"text": "So."}, REASONING, use, RESULT]
    answer = response([sdk.dump_json({"output": {"message": {"content": blocks}}})])

    (result,) = CONVERSE.describe(request("/model/m/converse", BODY), answer).hosted_results
    left = json.loads(CONVERSE.with_call(answer, 0, None).body)

    assert (result.id, result.content) == ("u1", [{"json": {"total": 1}}])
    assert left["output"]["message"]["content"] == [{"text": "So."}]


def test_an_edited_request_keeps_bedrocks_rules(served):
    asked = request("/model/m/converse", BODY)
    old = CONVERSE.read_request(asked)
    shape = served.client.meta.service_model.operation_model("Converse").input_shape

    def written(**changes):
        body = json.loads(CONVERSE.write_request(asked, attrs.evolve(old, **changes)).body)
        validate_parameters({"modelId": "m", **body}, shape)
        return body

    assert written(messages=old.messages[:2])["messages"] == [USER]
    assert written(messages=old.messages[1:])["messages"][0]["content"] == [{"text": "."}]
    assert "system" not in written(system="")
    assert written(tools=())["toolConfig"].keys() == {"tools"}  # Its history still has a call.
    assert "toolConfig" not in written(tools=(), messages=old.messages[:1])
    assert "toolChoice" not in written(tools=(sdk.ToolDefinition(name="other"),))["toolConfig"]
    assert written(output_schema={"type": "object"})["outputConfig"]
    streamed = CONVERSE.write_request(asked, attrs.evolve(old, stream=True, model="a:0"))
    assert streamed.url.endswith("/model/a%3A0/converse-stream")

    def keeps_the_result(body):
        validate_parameters({"modelId": "m", **body}, shape)
        return "toolResult" in json.dumps(body)

    small = fa.reduce(BODY, keeps_the_result, reducer="chat").value
    assert small["messages"][1]["content"][0] == REASONING
    assert small.keys() == {"messages", "toolConfig"}


@pytest.mark.slow
@pytest.mark.parametrize("body", [BODY, CLAUDE], ids=["converse", "invoke"])
def test_a_secret_in_pieces_is_redacted_and_the_stream_stays_sound(served, body):
    served.script = lambda _: (f"Use {KEY}, and ask ann@mail.shop.io.", [])

    def program(_):
        if body is BODY:
            return list(served.client.converse_stream(modelId="m", **body)["stream"])
        ask = served.client.invoke_model_with_response_stream
        return list(ask(modelId="m", body=json.dumps(body))["body"])

    case = recorded(program)
    shared = fa.share(case, redact=["email"], prove=False).case

    adapter = CONVERSE if body is BODY else BedrockAnthropic()
    said = [adapter.describe(c.tape[0].request, c.tape[0].response).text for c in (case, shared)]
    assert said[0] == "Use failarium-secret-aws-key, and ask ann@mail.shop.io."
    assert "ann@" not in said[1]
    assert case.tape.notes == ()
    with fa.playback(shared):
        assert program(None)


def test_a_header_and_a_damaged_tail_are_redacted_and_the_damage_stays():
    damaged = mock.message("b", {"text": KEY})[:-1] + b"\0"
    with origin(lambda visit: visit.reply(mock.message("a", {}, note=KEY) + damaged)) as server:
        case = recorded(lambda _: httpx.get(server.url, verify=False))

    buffer = EventStreamBuffer()
    buffer.add_data(case.tape[0].response.body)
    assert KEY.encode() not in case.tape[0].response.body
    assert next(buffer).headers[":event-type"] == "a"
    with pytest.raises(ChecksumMismatch):
        next(buffer)


def test_a_fresh_id_that_the_model_quotes_is_rebound(agent, served):
    def script(body):
        last = body["messages"][-1]["content"][0]
        if "toolResult" not in last:
            return None, [("open", {})]
        return f"Ticket {last['toolResult']['content'][0]['text']} is open.", []

    def program(_):
        ticket = uuid.uuid4()
        assert agent.run(served.client, lambda: ticket) == f"Ticket {ticket} is open."

    served.script = script
    assert fa.replay(recorded(program), program=program).outcome.exit_code == 0


@pytest.mark.slow
def test_a_crash_shrinks_and_its_fix_is_finished(agent, served):
    served.script = mock.orders(4)
    case = recorded(lambda _: agent.run(served.client))

    small = fa.minimize(case, program=lambda _: agent.run(served.client), effort="quick").case

    assert (len(case.tape), len(small.tape)) == (4, 1)
    with fa.playback(small, finish=True):
        assert agent.run(served.client, lambda order: 1) == "Done."


def test_every_derived_fault_fires_and_none_breaks_the_framing(agent, served):
    served.script = mock.orders(1)
    errors = set()

    def program(_):
        try:
            agent.run(served.client, lambda order: 1)
        except Exception as error:
            errors.add(type(error).__name__)

    case = recorded(program)
    plan = fa.stress_plan(case)
    first = [fault.id for fault in plan.faults if fault.id.startswith("model-1")]
    fa.stress(case, plan=plan, program=program, only=first)

    assert not plan.effects
    assert errors == {
        *("ThrottlingException", "ServiceUnavailableException", "ConnectionClosedError"),
        *("JSONDecodeError", "TypeError"),  # The call is cut, and it lacks its argument.
    }


def test_a_playback_leaves_the_hosts_aws_settings_alone(agent, served):
    served.script = mock.orders(0)
    case = recorded(lambda _: agent.run(served.client))

    with fa.playback(case):
        assert agent.run(served.client) == "All done."
        assert "AWS_ACCESS_KEY_ID" not in os.environ


@pytest.mark.slow
def test_a_child_finds_its_region_in_a_recording_of_the_real_host(project):
    url = "https://bedrock-runtime.eu-west-3.amazonaws.com/model/m/converse"
    said = response(mock.answer("converse", BODY, "Hi.", []))
    asked = sdk.Request(url=url, body=sdk.dump_json({"messages": [USER]}))
    tape = fa.Tape([fa.Exchange(request=asked, response=said)])
    source = (
        f"import boto3; boto3.client('bedrock-runtime').converse(modelId='m', messages=[{USER}])"
    )
    env = {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(project({}))}

    outcome = fa.replay(fa.Case(command=[sys.executable, "-c", source], env=env, tape=tape)).outcome

    assert (outcome.exit_code, outcome.traffic.used, outcome.traffic.tolerated) == (0, (0,), ())


@pytest.mark.slow
def test_a_child_replays_and_shrinks_with_no_aws_settings(project, tmp_path, monkeypatch):
    keys = "".join(f"{name.lower()} = {value}\n" for name, value in mock.KEYS.items())
    home = project({".aws/config": f"[profile shop]\nregion = eu-west-1\n{keys}"}, "home")
    root = project({"agent.py": SOURCE.read_text()})
    with mock.bedrock(mock.orders(3)) as server, monkeypatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("AWS_PROFILE", "shop")
        env = ["AWS_PROFILE", "AWS_EC2_METADATA_DISABLED"]
        case = fa.capture([sys.executable, "agent.py", server.url], root=root, env=env)
    monkeypatch.setenv("HOME", str(tmp_path))
    fixed = project({"agent.py": SOURCE.read_text().replace("1,299", "1299")}, "fixed")

    assert b"ValueError" in case.expected.stderr
    assert fa.replay(case).matched
    small = fa.minimize(case, effort="quick").case
    assert len(small.tape) == 1
    assert fa.verify_fix(small, root=fixed, finish=True).status == "not_seen"


def test_a_live_call_takes_the_bedrock_key_only_to_bedrock(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-bedrock-key")
    signed = (("Authorization", "AWS4-HMAC-SHA256 failarium-secret-AWS_BEARER_TOKEN_BEDROCK"),)

    def sent_to(host):
        url = f"https://bedrock-runtime.eu-west-1.{host}/model/m/converse"
        return dict(providers.TrustedHosts.here([]).with_keys(url, signed)[1])["Authorization"]

    assert sent_to("amazonaws.com") == "Bearer dummy-bedrock-key"
    assert sent_to("amazonaws.com.shop.test") == signed[0][1]
