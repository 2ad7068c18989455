"""The tools that the example agents share, with one bug in `refund`."""

import os
import sys

STREAM = "--stream" in sys.argv
PROMPT = "Can order A-1001 be refunded?"
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
FUNCTION = {"name": "lookup_order", "description": "Look up an order.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
seen = []

# Set before any framework is imported, so that no example sends telemetry.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
)


def require(name):
    """Return a base-URL variable, or exit: an example must never fall back to a real service."""
    return os.environ.get(name) or sys.exit(f"{name} is not set")


def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    order = {"order_id": order_id, "total": "1,299.00"}
    seen.append(order)
    return order


def refund(answer):
    """Refund the orders that the model looked up. Totals of 1,000 and more break it."""
    print(answer, flush=True)
    for order in seen:
        print("refunded", float(order["total"]))
