"""The MCP client dies when its stdio server prints a line that is not UTF-8.

The client decodes the server's output strictly, so one log line in Latin-1 ends the session. Here
the server prints it at call 17 of 25. The fixed release skips the line and reads the result after
it. No model takes part.
"""

OLD = ["mcp==1.27.0", "pydantic==2.13.1"]
NEW = ["mcp==2.4.1", "pydantic==2.14.4"]
MOST_EXCHANGES = 4  # The handshake and the list of tools count too.
TIMEOUT = 20

AGENT = """\
import asyncio
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

PANTRY = StdioServerParameters(
    command="failarium", args=["mcp", "wrap", "--", "python", "pantry.py"]
)


async def main():
    async with stdio_client(PANTRY) as (reader, writer):
        async with ClientSession(reader, writer) as session:
            await session.initialize()
            for jar in Path("jars.txt").read_text().splitlines():
                result = await session.call_tool("find_jar", {"label": jar})
                print(jar, result.content[0].text)


asyncio.run(main())
"""

SERVER = """\
import json
import sys

RESULTS = {
    "initialize": {
        "serverInfo": {"name": "pantry", "version": "0.3"},
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
    },
    "tools/list": {"tools": [{"name": "find_jar", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "is on the top shelf"}]},
}

sys.stdout.reconfigure(encoding="latin-1", line_buffering=True)
for request in map(json.loads, sys.stdin):
    if request.get("params", {}).get("arguments") == {"label": "jar 17"}:
        print("warning: the pur\\xe9e is past its date")
    if "id" in request:
        result = RESULTS[request["method"]]
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))
"""
JARS = "".join(f"jar {number}\n" for number in range(1, 26))
FILES = {"agent.py": AGENT, "pantry.py": SERVER, "jars.txt": JARS}


def answer(body):
    return 404, {"error": "This agent asks no model."}
