"""`failarium record`: the run that the user really has."""

import json
import os
import select
import signal
import subprocess
import sys
import termios

import pytest

import failarium as fa
from support.provider import serve
from support.tools import needs

KEY = "Zq8vLm3K" + "p0Xw7Rt2Yb"


def record(root, *words, env=(), flags=("--out", "../a.failarium", "--no-check"), **options):
    options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
    return subprocess.run(
        ["failarium", "record", *flags, "--", *words],
        cwd=root,
        env=os.environ | dict(env),
        capture_output=True,
        **options,
    )


def kept(root):
    return fa.Archive.read(root.parent / "a.failarium")


AGENT = """
import json, logging, os, sys, urllib.request, uuid
from dotenv import load_dotenv
load_dotenv()
logging.basicConfig(format="%(asctime)s %(message)s", level="INFO")
open("orders.txt", "a").write("seen\\n")
logging.info("session %s in %s", uuid.uuid4(), os.environ["SHOP_" + "region".upper()])
dict(os.environ)
for line in sys.stdin:
    body = {"model": os.environ["MODEL"], "messages": [{"role": "user", "content": line}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    print(float(json.load(answer)["choices"][0]["message"]["content"]))
"""


@pytest.mark.slow
@needs("bwrap")
def test_a_typical_project_is_recorded_as_it_runs_and_replays_with_no_flag(project):
    def price(body):
        return "1,299" if "sofa" in body["messages"][0]["content"] else "7"

    with serve(price) as provider:
        dotenv = f"MODEL=small\nOPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={provider.url}\nSPARE=1\n"
        root = project({"agent.py": AGENT, ".env": dotenv, "orders.txt": "new\n"})
        shell = {"SHOP_REGION": "north", "DIARY": "private", "NO_PROXY": "127.0.0.1"}
        done = record(root, "python", "agent.py", env=shell, flags=(), input=b"pen\nsofa\n")

    (path,) = (root / ".failarium" / "cases").iterdir()
    case = fa.Archive.read(path)
    assert (done.returncode, done.stdout) == (1, b"7.0\n")
    assert b"replays    yes" in done.stderr
    assert f"next: failarium minimize .failarium/cases/{path.name}".encode() in done.stderr
    assert (root / "orders.txt").read_text() == "new\nseen\n"
    assert dict(case.files) == {"agent.py": AGENT.encode(), "orders.txt": b"new\n"}
    assert dict(case.env) == {"MODEL": "small", "SHOP_REGION": "north"}
    assert (case.secrets, case.stdin.read()) == (("OPENAI_API_KEY",), b"pen\nsofa\n")
    assert KEY not in repr(case.tape[0].request.headers)
    assert fa.replay(case).matched


@pytest.mark.slow
def test_a_run_that_passes_is_not_kept_and_nothing_is_said(project):
    root = project({})

    done = record(root, "echo", "hello", flags=())

    assert (done.returncode, done.stdout, done.stderr) == (0, b"hello\n", b"")
    assert not list(root.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -SEGV $$", 139)])
def test_the_exit_status_is_passed_on(project, script, status):
    assert record(project({}), "sh", "-c", script).returncode == status


@pytest.mark.slow
def test_with_json_the_commands_output_goes_to_standard_error(project):
    words = ["failarium", "--json", "record", "--no-check", "--", "sh", "-c", "echo said; exit 5"]

    done = subprocess.run(words, cwd=project({}), capture_output=True, stdin=subprocess.DEVNULL)

    assert json.loads(done.stdout)["data"]["expected_exit_code"] == done.returncode == 5
    assert done.stderr.startswith(b"said\n")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["pipe", "file"])
def test_only_the_input_that_was_read_is_stored(project, tmp_path, source):
    root, text = project({}), b"first\n" + b"more\n" * 100_000
    (tmp_path / "input").write_bytes(text)

    with open(tmp_path / "input", "rb") as file:
        given = {"input": text} if source == "pipe" else {"stdin": file}
        record(root, "sh", "-c", "read line; exit 1", **given)

    assert kept(root).stdin.read() == b"first\n"


@pytest.mark.slow
def test_a_program_that_opens_its_dotenv_gets_one_with_what_it_needs_and_no_secret(project):
    script = '. ./.env; echo "$GREETING $SERVICE_LOGIN"; env | grep ^UNUS; exit 1'
    dotenv = f'GREETING="hello there"\nSERVICE_LOGIN={KEY}{KEY}\nSPARE_TOKEN=x{KEY}\n'
    root = project({"run.sh": script, ".env": dotenv})

    record(root, "sh", "run.sh", env={"UNUSED_TOKEN": KEY[::-1]})

    case = kept(root)
    assert case.files[".env"] == (
        b'GREETING="hello there"\nSERVICE_LOGIN=failarium-secret-SERVICE_LOGIN\n'
    )
    assert case.secrets == ("SERVICE_LOGIN",)
    assert case.expected.stdout == (
        b"hello there failarium-secret-SERVICE_LOGIN\nUNUSED_TOKEN=failarium-secret-UNUSED_TOKEN\n"
    )


