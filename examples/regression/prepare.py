"""Builds a repository with a regression, a recording of it, and four attempts at a fix.

Usage: python prepare.py NEW_FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import failarium as fa

COMMAS = '.replace(",", "")'

HISTORY = {
    14: ("Start to tidy the imports", "money.py", "import math", "import math,"),
    17: ("Finish tidying the imports", "money.py", "import math,", "import math"),
    19: ("Simplify the parsing of amounts", "money.py", COMMAS, ""),
    24: ("Ask more politely", "prompt.txt", "broken.", "broken. Thank you."),
}
FIXES = {
    "skips-the-check": ("agent.py", "    audit(order)\n", ""),
    "crashes-elsewhere": ("money.py", "float(amount)", "float(amount.remove(','))"),
    "changes-the-input": ("orders.json", "1,299.00", "1299.00"),
    "real": ("money.py", "float(amount)", f"float(amount{COMMAS})"),
}


class Model(BaseHTTPRequestHandler):
    """Stands in for a provider while the case is captured. It asks for one order."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        message = {"role": "assistant", "content": "I have refunded it."}
        if len(messages) == 1:
            function = {"name": "lookup_order", "arguments": '{"id": "A-1007"}'}
            call = {"id": "call_1", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

    def log_message(self, *_):
        pass


def edit(root, name, old, new):
    (root / name).write_text((root / name).read_text().replace(old, new))


def build_repository(repo):
    def git(*arguments):
        author = ["-c", "user.name=Example", "-c", "user.email=example@example.invalid"]
        unconfigured = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", *author, *arguments], cwd=repo, env=unconfigured, check=True)

    shutil.copytree(Path(__file__).with_name("agent"), repo)
    totals = {f"A-{1000 + n}": 1299 if n == 7 else 4.5 * n for n in range(1, 13)}
    orders = {id: {"total": f"{total:,.2f}", "status": "paid"} for id, total in totals.items()}
    (repo / "orders.json").write_text(json.dumps(orders, indent=1))
    git("init", "--quiet", "--initial-branch=main")
    for number in range(1, 31):
        subject, *change = HISTORY.get(number, [f"Release build {number}"])
        if change:
            edit(repo, *change)
        (repo / "version.py").write_text(f"BUILD = {number}\n")
        git("add", ".")
        git("commit", "--quiet", "--message", subject)
    git("tag", "v1", "HEAD~29")


def record(repo):
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            return fa.capture(
                ["python3", "agent.py"], root=repo, checkpoint="audit ran", name="bug"
            )
        finally:
            server.shutdown()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    build_repository(repo := folder / "repo")
    fa.Archive.write(record(repo), folder / "bug.failarium")
    for name, change in FIXES.items():
        shutil.copytree(repo, folder / "fixes" / name, ignore=shutil.ignore_patterns(".git"))
        edit(folder / "fixes" / name, *change)
