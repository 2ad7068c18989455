"""OpenAI Responses tool loop. Option: --stream."""

import json

import shop
from openai import OpenAI

shop.require("OPENAI_BASE_URL")
client = OpenAI()
items = [{"role": "user", "content": shop.PROMPT}]
while True:
    request = {
        "model": "test-model",
        "input": items,
        "tools": [{"type": "function", **shop.FUNCTION}],
    }
    if shop.STREAM:
        with client.responses.stream(**request) as stream:
            response = stream.get_final_response()
    else:
        response = client.responses.create(**request)
    calls = [item for item in response.output if item.type == "function_call"]
    if not calls:
        break
    for call in calls:
        result = shop.lookup_order(**json.loads(call.arguments))
        items.append(call.model_dump(exclude_none=True))
        items.append(
            {"type": "function_call_output", "call_id": call.call_id, "output": json.dumps(result)}
        )
shop.refund(response.output_text)
