import attrs

import failarium as fa

SERVER = """\
import json, sys
for count, line in enumerate(sys.stdin, 1):
    if count == 3:
        sys.exit(1)
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}), flush=True)
"""

CLIENT = """\
import json, subprocess, sys, threading
command = ["failarium", "mcp", "wrap", "--", sys.executable, "server.py"]
server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
for id in range(5):
    params = {"name": "step", "arguments": {"n": id}}
    call = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
    print(json.dumps(call), file=server.stdin, flush=True)
    if not server.stdout.readline():
        print("the server is gone", flush=True)
        threading.Event().wait()  # for an answer that will never come
"""


def test_a_hang_after_a_server_exits_is_captured_and_replays_without_it(project):
    root = project({"client.py": CLIENT, "server.py": SERVER})

    # On a loaded machine a run may time out before it reaches the hang. It then gets longer.
    waits = (3, 10, 40)
    captures = (fa.capture(["python", "client.py"], root=root, timeout=wait) for wait in waits)
    case = next(case for case in captures if b"gone" in case.expected.stdout)
    hang = fa.timed_out() & fa.stdout_contains("gone") & fa.tool_called("step", times=3)
    alone = attrs.evolve(case, files=case.files.only(["client.py"]))
    replays = (fa.replay(alone, predicate=hang, timeout=wait) for wait in waits)
    replayed = next(replay for replay in replays if replay.outcome.stdout)

    assert case.expected.timed_out
    assert [exchange.response.ending for exchange in case.tape] == ["complete", "complete", "reset"]
    assert replayed.matched
