"""A loopback Bedrock, written apart from the adapters. botocore checks every stream of it."""

import base64
import json
import struct
import zlib

from support import protocols
from support.origin import origin

USAGE = {"usage": {"inputTokens": 20, "outputTokens": 7, "totalTokens": 27}}
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-access-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}


def message(name, value, **more):
    headers = b""
    for key, text in {**more, ":event-type": name, ":message-type": "event"}.items():
        headers += struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(text))
        headers += text.encode()
    payload = json.dumps({**value, "p": "abcd"}).encode()
    data = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + payload
    return data + struct.pack(">I", zlib.crc32(data))


def chunk(value):
    return message("chunk", {"bytes": base64.b64encode(json.dumps(value).encode()).decode()})


def converse(text, calls, turn=0):
    """An answer, whole and as named events."""
    blocks = [{"text": text}] if text else []
    for n, (name, arguments) in enumerate(calls):
        blocks.append(
            {"toolUse": {"toolUseId": f"use_{turn}_{n}", "name": name, "input": arguments}}
        )
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append(("contentBlockStart", {**at, "start": start}))
            spelled = json.dumps(use["input"]) if use["input"] else ""
            deltas = [{"toolUse": {"input": piece}} for piece in protocols._pieces(spelled) or [""]]
        else:
            deltas = [{"text": piece} for piece in protocols._pieces(text)]
        events += [("contentBlockDelta", {**at, "delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", at))
    stop = {"stopReason": "tool_use" if calls else "end_turn"}
    metadata = {**USAGE, "metrics": {"latencyMs": 5}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, **stop, **metadata}
    return whole, [*events, ("messageStop", stop), ("metadata", metadata)]


def answer(operation, body, text, calls):
    """The pieces of the response's body."""
    if "anthropic_version" in body:
        whole, sse = protocols.anthropic_messages(body, text, calls)
        pieces = [chunk(json.loads(event.partition("data:")[2])) for event in sse]
    else:
        whole, events = converse(text, calls, len(body["messages"]))
        is_converse = operation.startswith("converse")
        pieces = [message(name, v) if is_converse else chunk({name: v}) for name, v in events]
    return pieces if operation.endswith("stream") else [json.dumps(whole).encode()]


def bedrock(script):
    """Serve `script(body)`, which gives a text or None, and a list of (tool name, arguments)."""

    def respond(visit):
        body, operation = json.loads(visit.body), visit.path.rpartition("/")[2]
        streamed = operation.endswith("stream")
        kind = "application/vnd.amazon.eventstream" if streamed else "application/json"
        visit.stream(kind, [("x-amzn-RequestId", "1")])
        for piece in [*answer(operation, body, *script(body)), b""]:
            visit.chunk(piece)

    return origin(respond)


def orders(turns):
    """A script that looks up one order in each turn, of which the last is A-37."""

    def script(body):
        turn = len(body["messages"]) // 2 + 1
        order = "A-37" if turn == turns else f"A-{turn}"
        return ("All done.", []) if turn > turns else ("Looking.", [("lookup", {"order": order})])

    return script
