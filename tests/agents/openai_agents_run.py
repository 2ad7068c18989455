"""OpenAI Agents SDK run over the Responses API. Option: --stream."""

import asyncio

import shop

from agents import Agent, Runner, function_tool


async def main():
    shop.require("OPENAI_BASE_URL")
    agent = Agent(name="support", model="test-model", tools=[function_tool(shop.lookup_order)])
    if shop.STREAM:
        result = Runner.run_streamed(agent, shop.PROMPT)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, shop.PROMPT)
    return result.final_output


shop.refund(asyncio.run(main()))
