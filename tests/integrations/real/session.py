"""A user's session with a real agent, as JSON: python session.py ANSWERS COMMAND...

It captures the project in the current folder, and replays as another machine would: with no
provider, no key, no project and another home folder.
"""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

from support.provider import serve
from support.tools import cli_json

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
assert not os.listdir(os.environ["HOME"]), "this needs an empty home folder"
answers, command = json.loads(sys.argv[1]), sys.argv[2:]

with serve(answers) as provider:
    keys = {name: provider.env[name] for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL")}
    capture = ["capture", "--root", "project", "--out", "bug.failarium", "--timeout", "110"]
    captured = cli_json(*capture, "--", *command, env=os.environ | keys)

shutil.rmtree("project")
(home := Path("other-home").absolute()).mkdir()
replay = ["replay", "bug.failarium", "--workspace", "replayed"]
replayed = cli_json(*replay, env=os.environ | {"HOME": str(home)})
print(json.dumps({"captured": captured, "replayed": replayed, "requests": provider.count}))
