"""Refund what the model asks for, and try again if the answer is lost."""

import json
import os
import sys
from urllib.request import Request, urlopen

import money


def post(path, body):
    headers = {"Content-Type": "application/json"}
    request = Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode(), headers)
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def ask(messages):
    answer = post("/chat/completions", {"model": "small", "messages": messages})
    return answer["choices"][0]["message"]


def run(call):
    params = {"name": call["name"], "arguments": json.loads(call["arguments"])}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    try:
        return post("/mcp", request)["result"]["structuredContent"]
    except OSError:
        return post("/mcp", request)["result"]["structuredContent"]


messages = [{"role": "user", "content": f"Refund {money.PAYMENT} for ada@customer.shop."}]
message = ask(messages)
(call,) = message["tool_calls"]
result = run(call["function"])
messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}]
print(ask(messages)["content"])
try:
    print(money.cents(result["amount"]))
except ValueError:
    # A traceback would put this machine's paths in the recorded files.
    sys.exit(f"error: {result['amount']} is not an amount")
