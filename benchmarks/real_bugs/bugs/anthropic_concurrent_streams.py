"""Anthropic's stream helper dies on a text delta for a block that was never opened.

A gateway drops one `content_block_start` event, and the helper raises IndexError. Here that hits
one of 24 reviews, which are summed up four at a time. The later release has the same bug, so the
right verdict is that it still fails.
"""

import json

from mocks import named_events, new_id

OLD = ["anthropic==0.83.0", "pydantic==2.13.1"]
NEW = ["anthropic==2.25.0"]
FIXED = False

AGENT = """\
import asyncio
import json
from pathlib import Path

from anthropic import AsyncAnthropic


async def sum_up(client, slots, review):
    question = {"role": "user", "content": f"Sum up this review. {review}"}
    async with slots:
        request = client.messages.stream(
            model="claude-haiku-4-5", max_tokens=200, messages=[question]
        )
        async with request as stream:
            return await stream.get_final_text()


async def main():
    client = AsyncAnthropic()
    slots = asyncio.Semaphore(4)
    reviews = json.loads(Path("reviews.json").read_text())
    summaries = await asyncio.gather(*(sum_up(client, slots, review) for review in reviews))
    print(*summaries, sep="\\n")


asyncio.run(main())
"""
REVIEWS = [f"Guest {number} found the room quiet and the soup cold." for number in range(1, 25)]
BAD_REVIEW = REVIEWS[17]
FILES = {"agent.py": AGENT, "reviews.json": json.dumps(REVIEWS, indent=2)}


def text_block(index, text):
    deltas = [{"type": "text_delta", "text": f"{word} "} for word in text.split()]
    events = [
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]
    return [{**event, "index": index} for event in events]


def answer(body):
    praise = text_block(0, "The guest slept well, since no noise from the street reached the room.")
    blame = text_block(1, "Dinner was less of a success, because the soup came to the table cold.")
    if BAD_REVIEW in body["messages"][0]["content"]:
        del blame[0]
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [],
        "usage": {"input_tokens": 24, "output_tokens": 0},
    }
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 33}}
    events = [
        {"type": "message_start", "message": message},
        *praise,
        *blame,
        {"type": "message_delta", **ending},
        {"type": "message_stop"},
    ]
    return 200, named_events(events)
