"""Cases made without running anything, for the viewer and the registry."""

import json

import failarium as fa
from failarium import sdk

MODEL_URL = "http://127.0.0.1:9/v1/chat/completions"
TOOL_URL = "http://127.0.0.1:9/mcp"


def crash(error, *, printed=""):
    """The outcome of a Python program that raised `error`."""
    frame = '  File "<FAILARIUM_CASE_ROOT>/agent.py", line 2, in main\n    total(orders)\n'
    stderr = f"Traceback (most recent call last):\n{frame}{error}\n"
    return fa.Outcome(exit_code=1, stdout=printed, stderr=stderr)


def exchange(url, asked, answered, status=200):
    headers = [("content-type", "application/json")]
    frames = (sdk.Frame(json.dumps(answered).encode()),)
    return fa.Exchange(
        request=sdk.Request(url=url, headers=headers, body=json.dumps(asked).encode()),
        response=sdk.Response(status=status, headers=headers, frames=frames),
    )


def conversation(turns, *, tool="lookup", model="demo", result="ok", served=False, memory=2):
    """A model that calls `tool` in each turn but the last.

    Each request has the last `memory` messages. If `served`, the tool is on an MCP server.
    """
    messages, exchanges = [{"role": "user", "content": "Check the orders."}], []
    for turn in range(1, turns + 1):
        arguments, call_id = {"order": f"A-{turn}"}, f"call_{turn}"
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        said = {"tool_calls": [call]} if turn < turns else {"content": "All done."}
        message = {"role": "assistant", **said}
        asked = {"model": model, "messages": messages[-memory:]}
        exchanges.append(
            exchange(MODEL_URL, asked, {"choices": [{"index": 0, "message": message}]})
        )
        if served and turn < turns:
            rpc, params = {"jsonrpc": "2.0", "id": turn}, {"name": tool, "arguments": arguments}
            answer = {**rpc, "result": {"content": [{"type": "text", "text": result}]}}
            request = {**rpc, "method": "tools/call", "params": params}
            exchanges.append(exchange(TOOL_URL, request, answer))
        messages += [message, {"role": "tool", "tool_call_id": call_id, "content": result}]
    return fa.Tape(exchanges)


def specimen(error="KeyError: 'total'", *, printed="", **fields):
    fields = {
        "command": ["python", "agent.py"],
        "expected": crash(error, printed=printed),
        **fields,
    }
    return fa.Case(**{"files": {"agent.py": "def main():\n    total(orders)\n"}, **fields})


MARKUP = "</pre></script></title><img src=x onerror=alert(1)><b id=out>{{7*7}}&amp;"


def marked_up():
    """A case with markup wherever it can hold text."""
    return specimen(
        f"KeyError: '{MARKUP}'",
        printed=f"{MARKUP}\x1b]0;title\x07\u202e",
        name=MARKUP,
        description=MARKUP,
        command=["python", MARKUP],
        files={MARKUP: MARKUP},
        env={"NOTE": MARKUP},
        stdin=MARKUP,
        predicate=fa.stderr_contains(MARKUP),
        tape=conversation(2, tool=MARKUP, model=MARKUP, result=MARKUP),
        faults=[fa.Fault(id="slow", description=MARKUP, delay=1)],
    )


def stock(folder, **cases):
    """Write each case into `folder`, under its keyword's name."""
    for name, case in cases.items():
        fa.Archive.write(case, folder / f"{name}.failarium", force=True)
    return folder


def job():
    """A case for `total_of` to run: of its files, only one line of one matters."""
    files = {"orders.txt": "1\n2\n3\nfour\n5\n", "payroll-plan.txt": "confidential figures"}
    outcome = fa.replay(fa.Case(command=["job"], files=files), program=total_of).outcome
    return fa.Case(command=["job"], files=files, env={"UNUSED_REGION": "eu"}, expected=outcome)


def total_of(case):
    return str(sum(int(line) for line in case.files.get("orders.txt", b"").decode().split()))
