"""Only what is surely a model call may match loosely or go live."""

import json

import attrs
import httpx
import pytest

import failarium as fa
from failarium import sdk
from support.audit import recorded
from support.provider import serve

SAID = [{"role": "user", "content": "Hi"}]
LOOK_ALIKES = [
    ("/messages-api/1/messages", {"messages": [{"to": "15550100", "text": "Hi"}]}),
    ("/v1/messages", {"model": "promo", "messages": [{"to": "15550100", "text": "Hi"}]}),
    ("/api/v2/threads/7/messages", {"messages": SAID}),
    ("/memory/7/messages", {"model": "small", "messages": SAID}),
    ("/support/chat/completions", {"messages": [{"ticket": 7}]}),
    ("/v1/responses", {"input": "Yes"}),
    ("/surveys/7/responses", {"model": "Civic", "input": "Too loud"}),
    ("/forms/7/responses", {"prompt": "Why?", "answer": "Because"}),
    ("/api/chat", {"model": "m", "messages": SAID, "conversation_id": 7}),
    ("/api/chat", {"model": "m", "messages": [{"role": "user", "id": "1", "parts": []}]}),
    ("/api/chat", {"model": "m", "messages": ["Hi"]}),
    ("/model/civic/converse", {"messages": [{"to": "15550100", "text": "Hi"}]}),
    ("/model/churn/invoke", {"messages": SAID}),
    ("/model/amazon.titan-embed-text-v2/invoke", {"inputText": "Hi"}),
    ("/model/stability.sd3/invoke", {"prompt": "A cat"}),
    ("/v1/interactions", {"agent": "Ann", "input": "Hi"}),
    ("/v1/interactions", {"model": "Civic", "input": "Too loud"}),
]
MODELS = [
    ("/v1/messages", {"model": "m", "messages": SAID}),
    ("/gateway/messages", {"model": "m", "messages": SAID, "max_tokens": 5}),
    ("/chat/completions", {"messages": SAID}),
    ("/openai/v1/responses", {"model": "m", "input": "Hi"}),
    ("/gateway/7/responses", {"model": "m", "input": SAID}),
    ("/gateway/7/responses", {"prompt": {"id": "pmpt_1"}}),
    ("/api/chat", {"model": "m", "messages": SAID, "options": {}, "new_field": 1}),
    ("/model/m/converse", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
    ("/model/m/invoke", {"messages": SAID, "anthropic_version": "bedrock-2023-05-31"}),
    ("/model/openai.gpt-oss-20b-1%3A0/invoke", {"messages": SAID}),
    ("/model/us.meta.llama3-3-70b-instruct-v1%3A0/invoke", {"prompt": "Hi"}),
    ("/v1beta/interactions", {"model": "gemini-3-flash", "input": "Hi"}),
]


@pytest.mark.parametrize(("path", "body"), LOOK_ALIKES + MODELS)
def test_a_changed_request_is_answered_only_for_a_model(path, body):
    url = f"http://127.0.0.1:9{path}"
    request = sdk.Request(method="POST", url=url, body=json.dumps(body).encode())
    answer = fa.Exchange(request=request, response=sdk.Response(frames=(sdk.Frame(b"{}"),)))
    case = fa.Case(command=["x"], tape=fa.Tape([answer]))

    def program(_):
        httpx.post(f"{url}?to=another", json=body, verify=False)

    missed = fa.replay(case, program=program, matching="loose").outcome.misses

    assert bool(missed) == ((path, body) in LOOK_ALIKES)


def test_live_mode_sends_no_text_to_a_shortened_number():
    def program(case):
        text = {"to": case.files["phone.txt"].decode(), "text": "Your refund is on its way"}
        httpx.post(f"{server.url}/sms/messages", json={"messages": [text]}, verify=False)
        raise RuntimeError("a later bug")

    files = {"phone.txt": "15550100"}
    with serve() as server:
        case = recorded(lambda _: program(fa.Case(command=["x"], files=files)))

        small = fa.minimize(attrs.evolve(case, files=files), program=program, live=5)

        assert (server.count, small.live_calls) == (1, 0)
