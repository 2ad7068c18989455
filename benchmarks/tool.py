"""What `@fa.tool` adds to a call: python benchmarks/tool.py"""

import asyncio
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import medians_ms

import failarium as fa

CALLS, TAPED_CALLS = 20_000, 200
CHILD = f"""\
import time, failarium as fa
lookup = fa.tool(lambda order: {{"id": order}}, name="lookup")
started = time.perf_counter()
for number in range({TAPED_CALLS}):
    lookup(number)
print(f"{{(time.perf_counter() - started) / {TAPED_CALLS} * 1e6:.0f}}")
"""


@dataclasses.dataclass
class Order:
    id: int
    total: float


def lookup(order: int, *, days: int = 30) -> Order:
    return Order(order, 49.0)


async def lookup_async(order: int, *, days: int = 30) -> Order:
    return Order(order, 49.0)


def calling(function, calls=CALLS):
    return lambda: [function(number, days=7) for number in range(calls)]


def awaiting(function):
    async def main():
        for number in range(CALLS):
            await function(number, days=7)

    return lambda: asyncio.run(main())


for name, way, function in [("sync", calling, lookup), ("async", awaiting, lookup_async)]:
    plain, marked = medians_ms(way(function), way(fa.tool(function)), repeats=21)
    print(f"outside Failarium, {name:6} {1000 * (marked - plain) / CALLS:6.2f} µs more")

taped = calling(fa.tool(lookup), TAPED_CALLS)
with fa.record() as run:
    taped()


def passing() -> None:
    with fa.record(keep="unused"):
        taped()


def playing() -> None:
    with fa.playback(run.case):
        taped()


for name, ms in zip(("recorded", "played"), medians_ms(passing, playing, repeats=11), strict=True):
    print(f"{name + ' in process':25} {1000 * ms / TAPED_CALLS:6.0f} µs")

with tempfile.TemporaryDirectory() as root:
    Path(root, "child.py").write_text(CHILD)
    case = fa.capture([sys.executable, "child.py"], root=root)
    print(f"{'recorded in a child':25} {int(case.expected.stdout):6} µs")
    print(f"{'played in a child':25} {int(fa.replay(case).outcome.stdout):6} µs")

starts = ["pass", "import failarium", "import failarium; failarium.tool(len)"]
commands = [lambda code=code: subprocess.run([sys.executable, "-c", code]) for code in starts]
bare, imported, decorated = medians_ms(*commands, repeats=21)
print(f"import failarium: {imported - bare:.0f} ms; the first tool: {decorated - imported:.0f} ms")
