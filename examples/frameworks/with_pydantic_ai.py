"""Pydantic AI: keep a case when a run raises."""

import asyncio

import shop
from pydantic_ai import Agent

import failarium as fa


async def answer(task: str) -> str:
    with fa.record(keep="failures", files={"task.txt": task}):
        async with Agent(f"openai:{shop.MODEL}", tools=[shop.refund]) as agent:
            return (await agent.run(task)).output


async def again(case: fa.Case) -> str:
    """The `program` for `fa.replay` and `fa.minimize`."""
    return await answer(case.files["task.txt"].decode())


if __name__ == "__main__":
    print(asyncio.run(answer(shop.TASK)))
