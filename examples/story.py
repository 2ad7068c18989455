"""The whole story, with no API key: capture a failing agent, replay it offline, and minimize it.

A scripted model on loopback stands in for the provider, and is gone once the run is captured.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

AGENT = Path(__file__).resolve().with_name("audit-agent")
ORDER_IDS = list(json.loads((AGENT / "orders.json").read_text()))


class Model(BaseHTTPRequestHandler):
    """Asks for one order a turn, then says that it is done."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answered = sum(message["role"] == "tool" for message in request["messages"])
        message = {"role": "assistant", "content": "That was the last order."}
        if answered < len(ORDER_IDS):
            arguments = json.dumps({"order_id": ORDER_IDS[answered]})
            function = {"name": "lookup_order", "arguments": arguments}
            call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def provider():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "not-a-real-key"}
        server.shutdown()


def failarium(line, **variables):
    print(f"\n$ failarium {line}", flush=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    command = [sys.executable, "-m", "failarium", *line.split()]
    subprocess.run(command, env={"PATH": path, **variables}, check=True)


def main():
    os.chdir(folder := tempfile.mkdtemp(prefix="failarium-story-"))
    os.symlink(AGENT, "app")
    print("An agent talks to a model for 60 turns, and then it crashes.")
    with provider() as variables:
        failarium("capture --root app --out bug.failarium -- python agent.py", **variables)
    print("\nThe provider is now gone, and so is the key.")
    failarium("replay bug.failarium")
    failarium("minimize bug.failarium --out small.failarium --effort quick")
    failarium("inspect small.failarium")
    failarium("replay small.failarium")
    print(f"\nBoth cases are in {folder}")


if __name__ == "__main__":
    main()
