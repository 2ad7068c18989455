"""The server as a process, driven by the official client, which checks results by their schemas."""

import functools
import json
import os
import subprocess
import sys
import zipfile

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import failarium as fa
from support import traces
from support.experiments import BUGGY, FIXED, comma_case, commit, shell
from support.incidents import UNSAFE, write_incident
from support.provider import serve
from support.tools import alive, needs, wait_until


class Session:
    def __init__(self, root, portal, client):
        self.root, self.portal, self.client = root, portal, client

    def raw(self, tool, progress=None, **arguments):
        call = functools.partial(self.client.call_tool, tool, arguments, progress_callback=progress)
        return self.portal.call(call)

    def __call__(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert result.is_error
        return json.loads(result.content[0].text)


@pytest.fixture(scope="module")
def mcp(tmp_path_factory):
    root = tmp_path_factory.mktemp("served").resolve()
    fa.Archive.write(comma_case(), root / "bug.failarium")
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "failarium", "mcp", "serve", "--root", str(root)],
        env={"PATH": os.environ["PATH"], "FAILARIUM_PASSPHRASE": "twelve bytes or more"},
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        yield Session(root, portal, client)


def test_every_tool_has_a_typed_result_and_only_readers_claim_to_be_read_only(mcp):
    tools = mcp.portal.call(mcp.client.list_tools).tools

    assert {tool.name for tool in tools} == {
        *("capture", "replay", "repeat", "compare", "bisect"),
        *("minimize", "verify_fix", "stress", "bundle", "inspect", "import_trace"),
        *("fork", "blame"),
    }
    assert all(tool.description and tool.output_schema["required"] for tool in tools)
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == [
        "compare",
        "inspect",
    ]


@needs("git")
def test_an_agent_goes_from_a_command_to_a_verified_fix(mcp):
    repo, data = mcp.root / "repo", {"input.txt": "5\n1,299\n"}
    hashes = [commit(repo, {"main.sh": script, **data}) for script in (FIXED, BUGGY, BUGGY)]
    case = {"case": "cases/new.failarium"}

    captured = mcp("capture", command=["sh", "main.sh"], root="repo", out=case["case"])
    replayed = mcp("replay", **case, predicate={"kind": "exit_code", "code": 2})
    bisected = mcp("bisect", **case, repo="repo", good=hashes[0], trials=1)
    small = mcp("minimize", **case, out="small.failarium", effort="quick")
    (repo / "main.sh").write_text(FIXED)
    verified = mcp("verify_fix", case="small.failarium", root="repo", trials=2, baseline_trials=2)
    compared = mcp(
        "compare", first=verified["baseline"]["path"], second=verified["candidate"]["path"]
    )

    assert (captured["failure"], replayed["verdict"]) == ("exit 1: error: a comma", "not_seen")
    assert bisected["first_bad"] == hashes[1]
    assert small["size"] < small["original_size"]
    assert verified["passed"]
    assert "-error: a comma" in compared["stderr_diff"]
    assert len(mcp("inspect", path=verified["path"])["runs"]) == 2


def test_counts_are_complete_and_inspect_pages_through_the_trials(mcp):
    script, steps = "printf 'é%.0s' 1 2 3 4 5; exit $((FAILARIUM_TRIAL % 2))", []
    fa.Archive.write(shell(script), mcp.root / "odd.failarium")

    async def progress(done, _total, message):
        steps.append((done, message))

    run = mcp("repeat", case="odd.failarium", trials=9, progress=progress)

    def pages(**arguments):
        cursor = 0
        while cursor is not None:
            yield (page := mcp("inspect", path=run["path"], cursor=cursor, **arguments))
            cursor = page["next_cursor"]

    seen = [[trial["index"] for trial in page["trials"]] for page in pages(verdict="seen", limit=3)]
    assert run == {**fa.Run.read(run["path"]).to_dict(), "omitted": {}}
    assert (run["seen"], run["not_seen"], seen) == (4, 5, [[1, 3, 5], [7]])
    assert [page["text"] for page in pages(trial=1, stream="stdout", limit=5)] == ["éé", "éé", "é"]
    wait_until(lambda: steps and steps[-1][0] == 9)
    assert run["path"] in steps[-1][1]


def test_long_lists_are_cut_and_say_by_how_much(mcp):
    many = shell("", {f"{number}.txt": "" for number in range(130)})
    fa.Archive.write(many, mcp.root / "many.failarium")

    compared = mcp("compare", first="bug.failarium", second="many.failarium")

    assert (len(compared["changes"]), compared["omitted"]) == (100, {"changes": 33})
    assert mcp("inspect", path="many.failarium")["total"] == 131
    assert mcp("inspect", path="bug.failarium", file="input.txt")["text"] == "1,299"


