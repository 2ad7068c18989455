"""Model answers in each provider's wire format.

Each function takes a request body, a text or None, and a list of (tool name, arguments). It
returns the whole response, and the same response as stream chunks. Ids are fresh every time.
"""

import json
import time
import uuid

TOKENS_IN, TOKENS_OUT = 20, 7


def _id(prefix):
    return prefix + uuid.uuid4().hex[:24]


def _pieces(text, size=8):
    return [text[i : i + size] for i in range(0, len(text), size)]


def _sse(data, event=None):
    return (f"event: {event}\n" if event else "") + f"data: {json.dumps(data)}\n\n"


def openai_chat(body, text, calls):
    head = {"id": _id("chatcmpl-"), "created": int(time.time()), "model": body.get("model")}
    usage = {
        "prompt_tokens": TOKENS_IN,
        "completion_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
    }
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": text}
    deltas = [{"role": "assistant", "content": None if calls else ""}]
    deltas += [{"content": piece} for piece in _pieces(text or "")]
    for index, (name, args) in enumerate(calls):
        call = {
            "id": _id("call_"),
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        message.setdefault("tool_calls", []).append(call)
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]}
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]}
            for p in _pieces(json.dumps(args))
        ]
    events = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
    ]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    chunks = [_sse({**head, "object": "chat.completion.chunk", **event}) for event in events]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [
        *chunks,
        "data: [DONE]\n\n",
    ]


def openai_responses(body, text, calls):
    events, output = [], []

    def emit(kind, **fields):
        kind = "response." + kind
        events.append(_sse({"type": kind, "sequence_number": len(events), **fields}, kind))

    head = {
        "id": _id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body.get("model"),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    for kind in ("created", "in_progress"):
        emit(kind, response={**head, "status": "in_progress", "output": []})
    for index, (name, args) in enumerate(calls):
        item = {
            "type": "function_call",
            "id": _id("fc_"),
            "call_id": _id("call_"),
            "name": name,
            "arguments": json.dumps(args),
            "status": "completed",
        }
        at = {"item_id": item["id"], "output_index": index}
        emit(
            "output_item.added",
            output_index=index,
            item={**item, "arguments": "", "status": "in_progress"},
        )
        for piece in _pieces(item["arguments"]):
            emit("function_call_arguments.delta", **at, delta=piece)
        emit("function_call_arguments.done", **at, arguments=item["arguments"])
        emit("output_item.done", output_index=index, item=item)
        output.append(item)
    if text is not None:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {
            "type": "message",
            "id": _id("msg_"),
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        index = len(output)
        at = {"item_id": item["id"], "output_index": index, "content_index": 0}
        emit(
            "output_item.added",
            output_index=index,
            item={**item, "content": [], "status": "in_progress"},
        )
        emit("content_part.added", **at, part={**part, "text": ""})
        for piece in _pieces(text):
            emit("output_text.delta", **at, delta=piece, logprobs=[])
        emit("output_text.done", **at, text=text, logprobs=[])
        emit("content_part.done", **at, part=part)
        emit("output_item.done", output_index=index, item=item)
        output.append(item)
    usage = {
        "input_tokens": TOKENS_IN,
        "output_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    emit("completed", response=whole)
    return whole, events


def anthropic_messages(body, text, calls):
    events = []

    def emit(kind, **fields):
        events.append(_sse({"type": kind, **fields}, kind))

    blocks = [
        {"type": "tool_use", "id": _id("toolu_"), "name": name, "input": args}
        for name, args in calls
    ]
    blocks[:0] = [] if text is None else [{"type": "text", "text": text}]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    whole = {
        "id": _id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": blocks,
        **stop,
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }
    emit(
        "message_start",
        message={
            **whole,
            "content": [],
            "stop_reason": None,
            "usage": {"input_tokens": TOKENS_IN, "output_tokens": 1},
        },
    )
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":
            start = {**block, "input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p}
                for p in _pieces(json.dumps(block["input"]))
            ]
        else:
            start = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
        emit("content_block_start", index=index, content_block=start)
        for delta in deltas:
            emit("content_block_delta", index=index, delta=delta)
        emit("content_block_stop", index=index)
    emit("message_delta", delta=stop, usage={"output_tokens": TOKENS_OUT})
    emit("message_stop")
    return whole, events


def ollama_chat(body, text, calls):
    head = {
        "model": body.get("model"),
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    end = {
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": TOKENS_IN,
        "eval_count": TOKENS_OUT,
    }
    empty = {"role": "assistant", "content": ""}
    message = {**empty, "content": text or ""}
    if calls:
        message["tool_calls"] = [
            {"function": {"name": name, "arguments": args}} for name, args in calls
        ]
    parts = [{**empty, "content": piece} for piece in _pieces(text or "")]
    parts += [{**empty, "tool_calls": message["tool_calls"]}] if calls else []
    lines = [{**head, "message": part, "done": False} for part in parts] + [
        {**head, "message": empty, **end}
    ]
    return {**head, "message": message, **end}, [json.dumps(line) + "\n" for line in lines]


def gemini(body, text, calls):
    def chunk(parts, **end):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
        return {"candidates": [candidate], "usageMetadata": usage, **head}

    head = {"modelVersion": "test-model", "responseId": _id("")}
    usage = {
        "promptTokenCount": TOKENS_IN,
        "candidatesTokenCount": TOKENS_OUT,
        "totalTokenCount": TOKENS_IN + TOKENS_OUT,
    }
    asked = [{"functionCall": {"name": name, "args": args}} for name, args in calls]
    if asked:  # Only the first of parallel calls is signed.
        asked[0]["thoughtSignature"] = _id("")
    *parts, last = [{"text": piece} for piece in _pieces(text or "")] + asked or [{"text": ""}]
    chunks = [chunk([part]) for part in parts] + [chunk([last], finishReason="STOP")]
    whole = chunk(([] if text is None else [{"text": text}]) + asked, finishReason="STOP")
    return whole, [f"data: {json.dumps(data)}\r\n\r\n" for data in chunks]
