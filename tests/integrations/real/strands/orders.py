"""A Strands agent whose tool fails on one order. Strands tells the model, and goes on."""

import os

from strands import Agent, tool
from strands.models import BedrockModel

TOTALS = {"A-37": "1,299.00"}


@tool
def lookup(order: str) -> float:
    """Look up an order's total."""
    return float(TOTALS.get(order, "12.50"))


def run(url):
    model = BedrockModel(model_id="maker.model:0", endpoint_url=url)
    return Agent(model=model, tools=[lookup], callback_handler=None)("Add up the orders.")


if __name__ == "__main__":
    print(run(os.environ["BEDROCK_URL"]))
