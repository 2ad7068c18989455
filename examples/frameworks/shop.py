"""The tool that the three recipes share. It cannot read a total of 1,000 or more."""

MODEL = "gpt-6-luna"
TASK = "Refund my orders A-1001 and A-1002, please."
TOTALS = {"A-1001": "49.00", "A-1002": "1,299.00"}


def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"refunded {float(TOTALS[order_id]):.2f}"
