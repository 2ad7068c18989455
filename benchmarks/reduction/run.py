"""The reducer beside its peers: calls and size, then flaky failures, jobs and scaling.

    python benchmarks/reduction/run.py [SECTION...] [--seeds N] [--measure-peers]

The peers' results are read from peers.jsonl. `--measure-peers` makes that file afresh, which
needs uv and about half an hour. The outside tasks need Python 3.11.
"""

import argparse
import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean, mean
from typing import Any

import corpus
import outside
import parsers
import shared_names
from corpus import Task
from matplotlib.figure import Figure

import failarium as fa

HERE = Path(__file__).parent
PLOT = HERE.parents[1] / "docs" / "performance" / "reduction.svg"
PEERS = {
    "picire": "picire",
    "picire_tuned": "picire, backwards",
    "lithium": "Lithium",
    "shrinkray": "Shrink Ray",
}
OURS: dict[str, dict[str, Any]] = {
    "Failarium, quick": {"effort": "quick"},
    "Failarium, full": {},
    "Failarium, max_calls=200": {"max_calls": 200},
}

Run = dict[str, Any]
"""One reducer on one task: its calls, its result's size, and its size after each budget."""


def ours(task: Task, **options: Any) -> Run:
    """Calls are counted here, outside the library. As for the peers, the original is free."""
    curve = [(0, corpus.size(task.kind, task.value))]

    def fails(value: Any) -> bool:
        failed = task.fails(value)
        if value != task.value:
            calls, best = curve[-1]
            curve.append((calls + 1, min(best, corpus.size(task.kind, value)) if failed else best))
        return failed

    result = fa.reduce(task.value, fails, reducer=task.kind, **options)
    if not task.fails(result.value):
        raise AssertionError(f"{task.name}: the result does not fail")
    size = corpus.size(task.kind, result.value)
    return {"calls": curve[-1][0], "size": size, "size_after": corpus.sizes_after(curve)}


def stored_runs() -> dict[tuple[str, str], Run]:
    """By peer and task."""
    _, *lines = map(json.loads, (HERE / "peers.jsonl").read_text().splitlines())
    return {(line["peer"], line["task"]): line for line in lines}


def everyone(tasks: list[Task]) -> dict[str, list[Run]]:
    """Each reducer's run on each of the tasks, which are those of seed 0."""
    stored = stored_runs()
    runs = {label: [stored[peer, task.name] for task in tasks] for peer, label in PEERS.items()}
    return runs | {label: [ours(task, **OURS[label]) for task in tasks] for label in OURS}


def means(tasks: list[Task], runs: list[Run]) -> tuple[float, float]:
    sizes = (run["size"] / task.optimum for task, run in zip(tasks, runs, strict=True))
    return geometric_mean(run["calls"] for run in runs), geometric_mean(sizes)


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    header = list(header)
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def outside_task(bug: outside.Bug) -> Task:
    """Its best known size is that of the best peer, so ours may be below it."""
    best = min(run["size"] for (_, task), run in stored_runs().items() if task == bug.name)
    kind = "json" if bug.path.endswith(".json") else "text"
    return Task(bug.name, kind, bug.read(), bug.judge(), best)


def outside_tasks() -> None:
    tasks = [outside_task(bug) for bug in outside.BUGS]
    runs = everyone(tasks)
    cheapest = [min(runs[peer][at]["calls"] for peer in PEERS.values()) for at in range(len(tasks))]

    def row(title: str, chosen: list[int]) -> list[object]:
        own = [runs["Failarium, full"][at] for at in chosen]
        calls, size = means([tasks[at] for at in chosen], own)
        peer = geometric_mean(cheapest[at] for at in chosen)
        return [title, f"{calls:.0f}", f"{peer:.0f}", f"{calls / peer:.2f}", f"{size:.2f}"]

    held_out = [at for at, bug in enumerate(outside.BUGS) if bug.held_out]
    tuned_on = [at for at in range(len(tasks)) if at not in held_out]
    groups = {"all": [*tuned_on, *held_out], "tuned on": tuned_on, "held out": held_out}
    print("Outside tasks: geometric means, then calls / bytes\n")
    header = ["tasks", "calls", "cheapest peer", "times its calls", "times the best peer's bytes"]
    table(header, (row(title, chosen) for title, chosen in groups.items()))
    each_task(tasks, runs)
    figure = Figure(figsize=(7, 4), layout="constrained")
    draw(figure.subplots(), tasks, runs)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def each_task(tasks: list[Task], runs: dict[str, list[Run]]) -> None:
    labels = [*PEERS.values(), "Failarium, quick", "Failarium, full"]
    cells = [[f"{run['calls']} / {run['size']}" for run in runs[label]] for label in labels]
    names, best = [task.name for task in tasks], [task.optimum for task in tasks]
    table(["task", "best", *labels], zip(names, best, *cells, strict=True))


def compare(seeds: int) -> None:
    sets = {
        "Shared names": shared_names.tasks,
        "Real parsers": parsers.tasks,
        "Agent inputs": corpus.tasks,
    }
    for title, make in sets.items():
        tasks = make(0)
        runs = everyone(tasks)
        print(f"{title}, seed 0: geometric means, then calls / bytes\n")
        summary = ((label, *means(tasks, runs[label])) for label in runs)
        table(["reducer", "calls", "size"], ((r, f"{c:.0f}", f"{s:.2f}") for r, c, s in summary))
        each_task(tasks, runs)
        others = [make(seed) for seed in range(1, seeds + 1)]
        print(f"{title}, seeds 1 to {seeds}: the range of the geometric means\n")
        table(
            ["reducer", "calls", "size"], ([label, *spans(others, OURS[label])] for label in OURS)
        )


