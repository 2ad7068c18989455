"""Add up the orders. One of them has a negative quantity, so this exits with status 7."""

import json
import sys
from pathlib import Path

total = 0
for order in json.loads(Path("orders.json").read_text()):
    if order["quantity"] < 0:
        print(f"error: order {order['id']} has a negative quantity", file=sys.stderr)
        sys.exit(7)
    total += order["quantity"]
print(f"{total} items in all")
