"""LangChain's ChatOpenAI dies on a complete answer whose token counts are null.

Qwen's API now and then reports no counts. langchain-openai adds the two nulls and raises
TypeError. Here that happens at turn 13 of 16. The fixed release counts a null as zero.

https://github.com/langchain-ai/langchain/pull/31146
"""

from mocks import chat_call, count_tool_results, new_id

OLD = [
    "langchain-openai==0.3.16",
    "langchain-core==0.3.59",
    "langsmith==0.3.42",
    "openai==1.78.1",
    "pydantic==2.11.4",
    "httpx==0.28.1",
]
NEW = ["langchain-openai==0.3.17"]

AGENT = '''\
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool
def get_delay(train: int) -> str:
    """Say how late a train is."""
    return f"train {train} is {train * 5 % 11} minutes late"


model = ChatOpenAI(model="qwen-max").bind_tools([get_delay])
messages = [HumanMessage("Look up trains 1 to 15 and say which is the latest.")]
while True:
    reply = model.invoke(messages)
    if not reply.tool_calls:
        break
    messages.append(reply)
    messages.extend(get_delay.invoke(call) for call in reply.tool_calls)
print(reply.content)
'''
FILES = {"agent.py": AGENT}

TRAINS, BAD_TRAIN = 15, 13


def answer(body):
    train = 1 + count_tool_results(body)
    if train > TRAINS:
        message = {"content": "Trains 2 and 13 are both 10 minutes late."}
        finish_reason = "stop"
    else:
        message = {"content": "", "tool_calls": [chat_call("get_delay", train=train)]}
        finish_reason = "tool_calls"
    usage = {"prompt_tokens": 35 * train, "completion_tokens": 14}
    usage["total_tokens"] = sum(usage.values())
    if train == BAD_TRAIN:
        usage = dict.fromkeys(usage)
    message["role"] = "assistant"
    return 200, {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage,
    }
