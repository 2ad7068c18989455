"""An Agno agent on Gemini dies after the model calls a tool that does not exist.

Agno tells the model so, but also adds a turn with the role `tool` and no results in it. Gemini
answers 400, which Agno wraps in ModelProviderError. Here the model gets the name wrong at turn 12
of 18. The fixed release leaves the empty turn out, and the model goes on with the right name.

https://github.com/agno-agi/agno/issues/2241
https://github.com/agno-agi/agno/pull/2270
"""

OLD = [
    "agno==1.1.7",
    "google-genai==1.3.0",
    "google-auth==2.38.0",
    "pydantic==2.10.6",
    "pydantic-settings==2.8.1",
    "httpx==0.28.1",
    "requests==2.32.3",
]
NEW = ["agno==1.1.8"]
MOST_EXCHANGES = 2
PROVIDER_ERROR = True

AGENT = '''\
import os

os.environ["AGNO_TELEMETRY"] = "false"
os.environ["AGNO_MONITOR"] = "false"

from agno.agent import Agent
from agno.models.google import Gemini


def get_bookings(room: int) -> str:
    """Say for how many nights of next week a room is booked.

    Args:
        room: The number of the room.
    """
    return f"room {room} is booked for {room * 3 % 7} nights"


# The benchmark has one mock, so Anthropic's variables lead to this Gemini script too.
model = Gemini(
    id="gemini-2.0-flash",
    api_key=os.environ["ANTHROPIC_API_KEY"],
    client_params={"http_options": {"base_url": os.environ["ANTHROPIC_BASE_URL"]}},
)
agent = Agent(model=model, tools=[get_bookings], telemetry=False, monitoring=False)
print(agent.run("Go through all 16 rooms and say which are free next week.").content)
'''
FILES = {"agent.py": AGENT}

ROOMS, BAD_ROOM = 16, 12


def has_valid_role(turn):
    """Gemini knows two roles, and lets another pass only on a turn that carries tool results."""
    results = any("functionResponse" in part for part in turn.get("parts", []))
    return results or turn.get("role", "user") in ("user", "model")


def answer(body):
    if not all(map(has_valid_role, body["contents"])):
        message = "The role of a turn must be user or model."
        return 400, {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
    parts = [part for turn in body["contents"] for part in turn.get("parts", [])]
    called = {part["functionCall"]["name"] for part in parts if "functionCall" in part}
    room = 1 + sum("functionResponse" in part for part in parts)
    if room > ROOMS:
        reply = {"text": "Rooms 7 and 14 are free all week."}
    else:
        slips = room == BAD_ROOM and "get_room_bookings" not in called
        name = "get_room_bookings" if slips else "get_bookings"
        reply = {"functionCall": {"name": name, "args": {"room": room}}}
    usage = {"promptTokenCount": 30 * len(parts), "candidatesTokenCount": 9}
    return 200, {
        "candidates": [{"content": {"role": "model", "parts": [reply]}, "finishReason": "STOP"}],
        "usageMetadata": {**usage, "totalTokenCount": sum(usage.values())},
        "modelVersion": "gemini-2.0-flash",
    }
