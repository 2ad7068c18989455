"""Presets, with small scripts that stand in for the agents. None of the real ones runs here."""

import sys

import pytest

import failarium as fa
from support.provider import serve
from support.tools import cli, cli_json, refused

# Like the agents, it heeds only its base URL, and tells its model and its user what time it is.
STAND_IN = """\
#!{python} -IS
import json, os, random, string, time, urllib.error, urllib.request, uuid

def post(url, body, proxies):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    return opener.open(url, json.dumps(body).encode()).read().decode()

state = os.environ[{state!r}]
assert os.listdir(state) == [] and os.environ[{quiet!r}] in ("1", "false")
open(state + "/history", "w").close()
number, letters = random.randrange(10**9), "".join(random.choices(string.ascii_letters, k=26))
prompt = f{prompt!r}
message = {{"role": "user", "content": prompt, "parts": [{{"text": prompt}}]}}
print(post(os.environ[{variable!r}] + {path!r}, {{{history!r}: [message]}}, {{}}))
print(f{report!r})
"""
UNTESTED = {
    "claude": {
        "variable": "ANTHROPIC_BASE_URL",
        "path": "/v1/messages",
        "history": "messages",
        "state": "CLAUDE_CONFIG_DIR",
        "quiet": "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "prompt": "OS Version: Linux {number}\nMemory: {state}/projects/-tmp-{letters}/memory",
        "report": '"session_id":"{uuid.uuid4()}","duration_api_ms":{number}',
    },
    "gemini": {
        "variable": "GOOGLE_GEMINI_BASE_URL",
        "path": "/v1beta/models/small:generateContent",
        "history": "contents",
        "state": "GEMINI_CLI_HOME",
        "quiet": "GEMINI_TELEMETRY_ENABLED",
        "prompt": "Today's date is day {number}.\nNotes go in {state}/.gemini/tmp/{letters}",
        "report": '"session_id": "{uuid.uuid4()}", "totalLatencyMs": {number}',
    },
    "opencode": {
        "variable": "OPENAI_BASE_URL",
        "path": "/chat/completions",
        "history": "messages",
        "state": "XDG_DATA_HOME",
        "quiet": "OPENCODE_DISABLE_MODELS_FETCH",
        "prompt": "task ses_{letters}",
        "report": '"timestamp":{10**12 + number},"sessionID":"ses_{letters}"',
    },
}
LAUNCHERS = "npx npm pnpm bunx uvx uv pipx python3 node timeout env"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a script on a PATH that has nothing else, so that no real agent can be started."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))

    def put(name, script='#!/bin/sh\necho "$@"'):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)

    for name in ["codex", "aider", "claude", "acme", *LAUNCHERS.split()]:
        put(name)
    return put


def used(case):
    return [note.message.split()[3] for note in case.notes if note.kind == "preset"]


@pytest.mark.parametrize("program", UNTESTED)
def test_a_stand_in_replays_exactly_with_its_preset(program, install, project, monkeypatch):
    agent = UNTESTED[program]
    install(program, STAND_IN.format(python=sys.executable, **agent))
    with serve(["Hello"]) as provider, monkeypatch.context() as patch:
        patch.setenv(agent["variable"], provider.env[agent["variable"]])
        case = fa.capture([program], root=project({}))

    result = fa.replay(case)

    assert (case.expected.exit_code, len(case.tape), provider.count) == (0, 1, 1)
    assert result.outcome.stdout != case.expected.stdout
    assert result.matched, (result.diff, result.doubts)


