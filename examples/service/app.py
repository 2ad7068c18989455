"""A FastAPI service that keeps each failed run, and works on it while it goes on serving."""

import contextlib
import sys
from pathlib import Path

import job
from fastapi import FastAPI, HTTPException

import failarium as fa

ROOT = Path(__file__).parent
FAILURES = Path("failures")
VARIABLES = [
    "AWS_ENDPOINT_URL",
    "DESK_FRAMEWORK",
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "OPENAI_AGENTS_DISABLE_TRACING",
]

app = FastAPI()


@app.post("/refunds")
async def refund(task: str) -> float:
    recording = fa.record(
        keep=FAILURES,
        root=ROOT,
        files={"task.txt": task},
        command=[sys.executable, "job.py"],
        env=VARIABLES,
    )
    try:
        async with recording:
            return await job.run(task)
    except ValueError:
        raise HTTPException(500, recording.path and recording.path.name) from None


async def again(case: fa.Case) -> float:
    return await job.run(case.files["task.txt"].decode())


async def up_to_the_bug(case: fa.Case) -> None:
    """Faults are judged on a run that passes."""
    with contextlib.suppress(ValueError):
        await again(case)


@app.post("/failures/{name}")
def examine(name: str, fix: str) -> dict:
    """FastAPI runs a plain function in a thread, so this holds up no other request."""
    case = fa.Archive.read(FAILURES / name)
    small = fa.minimize(case, program=again, effort="quick", edit="none").case
    stress = fa.stress(case, program=up_to_the_bug, only=["baseline", "pay_back-response-lost"])
    return {
        "replays": fa.replay(case, program=again).matched,
        "exchanges": [len(case.tape), len(small.tape)],
        "stress": {each.name: each.passed for each in stress.cases},
        "fix": fa.verify_fix(case, root=fix, baseline_trials=1, trials=1).status,
    }
