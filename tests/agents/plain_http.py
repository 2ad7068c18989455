"""Chat Completions tool loop without an SDK.

Argument: urllib (default), requests, aiohttp or curl.
"""

import asyncio
import json
import os
import subprocess
import sys

import shop

URL = shop.require("OPENAI_BASE_URL").rstrip("/") + "/chat/completions"
HEADERS = {
    "Content-Type": "application/json",
    "Authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", ""),
}


def via_urllib(data):
    from urllib.request import Request, urlopen

    with urlopen(Request(URL, data, HEADERS), timeout=30) as response:
        return response.read()


def via_requests(data):
    import requests

    response = requests.post(URL, data, headers=HEADERS, timeout=30)
    response.raise_for_status()
    return response.content


def via_aiohttp(data):
    import aiohttp

    async def send():
        async with (
            aiohttp.ClientSession(raise_for_status=True) as session,
            session.post(URL, data=data, headers=HEADERS) as response,
        ):
            return await response.read()

    return asyncio.run(send())


def via_curl(data):
    headers = [f"-H{name}: {value}" for name, value in HEADERS.items()]
    return subprocess.check_output(
        ["curl", "-fsS", *headers, "--data-binary", "@-", URL], input=data
    )


post = globals()["via_" + (sys.argv[1] if sys.argv[1:] else "urllib")]
messages = [{"role": "user", "content": shop.PROMPT}]
while True:
    body = {"model": "test-model", "messages": messages, "tools": shop.TOOLS}
    message = json.loads(post(json.dumps(body).encode()))["choices"][0]["message"]
    if not message.get("tool_calls"):
        break
    messages.append(message)
    for call in message["tool_calls"]:
        result = shop.lookup_order(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
shop.refund(message["content"])
