"""One run of the agent. The service calls it, and so does a kept case, as `python job.py`."""

import asyncio
import os
from pathlib import Path

import desk
import on_framework


async def run(task: str) -> float:
    agent = getattr(on_framework, os.environ["DESK_FRAMEWORK"])
    return desk.amount(await agent(task))


if __name__ == "__main__":
    print(asyncio.run(run(Path("task.txt").read_text())))
