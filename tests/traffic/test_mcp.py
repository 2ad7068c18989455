"""MCP on standard input and output, through `failarium mcp`."""

import json
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from support.tools import cli

SERVER = """
import json, os, sys
def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
held = []
print("serving as", os.getpid(), file=sys.stderr)
for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params", {})
    if "id" not in message:
        continue
    if params["name"] == "quit":
        sys.exit("out of memory")
    if params["name"] == "slow":
        held.append(message)
        continue
    if params["name"] == "ask":
        say(id=message["id"], method="sampling/createMessage", params={})
        params["arguments"] = json.loads(input())["result"]
    for waiting in held:
        token = waiting["params"]["_meta"]["progressToken"]
        say(method="notifications/progress", params={"progressToken": token, "progress": 1})
    for answered in (message, *held):
        say(id=answered["id"], result={"echo": answered["params"]["arguments"], "in": os.getcwd()})
    held.clear()
"""

CLIENT = """
import json, os, select, subprocess, sys
command = ["failarium", "mcp", "wrap", "--", sys.executable, "-S", os.path.abspath("server.py")]
server = subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, env={"PATH": os.environ["PATH"]})
def send(**message):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\\n")
def call(id, name, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": f"token-{id}"}}
    send(id=id, method="tools/call", params=params)
def hear():
    return json.loads(server.stdout.readline() or "null")
"""


def capture(project, source, name="project", **options):
    root = project({"server.py": SERVER, "client.py": CLIENT + source}, name)
    case = fa.capture([sys.executable, "-S", "client.py"], root=root, **options)
    return attrs.evolve(case, files={"client.py": case.files["client.py"]})


def replay(case, source):
    return fa.replay(case, program=[sys.executable, "-Sc", CLIENT + source]).outcome


def call(id, name, **arguments):
    params = {"name": name, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}) + "\n"


def test_answers_out_of_order_get_the_ids_and_progress_tokens_of_the_replay(project):
    source = """
call(FIRST, "slow", n=1), call(SECOND, "fast", n=2)
heard = [hear(), hear(), hear()]
names = [str(m.get("id") or m["params"]["progressToken"]) for m in heard]
print(sorted(zip(names, [m.get("result", {}).get("echo") for m in heard])))
"""
    case = capture(project, source.replace("FIRST", "1").replace("SECOND", "2"))

    outcome = replay(case, source.replace("FIRST", "'x'").replace("SECOND", "1"))

    assert case.expected.stdout == b"[('1', {'n': 1}), ('2', {'n': 2}), ('token-1', None)]\n"
    assert outcome.stdout == b"[('1', {'n': 2}), ('token-x', None), ('x', {'n': 1})]\n"
    assert [(c.tool, c.result["echo"]) for c in outcome.calls] == (
        [("slow", {"n": 1}), ("fast", {"n": 2})]
    )


def test_a_result_waits_for_the_reply_to_the_servers_own_request(project):
    source = """
call(ID, "ask")
asked = hear()
print(asked["id"], select.select([server.stdout], [], [], 0.1)[0])
send(id=asked["id"], result={"text": "yes"})
answer = hear()
print(answer["id"], answer["result"]["echo"])
"""
    case = capture(project, source.replace("ID", "1"))

    outcome = replay(case, source.replace("ID", "5"))

    assert (outcome.stdout, outcome.misses) == (b"1 []\n5 {'text': 'yes'}\n", ())


def test_a_miss_is_an_error_that_names_the_argument_and_housekeeping_is_none(project):
    case = capture(project, "call(1, 'read', path='a'), hear()")
    source = """
send(method="notifications/cancelled"), send(id=8, method="ping"), call(9, 'read', path='b')
print(json.dumps([hear(), hear()]))
"""

    outcome = replay(case, source)

    pong, refusal = json.loads(outcome.stdout)
    assert (pong["result"], refusal["id"], len(outcome.misses)) == ({}, 9, 1)
    assert 'body.arguments.path: recorded "a", sent "b"' in refusal["error"]["message"]


