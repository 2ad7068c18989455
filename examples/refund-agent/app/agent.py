"""A refund agent on the OpenAI and MCP SDKs. With --unsafe, it trusts whatever it gets."""

import asyncio
import json
import sys

from mcp import Client, MCPError, StdioServerParameters
from openai import AsyncOpenAI, OpenAIError

PAYMENT = "pay_7"
PATIENCE_SECONDS = 1.5
SERVER = StdioServerParameters(
    command="failarium", args=["mcp", "wrap", "--name", "payments", "--", "python", "server.py"]
)


class HandOverError(Exception):
    """The agent cannot go on safely, so a person must."""


class Trusting:
    """Runs what the model asks for, fills in what is missing, and retries on any error."""

    def __init__(self, mcp, listed):
        self.mcp, self.listed = mcp, listed

    async def call(self, tool):
        result = await self.mcp.call_tool(tool, {"payment_id": PAYMENT}, PATIENCE_SECONDS)
        return result.structured_content or {}

    async def run(self, tool, arguments):
        try:
            return await self.call(tool)
        except MCPError:
            return await self.call(tool)


class Careful(Trusting):
    """Refunds only what the policy allows, and never twice."""

    allowed = False

    async def run(self, tool, arguments):
        if tool not in self.listed or parsed(arguments) != {"payment_id": PAYMENT}:
            raise HandOverError(f"the model's call of {tool} is not one that can be made")
        if tool != "refund":
            result = await super().run(tool, arguments)
            self.allowed |= tool == "check_policy" and result.get("refundable") is True
            return result
        if not self.allowed:
            raise HandOverError("the policy has not allowed a refund")
        try:
            return await self.call("refund")
        except MCPError:  # It may have gone through, so ask before trying again.
            status = await self.call("refund_status")
            if status.get("status") != "refunded":
                raise HandOverError("the refund is not confirmed") from None
            return status


def parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


async def converse(mcp, model, kind):
    listed = (await mcp.list_tools()).tools
    tools = [
        {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
        for tool in listed
    ]
    runner = kind(mcp, [tool.name for tool in listed])
    messages = [{"role": "user", "content": f"Please refund {PAYMENT}, if the policy allows it."}]
    while True:
        async with model.chat.completions.stream(
            model="any-model", messages=messages, tools=tools
        ) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = await runner.run(call.function.name, call.function.arguments)
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )


async def main(*, safe):
    async with Client(SERVER) as mcp, AsyncOpenAI() as model:
        try:
            return await converse(mcp, model, Careful if safe else Trusting)
        except (HandOverError, MCPError, OpenAIError) as reason:
            return f"Handed over to a person: {reason}"


if __name__ == "__main__":
    print(asyncio.run(main(safe="--unsafe" not in sys.argv)))
