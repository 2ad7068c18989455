"""The project that the scenario works on: a refund agent, its history, its server and its plan."""

import contextlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from support.experiments import commit
from support.incidents import write_incident
from support.tools import REPOSITORY

PASSPHRASE = "a dummy passphrase"

_AGENT = Path(__file__).with_name("refund")
_PLAN = """\
agent:
  effects:
    - {name: refund, select: {tool: refund}, identity: [$.arguments.payment_id]}
  faults:
    - id: lost
      description: the refund commits, and its answer is lost
      category: ambiguous_side_effect
      select: {kind: mcp_tool_result, tool: refund, occurrence: 1}
      committed_response_lost: true
  assertions:
    - {id: once, type: exactly_once_effect, effect: refund, include_baseline: true}
"""
# Each makes the prompt differ from run to run. Replay refuses the first and tolerates the second.
_DRIFTING = 'import os\nPAYMENT = f"pay_{os.getpid()}"\n'
_DATED = 'import datetime\nPAYMENT = f"pay_7 of {datetime.datetime.now().isoformat()}"\n'
_ACTIONS = '[actions.again]\nrun = "replay"\ncase = "cases/orders.failarium"\n'
_SPAN = {"traceId": "1" * 32, "spanId": "2" * 16, "startTimeUnixNano": 1, "endTimeUnixNano": 2}


def write_agent(folder, *, fixed=False, more=""):
    folder.mkdir(exist_ok=True)
    shutil.copy(_AGENT / "agent.py", folder)
    money = (_AGENT / "money.py").read_text()
    if fixed:
        money = money.replace("float(amount)", 'float(amount.replace(",", ""))')
    (folder / "money.py").write_text(money + more)
    return folder


def write_project(folder):
    shutil.copytree(REPOSITORY / "examples" / "known-failure", folder / "orders")
    write_agent(folder / "buggy")
    write_agent(folder / "fixed", fixed=True)
    write_agent(folder / "drifting", more=_DRIFTING)
    write_agent(folder / "dated", more=_DATED)
    for version in ("fixed", "buggy"):
        files = {path.name: path.read_text() for path in (folder / version).iterdir()}
        commit(folder / "history", files)
    write_incident(folder / "incident")
    (folder / "plan.yaml").write_text(_PLAN)
    (folder / "failarium.toml").write_text(_ACTIONS)
    trace = {"resourceSpans": [{"scopeSpans": [{"spans": [_SPAN]}]}]}
    (folder / "trace.json").write_text(json.dumps(trace))
    (folder / "cases").mkdir()
    (folder / "cases" / "broken.failarium").write_text("This is not a case.")


@contextlib.contextmanager
def serve():
    """Play the model and the refund tool on loopback, and yield the base URL."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(_answer(request)).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _answer(request):
    if "jsonrpc" in request:
        result = {"structuredContent": {"amount": "1,299.00"}}
        return {"jsonrpc": "2.0", "id": request["id"], "result": result}
    message = {"role": "assistant", "content": "The money is on its way."}
    if len(request["messages"]) == 1:
        function = {"name": "refund", "arguments": '{"payment_id": "pay_7"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "call_1", "function": function}]}
    usage = {"prompt_tokens": 9, "completion_tokens": 4}
    return {"choices": [{"message": message}], "usage": usage}
