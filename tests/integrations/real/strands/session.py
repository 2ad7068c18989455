"""A user's session with Strands on Bedrock, as JSON: python session.py child|in-process

It records with credentials and a provider, and does all the rest with neither.
"""

import json
import os
import socket
import sys
from pathlib import Path

import orders

import failarium as fa
from support import bedrock

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
failed, source = fa.tool_failed("lookup"), Path(orders.__file__).read_text()
for name, text in {"project": source, "fixed": source.replace("1,299", "1299")}.items():
    Path(name).mkdir()
    Path(name, "orders.py").write_text(text)

with bedrock.bedrock(bedrock.orders(3)) as server:
    os.environ.update(bedrock.KEYS, BEDROCK_URL=server.url)
    if sys.argv[1] == "child":
        env = ["BEDROCK_URL", "AWS_EC2_METADATA_DISABLED", *bedrock.KEYS]
        case = fa.capture([sys.executable, "orders.py"], root="project", env=env)
        how, fix = {}, {"root": "fixed"}
    else:
        with fa.record() as run:
            orders.run(server.url)
        case = run.case
        how = fix = {"program": lambda _: orders.run(server.url)}
for name in bedrock.KEYS:
    del os.environ[name]

replays = fa.replay(case, predicate=failed, **how).matched
small = fa.minimize(case, predicate=failed, effort="quick", **how).case
calls = fa.replay(small, **how).outcome.calls
orders.TOTALS.clear()
fixed = fa.verify_fix(small, finish=True, matching="loose", **fix).status
said = [[call.tool, call.arguments] for call in calls]
print(json.dumps({"recorded": len(case.tape), "replays": replays, "small": said, "fixed": fixed}))
