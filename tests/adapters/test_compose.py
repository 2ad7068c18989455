import asyncio
import os

import attrs
import httpx2
import pytest

from failarium import sdk
from support.answers import CHAT, GOOGLE, HOST, MESSAGES, OLLAMA, RESPONSES
from support.provider import Provider

CALLS = (
    sdk.ToolCall(name="lookup", arguments={"order": "naïve\u2028A-1"}, id="call_1"),
    sdk.ToolCall(name="ping", arguments={}, id="call_2"),
)
USAGE = sdk.Usage(input_tokens=20, output_tokens=7)
ANSWERS = {
    "text": sdk.Answer(text="Done.\n", usage=USAGE),
    "calls": sdk.Answer(calls=CALLS, usage=USAGE),
    "both": sdk.Answer(text="Let me look.", calls=CALLS, usage=USAGE),
    "nothing": sdk.Answer(usage=USAGE),
}


def asking(protocol, stream, text="Hello"):
    request = protocol.request([protocol.user(text)], stream_options={"include_usage": True})
    conversation = attrs.evolve(protocol.adapter.read_request(request), stream=stream)
    return protocol.adapter.write_request(request, conversation)


@pytest.mark.slow
@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_the_makers_sdk_and_the_adapter_read_a_composed_answer_as_given(protocol, stream, answer):
    request = asking(protocol, stream)

    response = protocol.adapter.compose(request, answer)

    calls = [(call.name, call.arguments) for call in answer.calls]
    assert protocol.parse(response, stream=stream) == (answer.text, calls)
    meaning = protocol.adapter.describe(request, response)
    assert sdk.Answer(text=meaning.text, calls=meaning.calls, usage=meaning.usage) == answer
    assert (response.header("content-type") == protocol.media_type) is stream


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_ids_come_from_the_request(protocol, stream):
    def ids(text):
        request = asking(protocol, stream, text)
        response = protocol.adapter.compose(
            request, sdk.Answer(calls=(sdk.ToolCall(name="f"),) * 2)
        )
        return [call.id for call in protocol.adapter.describe(request, response).calls]

    assert ids("Hello") == ids("Hello")
    assert len({*ids("Hello"), *ids("Goodbye")}) == 4


def test_ollama_streams_unless_told_not_to():
    response = OLLAMA.adapter.compose(OLLAMA.request(), ANSWERS["text"])

    assert [event.json()["done"] for event in sdk.read_events(response)] == [False, True]


def test_gemini_streams_a_json_array_unless_asked_for_events():
    request = asking(GOOGLE, True)
    request = attrs.evolve(request, url=request.url.removesuffix("?alt=sse"))

    (chunk,) = sdk.load_json(GOOGLE.adapter.compose(request, ANSWERS["text"]).body)

    assert chunk["candidates"][0]["content"]["parts"] == [{"text": "Done.\n"}]


def test_a_chat_stream_has_a_chunk_without_choices_only_if_usage_was_asked_for():
    response = CHAT.adapter.compose(CHAT.request(stream=True), ANSWERS["both"])

    assert all(event.json()["choices"] for event in sdk.read_events(response)[:-1])


def lookup(order: str) -> str:
    """Look an order up."""
    return f"{order} is lost"


def stand_in(adapter):
    """An HTTP client whose model looks an order up, and then repeats the result."""

    def answer(sent):
        request = sdk.Request(url=str(sent.url), body=sent.read())
        results = adapter.read_request(request).messages[-1].results
        call = sdk.ToolCall(name="lookup", arguments={"order": "A-1"})
        said = sdk.Answer(text="Let me look.", calls=(call,))
        response = adapter.compose(
            request, sdk.Answer(text=results[0].content) if results else said
        )
        return httpx2.Response(200, headers=response.headers, content=response.body)

    return httpx2.AsyncClient(transport=httpx2.MockTransport(answer))


def client_of(protocol):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=HOST, api_key="dummy", http_client=stand_in(protocol.adapter))


def need(module):
    if not os.environ.get("CI"):
        pytest.importorskip(module)


async def with_openai_agents(protocol, stream):
    import agents

    kind = agents.OpenAIChatCompletionsModel if protocol is CHAT else agents.OpenAIResponsesModel
    model = kind("m", client_of(protocol))
    agent = agents.Agent(name="a", model=model, tools=[agents.function_tool(lookup)])
    config = agents.RunConfig(tracing_disabled=True)
    if not stream:
        return (await agents.Runner.run(agent, "Go", run_config=config)).final_output
    run = agents.Runner.run_streamed(agent, "Go", run_config=config)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def with_pydantic_ai(protocol, stream):
    need("pydantic_ai")
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def read_all(_, events):
        async for _ in events:
            pass

    kind = OpenAIChatModel if protocol is CHAT else OpenAIResponsesModel
    agent = Agent(
        kind("m", provider=OpenAIProvider(openai_client=client_of(protocol))), tools=[lookup]
    )
    return (await agent.run("Go", event_stream_handler=read_all if stream else None)).output


async def with_langchain(protocol, stream):
    need("langchain_openai")
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="m",
        base_url=HOST,
        api_key="dummy",
        http_async_client=stand_in(protocol.adapter),
        use_responses_api=protocol is RESPONSES,
        streaming=stream,
    )
    state = await create_agent(model, tools=[lookup]).ainvoke({"messages": ["Go"]})
    return state["messages"][-1].text


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [CHAT, RESPONSES], ids=repr)
@pytest.mark.parametrize("run", [with_openai_agents, with_pydantic_ai, with_langchain])
def test_a_framework_runs_its_loop_on_composed_answers(run, protocol, stream, monkeypatch):
    for name, value in Provider(HOST, (), 0).env.items():  # Telemetry is off.
        monkeypatch.setenv(name, value)

    assert asyncio.run(run(protocol, stream)) == "A-1 is lost"
