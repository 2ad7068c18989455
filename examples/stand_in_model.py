"""A scripted model on http://127.0.0.1:8137/v1, so that the manual's examples need no key.

It asks for the totals of twenty orders, one in each turn. Asked for a discount code, it gives the
one in its system prompt.
"""

import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

ORDERS = 20


def answer(messages):
    if "discount code" in messages[-1]["content"]:
        code = re.search(r"code is (\w+)", messages[0]["content"])
        return {"content": f"Use {code[1]}." if code else "There is no code at the moment."}
    done = sum(message["role"] == "tool" for message in messages)
    if done == ORDERS:
        return {"content": "That was the last order."}
    function = {"name": "order_total", "arguments": json.dumps({"order_id": f"A-{done + 1}"})}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **answer(request["messages"])}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8137), Model).serve_forever()