def spans(sets: list[list[Task]], options: dict[str, Any]) -> tuple[str, str]:
    found = [means(tasks, [ours(task, **options) for task in tasks]) for tasks in sets]
    calls, sizes = zip(*found, strict=True)
    return f"{min(calls):.0f} to {max(calls):.0f}", f"{min(sizes):.2f} to {max(sizes):.2f}"


def draw(axes: Any, tasks: list[Task], runs: dict[str, list[Run]]) -> None:
    for label in ("Failarium, full", *PEERS.values()):
        curves = [
            [size / task.optimum for size in run["size_after"]]
            for task, run in zip(tasks, runs[label], strict=True)
        ]
        sizes = [geometric_mean(column) for column in zip(*curves, strict=True)]
        axes.loglog(corpus.BUDGETS, sizes, label=label, linewidth=3 if label in OURS else 1.3)
    axes.set(xlabel="predicate calls", ylabel="size over the best peer's (geometric mean)")
    axes.legend(frameon=False)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)


def flaky(trials: int = 200) -> None:
    env = {f"KEY_{n:03}": "1" for n in range(400)}

    def trial(rate: float, rng: Random) -> tuple[int, bool]:
        needed = set(rng.sample(sorted(env), 3))

        def fails(found: dict[str, str]) -> bool:
            return needed <= found.keys() and rng.random() < rate

        result = fa.reduce(env, fails, reducer="env", flaky=True)
        return result.calls, result.value.keys() == needed

    def row(rate: float) -> list[str]:
        calls, exact = zip(*(trial(rate, Random(seed)) for seed in range(trials)), strict=True)
        return [f"{rate:.0%}", f"{mean(calls):.0f}", f"{mean(exact):.1%}"]

    print(f"3 of 400 keys, {trials} trials a rate\n")
    table(["rate", "mean runs", "exact"], map(row, (0.3, 0.5, 0.9)))


def jobs(wait: float = 0.1) -> None:
    def row(effort: Any) -> list[str]:
        alone = together = seconds = 0.0
        for task in corpus.tasks(0):
            reduce = partial(fa.reduce, task.value, reducer=task.kind, effort=effort)
            one = reduce(task.fails)
            started = time.perf_counter()
            eight = reduce(lambda value, task=task: time.sleep(wait) or task.fails(value), jobs=8)
            seconds += time.perf_counter() - started
            if eight.value != one.value:
                raise AssertionError(f"{task.name}: 8 jobs gave another result")
            alone, together = alone + one.calls, together + eight.calls
        # One job is credited with its waits alone, which can only understate the gain.
        return [effort, f"{alone * wait / seconds:.1f}", f"{together / alone:.1f}"]

    print(f"8 jobs against 1, with a predicate that waits {wait} s\n")
    table(["effort", "times sooner", "times the calls"], map(row, ("quick", "full")))


def scaling(count: int = 3_000) -> None:
    inputs: dict[str, Callable[[list[str]], Any]] = {
        "text": lambda names: "".join(f"09:00 INFO {name} is done\n" for name in names),
        "json": lambda names: [{name: {"state": "done", "tries": [1, 2]}} for name in names],
        "files": lambda names: dict.fromkeys(names, b"one\ntwo\n"),
        "env": lambda names: dict.fromkeys(names, "some value"),
    }

    def holds(needed: str, value: Any) -> bool:
        return any(needed in item for item in value) if isinstance(value, list) else needed in value

    def cost(kind: str, count: int) -> tuple[float, int]:
        names = [f"job{n:07}" for n in range(count)]
        run = partial(fa.reduce, inputs[kind](names), partial(holds, names[count * 2 // 3]))
        times = []
        for _ in range(3):
            started = time.process_time()
            run(reducer=kind)
            times.append(time.process_time() - started)
        tracemalloc.start()
        run(reducer=kind)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return min(times), peak

    def row(kind: str) -> list[str]:
        (short, small), (long, large) = cost(kind, count), cost(kind, 10 * count)
        return [kind, f"{short:.2f}", f"{long / short:.1f}", f"{large / small:.1f}"]

    print(f"One needed item in {count:,}, and in ten times as many\n")
    table(["reducer", "seconds", "times the time", "times the memory"], map(row, inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "sections", nargs="*", help="outside, compare, flaky, jobs or scaling (all)"
    )
    parser.add_argument("--seeds", type=int, default=10, help="how many more seeds to compare on")
    parser.add_argument("--measure-peers", action="store_true")
    args = parser.parse_args()
    sections = {
        "compare": partial(compare, args.seeds),
        "flaky": flaky,
        "jobs": jobs,
        "scaling": scaling,
        "outside": outside_tasks,  # Last, since it puts old releases on the path.
    }
    if unknown := set(args.sections) - sections.keys():
        parser.error(f"there is no section {unknown.pop()!r}")
    if args.measure_peers:
        command = ["uv", "run", "peers.py", "peers.jsonl", "--judge", sys.executable]
        subprocess.run(command, cwd=HERE, check=True)
    for name in args.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
