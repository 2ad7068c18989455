"""A help desk that gives customers a discount code which has expired."""

import json
import os
import urllib.request
from pathlib import Path

messages = [
    {"role": "system", "content": Path("prompt.txt").read_text()},
    {"role": "user", "content": "What is the discount code?"},
]
body = {"model": "smollm2", "messages": messages, "temperature": 0, "max_tokens": 24}
request = urllib.request.Request(
    os.environ["OPENAI_BASE_URL"] + "/chat/completions",
    json.dumps(body).encode(),
    {"Content-Type": "application/json"},
)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
