"""A user's session with Strands on Bedrock in a child process, as JSON.

It records with credentials and a provider, and does all the rest with neither.
"""

import json
import os
import socket
import sys
from pathlib import Path

import failarium as fa
from support import bedrock

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
failed, source = fa.tool_failed("lookup"), Path(__file__).with_name("orders.py").read_text()
for name, text in {"project": source, "fixed": source.replace("1,299", "1299")}.items():
    Path(name).mkdir()
    Path(name, "orders.py").write_text(text)

with bedrock.bedrock(bedrock.orders(2)) as server:
    os.environ.update(bedrock.KEYS, BEDROCK_URL=server.url)
    case = fa.capture([sys.executable, "orders.py"], root="project", env=["BEDROCK_URL", "AWS_*"])
for name in bedrock.KEYS:
    del os.environ[name]

replays = fa.replay(case, predicate=failed).matched
small = fa.minimize(case, predicate=failed, effort="quick", edit="none").case
calls = fa.replay(small).outcome.calls
fixed = fa.verify_fix(
    small, root="fixed", finish=True, matching="loose", baseline_trials=1, trials=1
).status
said = [[call.tool, call.arguments] for call in calls]
print(json.dumps({"recorded": len(case.tape), "replays": replays, "small": said, "fixed": fixed}))
