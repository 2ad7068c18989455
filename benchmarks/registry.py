"""What it costs to search 10,000 cases, and to write and open the pages of very large ones.

python benchmarks/registry.py [CASES]
"""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import MIB, failarium, medians_ms

import failarium as fa
from failarium._util.blob import Spool

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.specimens import conversation, crash, specimen

QUERIES = ["tool:tool7 model:model-3", "'field42'", "output:shipped retrying", ""]
WORDS = ["order", "shipped", "retrying", "customer", "total", "refund", "queue", "warehouse"]


def fill(folder: Path, cases: int) -> None:
    """Cases with 500 failures among them, each with 4 turns and about 4 kB of output."""
    chance = random.Random(0)
    tapes = [conversation(4, tool=f"tool{n}", model=f"model-{n % 4}") for n in range(40)]
    for number in range(cases):
        lines = (f"{line} {' '.join(chance.choices(WORDS, k=5))}\n" for line in range(100))
        error, tape = f"KeyError: 'field{number % 500}'", chance.choice(tapes)
        case = specimen(error, printed="".join(lines), name=f"run {number}", tape=tape)
        fa.Archive.write(case, folder / f"{number}.failarium")


def searching(home: Path, cases: int) -> None:
    fill(folder := home / "cases", cases)
    first = failarium("cases", "search", "", folder).seconds
    index = sum(path.stat().st_size for path in home.rglob("*.sqlite"))
    print(f"{cases:,} cases: the first search takes {first:.1f} s; index of {index / MIB:.0f} MiB")
    for query in QUERIES:
        seconds = [failarium("cases", "search", query, folder).seconds for _ in range(5)]
        [inside] = medians_ms(lambda q=query: fa.search_cases(q, folder, limit=10), repeats=5)
        command = statistics.median(seconds)
        print(
            f"  {query!r:28} {fa.search_cases(query, folder).count:>6,} found: {inside:4.0f} ms in "
            f"Python, {command:.2f} s as a command, 1/{first / command:.0f} of the first"
        )


def viewing(home: Path) -> None:
    from playwright.sync_api import sync_playwright

    output = Spool().add(b"a line of a very long log\n" * 40_000 for _ in range(481))
    cases = {
        "2 turns": specimen(tape=conversation(2)),
        "2,000 turns": specimen(tape=conversation(2000, result="x" * 200, memory=4000)),
        "100,000 files": specimen(files={f"{n % 100}/{n}.txt": f"{n}\n" for n in range(100_000)}),
        "500 MB of output": specimen(expected=crash("KeyError: 'total'", printed=output)),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, least = browser.new_page(), 0.0

        def show(page: Path) -> None:
            tab.goto(page.as_uri())
            tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        for name, case in cases.items():
            started = time.perf_counter()
            page = fa.report(case, home / f"{name}.html")
            written = time.perf_counter() - started
            [opened] = medians_ms(lambda page=page: show(page), repeats=5)
            least = least or opened
            print(
                f"{name:17} {page.stat().st_size / 1000:6,.0f} kB, written in {written:.2f} s, "
                f"drawn in {opened:.0f} ms ({opened / least:.1f} times the smallest)"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        searching(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 10_000)
        viewing(Path(scratch))
