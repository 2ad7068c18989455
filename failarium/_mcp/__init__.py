"""The MCP server: the library's operations as tools for coding agents, on the official SDK."""
