"""An agent on real SDKs that adds up orders, and crashes on the one with a comma in its total."""

import contextlib
import json
import socket
import threading

import failarium as fa
from support.tools import wait_until

BAD_ORDER = "A-37"


def lookup_order(order_id: str, note: str = "") -> dict:
    """Look up an order."""
    total = "1,299.00" if order_id == BAD_ORDER else "12.50"
    return {"order_id": order_id, "total": total, "customer": "Someone who lives a long way off"}


def script(turns):
    """A provider's script that looks up one order a turn, and then says so."""
    asks = [
        [("lookup_order", {"order_id": f"A-{n}", "note": "for the monthly audit"})]
        for n in range(1, turns)
    ]
    return [*asks, "I have looked at all of the orders that there are."]


def audit(protocol, url, *, stream=False, lookup=lookup_order, window=None):
    messages, seen = [protocol.user("Add up the orders.")], []
    while calls := protocol.ask(url, messages[-window:] if window else messages, stream=stream)[1]:
        orders = [lookup(**arguments) for _, _, arguments in calls]
        messages += protocol.turn([(*c, json.dumps(o)) for c, o in zip(calls, orders, strict=True)])
        seen += orders
    return sum(float(order["total"]) for order in seen)


def recorded(program, **options):
    """The case of one call of `program`, however that ends."""
    with contextlib.suppress(Exception), fa.record(**options) as run:
        program(None)
    return run.case


@contextlib.contextmanager
def mcp_server(*tools):
    """A real MCP server with these tools, on loopback. Gives its URL."""
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")
    for tool in tools:
        server.tool()(tool)
    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: web.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            web.should_exit = True
            thread.join()


@contextlib.contextmanager
def mcp_tool(url, name):
    """A function that calls one tool through the real MCP client."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(url)) as client,
    ):
        yield lambda **arguments: json.loads(
            portal.call(client.call_tool, name, arguments).content[0].text
        )
