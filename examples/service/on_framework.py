"""The desk's agent on each framework. Each is imported only when it is asked for."""

import asyncio
import json
import os

from desk import TOOLS, instructions

MODEL = "gpt-4o-mini"
MOST_TURNS = 8


async def litellm(task: str) -> str:
    from litellm import acompletion

    tools = {tool.__name__: tool for tool in TOOLS}
    schemas = [{"type": "function", "function": {"name": name}} for name in tools]
    messages = [{"role": "system", "content": instructions()}, {"role": "user", "content": task}]
    for _ in range(MOST_TURNS):
        said = (await acompletion(f"openai/{MODEL}", messages, tools=schemas)).choices[0].message
        if not said.tool_calls:
            break
        messages.append(said.model_dump(exclude_none=True))
        for call in said.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return said.content


async def dspy(task: str) -> str:
    import dspy

    agent = dspy.ReAct(
        dspy.Signature("task -> answer", instructions()), TOOLS, max_iters=MOST_TURNS
    )
    # An answer from DSPy's cache would never reach the recording.
    with dspy.context(lm=dspy.LM(f"openai/{MODEL}", cache=False)):
        return (await agent.acall(task=task)).answer


async def smolagents(task: str) -> str:
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    agent = ToolCallingAgent(
        [tool(each) for each in TOOLS],
        OpenAIServerModel(MODEL),
        instructions=instructions(),
        max_steps=MOST_TURNS,
        verbosity_level=-1,
    )
    return str(await asyncio.to_thread(agent.run, task))


async def llama_index(task: str) -> str:
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    model = OpenAI(MODEL, api_base=os.environ.get("OPENAI_BASE_URL"))
    return str(await FunctionAgent(tools=TOOLS, llm=model, system_prompt=instructions()).run(task))


async def openai_agents(task: str) -> str:
    from openai import AsyncOpenAI

    from agents import Agent, OpenAIResponsesModel, Runner, function_tool

    async with AsyncOpenAI() as client:  # The SDK's shared client is tied to one event loop.
        model, tools = OpenAIResponsesModel(MODEL, client), list(map(function_tool, TOOLS))
        agent = Agent(name="desk", instructions=instructions(), model=model, tools=tools)
        return (await Runner.run(agent, task)).final_output


async def pydantic_ai(task: str) -> str:
    from pydantic_ai import Agent

    async with Agent(f"openai:{MODEL}", instructions=instructions(), tools=TOOLS) as agent:
        return (await agent.run(task)).output


async def langgraph(task: str) -> str:
    from langchain.agents import create_agent

    graph = create_agent(f"openai:{MODEL}", tools=TOOLS, system_prompt=instructions())
    return (await graph.ainvoke({"messages": [task]}))["messages"][-1].text


async def strands(task: str) -> str:
    from strands import Agent, tool
    from strands.models import BedrockModel

    # Making a boto3 client blocks for a while.
    model = await asyncio.to_thread(BedrockModel, model_id="amazon.nova-lite-v1:0")
    tools = list(map(tool, TOOLS))
    agent = Agent(model, tools=tools, system_prompt=instructions(), callback_handler=None)
    return str(await agent.invoke_async(task))
