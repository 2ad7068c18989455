"""A LangGraph agent that adds up a month's orders. It knows nothing of Failarium."""

import json
from pathlib import Path

from langchain.agents import create_agent

TOTALS = json.loads(Path("orders.json").read_text())


def order_total(order_id: str) -> float:
    """Look up the total of one order."""
    return float(TOTALS[order_id])


agent = create_agent("openai:demo", tools=[order_total])
answer = agent.invoke({"messages": ["Add up the orders."]}, {"recursion_limit": 100})
print(answer["messages"][-1].text)