def test_cancelling_stops_the_program_and_keeps_the_trials_so_far(mcp):
    pid = mcp.root / "pid"
    script = (
        f"[ $FAILARIUM_TRIAL = 2 ] || exit 1\necho $$ > {pid}.new; mv {pid}.new {pid}; sleep 50"
    )
    fa.Archive.write(shell(script), mcp.root / "slow.failarium")

    async def call_and_cancel():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                mcp.client.call_tool, "repeat", {"case": "slow.failarium", "out": "cut"}
            )
            await anyio.to_thread.run_sync(wait_until, pid.exists)
            tasks.cancel_scope.cancel()

    mcp.portal.call(call_and_cancel)

    wait_until(lambda: mcp("inspect", path="cut")["run"]["status"] == "interrupted", 30)
    assert mcp("inspect", path="cut")["run"]["seen"] == 2
    assert not alive(pid.read_text().strip())


@pytest.mark.slow
def test_a_polite_kill_ends_the_server_although_its_client_stays(tmp_path):
    command = [sys.executable, "-m", "failarium", "mcp", "serve", "--root", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        server.stdout.readline()

        server.terminate()

        assert server.wait(30) == 130


def test_stress_saves_each_failing_case_and_it_replays(mcp):
    write_incident(mcp.root / "incident")

    result = mcp("stress", case="incident", command=UNSAFE, only=["baseline", "lost"])

    assert [case["passed"] for case in result["cases"]] == [True, False]
    assert mcp("replay", case=result["cases"][1]["file"])["matched"]


def test_a_bundle_is_sealed_with_the_servers_passphrase_and_stays_sealed(mcp):
    mcp("bundle", source="bug.failarium", out="bug.bundle")

    assert mcp("repeat", case="bug.bundle", trials=1)["path"] is None
    assert mcp("bundle", action="open", source="bug.bundle", out="in")["files"] == ["bug.failarium"]


def test_no_path_may_leave_the_root(mcp, tmp_path):
    outside = fa.Archive.write(shell("exit 1"), tmp_path / "outside.failarium")
    (mcp.root / "link").symlink_to(tmp_path)
    bug = {"case": "bug.failarium"}
    calls = [
        ("replay", {"case": str(outside)}),
        ("inspect", {"path": os.path.relpath(outside, mcp.root)}),
        ("compare", {"first": "link/outside.failarium"}),
        ("capture", {"command": ["true"], "out": "new.failarium", "root": ".."}),
        ("minimize", {**bug, "out": "link/new.failarium"}),
        ("repeat", {**bug, "out": "link/run"}),
        ("bisect", {**bug, "good": "v1", "repo": "link"}),
        ("verify_fix", {**bug, "root": "link"}),
        ("stress", {**bug, "plan": "link/plan.yaml"}),
        ("bundle", {"source": "link", "out": "new.bundle"}),
        ("import_trace", {"trace": "link", "out": "new.failarium"}),
    ]

    for tool, arguments in calls:
        assert "outside the server's root" in mcp.error(tool, **arguments)["message"], tool
    assert list(tmp_path.iterdir()) == [outside]


def test_an_error_has_a_code_and_names_its_cause(mcp):
    bug = {"case": "bug.failarium"}

    assert "trails" in mcp.error("repeat", **bug, trails=3)["message"]
    assert "unknown kind" in mcp.error("replay", **bug, predicate={"kind": "fails"})["message"]
    assert mcp.error("capture", command=["true"], out=bug["case"])["code"] == "conflict_error"


def test_a_case_named_as_a_bundle_is_sealed_and_can_hold_its_time(mcp):
    (mcp.root / "nothing").mkdir()

    captured = mcp("capture", command=["false"], root="nothing", out="new.bundle", clock=True)

    assert captured["sealed"]
    assert not zipfile.is_zipfile(mcp.root / "new.bundle")
    assert fa.Archive.read(mcp.root / "new.bundle", passphrase="twelve bytes or more").captured_at


def test_a_trace_is_imported(mcp):
    (mcp.root / "run.har").write_text(traces.ONE_CALL["har"])

    assert mcp("import_trace", trace="run.har", out="run.failarium")["exchange_count"] == 1


@pytest.mark.slow
def test_fork_and_blame_need_a_budget_and_keep_to_it(mcp):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Total?"}]
    body = json.dumps({"model": "small", "messages": messages}).encode()
    (mcp.root / "empty").mkdir()
    with serve(["100"]) as provider:
        url = f"{provider.url}/v1/chat/completions"
        asked = f"urllib.request.urlopen({url!r}, {body!r}).read()"
        script = f"import urllib.request; assert b'100' not in {asked}"
        mcp("capture", program=["python", "-S", "-c", script], root="empty", out="asks.failarium")
        live = {"case": "asks.failarium", "live": 2, "live_hosts": [provider.url]}

        refusal = mcp.error("blame", case="asks.failarium")
        forked = mcp("fork", at=1, out="fork.failarium", **live)
        blamed = mcp("blame", **live)

    assert "--live" in refusal["message"]
    assert (forked["verdict"], forked["live_calls"], forked["parent"]["turn"]) == ("seen", 1, 1)
    assert (blamed["status"], blamed["live_calls"], provider.count) == ("undecided", 2, 4)
