"""What a case with traffic says of itself, and what it holds when work on it is cut short."""

import httpx
import pytest

import failarium as fa
from support.origin import origin
from support.provider import serve
from support.tools import refused

CLIENT = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))


def test_a_stdio_server_that_is_not_wrapped_is_pointed_out(project):
    root = project({"agent.py": "server = StdioServerParameters(command='shop')"})

    with origin(lambda visit: visit.reply("")) as server, fa.record(root=root) as run:
        CLIENT.get(server.url)

    assert any("agent.py" in n.message and "mcp wrap" in n.message for n in run.case.notes)


@pytest.mark.parametrize("option", ["host", "path", "route"])
def test_the_generic_adapter_takes_only_text(option):
    with refused("validation_error", option):
        fa.record(adapters=[{option: 5}])


def test_a_resumed_minimization_leaves_a_case_that_replays_strictly(tmp_path):
    def agent(case):
        task = case.files["task.txt"].decode()
        body = {"model": "m", "messages": [{"role": "user", "content": task}]}
        CLIENT.post(provider.url + "/v1/chat/completions", json=body).raise_for_status()
        if "17" in task:
            raise KeyError

    def interrupt(step):
        if step["call"] == most:
            raise KeyboardInterrupt

    files = {"task.txt": "".join(f"line {n}\n" for n in range(200)).encode()}
    with serve(["Fine."]) as provider, pytest.raises(KeyError), fa.record(files=files) as run:
        agent(fa.Case(command=["unused"], files=files))

    for most in (8, 1, 1):  # noqa: B007
        out = tmp_path / "small.failarium"
        small = fa.minimize(run.case, program=agent, out=out, on_step=interrupt, jobs=1)

        assert small.status == "interrupted"
        assert small.case.files != run.case.files
        assert fa.replay(fa.Archive.read(out), program=agent).matched
    assert small.reused
