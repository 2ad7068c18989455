"""Anthropic Messages tool loop. Option: --stream."""

import json

import shop
from anthropic import Anthropic

shop.require("ANTHROPIC_BASE_URL")
client = Anthropic()
messages = [{"role": "user", "content": shop.PROMPT}]
tools = [{"name": "lookup_order", "description": "Look up an order.", "input_schema": shop.SCHEMA}]
while True:
    request = {"model": "test-model", "max_tokens": 256, "messages": messages, "tools": tools}
    if shop.STREAM:
        with client.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**request)
    if message.stop_reason != "tool_use":
        break
    results = [
        {
            "type": "tool_result",
            "tool_use_id": block.id,
            "content": json.dumps(shop.lookup_order(**block.input)),
        }
        for block in message.content
        if block.type == "tool_use"
    ]
    messages += [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
shop.refund("".join(block.text for block in message.content if block.type == "text"))
