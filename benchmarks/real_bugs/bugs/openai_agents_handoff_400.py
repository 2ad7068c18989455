"""After a hand-off, OpenAI Agents sends a request that the Responses API refuses.

With nested hand-off history, the SDK folds the hand-off call into a summary but keeps the
reasoning item that led to it. The provider answers 400, because a reasoning item must be followed
by its call or message. Here the hand-off is at turn 19. The fixed release drops the item too.
"""

import json
from itertools import pairwise

from mocks import new_id

OLD = [
    "openai-agents==0.9.0",
    "openai==2.21.0",
    "pydantic==2.12.5",
    "griffe==1.15.0",
    "mcp==1.26.0",
]
NEW = ["openai-agents==0.9.3"]
MOST_EXCHANGES = 3
PROVIDER_ERROR = True

AGENT = '''\
import agents

agents.set_tracing_disabled(True)


@agents.function_tool
def inspect_bike(number: int) -> str:
    """Say how worn the brakes of one rental bike are."""
    return f"the brakes of bike {number} are {number * 5}% worn"


mechanic = agents.Agent(name="mechanic", model="gpt-5")
inspector = agents.Agent(name="inspector", model="gpt-5", tools=[inspect_bike], handoffs=[mechanic])
result = agents.Runner.run_sync(
    inspector,
    "Inspect all 18 bikes, and have the worn ones repaired.",
    run_config=agents.RunConfig(nest_handoff_history=True),
    max_turns=30,
)
print(result.final_output)
'''
FILES = {"agent.py": AGENT}

BIKES = 18


def function_call(name, **arguments):
    ids = {"id": new_id("fc"), "call_id": new_id("call")}
    return {"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)}


def message(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
    return {**item, "status": "completed", "content": [part]}


def answer(body):
    kinds = [item.get("type") for item in body["input"]]
    for index, (kind, after) in enumerate(pairwise([*kinds, "end"])):
        if kind == "reasoning" and after not in {"message", "function_call"}:
            reason = f"Item {body['input'][index]['id']} is reasoning with no call or message."
            return 400, {"error": {"type": "invalid_request_error", "message": reason}}

    bike = 1 + kinds.count("function_call_output")
    if not body.get("tools"):  # Only the mechanic has none.
        output = [message("The worn brakes are replaced.")]
    elif bike <= BIKES:
        output = [function_call("inspect_bike", number=bike)]
    else:
        reasoning = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        output = [reasoning, function_call("transfer_to_mechanic")]
    return 200, {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": body["model"],
        "output": output,
        "tools": body.get("tools", []),
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
