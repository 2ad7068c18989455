"""What `record(keep=...)` costs a run that passes: python benchmarks/keep.py"""

import gc
import sys
import tempfile
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measure import medians_ms
from openai import OpenAI

import failarium as fa
from support.provider import serve

TURNS, RESULT_BYTES, FILES, RUNS = 10, 2000, 2000, 250

with serve(["Done."]) as provider, tempfile.TemporaryDirectory() as scratch:
    client = OpenAI(base_url=f"{provider.url}/v1", api_key="dummy-openai-key")
    root, keep = Path(scratch, "root"), Path(scratch, "failures")
    root.mkdir()
    for number in range(FILES):
        (root / f"{number}.txt").write_text(f"{number:10}" * 1000)

    def bare(turns: int = TURNS) -> None:
        history = []
        for turn in range(turns):
            history.append({"role": "user", "content": f"{turn:10}" * (RESULT_BYTES // 10)})
            client.chat.completions.create(model="small", messages=history)
        provider.requests.clear()

    def kept(turns: int = TURNS, **options: object) -> None:
        with fa.record(keep=keep, files={"task.txt": "Refund A-1."}, **options):
            bare(turns)

    def empty() -> None:
        with fa.record(keep=keep):
            pass

    ways = {
        "not recorded": bare,
        "keep=": kept,
        f"keep=, root= of {FILES:,} files": lambda: kept(root=root),
        "keep=, predicate=": lambda: kept(predicate=fa.tool_failed()),
        "an empty block": empty,
    }
    times = medians_ms(*ways.values(), repeats=50)
    for name, taken in zip(ways, times, strict=True):
        print(f"{name:30} {taken:6.1f} ms  {taken / times[0]:.2f} x")

    tracemalloc.start()
    for runs in range(RUNS, 4 * RUNS + 1, RUNS):
        for _ in range(RUNS):
            kept(1, root=root, predicate=fa.tool_failed())
        gc.collect()
        print(f"held after {runs} runs: {tracemalloc.get_traced_memory()[0] / 1000:.0f} kB")
    print("files written:", len(list(keep.glob("*"))))
