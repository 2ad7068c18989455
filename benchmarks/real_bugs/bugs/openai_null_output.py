"""The OpenAI SDK's Responses stream helper dies when the last event has `output: null`.

Some backends deliver a turn's items in `response.output_item.done` events and leave them out of
`response.completed`. The helper loops over the null and raises TypeError. Here that happens at
turn 13 of 18. The fixed release rebuilds the output from the items that it has seen.

https://github.com/openai/openai-python/issues/3312
"""

import json

from mocks import named_events, new_id

OLD = ["openai==2.38.0", "pydantic==2.13.1", "httpx==0.28.1", "anyio==4.16.0", "jiter==0.21.0"]
NEW = ["openai==3.12.0", "httpx2==2.18.2"]

AGENT = """\
import json

from openai import OpenAI

READ_LOG = {
    "type": "function",
    "name": "read_log",
    "description": "Read one page of the build log.",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"page": {"type": "integer"}},
        "required": ["page"],
        "additionalProperties": False,
    },
}


def read_log(page):
    return f"page {page}: {page * 4} targets built in {page + 20} s"


client = OpenAI()
history = [{"role": "user", "content": "Read the build log and say why the build is slow."}]
while True:
    with client.responses.stream(model="gpt-5", input=history, tools=[READ_LOG]) as stream:
        for event in stream:
            if event.type == "response.output_text.delta":
                print(event.delta, end="")
        response = stream.get_final_response()
    calls = [item for item in response.output if item.type == "function_call"]
    if not calls:
        break
    for call in calls:
        result = read_log(**json.loads(call.arguments))
        history.append(call.model_dump(include={"type", "call_id", "name", "arguments"}))
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
print()
"""
FILES = {"agent.py": AGENT}

PAGES, BAD_PAGE = 17, 13


def streamed_call(page):
    """A call of the tool: the item as it opens, the events that fill it, and the whole item."""
    arguments = json.dumps({"page": page})
    item = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
    item["name"] = "read_log"
    kind = "response.function_call_arguments"
    events = [{"type": f"{kind}.delta", "delta": piece} for piece in (arguments[:7], arguments[7:])]
    events.append({"type": f"{kind}.done", "name": "read_log", "arguments": arguments})
    return {**item, "arguments": ""}, events, {**item, "arguments": arguments}


def streamed_text(text):
    """The same three things for a message."""
    item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
    part = {"type": "output_text", "text": text, "annotations": []}
    events = [
        {"type": "response.content_part.added", "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", "delta": text, "logprobs": []},
        {"type": "response.output_text.done", "text": text, "logprobs": []},
        {"type": "response.content_part.done", "part": part},
    ]
    events = [{**event, "content_index": 0} for event in events]
    return {**item, "content": []}, events, {**item, "content": [part]}


def answer(body):
    page = 1 + sum(item.get("type") == "function_call_output" for item in body["input"])
    if page <= PAGES:
        opened, filling, whole = streamed_call(page)
    else:
        opened, filling, whole = streamed_text("Every page rebuilds targets that did not change.")
    opened["status"], whole["status"] = "in_progress", "completed"
    response = {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "tools": body["tools"],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    started = {**response, "status": "in_progress", "output": []}
    ended = {**response, "status": "completed", "output": None if page == BAD_PAGE else [whole]}
    events = [
        {"type": "response.created", "response": started},
        {"type": "response.output_item.added", "output_index": 0, "item": opened},
        *({**event, "output_index": 0, "item_id": whole["id"]} for event in filling),
        {"type": "response.output_item.done", "output_index": 0, "item": whole},
        {"type": "response.completed", "response": ended},
    ]
    numbered = [{**event, "sequence_number": number} for number, event in enumerate(events)]
    return 200, named_events(numbered)
