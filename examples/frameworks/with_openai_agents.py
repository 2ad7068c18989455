"""OpenAI Agents: keep a case when a run raises, or when a tool does and the SDK hides it."""

import asyncio

import shop
from openai import AsyncOpenAI

import failarium as fa
from agents import Agent, OpenAIResponsesModel, Runner, function_tool


async def answer(task: str) -> str:
    with fa.record(keep="failures", files={"task.txt": task}, predicate=fa.tool_failed()):
        # The SDK's shared client is tied to one event loop, and each trial has its own.
        async with AsyncOpenAI() as client:
            model = OpenAIResponsesModel(shop.MODEL, client)
            agent = Agent(name="support", model=model, tools=[function_tool(shop.refund)])
            return (await Runner.run(agent, task)).final_output


async def again(case: fa.Case) -> str:
    """The `program` for `fa.replay` and `fa.minimize`."""
    return await answer(case.files["task.txt"].decode())


if __name__ == "__main__":
    print(asyncio.run(answer(shop.TASK)))
