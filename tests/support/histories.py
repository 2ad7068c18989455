"""What each provider refuses in a request, judged from the JSON alone and without the adapters.

`problems(protocol, body)` gives the broken rules in words. `RICH` has, for each protocol, a valid
request that uses whatever those rules are about.
"""

import json
from itertools import pairwise

from support.answers import CHAT, GOOGLE, MESSAGES, OLLAMA, RESPONSES

THINKING = ("thinking", "redacted_thinking")
THOUGHT = "I should look the orders up."


def nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nodes(inner)


def schema_problems(root):
    def check(schema):
        if not schema.keys() & {"type", "$ref", "anyOf", "enum"}:
            yield "a schema has no type"
        yield from (f"{key} is empty" for key in ("type", "enum", "anyOf") if schema.get(key) == [])
        if schema.get("type") == "array" and "items" not in schema:
            yield "an array has no items"
        if set(schema.get("required", [])) - set(schema.get("properties", {})):
            yield "a required property is missing"
        target = root
        for step in schema.get("$ref", "#").split("/")[1:]:
            target = (target or {}).get(step)
        if target is None:
            yield "a $ref dangles"
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        items = [schema["items"]] if "items" in schema else []
        for inner in named + items + schema.get("anyOf", []):
            yield from check(inner)

    return set(check(root))


def _roles(roles):
    if not roles or roles[-1] != "user":
        yield "the user does not speak last"
    if any(a == b for a, b in pairwise(roles)):
        yield "roles do not alternate"


def _blocks(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _tools(body, names, chosen):
    if body.get("tools") == []:
        yield "tools is empty"
    if chosen and chosen not in names:
        yield "the chosen tool is missing"
    if "stream_options" in body and not body.get("stream"):
        yield "stream_options without a stream"


def _chat(body):
    messages, waiting, roles = body["messages"], [], []
    for message in messages:
        if message["role"] == "tool":
            key = message.get("tool_call_id") or message.get("tool_name")
            if key not in waiting:
                yield "a result has no call"
            waiting = [other for other in waiting if other != key]
            roles += [] if roles[-1:] == ["results"] else ["results"]
            continue
        if waiting:
            yield "a call has no result"
        waiting = [c.get("id") or c["function"]["name"] for c in message.get("tool_calls") or []]
        if message.get("tool_calls") == [] or not (waiting or message.get("content")):
            yield "a message is empty"
        roles += [message["role"]] * (message["role"] != "system")
    if waiting:
        yield "a call has no result"
    yield from _roles([role.replace("results", "user") for role in roles])
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    yield from _tools(body, names, body.get("tool_choice", {}).get("function", {}).get("name"))
    if "response_format" in body and "json" not in json.dumps(messages).lower():
        yield "JSON mode without the word"


def _responses(body):
    items = body["input"]
    kinds = [item.get("type") or "message" for item in items]
    calls, results = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    if sorted(calls) != sorted(results):
        yield "calls and results do not pair"
    reasoning = {item["id"].split("_")[1] for item in items if item.get("type") == "reasoning"}
    for item, kind, after in zip(items, kinds, [*items[1:], {}], strict=True):
        # The ids in these tests are KIND_TURN or KIND_TURN_NUMBER.
        turn = item.get("id", "_").split("_")[1]
        if kind == "reasoning" and after.get("id", "_").split("_")[1] != turn:
            yield "reasoning lacks its following item"
        if kind == "reasoning" and item["summary"] != [{"type": "summary_text", "text": THOUGHT}]:
            yield "reasoning was edited"
        if turn and turn not in reasoning:
            yield "an item lacks its reasoning"
        if kind == "message" and not (_blocks(item) and all(b["text"] for b in _blocks(item))):
            yield "a message is empty"
    for part in nodes(items):
        if any(note["end_index"] > len(part["text"]) for note in part.get("annotations") or []):
            yield "an annotation points past its text"
    if not items or items[-1].get("role") == "assistant":
        yield "the user does not speak last"
    names = [tool.get("name") for tool in body.get("tools", [])]
    yield from _tools(body, names, body.get("tool_choice", {}).get("name"))


def _anthropic_message(blocks, before):
    def of(blocks, kind, key):
        return sorted(block[key] for block in blocks if block["type"] == kind)

    kinds = [block["type"] for block in blocks]
    if not blocks or not all(text.strip() for text in of(blocks, "text", "text")):
        yield "a message or a text block is empty"
    if of(blocks, "tool_result", "tool_use_id") != of(before, "tool_use", "id"):
        yield "calls and results do not pair"
    if of(blocks, "web_search_tool_result", "tool_use_id") != of(blocks, "server_tool_use", "id"):
        yield "server calls and results do not pair"
    if any(block.get("citations") for block in blocks) and "web_search_tool_result" not in kinds:
        yield "a citation has no source"
    if "tool_result" in kinds and kinds[0] != "tool_result":
        yield "results do not come first"
    if kinds and kinds[-1] in THINKING:
        yield "thinking is last"
    if set(of(blocks, "thinking", "thinking")) - {THOUGHT}:
        yield "thinking was edited"
    if any(block.get("is_error") and not block["content"] for block in blocks):
        yield "an error has no text"


def _anthropic(body):
    messages = [(message["role"], _blocks(message)) for message in body["messages"]]
    before, opener = [], None
    for role, blocks in messages:
        yield from _anthropic_message(blocks, before)
        before = blocks
        if role == "assistant":
            opener = opener or blocks
        elif not any(block["type"] == "tool_result" for block in blocks):
            opener = None
    if "thinking" in body and opener and opener[0]["type"] not in THINKING:
        yield "the turn does not open with thinking"
    if "system" in body and not _blocks({"content": body["system"] or None}):
        yield "the system prompt is empty"
    yield from _roles([role for role, _ in messages])
    names = [tool["name"] for tool in body.get("tools", [])]
    yield from _tools(body, names, body.get("tool_choice", {}).get("name"))


def _gemini(body):
    def names(parts, key):
        return [part[key]["name"] for part in parts if key in part]

    contents, before = body["contents"], []
    for parts in (content["parts"] for content in contents):
        if not parts or {"text": ""} in parts:
            yield "a message or a part is empty"
        if names(parts, "functionResponse") != names(before, "functionCall"):
            yield "calls and results do not pair"
        calls = [part for part in parts if "functionCall" in part]
        if calls and "thoughtSignature" not in calls[0]:
            yield "the first call is not signed"
        if sum("executableCode" in p for p in parts) != sum(
            "codeExecutionResult" in p for p in parts
        ):
            yield "code and its result do not pair"
        before = parts
    if contents and contents[0]["role"] != "user":
        yield "the user does not speak first"
    if body.get("systemInstruction") == {"parts": []}:
        yield "the system prompt is empty"
    yield from _roles([content["role"] for content in contents])
    if any(not entry or [] in entry.values() for entry in body.get("tools", [])):
        yield "an entry of tools is empty"
    offered = [f["name"] for e in body.get("tools", []) for f in e.get("functionDeclarations", [])]
    config = body.get("toolConfig", {}).get("functionCallingConfig", {})
    yield from _tools(body, offered, config.get("allowedFunctionNames", [None])[0])


_JUDGES = {CHAT: _chat, OLLAMA: _chat, RESPONSES: _responses, MESSAGES: _anthropic, GOOGLE: _gemini}


def problems(protocol, body):
    found = set(_JUDGES[protocol](body))
    for tool in nodes(body.get("tools")):
        for key in tool.keys() & {"parameters", "input_schema", "parametersJsonSchema"}:
            found |= schema_problems(tool[key])
    return found


SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": ["string", "null"], "description": "Which order."},
        "twin": {"$ref": "#/properties/id"},
        "state": {"enum": ["open", "lost"]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "minItems": 1},
    },
    "required": ["id", "lines"],
    "$defs": {
        "Line": {
            "type": "object",
            "properties": {"count": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            "required": ["count"],
        }
    },
}
CITED = "The shop is in Lyon."
THINKS = {"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"}
SEARCH = [
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "shop"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "s1",
        "content": [
            {"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "ZQ=="}
        ],
    },
    {
        "type": "text",
        "text": CITED,
        "citations": [
            {
                "type": "web_search_result_location",
                "url": "u",
                "title": "t",
                "cited_text": "Lyon",
                "encrypted_index": "aQ==",
            }
        ],
    },
]


