"""A Haystack agent dies on a streamed piece of a tool call that has no name and no arguments.

Qwen models on DashScope now and then send such a piece. Haystack refuses it with a ValueError,
which the agent wraps in PipelineRuntimeError. Here that happens at turn 15 of 19. The fixed
release accepts the piece.

https://github.com/deepset-ai/haystack/issues/9581
"""

from mocks import chat_chunks, chat_stream, count_tool_results, new_id

OLD = [
    "haystack-ai==2.15.1",
    "haystack-experimental==0.11.0",
    "openai==1.93.0",
    "pydantic==2.11.7",
    "httpx==0.28.1",
    "posthog==6.0.1",
    "python-dateutil==2.9.0.post0",
    "numpy==2.3.1",
]
NEW = ["haystack-ai==2.15.2"]

AGENT = '''\
import os

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
os.environ["HAYSTACK_AUTO_TRACE_ENABLED"] = "False"

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool


@tool
def read_gauge(station: int) -> str:
    """Read the water level at one station of the river."""
    return f"station {station}: {110 + station * 7 % 40} cm"


agent = Agent(
    chat_generator=OpenAIChatGenerator(model="qwen-plus-latest"),
    tools=[read_gauge],
    system_prompt="You watch a river for floods.",
    streaming_callback=lambda chunk: print(chunk.content, end=""),
)
agent.warm_up()
result = agent.run(messages=[ChatMessage.from_user("Check all 18 stations and sum up.")])
print(f"\\n{len(result['messages'])} messages")
'''
FILES = {"agent.py": AGENT}

STATIONS, BAD_STATION = 18, 15


def call_piece(call_id="", **function):
    return {"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]}


def answer(body):
    station = 1 + count_tool_results(body)
    if station > STATIONS:
        words = [{"content": word} for word in ("No station ", "is near ", "its flood mark.")]
        return 200, chat_stream(chat_chunks(body["model"], words, "stop"))
    pieces = [
        call_piece(new_id("call"), name="read_gauge", arguments=""),
        call_piece(arguments='{"station": '),
        call_piece(arguments=f"{station}}}"),
    ]
    if station == BAD_STATION:
        pieces.append(call_piece(name=None, arguments=None))
    return 200, chat_stream(chat_chunks(body["model"], pieces, "tool_calls"))
