"""Unmodified agents on real SDKs replay with their provider and their MCP server gone."""

import os
import socket
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from support.origin import private_authority
from support.provider import AGENTS, serve
from support.tools import NODE_MODULES, cli, cli_json, needs, needs_node_modules, wait_until

BUG = b"ValueError: could not convert string to float: '1,299.00'"

# Importing an SDK takes longer than a whole test, so its agents are forked after one import.
EACH_IN_TURN = """
import os, runpy, sys
__import__(sys.argv[1])
for line in sys.argv[2:]:
    if not os.fork():
        sys.argv = line.split()
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
    os.wait()
"""


@pytest.fixture
def root(project):
    agents = {path.name: path.read_text() for path in AGENTS.glob("*.*")}
    return project({**agents, "each.py": EACH_IN_TURN})


def capture(command, root, provider_options=None, **options):
    """The case as another machine gets it: from a file, with no provider and no key."""
    with serve(**provider_options or {}) as provider, pytest.MonkeyPatch.context() as patch:
        for name, value in provider.env.items():
            patch.setenv(name, value)
        case = fa.capture(command, root=root, **options)
    model_calls = [e for e in case.tape if e.request.url.startswith(provider.url)]
    assert len(model_calls) == provider.count
    return fa.Archive.read(fa.Archive.write(case, root.parent / "bug.failarium"))


def both_ways(*agents):
    return [f"{agent}.py{flag}" for agent in agents for flag in ("", " --stream")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "agents"),
    [
        ("agents", both_ways("openai_chat", "openai_responses", "openai_agents_run")),
        ("anthropic", both_ways("anthropic_messages")),
        ("ollama", both_ways("ollama_chat")),
        ("json", [f"plain_http.py {client}" for client in ("urllib", "requests", "aiohttp")]),
        pytest.param("json", ["plain_http.py curl"], marks=needs("curl")),
    ],
    ids=["openai", "anthropic", "ollama", "plain", "curl"],
)
def test_every_agent_replays_without_its_provider(root, library, agents):
    case = capture([sys.executable, "each.py", library, *agents], root)

    result = fa.replay(case)

    assert case.expected.stderr.count(BUG) == len(agents)
    assert result.matched, result.diff
    calls = [(call.tool, call.arguments, call.delivered) for call in result.outcome.calls]
    assert calls == [("lookup_order", {"order_id": "A-1001"}, True)] * len(agents)


@pytest.mark.slow
@needs_node_modules
def test_a_node_agent_replays_although_it_ignores_proxies(root):
    (root / "node_modules").symlink_to(NODE_MODULES)
    case = capture(["sh", "-c", "node node_openai.mjs; node node_openai.mjs --stream"], root)

    assert len(case.tape) == 4
    assert case.expected.stderr.count(b"toFixed is not a function") == 2
    assert fa.replay(case).matched


@needs("node")
def test_a_node_program_with_no_base_url_is_given_the_doors(project):
    root = project({"main.js": "console.log(process.env.OPENAI_BASE_URL, process.env.HTTPS_PROXY)"})

    case = fa.capture(["node", "main.js"], root=root)

    assert case.expected.stdout.startswith(b"https://api.openai.com/v1 ")
    assert fa.replay(case).matched


@pytest.mark.slow
@pytest.mark.parametrize("traffic", ["proxy", True])
def test_an_agent_replays_over_https(root, traffic, monkeypatch):
    tls, trusted = private_authority(root.parent)
    monkeypatch.setenv("SSL_CERT_FILE", trusted)
    agents = ["ollama_chat.py --stream", "plain_http.py urllib", "plain_http.py requests"]
    command = [sys.executable, "each.py", "json", *agents]
    case = capture(command, root, {"ssl_context": tls}, traffic=traffic)
    monkeypatch.delenv("SSL_CERT_FILE")

    assert [e.request.url[:8] for e in case.tape] == ["https://"] * 6
    assert fa.replay(case).matched


@pytest.mark.slow
def test_an_mcp_agent_replays_without_its_server_on_stdio_or_http(root, monkeypatch):
    client = root / "mcp_client.py"
    wrapped = 'command="failarium", args=["mcp", "wrap", "--", sys.executable, '
    client.write_text(client.read_text().replace("command=sys.executable, args=[", wrapped))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    over_http = (
        f"import os\nos.environ['MCP_URL'] = 'http://127.0.0.1:{port}/mcp'\nimport mcp_client"
    )
    (root / "over_http.py").write_text(over_http)
    agents = [f"{a}.py{flag}" for a in ("mcp_client", "over_http") for flag in ("", " --legacy")]
    (root / "sdks.py").write_text("import mcp, openai.resources.chat")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, root / "mcp_server.py", str(port)]) as server:
        try:
            wait_until(listening)
            case = capture([sys.executable, "each.py", "sdks", *agents], root)
        finally:
            server.kill()
    gone = {path: data for path, data in case.files.items() if path != "mcp_server.py"}

    result = fa.replay(attrs.evolve(case, files=gone))

    assert case.expected.stderr.count(BUG) == 4
    assert result.matched, (result, result.diff)
    assert [(c.tool, c.sent, c.delivered) for c in result.outcome.calls] == [
        ("lookup_order", True, True)
    ] * 4
    assert b'"initialize"' in b"".join(e.request.body for e in case.tape)
    assert b"2026-07-28" in b"".join(e.request.body for e in case.tape)


@pytest.mark.slow
def test_the_command_line_captures_shows_and_replays_a_conversation(root, tmp_path):
    path = tmp_path / "bug.failarium"
    command = ["--root", root, "--", "python", "plain_http.py"]
    with serve() as provider:
        env = os.environ | provider.env
        captured = cli("capture", "--out", path, *command, env=env)
        untaped = cli_json("capture", "--out", tmp_path / "v1", "--no-traffic", *command, env=env)

    shown = cli("inspect", path).stdout

    assert "2 exchanges (2 model calls)" in captured.stdout
    assert (untaped["exchange_count"], provider.count) == (0, 4)
    assert [line.split()[0] for line in shown.splitlines()[-8:]] == (
        ["1.", "tools", "user", "call", "result", "2.", "model", "next:"]
    )
    assert cli_json("replay", path)["matched"]
