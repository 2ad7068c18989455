"""Warm runs beside cold ones: python benchmarks/warm.py [run] [minimize] [stress] [memory]

It needs the `test`, `frameworks` and `benchmarks` extras, `unshare` and `ip`. The agents run in a
network namespace with only loopback.
"""

import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import failarium as fa

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "tests"))

from support.provider import AGENTS, serve  # noqa: E402

MORE_AGENTS = {
    "langgraph_run.py": """
import shop
from langchain.agents import create_agent
graph = create_agent("openai:test-model", tools=[shop.lookup_order])
shop.refund(graph.invoke({"messages": [shop.PROMPT]})["messages"][-1].text)
""",
    "pydantic_ai_run.py": """
import shop
from pydantic_ai import Agent
shop.refund(Agent("openai-chat:test-model", tools=[shop.lookup_order]).run_sync(shop.PROMPT).output)
""",
}
SHORT = {
    "OpenAI": "openai_chat.py",
    "Anthropic": "anthropic_messages.py",
    "Google Gen AI": "gemini_chat.py",
    "OpenAI Agents": "openai_agents_run.py",
    "Pydantic AI": "pydantic_ai_run.py",
    "LangGraph": "langgraph_run.py",
}
LONG_AGENT = """
import json
import shop
from langchain.agents import create_agent
totals = json.load(open("orders.json"))
def lookup_order(order_id: str) -> float:
    "Look up an order's total."
    return float(totals[order_id])
graph = create_agent("openai:test-model", tools=[lookup_order])
graph.invoke({"messages": ["Add up the orders."]}, {"recursion_limit": 100})
"""
LONG_TURNS, TRIALS = 20, {False: 2, True: 12}


def captured(agent, files=(), **script):
    with tempfile.TemporaryDirectory() as root, serve(**script) as provider:
        shutil.copytree(AGENTS, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
        for name, text in (MORE_AGENTS | dict(files)).items():
            Path(root, name).write_text(text)
        os.environ.update(provider.env)
        return fa.capture(["python", agent], root=root)


def processor_seconds():
    """Of this process and all below it, whether they still run or have ended."""
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (me, *me.children(recursive=True)))


def one_run(case, *, warm):
    """The mean cost of a trial after the second, by when the warming up is over."""
    used = []
    run = fa.repeat(
        case,
        trials=2 + TRIALS[warm],
        warm=warm,
        on_trial=lambda _: used.append(processor_seconds()),
    )
    assert run.seen == len(used)
    return (used[-1] - used[1]) / TRIALS[warm]


def runs():
    ratios = []
    for name, agent in SHORT.items():
        case = captured(agent)
        cold, warm = one_run(case, warm=False), one_run(case, warm=True)
        ratios.append(cold / warm)
        print(f"{name:16}{cold:6.2f} s cold{warm:7.3f} s warm{ratios[-1]:6.1f} times", flush=True)
    print(f"one run, in processor time: {statistics.geometric_mean(ratios):.1f} times cheaper")


def long_case():
    orders = [f"A-{number}" for number in range(LONG_TURNS)]
    totals = ",\n".join(f'"{order}": "{order[2:]}.00"' for order in orders[:-1])
    files = {"long.py": LONG_AGENT, "orders.json": f'{{{totals},\n"{orders[-1]}": "1,299.00"}}'}
    script = [[("lookup_order", {"order_id": order})] for order in orders]
    return captured("long.py", files, script=script)


def compared(label, work, case, outline):
    def timed(warm):
        started = time.perf_counter()
        return work(case, warm=warm), time.perf_counter() - started

    (cold, slow), (warm, quick) = timed(False), timed(True)
    assert outline(cold) == outline(warm), (outline(cold), outline(warm))
    print(f"{label}: {slow:.1f} s cold, {quick:.1f} s warm, {slow / quick:.1f} times sooner")
    return warm


def minimizing():
    def outline(small):
        return small.status, small.calls, dict(small.case.files), len(small.case.tape)

    small = compared("minimize", fa.minimize, long_case(), outline)
    print(f"  {LONG_TURNS} turns to {len(small.case.tape)} in {small.calls} runs")


def stressing():
    case = fa.Archive.read(REPOSITORY / "examples/refund-agent/refund.failarium")
    stress = compared("stress", fa.stress, case, lambda s: [(c.id, c.passed) for c in s.cases])
    print(f"  {len(stress.cases)} cases")


def peak_mib(case, **options):
    """The most memory of all child processes at once. A page that they share counts once."""
    peak, is_done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not is_done.wait(0.02):
            try:
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_full_info().pss for child in children))
            except psutil.Error:  # One has just ended.
                continue

    (watcher := threading.Thread(target=watch)).start()
    fa.repeat(case, trials=3 * options["jobs"], **options)
    is_done.set()
    watcher.join()
    return peak / 2**20


def memory():
    case = long_case()
    for jobs in (1, 2):
        cold, warm = (peak_mib(case, jobs=jobs, warm=warm) for warm in (False, True))
        print(f"memory, jobs={jobs}: {cold:.0f} MiB cold, {warm:.0f} MiB warm, {warm / cold:.2f}")


PARTS = {"run": runs, "minimize": minimizing, "stress": stressing, "memory": memory}

if __name__ == "__main__":
    if list(psutil.net_if_addrs()) != ["lo"]:
        with_loopback = ["sh", "-ec", 'ip link set dev lo up; exec "$0" "$@"']
        namespace = ["unshare", "--map-root-user", "--net", *with_loopback]
        os.execvp("unshare", [*namespace, sys.executable, *sys.argv])
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
