"""What `record(keep=...)` costs a run that passes: python benchmarks/keep.py"""

import asyncio
import gc
import sqlite3
import sys
import tempfile
import time
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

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

    empty()
    started = time.perf_counter()
    with fa.record(keep=keep, root=root):
        print(f"the first block with this root: {1000 * (time.perf_counter() - started):.0f} ms")

    with mock.patch("sys.platform", "another"):  # The second block would start to watch the root.
        kept(root=root, exclude=["unwatched"])
        kept(root=root, exclude=["unwatched"])

    ways = {
        "not recorded": bare,
        "keep=": kept,
        f"keep=, root= of {FILES:,} files": lambda: kept(root=root),
        "the same without inotify": lambda: kept(root=root, exclude=["unwatched"]),
        "keep=, predicate=": lambda: kept(predicate=fa.tool_failed()),
        "an empty block": empty,
    }
    times = medians_ms(*ways.values(), repeats=50)
    for name, taken in zip(ways, times, strict=True):
        print(f"{name:30} {taken:6.1f} ms  {taken / times[0]:.2f} x")

    def writing() -> None:
        """A run that changes a database in the root, and leaves a new file there."""
        bare()
        with closing(sqlite3.connect(root / "shop.db")) as db, db:
            db.execute("pragma synchronous = off")
            db.execute("create table if not exists orders(id)")
            db.execute("insert into orders values (1)")
        (root / f"{time.time_ns()}.log").write_text("done")

    def kept_writing() -> None:
        with fa.record(keep=keep, root=root):
            writing()

    plain, recorded = medians_ms(writing, kept_writing, repeats=50)
    print(f"writing in the root: {plain:.1f} ms, kept {recorded:.1f} ms, {recorded / plain:.2f} x")

    async def longest_stall() -> None:
        async def fail() -> None:
            with suppress(KeyError):
                async with fa.record(keep=Path(scratch, "saved"), root=root):
                    raise KeyError

        task, began, longest = asyncio.create_task(fail()), time.perf_counter(), 0.0
        while not task.done():
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - before)
        took = time.perf_counter() - began
        print(f"saving took {1000 * took:.0f} ms, and the longest stall {1000 * longest:.0f} ms")

    for _ in range(3):
        asyncio.run(longest_stall())

    tracemalloc.start()
    for runs in range(RUNS, 4 * RUNS + 1, RUNS):
        for _ in range(RUNS):
            kept(1, root=root, predicate=fa.tool_failed())
        gc.collect()
        print(f"held after {runs} runs: {tracemalloc.get_traced_memory()[0] / 1000:.0f} kB")
    print("files written:", len(list(keep.glob("*"))))
