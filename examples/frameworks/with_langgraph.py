"""LangGraph: keep a case when a graph raises."""

import shop
from langchain.agents import create_agent

import failarium as fa


def answer(task: str) -> str:
    with fa.record(keep="failures", files={"task.txt": task}):
        graph = create_agent(f"openai:{shop.MODEL}", tools=[shop.refund])
        return graph.invoke({"messages": [task]})["messages"][-1].text


def again(case: fa.Case) -> str:
    """The `program` for `fa.replay` and `fa.minimize`."""
    return answer(case.files["task.txt"].decode())


if __name__ == "__main__":
    print(answer(shop.TASK))
