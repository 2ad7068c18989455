"""A Strands agent whose tool fails on one order. Strands tells the model, and goes on."""

import os

from strands import Agent, tool
from strands.models import BedrockModel


@tool
def lookup(order: str) -> float:
    """Look up an order's total."""
    return float("1,299.00" if order == "A-37" else "12.50")


model = BedrockModel(model_id="maker.model:0", endpoint_url=os.environ["BEDROCK_URL"])
print(Agent(model=model, tools=[lookup], callback_handler=None)("Add up the orders."))
