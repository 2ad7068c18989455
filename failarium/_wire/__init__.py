"""The transports that bring requests to a session: the proxy, httpx, MCP's stdio and tools."""
