"""OpenAI Chat Completions tool loop. Option: --stream."""

import json

import shop
from openai import OpenAI

shop.require("OPENAI_BASE_URL")
client = OpenAI()
messages = [{"role": "user", "content": shop.PROMPT}]
while True:
    request = {"model": "test-model", "messages": messages, "tools": shop.TOOLS}
    if shop.STREAM:
        with client.chat.completions.stream(**request) as stream:
            message = stream.get_final_completion().choices[0].message
    else:
        message = client.chat.completions.create(**request).choices[0].message
    if not message.tool_calls:
        break
    messages.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls:
        result = shop.lookup_order(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
shop.refund(message.content)