@pytest.mark.slow
def test_a_program_that_forgets_to_load_its_dotenv_fails_on_replay_too(project):
    root = project({"a.py": "import os; os.environ['MODEL']", ".env": "MODEL=small\n"})

    record(root, "python", "a.py", env={"LANG": "C.UTF-8", "TZ": "Asia/Tokyo"})

    assert (kept(root).fixed_env["TZ"], dict(kept(root).env)) == ("Asia/Tokyo", {})
    assert fa.replay(kept(root)).matched


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", ["project/app/.env", ".env", "project/.env.dev", "project/dev.env"]
)
def test_a_dotenv_is_found_wherever_the_program_loads_it_from(project, tmp_path, path):
    source = "import dotenv, os, sys; dotenv.load_dotenv(os.getenv('WHERE'))\n"
    source += "print(os.environ['DB_PASS' + 'WORD']); sys.exit(os.environ['MOD' + 'EL'])"
    root = project({"app/a.py": source, ".env.prod": "MODEL=large"})
    (tmp_path / path).write_text(f"MODEL=small\nDB_PASSWORD={KEY}\n")

    record(root, "python", "app/a.py", env={"WHERE": os.path.relpath(tmp_path / path, root)})

    case = kept(root)
    assert KEY.encode() not in b"".join([case.expected.stdout, *case.files.values()])
    assert (case.expected.stderr, fa.replay(case).matched) == (b"small\n", True)


@pytest.mark.slow
def test_input_that_came_through_a_pipe_is_replayed_through_one(project):
    root = project({})

    record(root, "sh", "-c", "test -p /dev/stdin && cat; exit 1", input=b"said")

    assert (kept(root).expected.stdout, fa.replay(kept(root)).matched) == (b"said", True)


class Terminal:
    """`failarium record` in a terminal of its own, and a user at it."""

    def __init__(self, root, source, *flags):
        (root / "a.py").write_text(source)
        self.master, self.slave = os.openpty()
        self.modes, self.screen = termios.tcgetattr(self.slave), b""
        words = ["failarium", "record", "--out", "../a.failarium", *flags, "--", "python", "a.py"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.process = subprocess.Popen(["setsid", "-c", *words], cwd=root, **streams)

    def wait_for(self, text):
        while text not in self.screen:
            assert select.select([self.master], [], [], 60)[0], self.screen
            self.screen += os.read(self.master, 4096)

    def type(self, prompt, keys):
        self.wait_for(prompt)
        os.write(self.master, keys)

    def finish(self):
        self.wait_for(b"next: ")
        status = self.process.wait()
        assert termios.tcgetattr(self.slave) == self.modes
        os.close(self.master), os.close(self.slave)
        return status


CHAT = """
import getpass, readline, sys
print("terminal:", sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty())
print("login", getpass.getpass("password: "))
while True:
    try:
        print(int(input("amount: ")) * 2, "doubled")
    except KeyboardInterrupt:
        print("cleared")
"""


@pytest.mark.slow
@needs("setsid")
@needs("bwrap")
def test_in_a_terminal_the_program_has_one_and_what_was_typed_replays(project):
    root = project({})
    terminal = Terminal(root, CHAT)

    terminal.type(b"password: ", KEY.encode() + b"\r")
    terminal.type(b"amount: ", b"1x\x7f\x1b[D2\r")
    terminal.type(b"42 doubled\r\namount: ", b"\x1b[A0\r")
    terminal.type(b"420 doubled\r\namount: ", b"7")
    terminal.type(b"amount: 7", b"\x03")
    terminal.type(b"cleared\r\namount: ", b"many\r")

    assert terminal.finish() == 1
    assert b"terminal: True" in terminal.screen
    assert b"replays    yes" in terminal.screen
    assert kept(root).stdin.read() == b"failarium-secret-typed\n21\n210\nmany\n"
    assert b"login failarium-secret-typed" in kept(root).expected.stdout
    assert fa.replay(kept(root)).matched


@pytest.mark.slow
@needs("setsid")
def test_ctrl_c_keeps_the_run_as_a_hang(project):
    root = project({})
    terminal = Terminal(root, "import time; print('waiting'); time.sleep(600)", "--no-check")

    terminal.type(b"waiting", b"\x03")

    assert terminal.finish() == 128 + signal.SIGINT
    assert kept(root).predicate == fa.timed_out()
    assert b"KeyboardInterrupt" in kept(root).expected.stderr


@pytest.mark.slow
def test_a_run_that_cannot_be_kept_still_has_its_status(project):
    source = "import os, urllib.request; urllib.request.urlopen(os.environ['SHOP'], b'{}'); exit(9)"
    with serve() as shop:
        url = {"SHOP": shop.url + "/chat/completions"}
        done = record(project({}), sys.executable, "-c", source, env=url, flags=("--max-body", "1"))

    assert done.returncode == 9
    assert b"the run was not kept" in done.stderr
