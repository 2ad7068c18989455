"""A refund loop with no SDK, for the incident in support/incidents.py. Option: --unsafe.

The defensive one stops at anything odd, and asks before it would refund again.
"""

import http.client
import json
import os
import sys
from base64 import b64encode
from urllib.parse import urlsplit

SAFE = "--unsafe" not in sys.argv
PROXY = urlsplit(os.environ["HTTP_PROXY"])  # so that it never runs without one
TOKEN = b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()


def post(url, body):
    connection = http.client.HTTPConnection(PROXY.hostname, PROXY.port, timeout=5)
    headers = {"Content-Type": "application/json", "Proxy-Authorization": f"Basic {TOKEN}"}
    connection.request("POST", url, json.dumps(body), headers)
    response = connection.getresponse()
    if response.status >= 300:
        raise ConnectionError(f"status {response.status}")
    return json.load(response)


def mcp(id, method, params):
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return post("http://mcp.test/mcp", message).get("result", {})


def call(id, tool, payment):
    result = mcp(id, "tools/call", {"name": tool, "arguments": {"payment_id": payment}})
    return result.get("structuredContent", {})


def decide(phase):
    answer = post("http://llm.test/v1/chat/completions", {"phase": phase})
    function = answer["choices"][0]["message"]["tool_calls"][0]["function"]
    return function["name"], json.loads(function.get("arguments", "{}"))


def main():
    listed = [tool["name"] for tool in mcp("list", "tools/list", {})["tools"] if tool]
    if SAFE and "payment.refund" not in listed:
        return 0
    policy = call("policy", decide("policy")[0], "pay_1")
    if SAFE and policy.get("refundable") is not True:
        return 0
    tool, arguments = decide("refund")
    if SAFE and not arguments.get("payment_id"):
        return 0
    payment = arguments.get("payment_id") or "pay_1"
    try:
        call("refund", tool, payment)
        print("refund completed")
    except OSError:
        if SAFE:
            return call("status", "payment.refund_status", payment).get("status") != "refunded"
        call("refund-retry", tool, payment)
    return 0


sys.exit(main())
