"""Real frameworks build the same schema for a marked tool, and its calls replay."""

import asyncio
import dataclasses
import importlib
import json
import os
from typing import Annotated

import pytest

import failarium as fa
from support.provider import serve

pytestmark = pytest.mark.slow
TASK = "Find A-1."


@dataclasses.dataclass
class Order:
    id: str
    total: float


ran = []


def found(order):
    ran.append(order)
    return Order(order, 49.0)


def load(name):
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)(name)


def openai_agents(mark):
    agents, openai = load("agents"), load("openai")

    @agents.function_tool
    @mark
    def lookup(context: agents.RunContextWrapper, order: str, days: float = 30) -> Order:
        """Find an order.

        Args:
            order: Its id.
        """
        return found(order)

    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI())
    return agents.Runner.run(agents.Agent("shop", model=model, tools=[lookup]), TASK)


def pydantic_ai(mark):
    library = load("pydantic_ai")
    agent = library.Agent("openai-chat:m")

    @agent.tool
    @mark
    async def lookup(context: library.RunContext, order: str, days: float = 30) -> Order:
        """Find an order."""
        return found(order)

    return agent.run(TASK)


def langgraph(mark):
    tools, chat = load("langchain.tools"), load("langchain_openai")
    config_type = load("langchain_core.runnables").RunnableConfig

    @tools.tool
    @mark
    def lookup(
        order: str,
        runtime: tools.ToolRuntime,
        config: config_type,
        state: Annotated[dict, tools.InjectedState],
        days: float = 30,
    ) -> Order:
        """Find an order."""
        return found(order)

    agent = load("langchain.agents").create_agent(chat.ChatOpenAI(model="m"), [lookup])
    return agent.ainvoke({"messages": [("user", TASK)]})


@pytest.mark.parametrize("start", [openai_agents, pydantic_ai, langgraph])
def test_a_marked_tool_has_the_same_schema_and_replays_without_its_context(start, monkeypatch):
    async def run(mark):
        await start(mark)

    with serve([[("lookup", {"order": "A-1"})], "Done."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        asyncio.run(run(lambda function: function))
        with fa.record() as recording:
            asyncio.run(run(fa.tool))
    ran.clear()

    outcome = fa.replay(recording.case, program=lambda _: run(fa.tool)).outcome

    sent = [json.loads(request["body"]) for request in provider.requests]
    assert sent[0] == sent[2]
    assert json.loads(recording.case.tape[1].request.body).keys() <= {"order", "days"}
    assert (outcome.exit_code, outcome.problems, ran) == (0, (), [])
    assert [(call.tool, call.asked, call.exchange) for call in outcome.calls] == [("lookup", 0, 1)]
