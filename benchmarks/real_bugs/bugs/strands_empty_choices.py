"""A Strands agent dies on a streamed chunk whose list of choices is empty.

Some OpenAI-compatible servers send such a chunk before the answer has ended. Strands takes the
first choice of every chunk, and wraps the IndexError in EventLoopException. Here that happens at
turn 14 of 17. The fixed release skips the chunk.

https://github.com/strands-agents/harness-sdk/pull/185
"""

from mocks import chat_call, chat_chunks, chat_stream, count_tool_results

OLD = [
    "strands-agents==0.1.6",
    "openai==1.84.0",
    "mcp==1.9.3",
    "pydantic==2.11.5",
    "httpx==0.28.1",
    "opentelemetry-sdk==1.34.0",
]
NEW = ["strands-agents==0.1.7"]

AGENT = '''\
from strands import Agent, tool
from strands.models.openai import OpenAIModel


@tool
def check_freezer(number: int) -> str:
    """Read the temperature of one freezer.

    Args:
        number: The number on its door.
    """
    return f"freezer {number} is at -{17 + number % 5} C"


agent = Agent(
    model=OpenAIModel(model_id="gpt-4o"),
    tools=[check_freezer],
    system_prompt="You look after a cold store.",
)
agent("Check all 16 freezers and say whether any is too warm.")
'''
FILES = {"agent.py": AGENT}

FREEZERS, BAD_FREEZER = 16, 14


def answer(body):
    freezer = 1 + count_tool_results(body)
    if freezer > FREEZERS:
        words = [{"content": "All of them "}, {"content": "are cold enough."}]
        chunks = chat_chunks(body["model"], words, "stop")
    else:
        call = {"index": 0, **chat_call("check_freezer", number=freezer)}
        chunks = chat_chunks(body["model"], [{"tool_calls": [call]}], "tool_calls")
    no_choices = {**chunks[0], "choices": []}
    if freezer == BAD_FREEZER:
        chunks.insert(0, no_choices)
    # Strands asks for the usage, which comes after the end of the answer and does no harm there.
    usage = {"prompt_tokens": 40 * freezer, "completion_tokens": 12}
    chunks.append({**no_choices, "usage": {**usage, "total_tokens": sum(usage.values())}})
    return 200, chat_stream(chunks)
