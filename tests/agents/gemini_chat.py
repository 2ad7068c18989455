"""Gemini tool loop with Google's SDK. Option: --stream."""

import shop
from google import genai
from google.genai import types

shop.require("GOOGLE_GEMINI_BASE_URL")
client = genai.Client()
contents = [types.UserContent(shop.PROMPT)]
request = {"model": "test-model", "config": {"tools": [{"function_declarations": [shop.FUNCTION]}]}}
while True:
    if shop.STREAM:
        replies = list(client.models.generate_content_stream(contents=contents, **request))
    else:
        replies = [client.models.generate_content(contents=contents, **request)]
    parts = [part for reply in replies for part in reply.parts or []]
    calls = [part.function_call for part in parts if part.function_call]
    if not calls:
        break
    results = [
        types.Part.from_function_response(name=call.name, response=shop.lookup_order(**call.args))
        for call in calls
    ]
    contents += [types.ModelContent(parts), types.UserContent(results)]
shop.refund("".join(part.text or "" for part in parts))
