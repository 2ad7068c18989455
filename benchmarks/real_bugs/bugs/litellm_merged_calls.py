"""LiteLLM joins the parallel tool calls of a streamed Groq answer into one.

The joined call has several JSON objects as its arguments, so the agent dies when it parses them.
Here the model asks for one price at a time, and then for four at turn 16. The fixed release keeps
the calls apart.
"""

from mocks import chat_call, chat_chunks, chat_stream, count_tool_results

OLD = ["litellm==1.57.2", "openai==1.59.6", "pydantic==2.10.5", "httpx==0.27.2"]
NEW = ["litellm==1.72.0", "openai==1.84.0"]

AGENT = """\
import json
import os

# Otherwise LiteLLM downloads its price list when it is imported.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from litellm import completion, stream_chunk_builder

GET_PRICE = {
    "name": "get_price",
    "parameters": {"type": "object", "properties": {"item": {"type": "integer"}}},
}


def get_price(item):
    return f"item {item} costs {item + 3} euros"


def ask(messages):
    stream = completion(
        model="groq/llama3-8b-8192",
        messages=messages,
        tools=[{"type": "function", "function": GET_PRICE}],
        stream=True,
        api_base=os.environ["OPENAI_BASE_URL"],
        api_key=os.environ["OPENAI_API_KEY"],
    )
    return stream_chunk_builder(list(stream)).choices[0].message


messages = [{"role": "user", "content": "Price the 19 items of the order."}]
reply = ask(messages)
while reply.tool_calls:
    messages.append(reply.model_dump(exclude_none=True))
    for call in reply.tool_calls:
        price = get_price(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": price})
    reply = ask(messages)
print(reply.content)
"""
FILES = {"agent.py": AGENT}

ITEMS, FIRST_PARALLEL_ITEM = 19, 16


def answer(body):
    first = 1 + count_tool_results(body)
    if first > ITEMS:
        words = [{"content": "The order comes to 247 euros."}]
        return 200, chat_stream(chat_chunks(body["model"], words, "stop"))
    last = first if first < FIRST_PARALLEL_ITEM else ITEMS
    deltas = [{"content": None}]
    for index, item in enumerate(range(first, last + 1)):
        deltas.append({"tool_calls": [{"index": index, **chat_call("get_price", item=item)}]})
    return 200, chat_stream(chat_chunks(body["model"], deltas, "tool_calls"))
