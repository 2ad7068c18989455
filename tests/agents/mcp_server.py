"""An MCP server with the shop's tool: on stdio, or on loopback HTTP when given a port."""

import sys

import shop
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="ERROR")
server.tool()(shop.lookup_order)
if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