@pytest.mark.parametrize(
    ("command", "preset"),
    [
        ("claude -p hi", "claude-code"),
        ("npx -y @anthropic-ai/claude-code@latest -p hi", "claude-code"),
        ("npx --package @google/gemini-cli gemini", "gemini-cli"),
        ("pnpm dlx opencode-ai@1.2 run hi", "opencode"),
        ("node --no-warnings /opt/node_modules/@openai/codex/bin/codex.js", "codex"),
        ("env -u X A=b timeout -k 1 5m bunx codex", "codex"),
        ("uvx --python 3.12 --from aider-chat aider", "aider"),
        ("pipx run aider-chat[help]==0.86.2", "aider"),
        ("uv run python3 -X utf8 -m aider.main", "aider"),
        ("python3 gemini.py", None),
        ("python3 -m gemini", None),
        ("python3 task.py -m aider", None),
        ("node claude.js", None),
        ("uv run --with aider-chat pytest aider", None),
        ("npx -y", None),
    ],
)
def test_an_agent_is_known_behind_its_launcher_and_nothing_else_is(
    command, preset, install, project
):
    case = fa.capture(command.split(), root=project({}))

    assert used(case) == ([preset] if preset else [])


def test_arguments_go_to_the_agent_and_its_download_passes_the_recorder(install, project):
    root = project({})

    case = fa.capture(["npm", "exec", "@openai/codex", "--", "exec", "e"], root=root)
    again = fa.capture(["codex", "exec", "--skip-git-repo-check"], root=root)

    assert case.command[:6] == (
        "npm",
        "exec",
        "@openai/codex",
        "--",
        "-c",
        "model_provider=failarium",
    )
    assert case.command[-3:] == ("exec", "--skip-git-repo-check", "e")
    assert 'base_url="https://api.openai.com/v1"' in case.command[7]
    assert "registry.npmjs.org" in case.fixed_env["NO_PROXY"]
    assert again.command.count("--skip-git-repo-check") == 1
    assert "NO_PROXY" not in again.fixed_env


def test_the_users_variables_win_and_their_keys_stay_out(install, project, monkeypatch):
    install("aider", '#!/bin/sh\necho "$AIDER_GIT $AIDER_CHECK_UPDATE $AIDER_OPENAI_API_KEY"')
    monkeypatch.setenv("AIDER_GIT", "true")
    monkeypatch.setenv("AIDER_OPENAI_API_KEY", "dummy-aider-key")

    case = fa.capture(["aider"], root=project({}))

    assert case.expected.stdout == b"true false failarium-secret-AIDER_OPENAI_API_KEY\n"


OWN = """
[presets.acme]
programs = ["acme"]
arguments = ["--url", "${ACME_BASE_URL}"]
base_urls.ACME_BASE_URL = "https://api.acme.test"
set.ACME_QUIET = "1"
ignore = ['/pid \\d+/']

[presets.aider]
set.AIDER_GIT = "true"
ignore = ["nonce"]

[presets.my-codex]
programs = ["codex"]
"""


@pytest.mark.slow
def test_a_projects_preset_is_stored_in_the_case_and_not_needed_again(install, project, tmp_path):
    install("acme", '#!/bin/sh\necho "$@" "$ACME_QUIET $ACME_BASE_URL" pid $$')
    root, out = project({"failarium.toml": OWN}), tmp_path / "a.failarium"

    said = cli("capture", "--out", out, "--exclude", "*.toml", "acme", "go", cwd=root).stdout
    (root / "failarium.toml").unlink()
    case = fa.Archive.read(out)

    assert "note: used the preset acme\n" in said
    assert case.expected.stdout.startswith(b"--url https://api.acme.test go 1 https://api.acme.")
    assert fa.replay(case).matched
    assert fa.minimize(case, predicate=fa.exit_code(0)).case.fixed_env["ACME_QUIET"] == "1"


def test_a_project_adds_to_a_preset_by_its_name_and_replaces_one_by_its_program(install, project):
    root = project({"pyproject.toml": OWN.replace("[presets.", "[tool.failarium.presets.")})
    built_in = fa.presets(project({}, "other"))["aider"]

    aider = fa.presets(root)["aider"]

    assert aider.set == {**built_in.set, "AIDER_GIT": "true"}
    assert {*aider.ignore} == {*built_in.ignore, "nonce"}
    assert used(fa.capture(["codex"], root=root)) == ["my-codex"]
    assert [p["name"] for p in cli_json("presets", root)["presets"]] == list(fa.presets(root))


