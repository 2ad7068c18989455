"""Drives examples/service under load, and prints what came of it. It runs with no network."""

import contextlib
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from support import bedrock
from support.provider import serve
from support.tools import REPOSITORY

SERVICE = REPOSITORY / "examples" / "service"
TOTALS = {"A-1": "49.00", "B-2": "1,299.00"}


def model(body):
    """Looks the order up, gets a ticket, refunds under that ticket, and says the total."""
    text = json.dumps(body)
    order = re.search(r"Refund ([AB]-\d)", text)[1]
    total, ticket = re.search(r"total=([\d,.]+);", text), re.search(r"ticket-\w{12}", text)
    call = None
    if not total:
        call = "lookup", {"order": order}
    elif not ticket:
        call = "new_ticket_id", {}
    elif "state=refunded" not in text:
        call = "refund", {"order": order, "ticket": ticket[0]}
    for last in ("submit", "final_answer"):  # DSPy and smolagents end with a call.
        if not call and f'"name": "{last}"' in text:
            call = last, {"answer": total[1]}
    return [call] if call else total[1]


def model_on_bedrock(body):
    turn = model(body)
    return (turn, []) if isinstance(turn, str) else (None, turn)


def main(framework, python):
    database = sqlite3.connect("desk.db", isolation_level=None)
    database.executescript("create table orders (id, total); create table refunds (id)")
    database.executemany("insert into orders values (?, ?)", TOTALS.items())
    shutil.copytree(SERVICE, "fixed")
    with open("fixed/desk.py", "r+") as desk:
        source = desk.read().replace("float(answer)", 'float(answer.replace(",", ""))')
        desk.seek(0)
        desk.write(source)

    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(serve(model))
        aws = stack.enter_context(bedrock.bedrock(model_on_bedrock))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        env = {"DESK_FRAMEWORK": framework, "DESK_DATABASE": os.path.abspath("desk.db")}
        env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", **provider.env}
        env |= {"AWS_ENDPOINT_URL": aws.url, **bedrock.KEYS}
        options = ["--app-dir", SERVICE, "--fd", str(listener.fileno()), "--no-access-log"]
        service = subprocess.Popen(
            [python, "-m", "uvicorn", "app:app", *options],
            env=os.environ | env,
            stdout=sys.stderr,
            pass_fds=[listener.fileno()],
        )
        stack.callback(service.kill)
        client = httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=240)
        answers, over = [], threading.Event()

        def refund(order):
            return client.post("/refunds", params={"task": f"Refund {order}"})

        def load():
            while not over.wait(0.2):
                answers.append(refund("A-1").text)

        answers.append(refund("A-1").text)
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(over.set)
        users = [pool.submit(load) for _ in range(4)]
        kept = refund("B-2").json()["detail"]
        found = client.post(f"/failures/{kept}", params={"fix": "fixed"}).json()
        over.set()
        for user in users:
            user.result()
        bodies = [r["body"] for r in provider.requests] + [visit[-1] for visit in aws.visits]
        asked = sum(b"Refund B-2" in body for body in bodies)

    refunds = dict(database.execute("select id, count(*) from refunds group by id"))
    real = {"answers": answers, "refunds": refunds, "asked": asked, "kept": os.listdir("failures")}
    print(json.dumps(found | real))


if __name__ == "__main__":
    main(*sys.argv[1:])
