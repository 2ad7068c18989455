"""An agent on boto3 that adds up orders, and crashes on a total with a comma in it."""

import json
import sys

import boto3
from botocore.config import Config

TOOLS = {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": {"type": "object"}}}}]}


def connect(url):
    config = Config(retries={"total_max_attempts": 1})
    return boto3.Session().client("bedrock-runtime", endpoint_url=url, config=config)


def ask(client, messages):
    """The blocks of the next answer, put together from its stream."""
    blocks = []
    reply = client.converse_stream(modelId="maker.model:0", messages=messages, toolConfig=TOOLS)
    for event in reply["stream"]:
        ((name, fields),) = event.items()
        if name == "contentBlockStart":
            blocks.append({"toolUse": fields["start"]["toolUse"] | {"input": ""}})
        elif name == "contentBlockDelta":
            if fields["contentBlockIndex"] == len(blocks):
                blocks.append({"text": ""})
            block, delta = blocks[fields["contentBlockIndex"]], fields["delta"]
            if "text" in delta:
                block["text"] += delta["text"]
            else:
                block["toolUse"]["input"] += delta["toolUse"]["input"]
    for use in filter(None, (block.get("toolUse") for block in blocks)):
        use["input"] = json.loads(use["input"] or "{}")
    return blocks


def lookup(order):
    return float("1,299.00" if order == "A-37" else "12.50")


def run(client, tool=lookup):
    messages = [{"role": "user", "content": [{"text": "Add up the orders."}]}]
    while True:
        blocks = ask(client, messages)
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        if not uses:
            return blocks[0]["text"]
        results = [
            {"toolUseId": use["toolUseId"], "content": [{"text": str(tool(**use["input"]))}]}
            for use in uses
        ]
        messages.append({"role": "assistant", "content": blocks})
        messages.append({"role": "user", "content": [{"toolResult": r} for r in results]})


if __name__ == "__main__":
    print(run(connect(sys.argv[1])))
