"""Ollama chat tool loop. Option: --stream."""

import json

import shop
from ollama import Client

shop.require("OLLAMA_HOST")
client = Client()
messages = [{"role": "user", "content": shop.PROMPT}]
while True:
    reply = client.chat("test-model", messages, tools=shop.TOOLS, stream=shop.STREAM)
    parts = [chunk.message for chunk in (reply if shop.STREAM else [reply])]
    calls = [call for part in parts for call in part.tool_calls or []]
    if not calls:
        break
    messages.append({"role": "assistant", "tool_calls": calls})
    for call in calls:
        result = shop.lookup_order(**call.function.arguments)
        messages.append(
            {"role": "tool", "tool_name": call.function.name, "content": json.dumps(result)}
        )
shop.refund("".join(part.content or "" for part in parts))