def test_a_server_that_quits_mid_call_does_so_again_and_the_hang_is_the_failure(project):
    source = """
for id, name in enumerate(["one", "two", "quit"]):
    call(id, name)
    print(hear() is None, flush=True)
select.select([], [], [])
"""
    with pytest.warns(fa.FailariumWarning, match="quit, which ended: out of memory"):
        case = capture(project, source, timeout=3)

    result = fa.replay(case)

    assert [e.response.ending for e in case.tape] == ["complete", "complete", "reset"]
    assert (result.matched, result.outcome.stdout) == (True, b"False\nFalse\nTrue\n")
    assert [c.delivered for c in result.outcome.calls] == [True, True, False]


@pytest.mark.parametrize("folder", ["x7Qp9Zk2Lm4Rt8Vw3Yb6Nc1D", "ünï with space"])
def test_a_session_replays_from_any_folder_with_its_paths_and_ids_intact(project, folder):
    source = """
mark = {"call": "call_9fQ2xL7mZ4pR8sT1vW5yB3nC", "signature": "EqQBCgIYAhIM1gbcDa9GJwZA2b3h+/x="}
call(1, "read", path=os.path.abspath("a.txt"), **mark)
print(hear()["result"] == {"echo": {"path": os.path.abspath("a.txt"), **mark}, "in": os.getcwd()})
"""
    case = capture(project, source, folder)

    result = fa.replay(case, workspace=project({}, f"{folder}-again"))

    assert (result.matched, result.outcome.stdout) == (True, b"True\n")


@pytest.mark.slow
def test_servers_with_one_common_file_name_are_told_apart_by_their_folders(project):
    servers = {f"{name}/dist/server.py": SERVER.replace("os.getcwd()", repr(name)) for name in "ab"}
    source = f"""
for name in ORDER:
    command = ["failarium", "mcp", "wrap", "--", sys.executable, name + "/dist/server.py"]
    answer = subprocess.check_output(command, input={call(1, "t").encode()})
    print(json.loads(answer)["result"]["in"])
"""
    source = "import json, subprocess, sys" + source
    command = [sys.executable, "-Sc", source.replace("ORDER", "'ab'")]
    case = fa.capture(command, root=project(servers))

    result = fa.replay(case, program=[sys.executable, "-Sc", source.replace("ORDER", "'ba'")])

    assert (case.expected.stdout, result.outcome.stdout) == (b"a\nb\n", b"b\na\n")


def test_wrap_just_runs_the_server_anywhere_else():
    echoed = cli("mcp", "wrap", "--", "sh", "-c", "cat; exit 5", input="hello\n")
    missing = cli("mcp", "wrap", "--", "no-such-server")

    assert (echoed.stdout, echoed.returncode) == ("hello\n", 5)
    assert (missing.returncode, missing.stdout) == (2, "")
    assert "no-such-server" in missing.stderr


@pytest.mark.slow
def test_record_and_replay_work_with_no_capture_around_them(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t0ps3cret-value")
    path, server = tmp_path / "session.failarium", project({"shop.py": SERVER}) / "shop.py"
    asked = call(1, "a", n=1) + call(2, "b", t="t0ps3cret-value")

    recorded = cli("mcp", "record", "--out", path, "--", sys.executable, server, input=asked)
    server.unlink()
    again = cli("mcp", "record", "--out", path, "--", "echo", "started", input="")
    replayed = cli("mcp", "replay", path, input=call(7, "a", n=1))
    missed = cli("mcp", "replay", path, input=call(7, "a", n=2))

    assert (again.returncode, again.stdout) == (2, "")
    first = json.loads(recorded.stdout.splitlines()[0])
    assert (json.loads(replayed.stdout), replayed.returncode) == ({**first, "id": 7}, 0)
    assert (missed.returncode, "error" in json.loads(missed.stdout)) == (4, True)
    assert "t0ps3cret" not in repr(fa.Archive.read(path).tape.exchanges)
    assert "2 exchanges (2 tool calls)" in cli("inspect", path).stdout


def test_a_wrapped_server_is_recorded_and_played_back_in_process(project):
    server = project({"shop.py": SERVER}) / "shop.py"
    command = ["failarium", "mcp", "wrap", "--", sys.executable, server]

    with fa.record() as run:
        live = subprocess.check_output(command, input=call(1, "a"), text=True)
    server.unlink()
    with fa.playback(run.case):
        assert subprocess.check_output(command, input=call(1, "a"), text=True) == live