def test_a_preset_can_be_named_given_or_turned_off(install, project):
    root = project({})
    given = fa.Preset(name="mine", arguments=["--quiet"])

    with pytest.warns(fa.FailariumWarning, match="arguments were not added"):
        wrapped = fa.capture(["acme"], root=root, preset="codex")

    assert (wrapped.command, used(wrapped)) == (("acme",), ["codex"])
    assert fa.capture(["acme", "go"], root=root, preset=given).expected.stdout == b"--quiet go\n"
    assert fa.capture(["codex"], root=root, preset=False).command == ("codex",)
    assert fa.capture(["codex"], root=root, traffic=False).command == ("codex",)
    with refused("validation_error", "no preset 'codx'; there are aider, claude-code"):
        fa.capture(["codex"], root=root, preset="codx")


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('program = ["x"]', "program"),
        ('programs = "x"', r"expected a list, not 'x' @ \$.programs"),
        ("set.A = 1", "expected text"),
        ('ignore = ["/(/"]', "not a regular expression"),
        ('base_urls.HOST = "x"', "HOST must end in _BASE_URL"),
    ],
)
def test_a_slip_in_a_preset_is_an_error_that_says_where(table, problem, install, project):
    root = project({"failarium.toml": f"[presets.x]\n{table}"})

    with refused("validation_error", f"the preset 'x' in .*failarium.toml .*{problem}"):
        fa.capture(["acme"], root=root)


def test_a_broken_pyproject_can_still_be_captured(install, project):
    with pytest.warns(fa.FailariumWarning, match="presets were not read.*not valid TOML"):
        case = fa.capture(["aider"], root=project({"pyproject.toml": "[project"}))

    assert used(case) == ["aider"]


SIDE_TRAFFIC = """\
import json, os, sys, urllib.error, urllib.request
url, question = sys.argv[1], os.environ.get("QUESTION", "a")
try:
    urllib.request.urlopen(f"{url}/stats?id={os.getpid()}", b"")
except urllib.error.HTTPError as error:
    print(error.code)
text = f"{question} took {os.getpid()} ms \\ud800"
urllib.request.urlopen(url + "/api/chat", json.dumps({"messages": [{"content": text}]}).encode())
"""


def test_ignore_blocks_a_url_and_masks_only_the_text_that_it_names(project):
    root = project({"agent.py": SIDE_TRAFFIC})
    with serve(["Hello"]) as provider:
        command = [sys.executable, "agent.py", provider.url]
        case = fa.capture(command, root=root, ignore=[f"{provider.url}/stats*", r"/\d+ ms/"])

    other = fa.replay(case, program=["env", "QUESTION=b", *command])

    assert (case.expected.stdout, provider.count, len(case.tape)) == (b"404\n", 1, 1)
    assert fa.replay(case).matched
    assert len(other.outcome.misses) == 1


@pytest.mark.parametrize(
    ("command", "node"),
    [
        (["sh", "-c", "true && node a.mjs"], True),
        (["sh", "run.sh"], True),
        (["./run.sh"], True),
        (["nice", "./cli"], True),
        (["./plain.sh", "node"], False),
    ],
)
def test_node_gets_base_urls_behind_a_shell_or_a_first_line(command, node, project, monkeypatch):
    shows = 'echo "$HTTPS_PROXY ${OPENAI_BASE_URL:-none}"'
    scripts = {
        "bin/node": f"#!/bin/sh\n{shows}",
        "cli": "#!/usr/bin/env node\n",
        "run.sh": "#!/bin/sh\nexec node main",
        "plain.sh": f"#!/bin/sh\n# no node here\n{shows}",
    }
    root = project(scripts)
    for script in scripts:
        (root / script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{root / 'bin'}:/usr/bin:/bin")

    printed = fa.capture(command, root=root).expected.stdout

    assert printed.split()[-1] == (b"https://api.openai.com/v1" if node else b"none")
