"""A refund agent: the model picks the orders, and an audit checks each before it is paid."""

import json
import os
import urllib.request
from pathlib import Path

import money

LIMIT = 500_000
TOOL = {
    "name": "lookup_order",
    "parameters": {"type": "object", "properties": {"id": {"type": "string"}}},
}


def ask(messages):
    body = {
        "model": "demo",
        "messages": messages,
        "tools": [{"type": "function", "function": TOOL}],
    }
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def converse(orders):
    """The orders that the model looked up."""
    messages, chosen = [{"role": "user", "content": Path("prompt.txt").read_text()}], []
    while calls := (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            chosen.append(order := orders[json.loads(call["function"]["arguments"])["id"]])
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(order)}
            )
    return chosen


def audit(order):
    print("audit ran")
    assert money.cents(order["total"]) <= LIMIT, "this refund needs a manager"


for order in converse(json.loads(Path("orders.json").read_text())):
    audit(order)
    print(Path("receipt.txt").read_text().format(**order), end="")
