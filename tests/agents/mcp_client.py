"""Chat Completions loop with its tool on an MCP server: MCP_URL if set, else a stdio child.

Option: --legacy forces the initialize handshake.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import shop
from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI


async def main():
    shop.require("OPENAI_BASE_URL")
    child = StdioServerParameters(
        command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))]
    )
    mode = "legacy" if "--legacy" in sys.argv else "auto"
    messages = [{"role": "user", "content": shop.PROMPT}]
    async with Client(os.environ.get("MCP_URL") or child, mode=mode) as mcp, AsyncOpenAI() as llm:
        listed = (await mcp.list_tools()).tools
        tools = [
            {"type": "function", "function": {"name": t.name, "parameters": t.input_schema}}
            for t in listed
        ]
        while True:
            reply = await llm.chat.completions.create(
                model="test-model", messages=messages, tools=tools
            )
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = await mcp.call_tool(
                    call.function.name, json.loads(call.function.arguments)
                )
                shop.seen.append(json.loads(result.content[0].text))
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}
                )


shop.refund(asyncio.run(main()))
