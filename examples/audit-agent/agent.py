"""An agent that adds up orders, one tool call a turn. It knows nothing of Failarium."""

import json
import os
from pathlib import Path
from urllib.request import Request, urlopen

ORDERS = json.loads(Path("orders.json").read_text())
TOOLS = [{"type": "function", "function": {"name": "lookup_order"}}]


def ask(messages):
    request = Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "demo", "messages": messages, "tools": TOOLS}).encode(),
        {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {os.getenv('OPENAI_API_KEY')}",
        },
    )
    with urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def main():
    messages = [{"role": "user", "content": "Look up this month's orders."}]
    seen = []
    while (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            order = ORDERS[json.loads(call["function"]["arguments"])["order_id"]]
            seen.append(order)
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(order)}
            )
    print("in all:", sum(float(order["total"]) for order in seen))


main()
