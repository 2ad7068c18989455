"""Time and peak memory of `failarium import` on traces of 100 MB.

    python benchmarks/importing.py [NAME...]

No two messages are equal, so the tape can share nothing but the history that is sent again.
It fails if an import reaches 500 MiB.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from measure import failarium

SIZE = 100_000_000
MOST_MIB = 500
TURNS = 5
choose = random.Random(0)
WORDS = ["".join(choose.choices("etaoinshrdlu", k=6)) for _ in range(5000)] + ["café", "🙂"]


def calls(words):
    """Endless conversations, as (run, number, history, answer)."""
    for run in range(1, SIZE):
        history = []
        for turn in range(TURNS if words < 1000 else 1):
            history.append({"role": "user", "content": " ".join(choose.choices(WORDS, k=words))})
            answer = {"role": "assistant", "content": " ".join(choose.choices(WORDS, k=40))}
            yield f"{run:032x}", run * TURNS + turn, list(history), answer
            history.append(answer)


def span(run, number, history, answer):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": json.dumps(history, ensure_ascii=False),
        "gen_ai.output.messages": json.dumps([answer], ensure_ascii=False),
    }
    boxed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    times = {"startTimeUnixNano": str(number), "endTimeUnixNano": str(number + 1)}
    return {
        "traceId": run,
        "spanId": f"{number:016x}",
        "name": "chat",
        **times,
        "attributes": boxed,
    }


def observation(run, number, history, answer):
    place = {"id": str(number), "traceId": run, "startTime": "2026-01-01T00:00:00Z"}
    return {**place, "type": "GENERATION", "model": "small", "input": history, "output": answer}


def llm_run(run, number, history, answer):
    inputs = {"model": "small", "messages": history}
    return {
        "id": str(number),
        "trace_id": run,
        "run_type": "llm",
        "inputs": inputs,
        "outputs": answer,
    }


def http(history, answer):
    asked = json.dumps({"model": "small", "messages": history}, ensure_ascii=False)
    answered = json.dumps({"choices": [{"message": answer}]}, ensure_ascii=False)
    return "https://api.openai.com/v1/chat/completions", asked, answered


def entry(run, number, history, answer):
    url, asked, answered = http(history, answer)
    request = {"method": "POST", "url": url, "postData": {"text": asked}}
    return {"request": request, "response": {"status": 200, "content": {"text": answered}}}


def interaction(run, number, history, answer):
    url, asked, answered = http(history, answer)
    request = {"method": "POST", "uri": url, "body": asked}
    return {"request": request, "response": {"status": {"code": 200}, "body": {"string": answered}}}


OTLP = '{"resourceSpans":[{"scopeSpans":[{"spans":[', "]}]}]}"
TRACES = {
    "otlp": (span, 200, *OTLP),
    "otlp-long": (span, 15_000, *OTLP),
    "langfuse": (observation, 200, '{"data":[', "]}"),
    "langsmith": (llm_run, 200, "[", "]"),
    "har": (entry, 200, '{"log":{"entries":[', "]}}"),
    "vcrpy": (interaction, 200, "interactions: [", "]"),
}


def write(path, record, words, head, tail):
    with path.open("wb") as file:
        file.write(head.encode())
        for count, call in enumerate(calls(words), 1):
            file.write(json.dumps(record(*call), ensure_ascii=False).encode())
            if file.tell() > SIZE:
                file.write(tail.encode())
                return count
            file.write(b",\n ")
    raise AssertionError("the calls never end")


with tempfile.TemporaryDirectory() as folder:
    trace, out = Path(folder, "trace"), Path(folder, "case.failarium")
    for name in sys.argv[1:] or TRACES:
        count = write(trace, *TRACES[name])
        cost = failarium("import", trace, "--run", "all", "--out", out, "--force")
        print(
            f"| {name} | {count:,} | {cost.peak_mib:.0f} MiB | {cost.seconds:.0f} s |", flush=True
        )
        assert cost.peak_mib < MOST_MIB
