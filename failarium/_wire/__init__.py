"""The transports that bring requests to a session: the proxy, httpx and MCP's stdio."""
