"""Instructor's second try after an invalid answer is a request that Anthropic's API refuses.

The retry repeats the model's `tool_use` block but gives the validation error as plain text, not as
a `tool_result`. The provider answers 400, and the run ends in InstructorRetryException. Here the
model misreads receipt 14 of 20. The fixed release sends the `tool_result`, and the model corrects
itself.

https://github.com/567-labs/instructor/issues/1829
https://github.com/567-labs/instructor/issues/1938
"""

import re

from mocks import new_id

OLD = [
    "instructor==1.11.3",
    "anthropic==0.69.0",
    "openai==1.109.1",
    "pydantic==2.11.9",
    "httpx==0.28.1",
    "tenacity==9.1.2",
]
NEW = ["instructor==1.13.0", "openai==2.7.1"]
MOST_EXCHANGES = 2
PROVIDER_ERROR = True

AGENT = '''\
from pathlib import Path

import anthropic
import instructor
from pydantic import BaseModel


class Expense(BaseModel):
    """What one receipt says."""

    shop: str
    total: float


client = instructor.from_anthropic(anthropic.Anthropic(), mode=instructor.Mode.ANTHROPIC_TOOLS)
expenses = []
for receipt in Path("receipts.txt").read_text().splitlines():
    expense = client.messages.create(
        model="claude-sonnet-4-5",
        max_tokens=300,
        max_retries=2,
        response_model=Expense,
        messages=[{"role": "user", "content": f"Book this receipt. {receipt}"}],
    )
    expenses.append(expense)
    print(expense.shop, expense.total)
print(f"{len(expenses)} receipts, {sum(expense.total for expense in expenses):.2f} in all")
'''

SHOPS = ["Bakery", "Stationer", "Florist", "Garage", "Chemist"]
RECEIPTS = [f"{SHOPS[n % 5]}, paid {n * 3 + 4}.50 by card" for n in range(20)]
RECEIPTS[13] = "Garage, paid 43,50 in cash"  # The model will copy this decimal comma.
FILES = {"agent.py": AGENT, "receipts.txt": "".join(f"{line}\n" for line in RECEIPTS)}


def blocks(message, kind):
    content = message.get("content", [])
    return [] if isinstance(content, str) else [b for b in content if b["type"] == kind]


def refusal(messages):
    """The API's rule: the message after a call holds the call's result."""
    for index, (message, after) in enumerate(zip(messages, [*messages[1:], {}], strict=True)):
        answered = {block["tool_use_id"] for block in blocks(after, "tool_result")}
        for call in blocks(message, "tool_use"):
            if call["id"] not in answered:
                return f"messages.{index + 1}: no `tool_result` follows `tool_use` {call['id']}"
    return None


def answer(body):
    messages = body["messages"]
    if reason := refusal(messages):
        return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": reason}}
    found = re.search(r"(\w+), paid (\d+[.,]\d+)", str(messages[0]["content"]))
    shop, total = found.groups() if found else ("unknown", "0")
    corrected = bool(blocks(messages[-1], "tool_result"))
    if corrected or "," not in total:
        total = float(total.replace(",", "."))
    call = {"type": "tool_use", "id": new_id("toolu"), "name": "Expense"}
    return 200, {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [{**call, "input": {"shop": shop, "total": total}}],
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "usage": {"input_tokens": 410, "output_tokens": 38},
    }