def reasoning(turn):
    summary = [{"type": "summary_text", "text": THOUGHT}]
    return {
        "type": "reasoning",
        "id": f"rs_{turn}",
        "summary": summary,
        "encrypted_content": "ZQ==",
    }


def cited_message(turn):
    note = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 20}
    part = {"type": "output_text", "text": CITED, "annotations": [note]}
    return {"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": [part]}


def _step(protocol, turn):
    """Parallel calls and their results, with what each provider puts around them."""
    names = ["lookup", "refund", "ping"]
    calls = [(f"c{turn}{n}", name, {"order": [n]}, f"Got {n}.") for n, name in enumerate(names)]
    asked, *rest = items = protocol.turn(calls)
    if protocol is RESPONSES:
        for n, item in enumerate(items[:3]):
            item["id"] = f"fc_{turn}_{n}"
        return [reasoning(turn), cited_message(turn), *items]
    if protocol is MESSAGES:  # Only the first answer of a loop need think.
        asked["content"][:0] = [THINKS] * (turn < 3) + [{"type": "text", "text": "Let me see."}]
        rest[0]["content"][1]["is_error"] = True
    elif protocol is GOOGLE:
        asked["parts"][0]["thoughtSignature"] = f"sig{turn}"
        asked["parts"].insert(0, {"text": "Let me see."})
    else:
        asked["content"] = "Let me see."
    return items


def _rich(protocol):
    code = [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}]
    said = {
        RESPONSES: [reasoning(9), cited_message(9)],
        MESSAGES: [{"role": "assistant", "content": [THINKS, *SEARCH]}],
        GOOGLE: [{"role": "model", "parts": [*code, {"text": CITED}]}],
    }.get(protocol, [{"role": "assistant", "content": CITED}])
    history = [protocol.user("List my orders as JSON."), *_step(protocol, 1), *said]
    history += [protocol.user("And the others?"), *_step(protocol, 2), *_step(protocol, 3)]
    system = "Be brief.\nAnswer in JSON."
    functions = [
        {"name": name, "description": "Does it.", "parameters": SCHEMA}
        for name in ("lookup", "refund")
    ]
    cached = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    fields = {
        CHAT: {
            "tool_choice": {"type": "function", "function": {"name": "refund"}},
            "response_format": {"type": "json_object"},
            "stream": True,
            "stream_options": {"include_usage": True},
        },
        RESPONSES: {"instructions": system, "tool_choice": {"type": "function", "name": "refund"}},
        MESSAGES: {
            "system": [cached, {"type": "text", "text": "Answer in JSON."}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "max_tokens": 2048,
        },
        GOOGLE: {
            "systemInstruction": {"parts": [{"text": system}]},
            "toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["refund"]}},
        },
    }.get(protocol, {})
    if protocol in (CHAT, OLLAMA):
        history.insert(0, {"role": "system", "content": system})
    return protocol.request(history, tools=protocol.tools(functions), **fields)


RICH = {protocol: _rich(protocol) for protocol in _JUDGES}
