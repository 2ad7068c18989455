"""The doors by which traffic reaches a junction: a proxy, httpx transports and MCP's stdio."""
