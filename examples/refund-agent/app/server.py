"""The shop's payment tools, as an MCP server on standard input and output."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("payments", log_level="ERROR")
READS = ToolAnnotations(read_only_hint=True)
refunded: list[str] = []


@server.tool(annotations=READS)
def lookup_payment(payment_id: str) -> dict[str, object]:
    """What was paid."""
    return {"cents": 4900, "currency": "EUR"}


@server.tool(annotations=READS)
def check_policy(payment_id: str) -> dict[str, object]:
    """Whether a payment may be refunded."""
    return {"refundable": True}


@server.tool()
def refund(payment_id: str) -> dict[str, object]:
    """Pay the money back. Each call pays again."""
    refunded.append(payment_id)
    return {"status": "refunded"}


@server.tool(annotations=READS)
def refund_status(payment_id: str) -> dict[str, object]:
    """Whether a payment was refunded."""
    return {"status": "refunded" if payment_id in refunded else "paid"}


server.run()
